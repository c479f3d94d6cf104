"""Rank models, and say which of the differences are real."""

from dataclasses import dataclass, replace
from itertools import combinations, pairwise
from math import comb
from typing import Any, Unpack

import numpy as np
import polars as pl

from steelyard.analysis.caveats import count_replies, data_notices, describe_method
from steelyard.analysis.checkpoints import find_steps
from steelyard.analysis.combining import load_combiner
from steelyard.analysis.leaderboard import Leaderboard, Ranking, Standing
from steelyard.analysis.matrix import ScoreMatrix, Weight
from steelyard.analysis.pairs import PairBuilder
from steelyard.analysis.scores import Scores, load_scores
from steelyard.analysis.sources import Source, resolve_column
from steelyard.analysis.summaries import ModelMeans, describe_unpaired
from steelyard.records.options import build
from steelyard.records.results import Notice, check_alpha, finite
from steelyard.records.source_options import SourceKeywords, SourceOptions
from steelyard.stats.adjustment import adjusted_means
from steelyard.stats.means import Floats, mean_interval
from steelyard.stats.multiplicity import holm, rank_ranges
from steelyard.stats.paired import Differences, paired_differences

MAX_MODELS_WITH_ALL_PAIRS = 50

_RACED = Notice(
    "raced",
    "These scores come from a race, which stops models for doing badly. Their means are biased and ordinary "
    "intervals do not hold, so none are given. The race's own result stands; `run` completes the table.",
)


def rank(
    source: Source = None,
    *,
    by: str | None = None,
    weight: Weight = "items",
    all_pairs: bool = False,
    alpha: float = 0.05,
    **options: Unpack[SourceKeywords],
) -> Ranking:
    """Rank the models in a source, with intervals, rank ranges and Holm-corrected paired tests.

    `by` also ranks within each value of a column. `weight="tasks"` averages over tasks instead of items.
    Other options are those of `SourceOptions`.
    """
    check_alpha(alpha)
    scores = load_scores(source, build(SourceOptions, options), any_figure=True)
    return rank_scores(scores, by=by, weight=weight, all_pairs=all_pairs, alpha=alpha)


def rank_scores(
    scores: Scores, *, by: str | None = None, weight: Weight = "items", all_pairs: bool = False, alpha: float = 0.05
) -> Ranking:
    """`rank`, for scores that are already loaded."""
    whole = _TestedScores.of(scores, weight, alpha, every_pair=all_pairs)
    matrix, tests, summary = whole.matrix, whole.tests, whole.summary
    family = comb(len(matrix.models), 2)
    adjusted = holm(tests.p) if len(tests.p) == family else np.minimum(tests.p * family, 1)
    board = _build_leaderboard(whole, adjusted, family, alpha, all_pairs)
    by = by and resolve_column(scores.table, by, "--by")
    by_task = _rank_by(scores, "task", "items", alpha, all_pairs) if matrix.items["task"].n_unique() > 1 else {}
    slices = by_task if by == "task" and by_task else _rank_by(scores, by, weight, alpha, all_pairs) if by else {}
    method = describe_unpaired(alpha) if summary else describe_method(scores, matrix, exact=tests.exact, alpha=alpha)
    notices = (*scores.notices, *summary.notices) if summary else data_notices(scores, matrix)
    if family > 1:
        method += f" Verdicts and rank ranges allow for all {family:,} pairs (Holm)."
    return Ranking(
        method="Plain means of a raced run." if scores.raced else method,
        alpha=alpha,
        warnings=(_RACED, *scores.notices) if scores.raced else notices,
        models=board.models,
        pairs=board.pairs,
        metric=scores.metric,
        lower_is_better=scores.lower_is_better,
        paired=summary is None,
        by_task=by_task,
        by=by,
        slices=slices,
        steps=find_steps(scores.table),
    )


def stand_alone(scores: Scores, alpha: float, weight: Weight = "items") -> list[Standing]:
    """Each model's mean and interval, with no tests between them."""
    if scores.summarised:
        return ModelMeans.of(scores, weight).standings(alpha)
    rows = _build_standings(scores, ScoreMatrix.of(scores, weight), alpha, None)
    return [replace(row, low=None, high=None, se=None) for row in rows] if scores.raced else rows


