"""Tables that come with types: Parquet files, and pandas and Polars frames."""

import io
from typing import Any

import polars as pl

from steelyard.formats.content import Content
from steelyard.formats.json_text import cell_text
from steelyard.formats.limits import check_shape
from steelyard.formats.sheet import ROW, Sheet, column_names
from steelyard.records.errors import InputError


def read_parquet(content: Content) -> Sheet:
    try:
        lazy = pl.scan_parquet(io.BytesIO(content.data))
        check_shape(content.name, lazy.select(pl.len()).collect().item(), len(lazy.collect_schema()))
        return _numbered(lazy.collect(), content.name, "Parquet")
    except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"Cannot read {content.name} as Parquet: {str(error).splitlines()[0]}") from error


def sheet_from_frame(source: Any) -> Sheet:
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return _numbered(source.lazy().collect(), "The table", "a frame")
    if not (hasattr(source, "isna") and hasattr(source, "columns")):
        raise InputError(f"A source is a path or a pandas or Polars frame, not {type(source).__name__}.")
    # A pivot keeps its items in the index.
    is_labelled = any(source.index.names) or source.index.dtype.kind not in "iu"
    if is_labelled and not set(source.index.names) & set(source.columns):
        source = source.reset_index()
    names = column_names([str(name) for name in source.columns])
    columns = [_from_pandas(name, source.iloc[:, position]) for position, name in enumerate(names)]
    return _numbered(pl.DataFrame(columns), "The table", "a frame")


def as_text(column: pl.Series) -> pl.Series:
    """Any column as text. Lists and objects become JSON, and whole numbers have no point."""
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration):
        return pl.Series(column.name, [cell_text(value) for value in column.to_list()], pl.String)
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return column.cast(pl.String)


def midnights_to_dates(frame: pl.DataFrame) -> pl.DataFrame:
    """pandas holds a column of dates as their midnights."""
    stamps = [column for column in frame if column.dtype == pl.Datetime]
    return frame.with_columns(column.dt.date() for column in stamps if (column == column.dt.truncate("1d")).all())


def _numbered(frame: pl.DataFrame, name: str, form: str) -> Sheet:
    frame = frame.rename(dict(zip(frame.columns, column_names(frame.columns), strict=True)))
    return Sheet(frame.with_row_index(ROW, 1), name, "row", [form])


def _from_pandas(name: str, column: Any) -> pl.Series:
    """Without pyarrow, which is not a dependency."""
    if column.dtype.kind in "biuf" and not hasattr(column.dtype, "na_value"):
        return pl.Series(name, column.to_numpy(), nan_to_null=True)
    values = column.astype(object).where(column.notna(), None).tolist()
    try:
        return pl.Series(name, values)
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
        return pl.Series(name, [cell_text(value) for value in values], pl.String)
