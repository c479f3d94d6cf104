"""Values and files as JavaScript reads and writes them."""

import json
import re
import struct
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import yaml

from steelyard.formats.yaml_file import check_size
from steelyard.records.errors import InputError
from steelyard.records.inputs import note_input

FILE = "file://"
SPACES = "\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(map(chr, range(0x2000, 0x200B)))
_COMMENT = re.compile(r"""("(?:[^"\\\n]|\\.)*"?|(?<![A-Za-z])'[^\n]*?(?:'(?![A-Za-z])|$)|://\S*)|//""", re.M)


class _Yaml(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """YAML 1.2 with merges, in which `no` is text and 010 is ten."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[str, Any]:
        keys = [str(key.value) for key, _ in node.value if key.value != "<<"]
        if len(set(keys)) < len(keys) and not hasattr(node, "merged"):
            raise yaml.MarkedYAMLError(problem="a key is repeated", problem_mark=node.start_mark)
        return {as_text(key): value for key, value in super().construct_mapping(node, deep).items()}

    def flatten_mapping(self, node: Any) -> None:
        node.merged = True
        super().flatten_mapping(node)


_Yaml.add_constructor("tag:yaml.org,2002:int", lambda _, at: int(at.value, 0 if at.value[1:2] in ("o", "x") else 10))
for _tag, _pattern, _first in (
    ("null", "~|null|Null|NULL|", [*"~nN", ""]),
    ("bool", "true|True|TRUE|false|False|FALSE", "tTfF"),
    ("int", "[-+]?[0-9]+|0o[0-7]+|0x[0-9a-fA-F]+", "-+0123456789"),
    ("float", r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?", "-+.0123456789"),
    ("merge", "<<", "<"),
):
    _Yaml.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"(?:{_pattern})\Z"), list(_first))


def parse_json(text: str) -> Any:
    """Strict JSON, with no NaN. Raises ValueError."""
    try:
        return json.loads(text, parse_constant=int)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def parse_yaml(text: str, place: str | Path) -> Any:
    try:
        return parse_json(text)  # YAML readers stumble over tabs and surrogates in JSON
    except ValueError:
        pass
    try:
        document = yaml.load(text, _Yaml)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        # The line itself is not quoted, as it may hold a key.
        line = f", line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise InputError(f"{place}{line}: not valid YAML ({getattr(error, 'problem', 'unreadable')}).") from None
    check_size(document, Path(place))
    return document


def read_text(path: Path) -> str:
    try:
        text = path.read_bytes().decode()
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path} ({getattr(error, 'strerror', 'it is not UTF-8 text')}).") from None
    note_input(path)
    return text.removeprefix("\ufeff")


def read_value(path: Path) -> Any:
    """A JSON or YAML file's value, or any other file's text."""
    text = read_text(path)
    return parse_yaml(text, path) if path.suffix in (".json", ".yaml", ".yml") else text


def as_text(value: Any) -> str:
    """JavaScript's String(value)."""
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple):
        return ",".join("" if entry is None else as_text(entry) for entry in value)
    if isinstance(value, float) and value - value == 0:
        plain = format(Decimal(repr(value + 0)).normalize(), "f")
        plain = plain if not value or 1e-6 <= abs(value) < 1e21 else repr(value).replace("e-0", "e-")
        return getattr(value, "written", plain)  # in our own task files, 1.10 may be a version
    if value is None or isinstance(value, bool | float):
        return json.dumps(value)
    return "[object Object]" if isinstance(value, dict) else str(value)


def as_json(value: Any, indent: int | None = None) -> str:
    """JavaScript's JSON.stringify, which writes 1.0 as 1 and puts keys that are whole numbers first."""

    def plain(one: Any) -> Any:
        if isinstance(one, dict):
            place = lambda key: int(key) if re.fullmatch(r"0|[1-9][0-9]{0,8}", str(key)) else 1e9  # noqa: E731
            return {key: plain(one[key]) for key in sorted(one.keys(), key=place)}
        if isinstance(one, float):
            return None if one - one != 0 else int(one) if one.is_integer() and abs(one) < 1e21 else one
        return [plain(entry) for entry in one] if isinstance(one, list | tuple) else one

    if isinstance(value, str):
        return json.encoder.encode_basestring(value)
    separators = (",", ": " if indent else ":")
    return json.dumps(plain(value), ensure_ascii=False, indent=indent, separators=separators, default=str)


def as_output(value: Any) -> str:
    return value if isinstance(value, str) else as_json(value)


def as_units(text: str) -> str:
    """One character for each UTF-16 unit, which is what JavaScript counts and matches."""
    data = b"" if text.isascii() else text.encode("utf-16-le", "surrogatepass")
    return "".join(map(chr, struct.unpack(f"<{len(data) // 2}H", data))) or text


def words(text: str) -> list[str]:
    return re.findall(f"[^{SPACES}]+", text)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and value - value == 0


def find_objects(text: str) -> Iterator[dict[str, Any]]:
    """Each outermost {...} that reads as YAML, with // comments allowed and missing closing braces supplied."""
    start = text.find("{")
    while 0 <= start < len(text) - 1:
        depth, end = 0, min(len(text), start + 100_000)
        for brace in re.compile("[{}]").finditer(text, start, end):
            if not (depth := depth + (1 if brace[0] == "{" else -1)):
                end = brace.end()
                break
        try:
            piece = _COMMENT.sub(lambda found: found[1] or "#", text[start:end]) + "}" * depth
            found = parse_yaml(piece, "") if depth < 200 else None
        except InputError:
            found = None
        if isinstance(found, dict):
            yield found
        start = text.find("{", end if isinstance(found, dict) else start + 1)
