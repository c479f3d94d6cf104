"""A user's JavaScript or Python, written in place or in a file."""

import ast
import asyncio
import inspect
import re
import textwrap
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from steelyard.apps.assertions.node import NODE, CodeError, Node, need_node
from steelyard.apps.assertions.values import FILE, as_json, as_units, parse_json, read_text
from steelyard.models.function import Threads
from steelyard.records.errors import InputError, ScoringError
from steelyard.records.jsonio import digest, dumps, loads
from steelyard.records.plugins import load_object

SCRIPT = re.compile(r"(?:file://)?(.+\.(py|[cm]?[jt]s))(?::([\w.]+))?")
_STEP = r"""\.([A-Za-z_]\w*)|\[(0|[1-9][0-9]*)\]|\[['"]([\w -]+)['"]\]"""
_PATH = re.compile(rf"return \(?(\w+)((?:{_STEP})*)\)?")
_THREADS, _LOADING = Threads(), threading.Lock()


@dataclass(frozen=True)
class Code:
    """`version` changes with the code's text, and not with where it lies."""

    function: Callable[..., Any]
    version: str
    is_python: bool = False

    async def run(self, *values: Any, seconds: float = 600) -> Any:
        """In a thread, so that calls under way are not held up. Node keeps its own time limit."""
        try:
            async with asyncio.timeout(seconds if self.is_python else None):
                return await _THREADS.run(lambda _: self.function(*values), None)
        except TimeoutError:
            raise ScoringError(f"the Python code gave no answer within {seconds:g} s") from None


def is_script(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(FILE) and bool(SCRIPT.fullmatch(value))


def from_file(address: str, folder: Path, default: str, *, construct: Any = None, engine: Node = NODE) -> Code:
    """`default` names a Python function, or the method of a class to `construct`. The file runs when first called."""
    if not (found := SCRIPT.fullmatch(address)):
        raise InputError(f"{address} is not a file of Python or JavaScript.")
    path, name = (folder / found[1]).resolve(), found[3]
    source = read_text(path).replace("\r\n", "\n")
    version = digest([source, name]).hex()
    if found[2] != "py":
        need_node()
        if found[2].endswith("ts") and not NODE.ask({"names": [], "body": "return process.features.typescript"}, []):
            raise InputError(f"{address} is TypeScript, which needs Node.js 22.18 or later.")
        code = {"file": str(path), "name": name, "version": version, "construct": construct}
        code["method"] = re.sub("_(.)", lambda letter: letter[1].upper(), default)
        return Code(lambda *values: engine.ask(code, list(values)), version)
    _parse(source, str(path))
    name = name or default
    if not re.search(rf"\b{name}\b|import \*", source):
        raise InputError(f"{path} has no function named {name}.")
    return Code(lambda *values: _call_python(_load(f"{path}:{name}", version), values), version, True)


def python(source: str) -> Code:
    """One line is an expression, and several are a function's body."""
    body = source if "\n" in source else f"return {source}"
    function = _define(f"import json\ndef main(output, context):\n{textwrap.indent(body, '    ')}\n")
    return Code(lambda *values: _call_python(function, values), source, True)


def javascript(body: str, *names: str) -> Code:
    """A function's body. One that returns a plain path needs no node."""
    if (path := _PATH.fullmatch(body.strip().rstrip(";"))) and path[1] in names:
        steps = ["".join(step) for step in re.findall(_STEP, path[2])]
        return Code(lambda *values: _follow(values[names.index(path[1])], steps), body)
    need_node()
    _compile(body, names)
    return Code(lambda *values: NODE.ask({"names": names, "body": body}, list(values)), body)


def transform(source: Any, folder: Path, first: str = "output") -> Code:
    if not isinstance(source, str):
        raise InputError("a transform is JavaScript as text, or file://PATH.")
    if source.startswith(FILE):
        return from_file(source, folder, "get_transform")
    return javascript(source if "\n" in source else f"return {source}", first, "context")


async def apply(code: Code, value: Any, context: Any) -> Any:
    try:
        if (result := await code.run(value, context)) is None:
            raise CodeError("it returned nothing")
    except CodeError as error:
        raise ScoringError(f"the transform failed: {error!s:.200}") from None
    return result


def _follow(value: Any, steps: list[str]) -> Any:
    for step in steps:
        if value is None:
            raise CodeError(f"there is nothing to read {step} from")
        if isinstance(value, str | list):
            entries = as_units(value) if isinstance(value, str) else value
            value = len(entries) if step == "length" else entries[int(step) :][:1] if step.isdigit() else None
            value = next(iter(value), None) if isinstance(value, str | list) else value
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value


@lru_cache(maxsize=4096)
def _compile(body: str, names: tuple[str, ...]) -> None:
    NODE.ask({"names": names, "body": body}, None)


@lru_cache(maxsize=4096)
def _parse(source: str, place: str) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{place} is not valid Python: {error}.") from None


@lru_cache(maxsize=4096)
def _define(source: str) -> Any:
    exec(compile(_parse(source, "the code"), "<assertion>", "exec", dont_inherit=True), names := dict[str, Any]())
    return names["main"]


@lru_cache(maxsize=256)
def _load(reference: str, _version: str) -> Any:
    with _LOADING:
        return load_object(reference)


def _call_python(function: Callable[..., Any], values: Any) -> Any:
    """Values go in and out as JSON, so the code cannot change what the next assertion sees."""
    try:
        result = function(*parse_json(as_json(values)))
        return loads(dumps(asyncio.run(result) if inspect.iscoroutine(result) else result))
    except (Exception, SystemExit) as error:
        raise CodeError(f"{type(error).__name__}: {error}") from None
