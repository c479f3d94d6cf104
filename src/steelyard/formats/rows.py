"""Read any table file as rows or as a frame, with text left as text."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from steelyard.formats.content import Content, read_content
from steelyard.formats.delimited import read_delimited
from steelyard.formats.frames import midnights_to_dates, read_parquet
from steelyard.formats.json_text import JsonFile
from steelyard.formats.sheet import ROW, Sheet
from steelyard.formats.totals import drop_footer
from steelyard.formats.workbook import read_workbook
from steelyard.records.errors import InputError, listing


def read_rows(path: Path) -> list[tuple[str, dict[str, Any]]]:
    """Each row with its place in the file, such as 'items.csv, line 7'. Cells of CSV files and workbooks stay text."""
    return list(iter_rows(open_table(path)))


def open_table(path: Path, encoding: str | None = None) -> Content:
    """A file's content. Its warnings are logged at once, since calls may follow long before there is a result."""
    content = read_content(path, encoding)
    for notice in content.notices:
        logging.getLogger("steelyard").warning("warning: %s", notice.message)
    return content


def iter_rows(content: Content, columns: Sequence[str] = ()) -> Iterator[tuple[str, dict[str, Any]]]:
    """`read_rows`, a row at a time. `columns` name the columns of a CSV file or a workbook that has no header."""
    if content.form == "json":
        file = JsonFile(content)
        return ((f"{content.name}, {file.unit} {number}", row) for number, row in file.records())
    sheet = _only_sheet(content, columns)
    is_typed = content.form == "parquet"
    frame = midnights_to_dates(sheet.frame) if is_typed else sheet.frame.with_columns(pl.col(pl.String).fill_null(""))
    return ((f"{sheet.name}, {sheet.unit} {row.pop(ROW)}", row) for row in frame.iter_rows(named=True))


def read_frame(path: Path, encoding: str | None = None) -> pl.DataFrame:
    """The file as a frame. Only Parquet keeps its types; all else is text, with null for an empty cell."""
    content = open_table(path, encoding)
    frame = _only_sheet(content).frame.drop(ROW)
    return frame if content.form == "parquet" else frame.with_columns(pl.all().replace("", None))


def read_sheets(content: Content, wanted: str | None = None, columns: Sequence[str] = ()) -> list[Sheet]:
    """The file's table. Only a workbook may hold several."""
    if content.form == "zip":
        return read_workbook(content, wanted, columns)
    if content.form == "json":
        return [JsonFile(content).sheet()]
    return [read_parquet(content) if content.form == "parquet" else read_delimited(content, columns)]


def _only_sheet(content: Content, columns: Sequence[str] = ()) -> Sheet:
    first, *others = read_sheets(content, None, columns)
    if others:
        titles = listing(repr(sheet.title) for sheet in (first, *others))
        raise InputError(f"{content.name} has the same columns on the sheets {titles}. Save the one to use by itself.")
    if content.form in ("delimited", "zip") and (dropped := drop_footer(first, results=False)):
        logging.getLogger("steelyard").info("Read %s: %s.", first.name, "; ".join(dropped))
    return first