@dataclass(frozen=True)
class _TestedScores:
    """Scores with the tests of their pairs. `summary` is set where there are only means.

    `rows` are in the matrix's order, and their rank ranges are not yet narrowed by the tests.
    """

    scores: Scores
    matrix: ScoreMatrix
    rows: list[Standing]
    tests: Differences
    summary: ModelMeans | None = None

    @classmethod
    def of(cls, scores: Scores, weight: Weight, alpha: float, *, every_pair: bool = True) -> "_TestedScores":
        """Without `every_pair`, a long ranking in which no pair can be settled tests only the neighbours it lists."""
        if scores.summarised:
            summary = ModelMeans.of(scores, weight)
            return cls(scores, summary.matrix, summary.standings(alpha), summary.differences(alpha), summary)
        matrix = ScoreMatrix.of(scores, weight)
        count, present = len(matrix.models), matrix.scored > 0
        same_items = bool((present == present[0]).all())
        means = None if same_items else adjusted_means(matrix.values, matrix.weights)
        rows = _build_standings(scores, matrix, alpha, means)
        # No p is below the sign test's, and with the same items Holm multiplies the least by the number of pairs.
        least_p = 2.0 ** (1 - max(row.n for row in rows)) * (comb(count, 2) if same_items else 1)
        hopeless = not every_pair and count > MAX_MODELS_WITH_ALL_PAIRS and least_p > alpha
        only = pairwise(_order_rows(rows, matrix.sign)) if hopeless else None
        tests = paired_differences(matrix.values, design=matrix.design, bounds=matrix.bounds, alpha=alpha, only=only)
        return cls(scores, matrix, rows, tests)


def _order_rows(rows: list[Standing], sign: int) -> list[int]:
    keys = [np.inf if row.adjusted_mean is None else -sign * row.adjusted_mean for row in rows]
    # Rounded, so that equal models fall back on their names whatever the order of summing.
    return sorted(range(len(rows)), key=lambda row: float(f"{keys[row]:.12g}"))


def _rank_by(scores: Scores, column: str, weight: Weight, alpha: float, all_pairs: bool) -> dict[str, Leaderboard]:
    parts = scores.split(column)
    tested = [_TestedScores.of(part, weight, alpha) for part in parts.values()]
    together = holm(np.concatenate([one.tests.p for one in tested]))
    adjusted = np.split(together, np.cumsum([len(one.tests.p) for one in tested])[:-1])
    return {
        name: _build_leaderboard(one, p, len(together), alpha, all_pairs)
        for name, one, p in zip(parts, tested, adjusted, strict=True)
    }


def _build_leaderboard(
    tested: _TestedScores, adjusted: Floats, family: int, alpha: float, all_pairs: bool
) -> Leaderboard:
    matrix, tests, rows = tested.matrix, tested.tests, tested.rows
    order = _order_rows(rows, matrix.sign)
    if tested.scores.raced:
        return Leaderboard(models=[replace(rows[row], low=None, high=None, se=None) for row in order], pairs=[])
    winners, losers = np.where(tests.diff * matrix.sign > 0, (tests.a, tests.b), (tests.b, tests.a))
    best, worst = rank_ranges(len(rows), winners[adjusted <= alpha], losers[adjusted <= alpha])
    models = [replace(rows[row], rank_low=int(best[row]), rank_high=int(worst[row])) for row in order]
    if len(rows) == 1:
        return Leaderboard(models=models, pairs=[])
    reader = PairBuilder(matrix, tests, adjusted, alpha, family)
    chosen = combinations(order, 2) if all_pairs or len(rows) <= MAX_MODELS_WITH_ALL_PAIRS else pairwise(order)
    return Leaderboard(models=models, pairs=[reader.pair(a, b) for a, b in chosen])


def _build_standings(scores: Scores, matrix: ScoreMatrix, alpha: float, adjusted: Floats | None) -> list[Standing]:
    replies: dict[str, Any] = count_replies(scores)
    count = len(matrix.models)
    if scores.table.schema.get("latency") == pl.Float64:
        times = {f"latency_p{share}": pl.col("latency").quantile(share / 100, "linear") for share in (50, 95)}
        for found in scores.table.group_by("model").agg(**times).iter_rows(named=True):
            replies[found.pop("model")].update(found)
    rows = [
        _build_standing(matrix, row, alpha, adjusted, rank_low=1, rank_high=count, **replies[model])
        for row, model in enumerate(matrix.models)
    ]
    if limit := scores.combiner and getattr(load_combiner(scores.combiner), "limit", None):
        return [
            row
            if row.low is None
            else replace(row, low=limit(row.mean, row.low), high=finite(limit(row.mean, row.high)))
            for row in rows
        ]
    return rows


def _build_standing(matrix: ScoreMatrix, row: int, alpha: float, adjusted: Floats | None, **counts: int) -> Standing:
    present = matrix.scored[row] > 0
    design = matrix.design.select(present)
    estimate = mean_interval(matrix.values[row, present], design=design, bounds=matrix.bounds, alpha=alpha)
    worst = best = estimate.mean
    if not present.all() or matrix.failed[row].any():
        worst, best = (
            float(np.nan_to_num(matrix.filled(row, best=end), nan=matrix.extreme(best=end)) @ matrix.weights)
            for end in (False, True)
        )
    return Standing(
        model=matrix.models[row],
        n=int(present.sum()),
        missing=int((~present).sum()),
        mean=finite(estimate.mean),
        low=finite(estimate.low),
        high=finite(estimate.high),
        se=finite(estimate.se),
        adjusted_mean=finite(estimate.mean if adjusted is None else adjusted[row]),
        worst_case=finite(worst),
        best_case=finite(best),
        **counts,
    )
