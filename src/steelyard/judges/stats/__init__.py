"""Estimators of agreement and of raters' effects, on arrays."""
