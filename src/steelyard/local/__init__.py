"""Models that run in this process, through transformers."""

PLUGINS = {"providers": {"hf": "steelyard.local.provider:LocalProvider"}}
