"""JSON schemas, read strictly: a keyword or a format that would be ignored is an error."""

import re
from collections.abc import Callable, Iterator
from datetime import date
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address
from typing import Any

import jsonschema

from steelyard.apps.assertions.patterns import searcher
from steelyard.apps.assertions.values import parse_json
from steelyard.records.errors import InputError, suggest

_DRAFT = jsonschema.Draft7Validator
_KEYWORDS = {*_DRAFT.META_SCHEMA["properties"], "$defs", "nullable", "deprecated", "writeOnly"}
_TIME = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?(z|[+-]([01]\d|2[0-3])(:?[0-5]\d)?)"
_LABEL, _ATOM = r"[a-z\d]([a-z\d-]*[a-z\d])?", r"[\w!#$%&'*+/=?^`{|}~-]+"
_URI = r"([\w.~!$&'()*+,;=:@/?-]|%[\da-f]{2})"


def _like(pattern: str) -> Callable[[str], Any]:
    return re.compile(pattern, re.I | re.A).fullmatch


_FORMATS: dict[str, Callable[[str], Any]] = {
    "date": lambda text: _like(r"\d{4}-\d\d-\d\d")(text) and date.fromisoformat(text),
    "time": _like(_TIME),
    "date-time": lambda text: _FORMATS["date"](text[:10]) and _like(rf"[t\s]{_TIME}")(text[10:]),
    "email": _like(rf"{_ATOM}(\.{_ATOM})*@({_LABEL}\.)+{_LABEL}"),
    "uri": _like(rf"[a-z][a-z\d+.-]*:(//\[[\da-f:.]+\])?{_URI}+(#{_URI}*)?"),
    "uuid": _like(r"(urn:uuid:)?[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}"),
    "ipv4": IPv4Address,
    "ipv6": IPv6Address,
}


def _format(_: Any, name: str, value: Any, __: Any) -> Iterator[Exception]:
    try:
        if isinstance(value, str) and not _FORMATS[name](value):
            raise ValueError
    except ValueError:
        yield jsonschema.ValidationError(f"{value!r} is not a {name}")


def _pattern(_: Any, pattern: str, value: Any, __: Any) -> Iterator[Exception]:
    if isinstance(value, str) and not searcher(pattern, "u")(value):
        yield jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")


_Validator = jsonschema.validators.extend(_DRAFT, {"format": _format, "pattern": _pattern})


@lru_cache(maxsize=256)
def validator(text: str) -> Callable[[Any], str | None]:
    """From a schema as JSON, a function that says what is wrong with a value, or gives None."""
    try:
        _DRAFT.check_schema(schema := parse_json(text), format_checker=None)
    except jsonschema.SchemaError as error:
        raise InputError(f"not a JSON schema: {error.message[:200]}.") from None
    _prepare(schema, parse_json(text))
    errors = _Validator(schema).iter_errors
    return lambda value: next((f"{error.json_path}: {error.message}" for error in errors(value)), None)


def _prepare(schema: Any, root: Any) -> None:
    if not isinstance(schema, dict):
        return
    for key in schema.keys() - _KEYWORDS:
        raise InputError(f"the schema has the unknown keyword {key!r}. {suggest(key, _KEYWORDS)}")
    if schema.get("format", "date") not in _FORMATS:
        raise InputError(f"the schema's format {schema['format']!r} is not supported. {suggest('', _FORMATS)}")
    if "draft-07" not in schema.pop("$schema", "draft-07"):
        raise InputError("the schema's $schema must be draft-07.")
    searcher(schema.get("pattern", ""), "u")
    if schema.get("nullable") and "type" in schema:
        schema["type"] = ["null", *([schema["type"]] if isinstance(schema["type"], str) else schema["type"])]
    for key, inner in schema.items():
        if key in ("properties", "patternProperties", "definitions", "$defs", "dependencies"):
            inner = list(inner.values())
        for one in () if key in ("const", "enum", "default", "examples") else inner if type(inner) is list else [inner]:
            _prepare(one, root)
    schema.pop("$id", None)
    if "$ref" in schema:
        first, *steps = schema["$ref"].split("/")
        for step in steps:
            root = root.get(step) if isinstance(root, dict) else None
        if first != "#" or root is None:
            raise InputError(f"the schema's $ref {schema['$ref']!r} names no part of it.")
        schema["allOf"] = [*schema.get("allOf", ()), {"$ref": schema.pop("$ref")}]  # draft 7 would ignore its siblings
