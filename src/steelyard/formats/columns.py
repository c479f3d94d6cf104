"""Give a sheet's columns their roles and types."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import polars as pl

from steelyard.formats.frames import as_text
from steelyard.formats.headers import KNOWN, clean_text, columns_for, fold_name, match_name
from steelyard.formats.nested_json import unnest
from steelyard.formats.numbers import read_numbers
from steelyard.formats.sheet import NoResultsError, Sheet
from steelyard.records.errors import InputError, listing, suggest
from steelyard.records.results import INFERRED, NOT_IN_JSON, Notice
from steelyard.records.source_options import SourceOptions
from steelyard.records.tables import NUMERIC

# What --item-column and --sample-column take, in a table with no such column, to number its rows.
ROW_NUMBER = "row"

_BLANK_ITEM = " If no column has an id in every row, --item-column row numbers them."
_REPORTED_ROLES = ("model", "item", "score", "model_a", "model_b", "winner", "rating")
_LABELS = (
    *("model", "item", "task", "cluster", "metric", "variant", "run", "status"),
    *("model_a", "model_b", "winner", "rater", "kind", "group", "criterion"),
)
_TEXTS = ("reason", "answer", "prompt", "output", "reasoning", "target", "choices")
_COUNTS = ("sample", "input_tokens", "output_tokens")
# Only a cell with a character outside printable ASCII, or a space at an end, can need tidying.
_UNTIDY = r"[^ -~]|^ | $|^$"
_MANY_ROWS = 10_000
_MAX_NAMES_COMPARED = 10_000


@dataclass(frozen=True)
class InferredColumn(Notice):
    """Says that the file's `column` was given this `role` without a flag."""

    role: str = field(metadata=NOT_IN_JSON)
    column: str = field(metadata=NOT_IN_JSON)


def find_flagged(sheet: Sheet, name: str, flag: str) -> str:
    """Find the column that a flag names, or raise an error that suggests one."""
    if "." in name and name not in sheet.columns:
        unnest(sheet)
    if (found := match_name(sheet.columns, name.strip())) is None:
        raise NoResultsError(f"{flag}: {sheet.name} has no column {name!r}. {suggest(name, sheet.columns)}")
    return found


def assign(sheet: Sheet, role: str, column: str) -> None:
    """Rename a column to its role. Another column of that name is kept under a longer one."""
    if column == role:
        return
    aside = f"{role}_in_file"
    while aside in sheet.columns:
        aside += "_"
    sheet.frame = sheet.frame.rename({column: role} | ({role: aside} if role in sheet.columns else {}))
    if fold_name(column) != fold_name(role):
        sheet.notes.append(f"{role} from {column!r}")


def assign_inferred(sheet: Sheet, role: str, column: str, flag: str = "") -> None:
    """`assign` a role that no flag gave, and record that in the result. With `flag`, warn as well."""
    assign(sheet, role, column)
    if role in _REPORTED_ROLES and fold_name(column) != fold_name(role):
        sheet.record_inference(InferredColumn(INFERRED, f"{role} from {column!r}", role, column), flag)


def assign_flags(sheet: Sheet, options: SourceOptions, value_role: str) -> None:
    roles = {"model": "model", "item": "item", "score": value_role, "sample": "sample", "rater": "rater", "count": "n"}
    for flag, role in roles.items():
        if (name := getattr(options, f"{flag}_column")) is not None:
            if name == ROW_NUMBER and role in ("item", "sample") and name not in sheet.columns:
                continue
            if name not in sheet.columns and f"{name}_in_file" in sheet.columns:
                name = f"{name}_in_file"
            assign(sheet, role, find_flagged(sheet, name, f"--{flag}-column"))


def assign_names(sheet: Sheet, roles: Iterable[str]) -> None:
    """Give each role the column with its likeliest name, if there is one."""
    for role in roles:
        found = columns_for(sheet.columns, role)
        if found:
            twins = [name for name in sheet.columns if fold_name(re.sub(r" \(\d+\)$", "", name)) == fold_name(found[0])]
            if len(twins) > 1 and role in ("model", "item", "score", "rating", "winner", "model_a", "model_b"):
                raise InputError(f"{sheet.name} has more than one column named {found[0]!r}. Rename or remove one.")
            assign_inferred(sheet, role, found[0])


def assign_own_names(sheet: Sheet, but: Collection[str] = ()) -> None:
    """Put known columns into lower case, unless that would make two of one name. Those in `but` stay."""
    present = {fold_name(name) for name in sheet.columns}
    for role in KNOWN:
        if fold_name(role) in present and (column := match_name(sheet.columns, role)) and column not in but:
            assign(sheet, role, column)


