"""Read a YAML settings file without YAML 1.1's surprises."""

import re
from pathlib import Path
from typing import Any

import yaml

from steelyard.records.errors import InputError
from steelyard.records.inputs import note_input

MAX_FILE_BYTES = 4 * 2**20
MAX_VALUES = 200_000


class _Loader(yaml.SafeLoader):
    """`no`, `007`, `12:30` and dates stay text, `1e-3` is a number, and a repeated key is an error."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(
                    problem="put quotes around a value that starts with {{", problem_mark=key.start_mark
                )
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} is repeated", problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


class _Decimal(float):
    """A number that prints as it was written: 1.10 may be a version."""

    written = ""

    def __str__(self) -> str:
        return self.written


def _decimal(loader: _Loader, node: yaml.ScalarNode) -> float:
    if str(plain := loader.construct_yaml_float(node)) == node.value:
        return plain
    number = _Decimal(plain)
    number.written = node.value
    return number


_Loader.add_constructor("tag:yaml.org,2002:float", _decimal)
for _tag, _pattern in {
    "null": r"~|null|",
    "bool": r"true|false|True|False",
    "int": r"-?(?:0|[1-9][0-9]*)",
    "float": r"-?(?:(?:0|[1-9][0-9]*)?\.[0-9]+(?:[eE][-+]?[0-9]+)?|[1-9][0-9]*[eE][-+]?[0-9]+)",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"(?:{_pattern})\Z"), None)


def read_yaml(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over {MAX_FILE_BYTES // 2**20} MB. Keep items in a data file of their own.")
        document = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: {_explain(str(error.problem))}") from error
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path} is not YAML text in UTF-8: {str(error).splitlines()[0]}.") from error
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply.") from error
    note_input(path)
    check_size(document, path)
    return document


def _explain(problem: str) -> str:
    if r"'\t'" in problem:
        return "YAML allows no tab here. Indent with spaces."
    is_ours = "quotes" in problem or "repeated" in problem
    return f"{problem}." if is_ours else f"{problem}. Put quotes around a value that holds {{{{ or a colon."


def check_size(document: Any, path: Path) -> None:
    # Aliases let a few lines stand for billions of values.
    pending, count = [document], 0
    while pending:
        value = pending.pop()
        inner = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []
        pending += inner
        if (count := count + len(inner)) > MAX_VALUES:
            raise InputError(f"{path} holds more than {MAX_VALUES:,} values once its aliases are expanded.")
