"""The public names and flags. Run this file to record them in surface.json when releasing."""

import dataclasses
import inspect
import json
import re
from pathlib import Path

import steelyard
from steelyard.cli.app import build_app

RECORD = Path(__file__).with_name("surface.json")


def arguments(thing):
    try:
        parameters = inspect.signature(thing).parameters.values()
    except ValueError:
        return []
    return [f"*{one.name}" if one.kind is one.KEYWORD_ONLY else one.name for one in parameters]


def library():
    """For each name, its arguments in order, with a star on keyword-only ones; then a class's own attributes."""
    surface = {}
    for name in steelyard.__all__:
        thing = getattr(steelyard, name)
        own = [f".{attribute}" for attribute in vars(thing) if attribute[0] != "_"] if inspect.isclass(thing) else []
        has_arguments = not inspect.isclass(thing) or dataclasses.is_dataclass(thing)
        surface[name] = [*(arguments(thing) if has_arguments else ()), *sorted(own)]
    return surface


def commands(app=None, path=""):
    app, surface = app or build_app(), {}
    if app.default_command:
        names = {name for argument in app.assemble_argument_collection() for name in argument.names}
        surface[path.strip()] = sorted(name for name in names if re.fullmatch(r"-(?!-no-|-empty-)[\w-]+", name))
    for name in app:
        if not name.startswith("-"):
            surface |= commands(app[name], f"{path} {name}")
    return surface


if __name__ == "__main__":
    parts = {"library": library(), "commands": commands()}
    lines = {kind: {name: " ".join(words) for name, words in part.items()} for kind, part in parts.items()}
    RECORD.write_text(json.dumps(lines, indent=1) + "\n")
