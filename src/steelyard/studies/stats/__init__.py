"""The studies' estimators, on arrays."""
