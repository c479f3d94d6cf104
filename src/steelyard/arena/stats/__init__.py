"""The arena's estimators, on arrays."""
