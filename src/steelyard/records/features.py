"""Find the feature folders. The core knows none by name, so deleting a folder removes just its own parts.

A feature's `__init__.py` imports nothing, and may declare:

    PLUGINS = {"scorers": {"judge": "steelyard.judges.scorer:judge"}}    # by the group of a `Registry`
    COMMANDS = {"judge": ("Run", "steelyard.judges.commands:app", "Score with a model.")}
"""

import importlib
from functools import cache
from pathlib import Path
from types import ModuleType

CORE = ("records", "stats", "formats", "store", "models", "analysis", "tasks", "engine", "views", "cli")


@cache
def find_features() -> list[ModuleType]:
    folders = (path for path in sorted(Path(__file__).parents[1].iterdir()) if path.name not in CORE)
    return [importlib.import_module(f"steelyard.{path.name}") for path in folders if (path / "__init__.py").is_file()]
