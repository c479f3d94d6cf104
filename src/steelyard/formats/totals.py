"""Find rows and columns of totals. A label such as 'Total' makes one a candidate, and its numbers decide."""

import math

import numpy as np
import polars as pl

from steelyard.formats.frames import as_text
from steelyard.formats.headers import FOOTNOTE, SUBTOTAL, SUMMARY_LABEL, columns_for, is_total, statistics_named
from steelyard.formats.numbers import loose_number, loose_numbers, numeric_share
from steelyard.formats.sheet import ROW, UNNAMED, Sheet
from steelyard.records.display import counted
from steelyard.records.errors import listing

_LONGEST_FOOT = 12
_IDENTIFYING = ("model", "item", "prompt", "model_b", "rater")


def matches_statistic(value: float, values: pl.Series, statistics: tuple[str, ...]) -> bool:
    """Whether a number, perhaps rounded or in percent, is one of these statistics of the values."""
    numbers = values.drop_nulls().to_numpy()
    if "count" in statistics and value in (len(numbers), len(values)):
        return True
    if not len(numbers):
        return False
    with np.errstate(all="ignore"):
        spreads = [numbers.std(ddof=lost) for lost in (0, 1) if lost < len(numbers)]
        figures = {
            "sum": [numbers.sum()],
            "mean": [numbers.mean(), numbers.sum() / len(values)],
            "spread": [*spreads, *(spread / math.sqrt(len(numbers)) for spread in spreads)],
            "order": [numbers.min(), numbers.max(), np.median(numbers)],
        }
    # A small whole number is exact: 1 is not a rounded 0.75.
    places = next((places for places in (0, 1) if value == round(value, places)), 2)
    slack = 0.51 * 10**-places if places or abs(value) > 10 else 0.0051
    scales = (1, 100) if value > 1 and numbers.max() <= 1 else (1,)
    return any(
        abs(value - scale * float(figure)) <= slack
        for name in statistics
        for figure in figures.get(name, ())
        for scale in (scales if name != "sum" else (1,))
    )


def drop_footer(sheet: Sheet, *, results: bool) -> list[str]:
    """Drop totals and footnotes from a table's end, and say which.

    In other tables than `results` any word may be a question, so the test is stricter.
    """
    frame, last = sheet.frame, len(sheet.frame)
    if len(sheet.columns) < 2 or last < 2:
        return []
    tail = frame.tail(min(_LONGEST_FOOT, last - 1)).drop(ROW)
    foot: list[tuple[str, dict[str, float]]] = []
    for index in reversed(range(len(tail))):
        if (row := _parse_footer_row(tail[index])) is None:
            break
        foot.insert(0, row)
    while foot and not _is_footer(foot, frame[: last - len(foot)], results):
        del foot[0]
    if not foot:
        return []
    sheet.frame = frame[: last - len(foot)]
    said = [
        f"the {'footnote' if FOOTNOTE.match(label) else 'totals'} in {sheet.unit} {number} skipped"
        for (label, _), number in zip(foot, frame[ROW].tail(len(foot)), strict=True)
    ]
    sheet.notes += said
    return said


def drop_unnamed_subtotals(sheet: Sheet) -> None:
    """Drop rows such as a spreadsheet's 'A Total', which leave the item or the model blank."""
    frame = sheet.frame
    gappy = {
        name for role in ("model", "item") for name in columns_for(sheet.columns, role)[:1] if frame[name].has_nulls()
    }
    if not gappy:
        return
    suspects = frame.filter(pl.any_horizontal(frame[name].is_null() for name in gappy))
    labels = [as_text(suspects[name]).str.strip_chars() for name in sheet.columns[:3]]
    found = suspects.filter(pl.any_horizontal(label.str.contains(SUBTOTAL.pattern) for label in labels))[ROW]
    # Where many rows are blank there, a blank is no sign of a total.
    if len(found) and len(suspects) - len(found) <= _LONGEST_FOOT:
        sheet.frame = frame.filter(~pl.col(ROW).is_in(found.implode()))
        sheet.notes.append(f"the totals in {sheet.unit} {listing(found.head(1000), 3)} skipped")


