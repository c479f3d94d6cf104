"""Find the rows and columns that are nested inside JSON values."""

from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from typing import Any

import orjson
import polars as pl

from steelyard.formats.headers import count_known_names
from steelyard.formats.sheet import NoResultsError, Sheet
from steelyard.formats.vocabulary import names_a_score
from steelyard.records.errors import suggest

# The column for the keys of an object whose values are rows.
KEY_COLUMN = "key"
_DEEPEST, _WIDEST = 3, 50


def find_rows(document: Any, path: str | None = None) -> list[Any]:
    """The rows of a list, of an object that wraps a list, or of an object of rows or of columns.

    `path` names the key that holds them, with dots between the keys on the way.
    """
    if path is not None:
        return _rows_under(document, path)
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    if isinstance(names := document.get("columns"), list) and isinstance(document.get("data"), list):
        rows = document["data"]
        return [dict(zip(map(str, names), row, strict=False)) if isinstance(row, list) else row for row in rows]
    values = list(document.values())
    lists = {name: rows for name, rows in document.items() if isinstance(rows, list) and rows}
    tables = _tables(document)
    if len(tables) == 1:
        return [_model_of(document) | row for rows in tables.values() for row in rows]
    if values and len(lists) == len(values) and not tables and len(set(map(len, values))) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if not values or not all(isinstance(column, dict) for column in values):
        return [document]
    if _usual_names(values[0]) > _usual_names(document):
        return [{KEY_COLUMN: name} | row for name, row in document.items()]
    by_index: dict[str, dict[str, Any]] = {}
    for name, column in document.items():
        for index, value in column.items():
            by_index.setdefault(index, {"index": index})[name] = value
    return list(by_index.values())


def list_row_keys(document: dict[str, Any]) -> list[str]:
    """The paths of the lists and objects that could be a document's rows instead of those found, the longest first."""
    found = {path: value for path, value in _branches(document) if _is_even(value)}
    longest, tables = max(map(len, found.values()), default=0), list(_tables(document))
    paths = [path for path, value in found.items() if len(value) >= longest / 4 and [path] != tables]
    # What lies inside a row is a table only if it holds objects itself.
    paths = [path for path in paths if path.rpartition(".")[0] not in paths or _tables({path: found[path]})]
    return sorted(paths, key=lambda path: -len(found[path]))[:_WIDEST]


def unnest(sheet: Sheet) -> None:
    """Add a column such as `metrics.f1` for each plain field of a column of objects."""
    for name in sheet.columns:
        column = sheet.frame[name]
        if column.dtype == pl.Struct:
            column = column.struct.json_encode()
        if column.dtype != pl.String or not column.drop_nulls().head(1).str.contains(r'^\[?\{"').any():
            continue
        rows = [_fields(_parsed(text), name) for text in column]
        paths = [path for path in dict.fromkeys(path for row in rows for path in row) if path not in sheet.columns]
        inner = (pl.Series(path, [row.get(path) for row in rows], pl.String) for path in paths[:_WIDEST])
        sheet.frame = sheet.frame.with_columns(inner)


def explode_samples(sheet: Sheet) -> None:
    """Give each entry of a list of scores a row of its own, as a sample."""
    column = sheet.frame["score"]
    if column.dtype == pl.String and column.drop_nulls().head(1).str.starts_with("[").any():
        parsed = [(text, _parsed(text)) for text in column]
        lists = [list(map(_text, value)) if isinstance(value, list) else [text] for text, value in parsed]
        column = pl.Series(lists, dtype=pl.List(pl.String))
    if column.dtype == pl.List and "sample" not in sheet.columns:
        spread = sheet.frame.with_columns(score=column, sample=pl.int_ranges(column.list.len()))
        sheet.frame = spread.explode("score", "sample", empty_as_null=True)


def _rows_under(document: Any, path: str) -> list[Any]:
    walked = reduce(lambda value, key: value.get(key) if isinstance(value, dict) else None, path.split("."), document)
    if not isinstance(rows := dict(_branches(document)).get(path, walked), dict | list):
        raise NoResultsError(
            f"--rows-key: there is no list or object under {path!r}. {suggest(path, list_row_keys(document))}"
        )
    name, shared = path.rpartition(".")[2], _model_of(document)
    if isinstance(rows, list):
        return [shared | (row if isinstance(row, dict) else {"item": at, name: row}) for at, row in enumerate(rows)]
    found = []
    for key, row in rows.items():
        if isinstance(row, list):
            samples = ({"sample": at} | (one if isinstance(one, dict) else {name: one}) for at, one in enumerate(row))
            found += [shared | {"item": key} | sample for sample in samples]
        else:
            found.append(shared | ({KEY_COLUMN: key} | row if isinstance(row, dict) else {KEY_COLUMN: key, name: row}))
    return found


def _tables(document: dict[str, Any]) -> dict[str, list[Any]]:
    lists = {name: rows for name, rows in document.items() if isinstance(rows, list) and rows}
    return {name: rows for name, rows in lists.items() if all(isinstance(row, dict) for row in rows)}


def _model_of(document: dict[str, Any]) -> dict[str, str]:
    names = [document[name] for name in ("model", "model_name") if isinstance(document.get(name), str)]
    return {"model": names[0]} if names else {}


def _usual_names(fields: dict[str, Any]) -> float:
    names = list(fields)[:200]
    return (count_known_names(names) + sum(map(names_a_score, names))) / max(len(names), 1)


def _branches(value: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and depth < _DEEPEST and len(value) <= _WIDEST:
        for name, inner in value.items():
            if isinstance(inner, dict | list):
                yield path + name, inner
                yield from _branches(inner, f"{path}{name}.", depth + 1)


def _is_even(value: dict[str, Any] | list[Any]) -> bool:
    entries = value.values() if isinstance(value, dict) else value
    kinds = {float if type(entry) is int else type(entry) for entry in entries if entry is not None}
    return len(kinds) == 1 and (len(value) > 1 or (isinstance(value, list) and kinds == {dict}))


def _parsed(text: str | None) -> Any:
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(text or "null")
    return None


def _text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else orjson.dumps(value).decode()


def _fields(value: Any, path: str, depth: int = 0) -> dict[str, str | None]:
    if isinstance(value, list) and value and all(isinstance(one, dict) for one in value):  # samples
        value = {name: [one.get(name) for one in value] for name in value[0]}
    if not isinstance(value, dict):
        return {path: _text(value)} if depth else {}
    parts = (_fields(inner, f"{path}.{name}", depth + 1) for name, inner in value.items() if depth < _DEEPEST)
    return {name: text for part in parts for name, text in part.items()}
