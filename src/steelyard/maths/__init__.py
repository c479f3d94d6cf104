"""The `math` scorer, which compares expressions in a process of its own."""

PLUGINS = {"scorers": {"math": "steelyard.maths.scorer:math"}}