def drop_total_items(sheet: Sheet) -> None:
    """Drop an item called 'Total' or 'Accuracy' if it is that figure for every model's other items. Else warn."""
    items = sheet.seen["item"]
    words = items.filter(items.str.contains(SUMMARY_LABEL.pattern)).sort().head(_LONGEST_FOOT).to_list()
    words = [word for word in words if {"sum", "mean", "spread"} & set(statistics_named(word))]
    if not words:
        return
    keys = [name for name in ("model", "task", "metric", "sample", "run") if name in sheet.columns]
    groups = sheet.frame.select(*keys, "item", "score").partition_by(keys)

    def adds_up(word: str) -> bool:
        claims = [
            matches_statistic(value, group.filter(~pl.col("item").is_in(words))["score"], statistics_named(word))
            for group in groups
            for value in group.filter(item=word)["score"].drop_nulls()
        ]
        return len(items) > len(words) + 1 and bool(claims) and all(claims)

    if totals := [word for word in words if adds_up(word)]:
        kept = sheet.frame.filter(~pl.col("item").is_in(totals))
        sheet.notes.append(f"{counted(len(sheet.frame) - len(kept), 'row')} of totals skipped")
        sheet.frame = kept
    for word in [word for word in words if word not in totals][:3]:
        place = sheet.place((sheet.frame["item"] == word).arg_true()[0])
        message = f"{word!r} is read as an item, since it does not sum up the others. If it is a total, remove it."
        sheet.warn("possible_total", f"{place}: {message}")


def warn_of_total_models(sheet: Sheet) -> None:
    for name in [name for name in sheet.seen["model"].head(10_000) if is_total(name)][:1]:
        place = sheet.place((sheet.frame["model"] == name).arg_true()[0])
        sheet.warn("possible_total", f"{place}: {name!r} is read as a model. If it is a total, remove it.")


def sums_across(sheet: Sheet, name: str, columns: list[str]) -> bool:
    """Whether a column holds each row's sum, mean or count of `columns`."""
    head = sheet.frame.head(50)
    rows = pl.DataFrame([loose_numbers(head[column]) for column in columns]).rows()
    claims = [
        matches_statistic(value, pl.Series(row, dtype=pl.Float64), ("sum", "mean", "count"))
        for value, row in zip(loose_numbers(head[name]), rows, strict=True)
        if value is not None
    ]
    return bool(claims) and all(claims)


def _parse_footer_row(row: pl.DataFrame) -> tuple[str, dict[str, float]] | None:
    """The label and the numbers of a row that looks like a total or a footnote."""
    cells = {column.name: text for column in row if (text := (as_text(column)[0] or "").strip())}
    numbers = {name: value for name, text in cells.items() if (value := loose_number(text, words=False)) is not None}
    words = [text for name, text in cells.items() if name not in numbers and text.lower() not in ("-", "n/a", "nan")]
    if not words:
        return ("", numbers) if numbers and row.columns[0] not in cells else None
    is_footnote = len(cells) == 1 and FOOTNOTE.match(words[0])
    return (words[0], numbers) if is_footnote or (len(words) == 1 and statistics_named(words[0])) else None


def _is_footer(foot: list[tuple[str, dict[str, float]]], body: pl.DataFrame, results: bool) -> bool:
    claims = [(label, numbers) for label, numbers in foot if not FOOTNOTE.match(label)]
    if not claims:
        return True
    # 'max' and 'count' are likely names of items, so they go only beside a total or a mean.
    if len(body) < 2 or not any(not label or {"sum", "mean"} & set(statistics_named(label)) for label, _ in claims):
        return False
    return all(_is_total_row(label, numbers, body, results) for label, numbers in claims)


def _is_total_row(label: str, numbers: dict[str, float], body: pl.DataFrame, results: bool) -> bool:
    names = [name for name in body.columns if name != ROW]
    statistics = statistics_named(label or "total")
    if not results and label and "sum" in statistics and "total" in label.lower():
        statistics = ("sum", "count")
    if not label and not _holds_labels(body[names[0]]):
        return False
    if label and any((as_text(body[name]) == label).any() for name in names[:3]):
        return False
    columns = {name: loose_numbers(body[name]) for name in numbers}
    if all(matches_statistic(value, columns[name], statistics) for name, value in numbers.items()):
        return True
    if not label:
        return False
    # A total that is out of date still shows itself: it names no item, or it is more than any one score can be.
    identifying = {name for role in _IDENTIFYING for name in columns_for(names, role)[:1]}
    if len(identifying - set(numbers)) > 1:
        return True
    return results and any(value > 1 and _are_shares(columns[name]) for name, value in numbers.items())


def _holds_labels(column: pl.Series) -> bool:
    """Whether a blank in this column is a missing label, and not just a missing score."""
    is_named = UNNAMED.fullmatch(column.name) or any(columns_for([column.name], role) for role in _IDENTIFYING)
    return not column.has_nulls() and bool(is_named or numeric_share(column) < 0.5)


def _are_shares(values: pl.Series) -> bool:
    return values.count() > 0 and bool(values.is_between(0, 1).all())
