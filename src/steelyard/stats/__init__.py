"""Estimators on arrays. Nothing here reads, writes or prints."""
