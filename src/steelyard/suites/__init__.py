"""Ready-made benchmarks. Each turns its knobs into plain rows, which an ordinary task then runs."""

PLUGINS = {"task_families": {"suite": "steelyard.suites.catalog:suite_task"}}
