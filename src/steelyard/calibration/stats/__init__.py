"""Estimators of calibration and discrimination, and thresholds with a guarantee, on arrays."""
