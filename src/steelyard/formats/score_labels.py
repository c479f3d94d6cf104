"""Scores that are written as labels, such as 'Correct Answer' or 'Refusal'."""

import math
import re

import polars as pl

from steelyard.formats.columns import clean_labels
from steelyard.formats.numbers import REFUSALS, loose_number
from steelyard.formats.sheet import Sheet
from steelyard.records.errors import InputError

OTHER_LABELS = "*"
# The labels 2 and 2.0 are one.
_POINT_ZERO = r"^(-?\d+)\.0$"


def apply_labels(sheet: Sheet, worths: str | None) -> None:
    """Mark refusals in `status`, and turn labels into the scores that `--score-labels` gives them."""
    column = sheet.frame["score"]
    if worths is None and (column.dtype != pl.String or column.head(200).cast(pl.Float64, strict=False).count()):
        return
    written = clean_labels(column)
    folded = written.str.to_lowercase()
    if (refused := folded.is_in(REFUSALS).fill_null(False)).any():
        before = clean_labels(sheet.frame["status"]) if "status" in sheet.columns else pl.lit("ok")
        sheet.frame = sheet.frame.with_columns(status=pl.when(refused).then(pl.lit("refused")).otherwise(before))
    if worths is None:
        return
    meanings = _parse(worths)
    folded = folded.str.replace(_POINT_ZERO, "${1}")
    if absent := [label for label in meanings if label != OTHER_LABELS and not (folded == label).any()]:
        sheet.warn("unused_labels", f"--score-labels: no row of {sheet.name} has the label {absent[0]!r}.")
    is_listed, numbers = folded.is_in(list(meanings)).fill_null(True), folded.cast(pl.Float64, strict=False)
    if any(
        worth is not None and loose_number(label, words=False) not in (None, worth) for label, worth in meanings.items()
    ):
        numbers = numbers.clear(len(numbers))  # once one number is a label, all are
    if OTHER_LABELS not in meanings and (unknown := ~is_listed & numbers.is_null()).any():
        cause = f"--score-labels does not say what {written.filter(unknown)[0][:60]!r} is worth. Add it, or '*=0'."
        raise sheet.error(unknown, cause)
    rest = pl.lit(meanings[OTHER_LABELS], pl.Float64) if OTHER_LABELS in meanings else pl.lit(numbers)
    scores = folded.replace_strict(meanings, default=None, return_dtype=pl.Float64)
    sheet.frame = sheet.frame.with_columns(score=pl.when(is_listed).then(scores).otherwise(rest))


def _parse(worths: str) -> dict[str, float | None]:
    """A label may hold commas, since a comma ends an entry only after its worth."""
    meanings: dict[str, float | None] = {}
    label, *rest = worths.split("=")
    try:
        for piece in rest:
            worth, _, following = piece.partition(",")
            meanings[re.sub(_POINT_ZERO, r"\1", label.strip().lower())] = float(worth) if worth.strip() else None
            label = following
        if not label.strip() and meanings and all(math.isfinite(worth or 0) for worth in meanings.values()):
            return meanings
    except ValueError:
        pass
    raise InputError(f"--score-labels takes LABEL=SCORE pairs, such as 'good=1,fair=0.5,*=0', not {worths!r}.")
