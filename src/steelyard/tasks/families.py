"""Tasks that are named FAMILY:NAME instead of by a file. Each loader takes the NAME and returns a Task."""

from steelyard.records.plugins import Registry

_LOADERS: dict[str, str] = {
    "env": "steelyard.agents.catalog:environment_task",
    "suite": "steelyard.suites.catalog:suite_task",
    # family: module:function
}

FAMILIES = Registry("task_family", _LOADERS)
