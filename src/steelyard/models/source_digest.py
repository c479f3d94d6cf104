"""A hash of a Python callable that changes with its behaviour and is the same in every process."""

import ast
import contextlib
import inspect
import linecache
import warnings
from collections.abc import Mapping
from functools import lru_cache, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from steelyard.records.jsonio import digest

_DEEPEST = 12


def source_digest(function: Any, *, whole_module: bool, portable: bool = False) -> str:
    """Hash a function's code, defaults, captured values, and the helpers and constants of its module that it names.

    With `whole_module`, its file's text stands in for the module's values. Data that it reads is not covered.
    A `portable` hash takes the code's syntax in place of its bytecode, which differs between Python versions.
    """
    file = getattr(inspect.getmodule(function), "__file__", None) if whole_module else None
    if file and Path(file).is_file():
        return digest([Path(file).read_bytes().hex(), describe_value(function, portable=portable)]).hex()
    return digest(describe_value(function, module_values=True, portable=portable)).hex()


def describe_value(
    value: Any, path: tuple[int, ...] = (), *, module_values: bool = False, portable: bool = False
) -> Any:
    if value is None or isinstance(value, str | bytes | int | float | complex | Path):
        return repr(value)
    if id(value) in path or len(path) > _DEEPEST or isinstance(value, ModuleType):
        return type(value).__name__
    inner = partial(describe_value, path=(*path, id(value)), module_values=module_values, portable=portable)
    if isinstance(value, list | tuple):
        return [inner(part) for part in value]
    if isinstance(value, set | frozenset):
        return sorted(str(inner(part)) for part in value)
    if isinstance(value, Mapping):
        return [[inner(key), inner(part)] for key, part in value.items()]
    if isinstance(value, CodeType):
        return (portable and _syntax(value)) or [value.co_code.hex(), value.co_names, inner(value.co_consts)]
    if isinstance(value, partial):
        return inner([value.func, value.args, value.keywords])
    if isinstance(value, MethodType):
        return inner([value.__func__, value.__self__])
    if isinstance(value, FunctionType):
        return inner(_function_parts(value, module_values, portable))
    if hasattr(value, "tobytes"):
        return digest(value.tobytes().hex()).hex()
    # Of other objects only the plain public attributes count: a client or a lock says nothing about replies.
    public = {name: part for name, part in getattr(value, "__dict__", {}).items() if name[0] != "_" and is_plain(part)}
    call = type(value).__call__ if callable(value) else None
    return [type(value).__qualname__, inner(public), inner(call) if isinstance(call, FunctionType) else None]


def _function_parts(function: FunctionType, module_values: bool, portable: bool) -> list[Any]:
    captured = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # a cell that is not yet filled
            captured.append(cell.cell_contents)
    names = code_names(function.__code__) if module_values else []
    named = [function.__globals__.get(name) for name in (sorted(set(names)) if portable else names)]
    own = [part for part in named if is_plain(part) or getattr(part, "__globals__", None) is function.__globals__]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, captured, own]


def _syntax(code: CodeType) -> Any:
    """The syntax tree behind a function, or None if its source is gone, was edited since, or is ambiguous."""
    try:
        tree, compiled = _parse("".join(linecache.getlines(code.co_filename)))
    except (SyntaxError, ValueError, RecursionError):
        return None
    functions = (
        node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
    )
    found = [
        node for node in functions if [*getattr(node, "decorator_list", ()), node][0].lineno == code.co_firstlineno
    ]
    found = [node for node in found if getattr(node, "name", "<lambda>") == code.co_name]
    return _plain_tree(found[0]) if len(found) == 1 and code in compiled else None


@lru_cache(maxsize=8)
def _parse(text: str) -> tuple[ast.AST, list[CodeType]]:
    with warnings.catch_warnings(action="ignore"):  # Python gave them when it first compiled this
        tree, codes = ast.parse(text), [compile(text, "", "exec", dont_inherit=True)]
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    return tree, codes


def _plain_tree(node: Any) -> Any:
    """Empty fields are left out, since newer Pythons add some."""
    if isinstance(node, ast.AST):
        parts = {name: _plain_tree(part) for name, part in ast.iter_fields(node) if part not in (None, [])}
        return [type(node).__name__, parts]
    return [_plain_tree(part) for part in node] if isinstance(node, list) else repr(node)


def code_names(code: CodeType) -> list[str]:
    inner = (name for part in code.co_consts if isinstance(part, CodeType) for name in code_names(part))
    return [*code.co_names, *inner]


def is_plain(value: Any) -> bool:
    return isinstance(value, str | bytes | int | float | tuple | list | dict | set | frozenset | Path)
