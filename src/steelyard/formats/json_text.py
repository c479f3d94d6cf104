"""JSON and JSON Lines."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from copy import copy
from functools import cached_property
from itertools import islice
from typing import Any

import orjson
import polars as pl

from steelyard.formats.content import Content, suffix
from steelyard.formats.limits import check_lines, check_nesting, check_shape, too_deep
from steelyard.formats.nested_json import find_rows
from steelyard.formats.sheet import ROW, Sheet, column_names
from steelyard.records.errors import InputError
from steelyard.records.jsonio import dumps, storable

_BATCH = 20_000
_TYPED_ROWS = 1000
_TYPES: dict[frozenset[type], type[pl.DataType]] = {
    frozenset({bool}): pl.Boolean,
    frozenset({int}): pl.Int64,
    frozenset({float}): pl.Float64,
    frozenset({int, float}): pl.Float64,
}
_LONG_INTEGER = re.compile(rb"\d{20}")


def parse_json(data: bytes, name: str, line: int = 1) -> Any:
    """Decode JSON that starts at `line`. Logs hold bare NaN, which the standard lacks."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return _parse_leniently(data, name, line)


def _parse_leniently(data: bytes, name: str, line: int) -> Any:
    try:
        return json.loads(data)
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise InputError(f"{name}, line {line + error.lineno - 1}: not valid JSON ({cause}).") from error
    except RecursionError as error:
        raise too_deep(f"{name}, line {line}") from error
    except ValueError as error:
        raise InputError(f"{name}, line {line}: not valid JSON ({error}).") from error


def cell_text(value: Any) -> str | None:
    """Any JSON value as text. A whole number has no point, so that the ids 7 and 7.0 agree."""
    if value is None or isinstance(value, str):
        return value and storable(value)
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e16 else repr(value)
    return dumps(value).decode()


class JsonFile:
    """One JSON document, or one on each line."""

    def __init__(self, content: Content, rows_key: str | None = None) -> None:
        self.content, self.rows_key = content, rows_key
        first, second = ([text for _, text in islice(self._lines(), 2)] + [b"", b""])[:2]
        named_so = suffix(content.path) in (".jsonl", ".ndjson") and second.startswith(b"{")
        self.is_lines = first.startswith(b"{") and bool(second) and (first.endswith(b"}") or named_so)
        if self.is_lines or suffix(content.path) in (".jsonl", ".ndjson"):
            check_lines(content.name, content.data)
        self.unit = "line" if self.is_lines else "row"

    @cached_property
    def document(self) -> Any:
        """The whole file's value, or the first line's."""
        line, text = next(self._lines(), (1, b""))
        if not self.is_lines:
            text = self.content.data[self.content.data.find(text) :]
        return parse_json(text, self.content.name, line)

    @property
    def first(self) -> dict[str, Any]:
        """The object by which to recognise the file."""
        value = self.document[0] if isinstance(self.document, list) and self.document else self.document
        return value if isinstance(value, dict) else {}

    def objects(self) -> Iterator[Any]:
        """The top-level values, for a log's reader."""
        if self.is_lines:
            return (parse_json(text, self.content.name, line) for line, text in self._lines())
        return iter(self.document if isinstance(self.document, list) else [self.document])

    def records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """The rows of a table, each after its number."""
        name = self.content.name
        rows: Iterable[tuple[int, Any]]
        if self.is_lines:
            # orjson would round an id of 20 digits.
            decode = _parse_leniently if _LONG_INTEGER.search(self.content.data) else parse_json
            rows = ((line, decode(text, name, line)) for line, text in self._lines())
        else:
            is_one_row = suffix(self.content.path) in (".jsonl", ".ndjson") and isinstance(self.document, dict)
            found = [self.document] if is_one_row and not self.rows_key else find_rows(self.document, self.rows_key)
            rows = enumerate(found, 1)
        for number, row in rows:
            if not isinstance(row, dict):
                raise InputError(f"{name}, {self.unit} {number}: expected a JSON object with named fields.")
            if not {dict, list}.isdisjoint(map(type, row.values())):
                check_nesting(f"{name}, {self.unit} {number}", row)
            yield number, row

    def sheet(self) -> Sheet:
        frame = self._flat() if self.is_lines else None
        if frame is None:
            frame = self._general()
        names = [name for name in frame.columns if name != ROW]
        frame = frame.rename(dict(zip(names, column_names(names), strict=True)))
        notes = ["JSONL" if self.is_lines else "JSON", *self.content.notes]
        return Sheet(frame, self.content.name, self.unit, notes, list(self.content.notices), types=self._types())

    def under(self, rows_key: str | None) -> Sheet:
        """The table under another key of the same document."""
        other = copy(self)
        other.rows_key = rows_key
        return other.sheet()

    def _types(self) -> dict[str, type[pl.DataType]]:
        """The fields that hold only numbers, or only truth values, in the first rows."""
        head = islice(self._lines(), _TYPED_ROWS)
        rows = (_parse_leniently(text, self.content.name, line) for line, text in head)
        found: dict[str, set[type]] = {}
        for row in rows if self.is_lines else (row for _, row in islice(self.records(), _TYPED_ROWS)):
            for name, value in row.items():
                found.setdefault(name, set()).update(() if value is None else (type(value),))
        return {name: dtype for name, kinds in found.items() if (dtype := _TYPES.get(frozenset(kinds)))}

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        for number, line in enumerate(io.BytesIO(self.content.data), 1):
            if (text := line.strip()) and not text.startswith(b"//"):
                yield number, text

    def _flat(self) -> pl.DataFrame | None:
        """Polars drops keys that it was not told of, so it gets only files in which counting can show none was lost."""
        data, keys = self.content.data, list(self.first)
        if b"[" in data or b"\\" in data or not 0 < len(keys) < 100 or ROW in keys:
            return None
        rows = data.count(b"\n") + (not data.endswith(b"\n"))
        if data.count(b"{") != rows:
            return None
        try:
            frame = pl.read_ndjson(data, schema=dict.fromkeys(keys, pl.String))
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
            return None
        values = frame.height * frame.width - sum(frame.null_count().row(0))
        if values < rows * len(keys):
            values += data.count(b'":null') + data.count(b'": null')
        is_whole = len(frame) == rows and (data.count(b":") == values or data.count(b'":') == values)
        return frame.with_row_index(ROW, 1) if is_whole else None

    def _general(self) -> pl.DataFrame:
        parts, records, rows = [], self.records(), 0
        names: dict[str, None] = {}
        while batch := list(islice(records, _BATCH)):
            names |= dict.fromkeys(name for _, row in batch for name in row if name != ROW)
            check_shape(self.content.name, rows := rows + len(batch), len(names), max(10**7, len(self.content.data)))
            columns = [
                pl.Series(storable(name), [cell_text(row.get(name)) for _, row in batch], pl.String) for name in names
            ]
            parts.append(pl.DataFrame([*columns, pl.Series(ROW, [number for number, _ in batch], pl.UInt32)]))
        return pl.concat(parts, how="diagonal") if parts else pl.DataFrame(schema={ROW: pl.UInt32})
