"""A table in, a result object out."""
