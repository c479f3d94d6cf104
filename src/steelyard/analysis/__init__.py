"""Analyses: each takes a table of results and returns a result object."""