def require(sheet: Sheet, roles: Iterable[str], advice: str) -> None:
    if absent := [role for role in roles if role not in sheet.columns]:
        raise NoResultsError(
            f"{sheet.name} lacks the columns {listing(absent)}. It has: {listing(sheet.columns, 20)}. {advice}"
        )


def set_types(sheet: Sheet, options: SourceOptions, *, filled: Iterable[str], value: str = "") -> None:
    """Cast the known columns. Those in `filled` may have no blanks, and `value` must hold numbers."""
    for name in sheet.columns:
        column = sheet.frame[name]
        if name in _LABELS:
            column, sheet.seen[name] = _clean_labels(column)
        elif name in _TEXTS:
            column = as_text(column)
        elif name in NUMERIC:
            _set_numbers(sheet, name, options.decimal_mark, needed=name in (value, "scale_low", "scale_high"))
            continue
        elif name in _COUNTS and not column.dtype.is_integer():
            column = clean_labels(column)
            whole = column.cast(pl.Int64, strict=False)
            column = whole if whole.null_count() == column.null_count() else column
        elif name == "lower_is_better":
            column = read_numbers(sheet, name) != 0
        else:
            continue
        sheet.frame = sheet.frame.with_columns(column)
    for name in filled:
        if sheet.frame[name].has_nulls():
            raise sheet.error(sheet.frame[name].is_null(), f"the {name} is blank.{_BLANK_ITEM * (name == 'item')}")


def restore_types(sheet: Sheet) -> None:
    """Give columns with no role the numbers and truth values that they held in JSON, where nothing is lost by it."""
    for name, dtype in sheet.types.items():
        if name in sheet.columns and name not in KNOWN and (text := sheet.frame[name]).dtype == pl.String:
            typed = text == "true" if dtype == pl.Boolean else text.cast(dtype, strict=False)
            if typed.count() == text.count() and (dtype == pl.Float64 or as_text(typed).equals(text)):
                sheet.frame = sheet.frame.with_columns(typed)


def clean_labels(column: pl.Series) -> pl.Series:
    """Names and ids: text without stray spaces, and null where blank."""
    return _clean_labels(column)[0]


def _clean_labels(column: pl.Series) -> tuple[pl.Series, pl.Series]:
    column = as_text(column)
    seen = _distinct(column)
    changes = {text: clean_text(text) or None for text in seen.filter(seen.str.contains(_UNTIDY))}
    changes = {text: tidied for text, tidied in changes.items() if text != tidied}
    return (column.replace(changes), seen.replace(changes).drop_nulls().unique()) if changes else (column, seen)


def _distinct(column: pl.Series) -> pl.Series:
    """A column's values. Results mostly come in runs or in a cycle, and comparing is much quicker than hashing."""
    if len(column) > _MANY_ROWS and column[0] is not None:
        if column[0] == column[1]:
            column = column.rle().struct.field("value")
        elif period := (column[1:] == column[0]).arg_max():
            column = column[: period + 1] if column[period + 1 :].equals(column[: -period - 1]) else column
    if len(column) > _MANY_ROWS:
        # Scattered text is slow to compare, and its 64-bit hashes are not.
        return column.gather(column.hash().arg_unique()).drop_nulls()
    return column.unique().drop_nulls()


def warn_of_similar_names(sheet: Sheet, *columns: str) -> None:
    """A rare name that differs from a common one only in case, width or a full stop is likely a slip."""
    names = [name for name in columns if name in sheet.columns]
    seen = sorted({text for name in names for text in sheet.seen[name].head(_MAX_NAMES_COMPARED)})
    groups: dict[str, list[str]] = {}
    for text in seen:
        groups.setdefault(unicodedata.normalize("NFKC", text).casefold().rstrip("."), []).append(text)
    for group in [group for group in groups.values() if len(group) > 1][:5]:
        where = {
            text: pl.select(pl.any_horizontal(sheet.frame[n] == text for n in names)).to_series() for text in group
        }
        rare, *_, common = sorted(group, key=lambda text: where[text].sum())
        if where[rare].sum() < where[common].sum() or where[rare].sum() == 1:
            place = sheet.place(where[rare].arg_true()[0])
            sheet.warn(
                "similar_names", f"{place}: {rare!r} is kept apart from {common!r}. If they are one, correct it."
            )


def _set_numbers(sheet: Sheet, name: str, mark: str | None, *, needed: bool) -> None:
    try:
        sheet.frame = sheet.frame.with_columns(read_numbers(sheet, name, mark))
    except InputError as error:
        if needed:
            raise
        # Most analyses do without these, so they are no reason to refuse the scores.
        assign(sheet, f"{name}_text", name)
        sheet.warn("unread_column", f"{error} The column is kept as text, as {name}_text.")
