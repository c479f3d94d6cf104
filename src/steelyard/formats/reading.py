"""Read a file or a frame as one of the three tables."""

from pathlib import Path
from typing import Any

import polars as pl

from steelyard.formats.rows import read_frame
from steelyard.records.errors import InputError, listing
from steelyard.records.source_options import SourceOptions
from steelyard.records.tables import NUMERIC, REQUIRED, Loaded, TableKind

_TEXT = (
    *("model", "item", "task", "cluster", "metric", "variant", "run", "status", "reason"),
    *("model_a", "model_b", "winner", "rater", "kind", "group", "criterion"),
)


def read_table(source: Any, kind: TableKind, options: SourceOptions, *, replies: bool = False) -> Loaded:
    """Read a path, or a pandas or Polars frame.

    With `replies`, the scores table must hold each reply as `output`, and need not hold scores.
    """
    is_path = isinstance(source, str | Path)
    place = str(source) if is_path else "The table"
    table = read_frame(Path(source)) if is_path else _frame(source)
    if kind == "votes" and "rater" not in table.columns:
        table = table.rename({"judge": "rater"}, strict=False)
    required = ("model", "item", "output") if replies else REQUIRED[kind]
    if table.is_empty():
        raise InputError(f"{place} has no rows.")
    if absent := [name for name in required if name not in table.columns]:
        raise InputError(f"{place} lacks the columns {listing(absent)}. It has: {listing(table.columns, 20)}.")
    table = table.with_columns(pl.col(name).cast(pl.String) for name in _TEXT if name in table.columns)
    for name in ("model", "item") if kind != "votes" else ("model_a", "model_b"):
        if table[name].has_nulls():
            raise InputError(f"{place}, row {table[name].is_null().arg_true()[0] + 1}: the {name} is blank.")
    return Loaded(table.with_columns(_numbers(table[name], place) for name in NUMERIC if name in table.columns))


def _frame(source: Any) -> pl.DataFrame:
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source.lazy().collect()
    if hasattr(source, "isna") and hasattr(source, "columns"):
        plain = source.astype(object).where(source.notna(), None)
        return pl.DataFrame([pl.Series(str(name), plain[name].tolist(), strict=False) for name in source.columns])
    raise InputError(f"A source is a path or a pandas or Polars frame, not {type(source).__name__}.")


def _numbers(column: pl.Series, place: str) -> pl.Series:
    values = column.cast(pl.Float64, strict=False)
    wrong = (values.is_null() & column.is_not_null()) | values.is_infinite().fill_null(False)
    if wrong.any():
        row = wrong.arg_true()[0]
        raise InputError(f"{place}, row {row + 1}: the {column.name} {column[row]!r} is not a finite number.")
    return values.fill_nan(None)
