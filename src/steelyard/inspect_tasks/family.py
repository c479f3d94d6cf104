"""The entry points, which work without Inspect installed."""

import inspect
import re
import sys
from contextlib import redirect_stdout
from importlib.util import find_spec

from steelyard.records.errors import import_extra
from steelyard.tasks.generated import parse_knobs
from steelyard.tasks.task import Task


def inspect_tasks(text: str) -> list[Task]:
    """`FILE`, `FILE@TASK` or a registered name, then knobs. A comma that starts no knob is part of a list."""
    name, *settings = re.split(r",(?=\s*[\w.-]+=)", text)
    import_extra("inspect_ai", extra="inspect", purpose="An inspect: task")
    from steelyard.inspect_tasks.loading import load

    return load(name.strip(), parse_knobs(settings, f"inspect:{text}"))


def list_tasks(word: str) -> list[tuple[str, str]]:
    """The tasks of installed packages whose names contain `word`, each with a line about it."""
    if find_spec("inspect_ai") is None:
        return []
    from inspect_ai._util.entrypoints import ensure_entry_points
    from inspect_ai._util.registry import registry_find, registry_info

    with redirect_stdout(sys.stderr):
        ensure_entry_points()
        found = registry_find(
            lambda info: info.type == "task" and "/" in info.name and word.lower() in info.name.lower()
        )
    return sorted((f"inspect:{registry_info(one).name}", (inspect.getdoc(one) or "").split("\n")[0]) for one in found)
