"""Read leaderboards, which have one mean for each model: as shares, percentages or counts out of n."""

import re

import polars as pl

from steelyard.formats.columns import clean_labels
from steelyard.formats.frames import as_text
from steelyard.formats.headers import fold_name
from steelyard.formats.numbers import read_numbers
from steelyard.formats.sheet import Sheet
from steelyard.records.source_options import SourceOptions
from steelyard.records.tables import SUMMARY

WHOLE_TASK = "(all items)"

_COUNT = re.compile(r"(n|num|number|total)?(correct|right|pass(ed|es)|solved|resolved|successes|wins|hits)(count)?")
_PERCENT = re.compile(r"(?i)%|percent|pct")


def as_summary(sheet: Sheet, options: SourceOptions, header: str) -> None:
    """Mark rows that each hold a model's mean. `header` is the score column's name in the file."""
    signed = as_text(sheet.frame["score"]).str.contains("%", literal=True).fill_null(False)
    score = read_numbers(sheet, "score", options.decimal_mark) if "metric" not in sheet.columns else pl.col("score")
    sheet.frame = sheet.frame.with_columns(score, item=pl.lit(WHOLE_TASK), design=pl.lit(SUMMARY), __signed=signed)
    set_summary_types(sheet, options)
    sheet.notes.append("one mean for each model, with no items")
    if "metric" not in sheet.columns:
        _set_scale(sheet, options, header, alone=True)
    elif len(sheet.frame):
        parts = []
        for part in sheet.frame.partition_by("metric"):
            sheet.frame = part
            sheet.frame = sheet.frame.with_columns(read_numbers(sheet, "score", options.decimal_mark))
            _set_scale(sheet, options, as_text(sheet.frame["metric"])[0] or header, alone=False)
            parts.append(sheet.frame)
        sheet.frame = pl.concat(parts, how="diagonal")
    sheet.frame = sheet.frame.drop("__signed")


def set_summary_types(sheet: Sheet, options: SourceOptions) -> None:
    if "n" in sheet.columns:
        # A count has no decimals, so here 1,319 and 1.319 can only be thousands.
        plain = clean_labels(sheet.frame["n"]).str.replace_all(r"[.,](\d{3})\b", "$1")
        sheet.frame = sheet.frame.with_columns(plain)
        counts = read_numbers(sheet, "n", label="item count")
        if (wrong := (counts < 1) | (counts != counts.round()) | (counts > 1e15)).any():
            raise sheet.error(wrong, f"the item count {plain.filter(wrong)[0]!r} is not a whole number from 1 up.")
        sheet.frame = sheet.frame.with_columns(counts.cast(pl.Int64))
    if "se" in sheet.columns:
        sheet.frame = sheet.frame.with_columns(read_numbers(sheet, "se", options.decimal_mark, "standard error"))


def _set_scale(sheet: Sheet, options: SourceOptions, header: str, *, alone: bool) -> None:
    """Turn counts into shares, and mark percentages. Among several metrics, only a header can show a percentage."""
    score = sheet.frame["score"]
    if sheet.frame["__signed"].any() or not score.count():
        return
    if _is_count(sheet, header):
        sheet.notes.append(f"{header!r} as a count out of n")
        sheet.frame = sheet.frame.with_columns(score / sheet.frame["n"])
        return
    is_stated, is_large = bool(_PERCENT.search(header)), (score > 1).any()
    is_likely = re.search(r"(?i)acc|rate|pass", header) or (alone and (score > 10).any())
    if not score.is_between(0, 100).all() or not (is_stated or (is_likely and is_large)):
        return
    sheet.notes.append("scores taken as percentages (see --bounds)")
    sheet.frame = sheet.frame.with_columns(scale_low=0.0, scale_high=100.0)
    if not is_large and options.bounds is None:
        sheet.warn(
            "ambiguous_scale",
            f"In {sheet.name}, the header {header!r} says percent, but no score is above 1. 0.9 is read as 0.9%; "
            "if it means 90%, give --bounds 0 1.",
        )


def _is_count(sheet: Sheet, header: str) -> bool:
    if "n" not in sheet.columns or _PERCENT.search(header):
        return False
    score, counts = sheet.frame["score"], sheet.frame["n"]
    if counts.has_nulls() or not ((score == score.round()) & (score >= 0) & (score <= counts)).all():
        return False
    # 15 under 'score' beside a 'total' of 20 is a count, but 85 beside 1,319 is more likely a percentage.
    is_out_of = "n from 'total'" in map(str.lower, sheet.notes) and ((counts < 100).all() or (score > 100).any())
    return bool(_COUNT.fullmatch(fold_name(header)) or (is_out_of and fold_name(header) in ("score", "points")))
