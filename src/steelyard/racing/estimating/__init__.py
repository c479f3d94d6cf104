"""Estimate a score or a rare rate with fewer calls."""
