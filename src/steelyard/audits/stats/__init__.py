"""The audits' estimators, on arrays."""
