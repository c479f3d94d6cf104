"""Write a table to a file, in the format that its name asks for."""

import gzip
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import polars as pl

from steelyard.formats.content import suffix
from steelyard.formats.delimited import escape_formulas
from steelyard.formats.frames import as_text
from steelyard.formats.workbook import write_workbook
from steelyard.records.errors import InputError, listing
from steelyard.records.inputs import refuse_if_input
from steelyard.records.results import Notice


def _write_delimited(table: pl.DataFrame, file: Any, separator: str) -> None:
    table = table.with_columns(escape_formulas(column) for column in table if column.dtype == pl.String)
    table.columns = escape_formulas(pl.Series(table.columns, dtype=pl.String)).to_list()
    table.write_csv(file, separator=separator)


_WRITERS: dict[str, Callable[[pl.DataFrame, Any], object]] = {
    ".csv": partial(_write_delimited, separator=","),
    ".tsv": partial(_write_delimited, separator="\t"),
    ".json": lambda table, file: table.write_json(file),
    ".jsonl": lambda table, file: table.write_ndjson(file),
    ".parquet": lambda table, file: table.write_parquet(file),
}
_FLAT = (".csv", ".tsv", ".xlsx")


def write_table(table: pl.DataFrame, path: Path) -> tuple[Notice, ...]:
    """Write `table`, and return warnings about anything that the format loses. A further `.gz` compresses it."""
    is_packed = path.suffix.lower() == ".gz"
    form = suffix(path) if is_packed else path.suffix.lower()
    if form not in _WRITERS and path.suffix.lower() != ".xlsx":
        raise InputError(f"Cannot tell a format from the name {path}. End it with one of {', '.join(_WRITERS)}, .xlsx.")
    losses: tuple[Notice, ...] = ()
    if form in _FLAT:
        if nested := [column.name for column in table if column.dtype.is_nested()]:
            losses = (Notice("lossy_format", f"The lists or objects in {listing(nested)} are written as JSON text."),)
        table = table.with_columns(
            as_text(one) for one in table if not (one.dtype.is_numeric() or one.dtype == pl.Boolean)
        )
    with atomic_write(path) as draft:
        if form == ".xlsx":
            return (*losses, *write_workbook(table, draft))
        with gzip.open(draft, "wb") if is_packed else draft.open("wb") as file:
            # Polars writes straight to a file's descriptor if it can find one, which would skip the compression.
            _WRITERS[form](table, SimpleNamespace(write=file.write, flush=file.flush) if is_packed else file)
    return losses


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Give a draft path that takes the place of `path` only once it is whole."""
    refuse_if_input(path)
    draft = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        draft.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        if draft.exists():
            draft.unlink()
