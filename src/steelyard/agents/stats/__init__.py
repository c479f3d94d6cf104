"""Estimators for agents' results, on arrays."""
