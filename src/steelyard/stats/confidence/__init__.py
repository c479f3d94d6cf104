"""Estimators for confidences: calibration, discrimination, and thresholds with a guarantee."""
