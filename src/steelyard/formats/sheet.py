"""A table as read from a file, before its columns have roles."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import polars as pl

from steelyard.formats.headers import clean_text, count_known_names
from steelyard.records.display import counted
from steelyard.records.errors import InputError
from steelyard.records.results import INFERRED, Notice

# The column that holds each row's number in its file.
ROW = "__row"
HEAD_ROWS = 40
UNNAMED = re.compile(r"column \d+|Unnamed: \d+")

_NUMBER = re.compile(r"[-+−$]?[\d.,\s]*\d[\d.,\s]*([eE][-+]?\d+)?%?")
_UNIT = re.compile(r"[-%$]|\(.{1,12}\)|\[[^\"'\d]{1,12}\]")


class NoResultsError(InputError):
    """A file holds no results that can be read without more flags. In a folder it is skipped, with a warning."""


class NeedsFlagsError(NoResultsError):
    """A file seems to hold results, and the message offers flags that read them."""


class UnclearError(NoResultsError):
    """No column can be inferred for the role `about`."""

    def __init__(self, message: str, about: Literal["score", "item", "model"]) -> None:
        super().__init__(message)
        self.about = about


@dataclass
class Sheet:
    """The steps of reading replace `frame`, and add to `notes` (how it was read) and `notices` (what to beware of)."""

    frame: pl.DataFrame
    name: str
    unit: str = "row"
    notes: list[str] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    title: str = ""
    # The distinct values of each column of names or ids, which several steps need.
    seen: dict[str, pl.Series] = field(default_factory=dict)
    # The types that JSON gave to columns which are held as text.
    types: dict[str, type[pl.DataType]] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return [name for name in self.frame.columns if name != ROW]

    def copy(self) -> "Sheet":
        return replace(self, notes=[*self.notes], notices=[*self.notices], seen=dict(self.seen))

    def place(self, index: int) -> str:
        return f"{self.name}, {self.unit} {self.frame[ROW][index]}"

    def error(self, where: pl.Series, cause: str) -> InputError:
        """The error for the first row at which `where` holds."""
        return InputError(f"{self.place(where.arg_true()[0])}: {cause}")

    def warn(self, code: str, message: str) -> None:
        self.notices.append(Notice(code, message))

    def record_inference(self, what: str | Notice, flag: str = "") -> None:
        """Say in the result how a column was found. With the `flag` that overrules it, warn as well."""
        self.notices.append(notice := Notice(INFERRED, what) if isinstance(what, str) else what)
        if flag:
            self.warn("inferred_columns", f"Inferred the {notice.message}. If that is wrong, see {flag}.")


def header_index(head: Sequence[Sequence[str]]) -> int:
    """Which of a file's first rows names the columns. Titles, export details and group names may come before it."""
    filled = [[cell.strip() for cell in row if cell.strip()] for row in head]
    widest = max(map(len, filled), default=0)
    usual = Counter(len(row) for row, cells in zip(head, filled, strict=True) if cells).most_common(1)
    known = [0 if any(map(_NUMBER.fullmatch, cells)) else count_known_names(cells) for cells in filled]
    for index, (row, cells) in enumerate(zip(head, filled, strict=True)):
        later = range(index + 1, len(head))
        if not cells or any(len(filled[i]) > len(cells) and known[i] > max(known[index], 1) for i in later):
            continue
        is_comment = cells[0].startswith("#") and len(row) != usual[0][0]
        corner = len(row) > 1 and not row[0].strip() and len(cells) == len(row) - 1  # pandas leaves its index unnamed
        if not is_comment and (known[index] > 1 or corner or len(cells) > widest / 2):
            return index
    return next((index for index, cells in enumerate(filled) if cells), 0)


def column_names(header: Sequence[str]) -> list[str]:
    """Distinct names: a blank one becomes 'column 3', and a repeated one 'score (2)'."""
    names: dict[str, None] = {ROW: None}
    seen = Counter[str]()
    for position, cell in enumerate(header, 1):
        name = base = clean_text(cell) or f"column {position}"
        while name in names:
            seen[base] += 1
            name = f"{base} ({seen[base] + 1})"
        names[name] = None
    return list(names)[1:]


def trim(sheet: Sheet, above: int) -> Sheet:
    """Drop what people put around a table: empty rows and columns, a row of units, repeated headers."""
    frame = sheet.frame
    frame = frame.drop(name for name in sheet.columns if UNNAMED.fullmatch(name) and _is_blank(frame[name]))
    names = [name for name in frame.columns if name != ROW]
    if not names:
        raise NoResultsError(f"{sheet.name} is empty.")
    # A blank row is blank in its last column too, and a repeated header has that column's name there.
    last = frame[names[-1]]
    lengths = last.str.len_bytes()
    if last.has_nulls() or lengths.min() == 0 or len(names) == 1:
        suspects = frame.filter(last.fill_null("").str.strip_chars() == "")
        blank = suspects.filter(pl.all_horizontal(pl.exclude(ROW).fill_null("").str.strip_chars() == ""))
        frame = frame.filter(~pl.col(ROW).is_in(blank[ROW].implode())) if len(blank) else frame
    if len(names) > 1 and (lengths == len(names[-1].encode())).any() and (last == names[-1]).any():
        frame = frame.filter(~pl.all_horizontal(frame[name].eq_missing(name) for name in names))
    if above:
        sheet.notes.append(f"{counted(above, 'row')} above the header skipped")
    if len(frame) > 1 and _is_units(frame.drop(ROW).row(0)):
        frame = frame[1:]
        sheet.notes.append("a row of units skipped")
    sheet.frame = frame
    return sheet


def _is_blank(column: pl.Series) -> bool:
    return bool((column.str.strip_chars() == "").all())


def _is_units(row: Sequence[str | None]) -> bool:
    return not (row[0] or "").strip() and all(_UNIT.fullmatch(cell.strip()) for cell in row if cell and cell.strip())
