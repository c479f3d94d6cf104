"""What a user's function depends on beyond its own text, so that a change there is seen."""

import dis
import inspect
import os
import re
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from steelyard.models.source_digest import code_names, describe_value, is_plain
from steelyard.models.weights import find_weights, hash_weights
from steelyard.records.jsonio import digest
from steelyard.records.user_files import (
    Files,
    claim_package,
    hash_file,
    imported_files,
    is_user_file,
    module_files,
    named_files,
    track_reads,
)

# Lists and the like as first seen, since a scorer may keep counts or a cache in one. Holding it keeps its id taken.
_FIRST_SEEN: dict[int, tuple[Any, str]] = {}
# Likewise the places where a scorer held arrays when it was first seen. Those that it adds are its cache.
_FIRST_WEIGHTS: dict[Any, tuple[Any, set[str]]] = {}


class ModelFiles:
    """The files behind a function's replies. `files` grows as calls read more."""

    def __init__(self, function: Any, folder: Path, *, whole_module: bool) -> None:
        track_reads()
        self._folder = os.path.abspath(folder)
        reached = _find_reachable(function)
        homes = [file for value in reached if (file := _source_file(value))]
        if whole_module:
            claim_package(getattr(function, "__module__", None) or "")
            modules = homes
        else:  # the rest of a script or a notebook is no part of the function
            modules = [file for file in homes if file != homes[0]] + list(_inner_imports(reached))
        self.files = imported_files(filter(os.path.isfile, modules))
        self._untracked = {path: hash_file(path) for path in named_files(self.files)}
        self._reported: Files = {}

    def current_hash(self, name: str) -> str:
        return hash_file(os.path.join(self._folder, name))

    def add(self, news: Files) -> None:
        """Take in what a copy of the function on a worker has reported."""
        self.files.update({os.path.normpath(os.path.join(self._folder, name)): hashed for name, hashed in news.items()})

    def take_unreported(self, *, called: bool) -> Files:
        """What was not reported yet, by paths from the project's folder, so that the project can move."""
        if called and self._untracked:  # by now a file that is only written has shown itself
            self.files.update(self._untracked | self.files)
            self._untracked = {}
        if self.files == self._reported:
            return {}
        before, self._reported = self._reported, dict(self.files)
        return {
            Path(os.path.relpath(path, self._folder)).as_posix(): hashed
            for path, hashed in self._reported.items()
            if before.get(path, "") != hashed
        }


def code_version(function: Any) -> str:
    """A hash of a function with the user's functions, classes and constants that it names, in whatever module.

    It holds bytecode, so it starts with the Python that it can be compared under.
    """
    reached = _find_reachable(function)
    parts: list[Any] = [hash_file(path) for path in _inner_imports(reached)]
    for value in reached:
        if isinstance(value, list | dict | set):
            parts.append(_FIRST_SEEN.setdefault(id(value), (value, digest(describe_value(value)).hex()))[1])
        elif is_plain(value) or isinstance(value, CodeType):
            parts.append(describe_value(value))
        elif isinstance(value, re.Pattern):
            parts.append([repr(value.pattern), value.flags])
    weights = dict(find_weights(function, _find_held))
    own, options = getattr(function, "func", function), getattr(function, "keywords", ())
    key = (id(getattr(own, "__self__", own)), getattr(own, "__name__", ""), *options)
    if key not in _FIRST_WEIGHTS or not _FIRST_WEIGHTS[key][1] <= weights.keys():  # or its model was replaced
        _FIRST_WEIGHTS[key] = own, set(weights)
    parts += [hash_weights(value) for path, value in weights.items() if path in _FIRST_WEIGHTS[key][1]]
    return f"{sys.implementation.cache_tag}/{digest(parts).hex()[:12]}"


def weights_version(start: Any) -> str:
    """A hash of the arrays and tensors that a function or an object can reach, or "" if there are none."""
    hashes = [hash_weights(value) for _, value in find_weights(start, _find_held)]
    return digest(hashes).hex() if hashes else ""


def _find_reachable(start: Any) -> list[Any]:
    """`start`, and all that it leads to through the user's own code, nearest first."""
    found: list[tuple[Any, tuple[str, ...]]] = [(start, ())]
    seen = set()
    for value, names in found:
        if (key := (id(value), names if isinstance(value, ModuleType) else ())) not in seen:
            seen.add(key)
            names = tuple(code_names(value.__code__)) if isinstance(value, FunctionType) else names
            found += [(inner, names) for inner in _find_references(value, names)]
    return [value for value, _ in found]


def _find_references(value: Any, names: tuple[str, ...]) -> list[Any]:
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, list | tuple | dict):
        return [inner for inner in (value.values() if isinstance(value, dict) else value) if callable(inner)]
    attributes = getattr(value, "__dict__", {})
    if not _source_file(value):
        return [attributes.get("__wrapped__") or getattr(value, "__func__", None)] if callable(value) else []
    if isinstance(value, FunctionType):
        captured = inspect.getclosurevars(value).nonlocals.values()
        defaults = (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
        return [value.__code__, *defaults, *captured, *(value.__globals__.get(name) for name in names)]
    if isinstance(value, ModuleType):
        return [attributes.get(name) for name in names]
    if isinstance(value, type):
        return [*value.__bases__, *(inner for name, inner in attributes.items() if name[0] != "_" or callable(inner))]
    return [type(value), *(inner for name, inner in attributes.items() if name[0] != "_")]


def _find_held(value: Any, names: tuple[str, ...]) -> list[Any]:
    """As `_find_references`, with a class's private attributes too."""
    is_own_class = isinstance(value, type) and _source_file(value)
    return [*value.__bases__, *vars(value).values()] if is_own_class else _find_references(value, names)


def _source_file(value: Any) -> str | None:
    """Where a function, a module, a class or an object's class was written, if that is in the user's code."""
    if isinstance(value, FunctionType):
        file = value.__code__.co_filename
    else:
        kind = value if isinstance(value, type) else type(value)
        module = value if isinstance(value, ModuleType) else sys.modules.get(kind.__module__)
        file = getattr(module, "__dict__", {}).get("__file__") or ("<main>" if kind.__module__ == "__main__" else "")
    return file if file and is_user_file(file) else None


def _inner_imports(reached: list[Any]) -> Iterator[str]:
    """The user's modules that are imported inside functions."""
    codes = [value for value in reached if isinstance(value, CodeType)]
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
        for step in dis.get_instructions(code):
            if step.opname == "IMPORT_NAME" and step.argval:
                yield from dict.fromkeys(module_files(step.argval, sys.path))
