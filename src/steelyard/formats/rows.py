"""Read a table file into rows, with text left as text."""

import csv
import gzip
import io
import json
from pathlib import Path
from typing import Any

import polars as pl

from steelyard.records.errors import InputError
from steelyard.records.jsonio import dumps

_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet")


def read_rows(path: Path) -> list[tuple[str, dict[str, Any]]]:
    """Each row with its place in the file, such as 'items.csv, line 7'. Cells of CSV files stay text."""
    suffix = _suffix(path)
    if suffix == ".parquet":
        return [(f"{path}, row {number}", row) for number, row in enumerate(_parquet(path).iter_rows(named=True), 1)]
    text = _text(path)
    if suffix in (".csv", ".tsv"):
        return _delimited(path, text, "," if suffix == ".csv" else "\t")
    if suffix == ".json" and text.lstrip().startswith("["):
        rows = [(f"{path}, row {number}", row) for number, row in enumerate(_json(str(path), text), 1)]
    else:
        lines = ((f"{path}, line {number}", line) for number, line in enumerate(text.split("\n"), 1) if line.strip())
        rows = [(place, _json(place, line)) for place, line in lines]
    for place, row in rows:
        if not isinstance(row, dict):
            raise InputError(f"{place}: expected a JSON object with named fields.")
    return rows


def read_frame(path: Path) -> pl.DataFrame:
    """The file as a frame. Only Parquet keeps its types; all else is text."""
    if _suffix(path) == ".parquet":
        return _parquet(path)
    rows = [row for _, row in read_rows(path)]
    names = dict.fromkeys(name for row in rows for name in row)
    return pl.DataFrame([pl.Series(name, [_cell(row.get(name)) for row in rows], pl.String) for name in names])


def _cell(value: Any) -> str | None:
    return None if value is None or value == "" else value if isinstance(value, str) else dumps(value).decode()


def _suffix(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in _SUFFIXES:
        raise InputError(f"{path}: cannot read this kind of file. Use one of {', '.join(_SUFFIXES)}.")
    return suffix


def _text(path: Path) -> str:
    try:
        data = path.read_bytes()
        return (gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data).decode("utf-8-sig")
    except (OSError, EOFError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {path}: {error}.") from error


def _parquet(path: Path) -> pl.DataFrame:
    try:
        return pl.read_parquet(path, glob=False)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from error


def _json(place: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place}: not valid JSON ({error}).") from error


def _delimited(path: Path, text: str, delimiter: str) -> list[tuple[str, dict[str, Any]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True)
    rows: list[tuple[str, dict[str, Any]]] = []
    try:
        header = [name.strip() for name in next(reader, [])]
        for cells in filter(any, reader):
            place = f"{path}, line {reader.line_num}"
            if len(cells) != len(header):
                raise InputError(f"{place}: {len(cells)} cells under {len(header)} headers. Quote cells with commas.")
            rows.append((place, dict(zip(header, cells, strict=True))))
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}.") from error
    return rows
