"""Inspect's tasks, unchanged. Inspect loads, plays and scores them, and the call path answers."""

PLUGINS = {
    "task_families": {"inspect": "steelyard.inspect_tasks.family:inspect_tasks"},
    "task_lists": {"inspect": "steelyard.inspect_tasks.family:list_tasks"},
}
