"""Whether a model's confidence can be trusted, and rules that act on it."""

PLUGINS = {"recorders": {"confidence": "steelyard.engine.confidence:ConfidenceRecorder"}}
