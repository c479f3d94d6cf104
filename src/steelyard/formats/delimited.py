"""CSV and its kin. Polars reads regular files; the csv module reads the rest and finds the line at fault."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice

import polars as pl

from steelyard.formats.content import Content
from steelyard.formats.headers import FOOTNOTE, SUBTOTAL, count_known_names, statistics_named
from steelyard.formats.limits import LONGEST_LINE, MAX_COLUMNS, MB, check_lines, check_shape
from steelyard.formats.sheet import HEAD_ROWS, ROW, Sheet, column_names, header_index, trim
from steelyard.records.errors import InputError

_SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars"}
_DECLARED = re.compile(rb'"?sep=([\t;,|])"?\r?\n')
_BATCH_CELLS = 500_000
# What a spreadsheet would run as a formula, after any apostrophes. A signed number is harmless.
_FORMULA, _SIGNED_NUMBER = r"'*[=+\-@\t\r]", r"^'*[-+][\d.,]*([eE][-+]?\d+)?$"


def read_delimited(content: Content, columns: Sequence[str] = ()) -> Sheet:
    """`columns` name the columns of a file that has no header."""
    check_lines(content.name, content.data)
    with _long_cells():
        separator = _guess_separator(content, len(columns))
        head = _head(content.data, separator, spaced=True)
        at = 0 if columns else header_index([cells for _, cells in head])
        lines, header = head[at] if head else (0, [])
        check_shape(content.name, 0, len(header))
        names = column_names(columns or _unescape_formulas(pl.Series(header, dtype=pl.String)).to_list())
        # With a space after each separator in the header, the spaces are layout and no part of the cells.
        plain = next((cells for line, cells in _head(content.data, separator) if line == lines), [])
        spaced = len(plain) > 1 and all(cell.startswith(" ") for cell in plain[1:])
        if columns:
            lines = int(bool(_DECLARED.match(content.data)))
        frame = None if spaced or columns else _read_regular(content.data, separator, lines, names)
        if frame is None:
            frame = pl.concat(_read_irregular(content, separator, lines, names, spaced))
    if b"'" in content.data:
        frame = frame.with_columns(_unescape_formulas(frame[name]) for name in names)
    form = "CSV" if separator == "," else f"text separated by {_SEPARATORS[separator]}"
    above = sum(any(cells) for _, cells in head[:at])
    return trim(Sheet(frame, content.name, "line", [form, *content.notes], list(content.notices)), above)


def escape_formulas(column: pl.Series) -> pl.Series:
    """Put an apostrophe before text that a spreadsheet would run. Reading takes it off again."""
    risky = column.str.contains(f"^{_FORMULA}") & ~column.str.contains(_SIGNED_NUMBER)
    return pl.select(pl.when(risky).then("'" + column).otherwise(column)).to_series().alias(column.name)


def _unescape_formulas(column: pl.Series) -> pl.Series:
    if not column.str.starts_with("'").any():
        return column
    marked = column.str.contains(f"^'{_FORMULA}") & ~column.str.contains(_SIGNED_NUMBER)
    return pl.select(pl.when(marked).then(column.str.slice(1)).otherwise(column)).to_series().alias(column.name)


@contextmanager
def _long_cells() -> Iterator[None]:
    before = csv.field_size_limit(LONGEST_LINE)
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _lines(data: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", errors="ignore", newline="")


def _head(data: bytes, separator: str, *, spaced: bool = False) -> list[tuple[int, list[str]]]:
    """The first rows, each after the number of its last line."""
    reader = csv.reader(_lines(data[: 4 * MB]), delimiter=separator, skipinitialspace=spaced)
    rows = []
    with suppress(csv.Error):
        for cells in islice(filter(None, reader), HEAD_ROWS):
            rows.append((reader.line_num, cells[: MAX_COLUMNS + 1]))
    return rows


def _guess_separator(content: Content, width: int) -> str:
    """`width` is the number of columns, where the user has named them."""
    if declared := _DECLARED.match(content.data):
        return declared[1].decode()
    if width:
        return max(",\t;|", key=lambda one: sum(len(cells) == width for _, cells in _head(content.data, one)))

    def agreement(separator: str) -> tuple[bool, int]:
        """Whether it splits the header into usual names, and how many rows it makes as wide as the header."""
        rows = [cells for _, cells in _head(content.data, separator, spaced=True) if "".join(cells).strip()]
        at = header_index(rows)
        if not rows or len(rows[at]) == 1:
            return False, 0
        alike = sum(len(row) == len(rows[at]) for row in rows[at:])
        return count_known_names(rows[at]) > 1, alike if at == 0 or alike > (len(rows) - at) / 2 >= 1 else 0

    scores = {separator: agreement(separator) for separator in _SEPARATORS}
    best = max(scores, key=lambda separator: scores[separator])
    return best if any(scores[best]) else ","


def _read_regular(data: bytes, separator: str, skipped: int, names: list[str]) -> pl.DataFrame | None:
    """The rows after line `skipped`, if each line is empty or has a cell for every name."""
    start = 0
    for _ in range(skipped):
        start = data.find(b"\n", start) + 1 or len(data)
    if b"\r" in data[:start].replace(b"\r\n", b"") or (len(names) > 20 and _mostly_short(data, separator, names)):
        return None
    try:
        frame = pl.read_csv(
            data, has_header=False, separator=separator, skip_lines=skipped, schema=dict.fromkeys(names, pl.String)
        )
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        return None
    quoted = data.find(b'"', start) >= 0

    def inside(text: str) -> pl.Series:
        return frame.select(pl.sum_horizontal(pl.all().str.count_matches(text, literal=True))).to_series()

    if frame[names[-1]].has_nulls():  # Polars pads short rows without a word
        found = data.count(separator.encode(), start) - (inside(separator).sum() if quoted else 0)
        empty = frame.select(pl.all_horizontal(pl.all().is_null()).sum()).item()
        if found not in ((len(names) - 1) * len(frame), (len(names) - 1) * (len(frame) - empty)):
            return None
    numbered = frame.with_row_index(ROW, skipped + 1)
    if quoted and data.count(b"\n", start) + (not data.endswith(b"\n")) != len(frame):
        return numbered.with_columns(pl.col(ROW) + inside("\n").cum_sum().shift(fill_value=0).cast(pl.UInt32))
    return numbered


def _mostly_short(data: bytes, separator: str, names: list[str]) -> bool:
    """Padding many short lines to a wide header could take far more memory than the file."""
    return data.count(b"\n") * len(names) > 4 * data.count(separator.encode()) + MB


def _read_irregular(
    content: Content, separator: str, skipped: int, names: list[str], spaced: bool
) -> Iterator[pl.DataFrame]:
    lines = islice(_lines(content.data), skipped, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=spaced, strict=True)
    schema = {**dict.fromkeys(names, pl.String), ROW: pl.UInt32}
    rows: list[list[str | int | None]] = []
    line = skipped + 1
    try:
        for cells in reader:
            if "".join(cells).strip() and not (len(cells) < len(names) and cells[0].startswith("#")):
                if len(cells) != len(names):
                    cells = _fit_to_header(cells, names, f"{content.name}, line {line}")
                rows.append([*(cell or None for cell in cells), line])
            line = skipped + reader.line_num + 1
            if len(rows) * len(names) > _BATCH_CELLS:
                yield pl.DataFrame(rows, schema, orient="row")
                rows = []
    except csv.Error as error:
        raise InputError(f"{content.name}, line {line}: a quoted cell is not closed properly ({error}).") from error
    yield pl.DataFrame(rows, schema, orient="row")


def _fit_to_header(cells: list[str], names: list[str], place: str) -> list[str]:
    if len(cells) > len(names) and not "".join(cells[len(names) :]).strip():
        return cells[: len(names)]
    if FOOTNOTE.match(cells[0]) and all(cell.startswith(" ") for cell in cells[1:]):
        return [",".join(cells)] + [""] * (len(names) - 1)
    is_total = statistics_named(cells[0]) or SUBTOTAL.match(cells[0])
    if len(cells) < len(names) and (is_total or names[len(cells) :] == [f"column {len(names)}"]):
        return cells + [""] * (len(names) - len(cells))
    advice = "Quote cells with commas." if len(cells) > len(names) else "Is the line cut short?"
    raise InputError(f"{place}: {len(cells)} cells under {len(names)} headers. {advice}")
