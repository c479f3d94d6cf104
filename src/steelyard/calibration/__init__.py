"""Whether a model's confidence can be trusted, and rules that act on it."""

PLUGINS = {"recorders": {"confidence": "steelyard.calibration.recording:ConfidenceRecorder"}}

COMMANDS = {
    "confidence": ("Analyse", "steelyard.calibration.commands:confidence", "Can a model's confidence be trusted?"),
    "policy": (
        "Analyse",
        "steelyard.calibration.commands:policy",
        "Fit and apply rules with a guarantee: abstain, route and more.",
    ),
    "unlabelled": (
        "Analyse",
        "steelyard.calibration.commands:unlabelled",
        "Evaluate a detector with only positive and unlabelled examples.",
    ),
    "probe": ("Analyse", "steelyard.calibration.commands:probe", "Predict a label from a local model's activations."),
}
