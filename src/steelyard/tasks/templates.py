"""Sandboxed Jinja templates over a data row. A cell's text is never itself read as a template."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import jinja2
from jinja2 import meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from steelyard.records.errors import InputError, suggest
from steelyard.records.items import LETTERS


class _Environment(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """A field named `items` or `values` is the data's, not the dictionary's method."""
        return obj[attribute] if isinstance(obj, Mapping) and attribute in obj else super().getattr(obj, attribute)


def _letter(index: Any) -> str:
    """An option's letter from its index. A column with a blank holds its indices as 1.0, and the blank stays one."""
    if index is None or index != index or not str(index).strip():
        return ""
    with suppress(ValueError, TypeError):
        if float(index).is_integer() and 0 <= float(index) < len(LETTERS):
            return LETTERS[int(float(index))]
    raise ValueError(f"`letter` takes an index from 0 to {len(LETTERS) - 1}, not {index!r}")


_ENVIRONMENT = _Environment(undefined=jinja2.StrictUndefined, finalize=lambda value: "" if value is None else value)
_ENVIRONMENT.filters["letter"] = _letter
_ONE_EXPRESSION = re.compile(r"\s*\{\{(?!-)((?:(?!\}\}).)+)(?<!-)\}\}\s*", re.S)
_PLAIN_FIELD = re.compile(r"\{\{ *([A-Za-z_]\w*) *\}\}")


def find_variables(source: str) -> set[str]:
    """The names that a template needs. A broken one needs none: `Template` reports the mistake."""
    try:
        return meta.find_undeclared_variables(_ENVIRONMENT.parse(source))
    except jinja2.TemplateSyntaxError:
        return set()


class Template:
    """`label` says where the template was written. `row["a name"]` reaches a column with an awkward name."""

    def __init__(self, source: str, label: str, columns: Collection[str]) -> None:
        self._label = label
        try:
            self._template = _ENVIRONMENT.from_string(source)
            variables = meta.find_undeclared_variables(_ENVIRONMENT.parse(source))
            whole = _ONE_EXPRESSION.fullmatch(source)
            self._expression = whole and _ENVIRONMENT.compile_expression(whole[1], undefined_to_none=False)
        except jinja2.TemplateSyntaxError as error:
            hint = (
                " For a column whose name has spaces, write {{ row['the name'] }}."
                if "print statement" in str(error)
                else ""
            )
            raise InputError(f"{label}: {str(error.message).rstrip('.')}.{hint}") from error
        for name in sorted(variables - {"row", *columns}):
            raise InputError(f"{label}: the data has no column {name!r}. {suggest(name, columns)}")
        if not variables and (meant := next((c for c in columns if source.strip() == c or f"{{{c}}}" in source), None)):
            raise InputError(f'{label}: to use the column {meant!r}, write "{{{{ {meant} }}}}".')
        self.columns = {name for name in columns if name in variables or ("row" in variables and name in source)}
        # Most templates only splice in columns, which is many times faster without Jinja.
        pieces = _PLAIN_FIELD.split(source.removesuffix("\n"))
        is_plain = set(pieces[1::2]) <= self.columns and not re.search(r"\{[{%#]|\r", "\n".join(pieces[::2]))
        self._pieces = pieces if is_plain else None

    def text(self, row: Mapping[str, Any], place: str) -> str:
        if self._pieces is None:
            return str(self._evaluate(self._template.render, row, place))
        pieces = self._pieces.copy()
        for index in range(1, len(pieces), 2):
            value = self._field(row, pieces[index], place)
            pieces[index] = "" if value is None else str(value)
        return "".join(pieces)

    def value(self, row: Mapping[str, Any], place: str) -> Any:
        """Like `text`, but a template that is one expression keeps its type, such as a list."""
        if not self._expression:
            return self.text(row, place)
        return row.get(self._pieces[1]) if self._pieces else self._evaluate(self._expression, row, place)

    def _field(self, row: Mapping[str, Any], name: str, place: str) -> Any:
        if name not in row:
            raise InputError(f"{place}: {self._label} needs the field {name!r}, which this row lacks.")
        return row[name]

    def _evaluate(self, function: Any, row: Mapping[str, Any], place: str) -> Any:
        try:
            value = function({"row": row, **row})
            return str(value) if isinstance(value, jinja2.Undefined) else value
        except Exception as error:
            raise InputError(f"{place}: {self._label} failed: {error}.") from error
