"""Read and write xlsx workbooks."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from steelyard.formats.content import Archive, Content
from steelyard.formats.headers import count_known_names, match_name
from steelyard.formats.limits import MAX_SHEET_CELLS, check_shape, check_unpacked
from steelyard.formats.sheet import HEAD_ROWS, ROW, NoResultsError, Sheet, column_names, header_index, trim
from steelyard.records.display import counted
from steelyard.records.errors import InputError, listing, suggest
from steelyard.records.results import Notice

MAX_ROWS, MAX_COLUMNS, LONGEST_CELL = 1_048_575, 16_384, 32_767
# A workbook holds a date as its midnight, and a time of day as one on its first day.
_STAMP = r"^(?:(\d{4}-\d\d-\d\d) 00:00:00|1899-12-3[01] (\d\d:\d\d:\d\d))$"


def read_workbook(content: Content, wanted: str | None = None, columns: Sequence[str] = ()) -> list[Sheet]:
    """The sheet that is `wanted`, or else the likeliest one and any others with the same columns.

    `columns` name the columns of a sheet that has no header.
    """
    import fastexcel

    _check_size(content)
    try:
        book = fastexcel.read_excel(content.data)
        titles = book.sheet_names
        if wanted is not None:
            if (title := match_name(titles, wanted)) is None:
                raise InputError(f"{content.name} has no sheet {wanted!r}. {suggest(wanted, titles)}")
            titles = [title]
        grids = {title: grid for title in titles if (grid := _read_grid(book, title, bool(wanted))) is not None}
    except (fastexcel.FastExcelError, pl.exceptions.PolarsError) as error:
        raise InputError(f"Cannot read {content.name} as a workbook: {str(error).splitlines()[0]}.") from error
    sheets = [_to_sheet(grid, content.name, title, len(grids) > 1, columns) for title, grid in grids.items()]
    if not sheets:
        raise NoResultsError(f"{content.name} is empty.")
    best = max(sheets, key=lambda one: (len(one.frame) > 0, min(count_known_names(one.columns), 2), len(one.frame)))
    alike = [sheet for sheet in sheets if sheet.columns == best.columns and (len(sheet.frame) or sheet is best)]
    if others := [sheet.title for sheet in sheets if sheet.title not in {one.title for one in alike}]:
        alike[0].notes.append(f"not {listing(map(repr, others))} (see --sheet)")
    return alike


def write_workbook(table: pl.DataFrame, path: Path) -> tuple[Notice, ...]:
    """Text is written as text, so a reply that starts with = is never a formula."""
    import xlsxwriter

    if len(table) > MAX_ROWS or table.width > MAX_COLUMNS:
        raise InputError(f"A sheet holds {MAX_ROWS:,} rows by {MAX_COLUMNS:,} columns. Use .csv or .parquet.")
    with path.open("wb") as file, xlsxwriter.Workbook(file, {"nan_inf_to_errors": True}) as book:
        page = book.add_worksheet("results")
        page.freeze_panes(1, 0)
        bold = book.add_format({"bold": True})
        for across, column in enumerate(table):
            page.write_string(0, across, column.name, bold)
            numeric, boolean = column.dtype.is_numeric(), column.dtype == pl.Boolean
            write = page.write_number if numeric else page.write_boolean if boolean else page.write_string
            for down, value in enumerate(column if numeric or boolean else column.cast(pl.String), 1):
                if value is not None:
                    write(down, across, value)
    cut = sum((column.str.len_chars() > LONGEST_CELL).sum() for column in table if column.dtype == pl.String)
    message = "A workbook keeps about 15 digits of a number and does not tell empty text from none"
    message += f"; {counted(int(cut), 'cell')} had to be cut to {LONGEST_CELL:,} characters" if cut else ""
    return (Notice("lossy_format", f"{message}. CSV, JSONL and Parquet lose nothing."),)


def _check_size(content: Content) -> None:
    archive = Archive(content)
    if "xl/workbook.xml" not in archive.members:
        raise InputError(f"{content.name} is a ZIP file but not an xlsx workbook. Unpack it, or save it as .xlsx.")
    check_unpacked(content.name, sum(member.file_size for member in archive.members.values()), len(content.data))
    for name in archive.members:
        xml = archive.read(name)
        if name.startswith("xl/worksheets/"):
            # A sheet is loaded as a full grid, however few of its cells are filled.
            rows, letters = 0, b"A"
            for found in re.finditer(rb'c r="([A-Z]{1,3})(\d{1,9})"[^>]*(?<!/)>', xml):
                rows = max(rows, int(found[2]))
                letters = max(letters, found[1].rjust(3), key=lambda column: column.rjust(3))
            columns = sum((code - 64) * 26**power for power, code in enumerate(reversed(letters.strip())))
            check_shape(content.name, rows, columns, MAX_SHEET_CELLS)


def _read_grid(book: Any, title: str, even_if_hidden: bool) -> pl.DataFrame | None:
    """A sheet's cells as text, or None if it is empty or hidden."""
    page = book.load_sheet(title, header_row=None, skip_rows=0, dtypes="string")
    if not page.height or not (even_if_hidden or page.visible == "visible"):
        return None
    # As text, a number comes rounded to nine decimals.
    texts: pl.DataFrame = page.to_polars()
    numbers = book.load_sheet(title, header_row=None, skip_rows=0, dtypes="float").to_polars()
    if any(text.str.contains(_STAMP).any() for text in texts):
        stamps = book.load_sheet(title, header_row=None, skip_rows=0, dtypes="datetime").to_polars()
        texts = texts.with_columns(map(_as_shown, texts, stamps))
    return texts.with_columns(
        pl.when(text.cast(pl.Float64, strict=False) != exact)
        .then(exact.cast(pl.String))
        .otherwise(text)
        .alias(text.name)
        for text, exact in zip(texts, numbers, strict=True)
    )


def _as_shown(text: pl.Series, stamps: pl.Series) -> pl.Series:
    """A date without a time, and a time without a date. Text that only looks like either stays."""
    shown = text.str.replace(_STAMP, "$1$2")
    if not (stamps.dt.second() > 0).any():
        shown = shown.str.replace(r"^(\d\d:\d\d):00$", "$1")
    return shown.zip_with(stamps.is_not_null(), text)


def _to_sheet(grid: pl.DataFrame, name: str, title: str, several: bool, columns: Sequence[str]) -> Sheet:
    name = f"{name}, sheet {title!r}" if several else name
    if columns and len(columns) != grid.width:
        raise InputError(f"{name} has {counted(grid.width, 'column')}, but `columns` names {len(columns)}.")
    head = [[cell or "" for cell in row] for row in grid.head(HEAD_ROWS).rows()]
    above = 0 if columns else header_index(head)
    header = columns or head[above]
    frame = grid.rename(dict(zip(grid.columns, column_names(header), strict=True))).with_row_index(ROW, 1)
    sheet = Sheet(frame if columns else frame[above + 1 :], name, "row", [f"sheet {title!r}"])
    sheet.title = title if several else ""
    return trim(sheet, sum(map(any, head[:above]))) if any(header) else sheet
