"""Find items that may be mislabelled or duplicated, and those that every model fails or passes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from steelyard.analysis.inputs import ITEM_KEY, item_label
from steelyard.analysis.matrix import ScoreMatrix
from steelyard.analysis.scores import Scores
from steelyard.stats.items import MIN_MODELS, find_duplicate_items, negative_p
from steelyard.stats.means import Floats

Reason: TypeAlias = Literal["wrong_label", "duplicate", "all_fail", "all_pass"]
_Finding: TypeAlias = tuple[int, Reason, str]


@dataclass(frozen=True, kw_only=True)
class Suspect:
    """`correlation` is the item's with the models' means on the other items."""

    item: str
    task: str | None
    reason: Reason
    detail: str
    correlation: float


def find_suspects(
    scores: Scores,
    matrix: ScoreMatrix,
    unit: Floats | None,
    correlation: Floats,
    *,
    chances: Floats | None,
    label_alpha: float,
) -> list[Suspect]:
    """Likely wrong labels, the likeliest first; then duplicates; then the items that all fail and all pass."""
    tasks, items = matrix.items["task"].to_list(), matrix.items["item"].to_list()
    groups = find_duplicate_items(unit, chances) if unit is not None and chances is not None else []
    duplicates = {int(row): (int(group[0]), "score from every model") for group in groups for row in group[1:]}
    duplicates |= _same_prompts(scores, matrix)
    findings = list(_wrong_labels(matrix, correlation, label_alpha))
    findings += [
        (row, "duplicate", f"the same {what} as {item_label(tasks[first], items[first])}")
        for row, (first, what) in sorted(duplicates.items())
    ]
    findings += _unanimous(unit) if unit is not None else []
    return [
        Suspect(
            item=items[row], task=tasks[row] or None, reason=reason, detail=why, correlation=float(correlation[row])
        )
        for row, reason, why in findings
    ]


def _wrong_labels(matrix: ScoreMatrix, correlation: Floats, alpha: float) -> Iterator[_Finding]:
    takers = np.count_nonzero(matrix.scored, axis=0)
    p = np.where(takers >= MIN_MODELS, negative_p(correlation, takers), np.nan)
    flagged = np.flatnonzero(p < alpha)
    for row in flagged[np.argsort(p[flagged], kind="stable")]:
        yield row, "wrong_label", f"stronger models do worse on it (correlation {correlation[row]:+.2f})"


def _unanimous(unit: Floats) -> Iterator[_Finding]:
    takers = np.count_nonzero(~np.isnan(unit), axis=0)
    ends: dict[Reason, tuple[int, str]] = {"all_fail": (0, "fails"), "all_pass": (1, "passes")}
    for reason, (end, verb) in ends.items():
        for row in np.flatnonzero((takers > 1) & (np.count_nonzero(unit == end, axis=0) == takers)):
            yield int(row), reason, f"every model {verb} it ({takers[row]:,} tried)"


def _same_prompts(scores: Scores, matrix: ScoreMatrix) -> Iterator[tuple[int, tuple[int, str]]]:
    if scores.table.schema.get("prompt") != pl.String:
        return
    text = pl.col("prompt").str.to_lowercase().str.replace_all(r"\s+", " ").str.strip_chars()
    prompts = (
        scores.table.group_by(ITEM_KEY).agg(pl.col("prompt").min()).with_columns(text).filter(pl.col("prompt") != "")
    )
    rows = matrix.items.with_row_index("row").join(prompts, on=ITEM_KEY)
    rows = rows.select("row", first=pl.col("row").min().over("prompt"))
    yield from ((row, (first, "prompt")) for row, first in rows.filter(pl.col("row") != pl.col("first")).rows())
