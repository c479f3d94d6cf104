"""Nunjucks templates, run by Jinja. A filter or a method that would differ is an error."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from steelyard.apps.assertions.values import SPACES, as_json, as_text, as_units, is_number, parse_json
from steelyard.records.errors import InputError

ENV = re.compile(r"""\benv(?:\.(\w+)|\[['"](\w+)['"]\])""")
SECRET = re.compile(r"key|token(?!s)|secret|passw|auth(?!or\b)|cookie|credential|signature", re.I)
_TAG, _FIELD = re.compile(r"\{[{%#]"), re.compile(r"\{\{ *(?!true|false|none|null)([A-Za-z_]\w*) *\}\}")


class _List(list[Any]):
    """In JavaScript, an empty list is true."""

    __str__ = as_text

    def __bool__(self) -> bool:
        return True


class _Object(dict[str, Any]):
    __str__, __bool__ = as_text, _List.__bool__

    def __iter__(self) -> Iterator[Any]:
        return iter(self.items())


class _Text(str):
    """A cell of a CSV file is text, and in JavaScript "1" == 1."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return str(self) == (as_text(other) if is_number(other) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other


def _wrap(value: Any) -> Any:
    if isinstance(value, Mapping):
        return _Object({key: _wrap(inner) for key, inner in value.items()})
    return _List(map(_wrap, value)) if isinstance(value, list) else _Text(value) if isinstance(value, str) else value


def _shown(value: Any) -> str:
    return "" if value is None or isinstance(value, jinja2.Undefined) else as_text(value)


class _Nunjucks(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        if attribute == "length" and isinstance(obj, str | list):
            return len(as_units(obj) if isinstance(obj, str) else obj)
        if isinstance(obj, str | list | dict):
            return obj[attribute] if isinstance(obj, dict) and attribute in obj else self.undefined(name=attribute)
        return super().getattr(obj, attribute)


@lru_cache(maxsize=1)
def _engine() -> _Nunjucks:
    engine = _Nunjucks(undefined=jinja2.ChainableUndefined, finalize=_shown, keep_trailing_newline=True)
    alike = ("lower", "upper", "capitalize", "default", "d", "first", "last", "length", "replace", "int", "float")
    filters: dict[str, Callable[..., Any]] = {
        "dump": lambda value, indent=None: "" if isinstance(value, jinja2.Undefined) else as_json(value, indent),
        "load": lambda text: _wrap(parse_json(text)),
        "join": lambda entries, between="", key=None: between.join(_shown(e[key] if key else e) for e in entries),
        "trim": lambda text: _shown(text).strip(SPACES),
        "title": lambda text: " ".join(word.capitalize() for word in _shown(text).split(" ")),
        "urlencode": lambda text: quote(text or "", safe="!*'()"),
        **dict.fromkeys(("safe", "string"), _shown),
    }
    engine.filters = {name: engine.filters[name] for name in alike} | filters
    engine.globals = {"null": None, "range": engine.globals["range"]}
    return engine


@lru_cache(maxsize=1024)
def _compile(source: str) -> jinja2.Template | list[str]:
    """Most templates only splice in variables, which is many times faster without Jinja."""
    pieces = _FIELD.split(source)
    is_plain = not any(_TAG.search(piece + "x") or piece.endswith("{") for piece in pieces[:-1:2])
    return pieces if is_plain and not _TAG.search(pieces[-1]) else _engine().from_string(source)


def environment_names(source: str) -> list[str]:
    return [one or other for tag in re.findall(r"\{[{%].*?[%}]\}", source, re.S) for one, other in ENV.findall(tag)]


def render(source: Any, values: Mapping[str, Any], env: Mapping[str, str] = os.environ, *, stored: bool = True) -> Any:
    """Fill in a text, or each text in a list or mapping. What is `stored` may not hold a key from the environment."""
    if isinstance(source, dict):
        return {key: render(inner, values, env, stored=stored) for key, inner in source.items()}
    if isinstance(source, list):
        return [render(inner, values, env, stored=stored) for inner in source]
    if not isinstance(source, str) or not _TAG.search(source):
        return source
    names = environment_names(source) if "env" in source and "env" not in values else []
    for name in names:
        if stored and SECRET.search(name):
            raise InputError(f"env.{name} seems to be a key, and this text is stored. Use it in a provider's config.")
        if name not in env and not re.search(rf"{name}\W*\|\s*(default|d)\b", source):
            raise InputError(f"the variable {name} is not in the environment.")
    try:
        if isinstance(template := _compile(source), list):
            return "".join(_shown(values.get(piece)) if at % 2 else piece for at, piece in enumerate(template))
        return template.render({"env": {name: env[name] for name in names if name in env}, **_wrap(values)})
    except Exception as error:
        raise InputError(f"the template {source!r:.60} failed: {str(error).rstrip('.')}.") from None


def check_template(source: str) -> None:
    try:
        _compile(source)
    except jinja2.TemplateError as error:
        raise InputError(f"the template {source!r:.60} is not valid: {str(error).rstrip('.')}.") from None
