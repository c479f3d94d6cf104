"""Tell a promptfoo config from a task file. This runs for every task file, so it imports little."""

import re
from contextlib import suppress
from pathlib import Path

from steelyard.records.errors import InputError
from steelyard.tasks.task import Task


def load_if_config(path: Path) -> Task | None:
    is_named = path.name.startswith("promptfooconfig")
    if path.suffix not in (".yaml", ".yml", ".json"):
        if is_named:
            raise InputError(f"{path}: only a promptfoo config in YAML or JSON can be run.")
        return None
    with suppress(OSError):
        data = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
        is_flow = data.lstrip().startswith(b"{")
        keys = set(re.findall((rb"[{,]\s*" if is_flow else rb"(?m)^") + rb"""["']?(\w+)["']?\s*:""", data))
        if keys & {b"providers", b"targets"} or {b"prompts", b"tests"} <= keys or is_named:
            from steelyard.apps.promptfoo.config import load_config

            return load_config(path)
    return None
