"""What `steelyard init --example app` writes."""

from steelyard.tasks.scaffold import Example

APP = Example(
    "steelyard.apps",
    {
        **{name: name for name in ("support.yaml", "steelyard.toml", "app.py", "kb.json")},
        ".github/workflows/steelyard.yml": "workflow.yml",
        ".gitignore": "gitignore",
    },
    "python app.py &\nsteelyard run support.yaml -m bot --baseline baseline.csv --accept",
    "Next, in that folder:",
)
