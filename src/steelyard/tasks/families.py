"""Tasks that are named FAMILY:NAME instead of by a file."""

from steelyard.records.plugins import Registry

FAMILIES = Registry("task family", {}, group="task_families")
