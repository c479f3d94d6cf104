"""Sequential tests and estimators, on arrays."""
