"""Rankings under time pressure, and the time limits at which the leader changes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal, TypeAlias, Unpack

import numpy as np

from steelyard.analysis.inputs import (
    ITEM_KEY,
    check_range,
    column_matrix,
    load_usable_scores,
    make_rng,
    numeric_column,
    to_unit_scale,
)
from steelyard.analysis.scores import Scores
from steelyard.analysis.sources import Source
from steelyard.records.display import Block, Series, Table, XYChart, number
from steelyard.records.errors import InputError
from steelyard.records.results import Notice
from steelyard.records.source_options import SourceKeywords
from steelyard.stats.means import Codes, Floats, Interval
from steelyard.stats.resampling import bootstrap_counts, interval_from_se
from steelyard.studies.missing_scores import build_linked_matrix, imputation_notices, keep_comparable_rows
from steelyard.studies.reranking.result import DRAWS, Reranking, build_bootstrap_rows
from steelyard.studies.stats.completion import imputation_inflation, impute_amounts, pseudo_values
from steelyard.studies.stats.deadlines import budget_utility, decay_utility, stream_utility

Utility: TypeAlias = Literal["stream", "decay", "budget"]

_RULES = {
    "stream": "An answer that takes over {:,g} s earns 0, as does an item that arrives while the model is busy",
    "decay": "An answer's worth falls hyperbolically with its latency, to a half at {:,g} s",
    "budget": "Items are answered in turn until {:,g} s have passed in all, and the rest earn the fallback",
}
_SWEEP_POINTS, _CELLS_AT_ONCE, _ORDERED_ITEMS, _CURVES_DRAWN = 25, 4_000_000, 20_000, 8
_MIN_UTILITY_TO_LEAD = 0.01


@dataclass(frozen=True)
class DeadlinePoint:
    seconds: float
    leader: str | None
    utility: dict[str, float]


@dataclass(frozen=True)
class LeaderChange:
    """From about `seconds` up, `after` leads in place of `before`."""

    seconds: float
    before: str
    after: str


@dataclass(frozen=True, kw_only=True)
class TimedRanking(Reranking):
    utility: Utility
    seconds: float
    sweep: Sequence[DeadlinePoint]
    changes: Sequence[LeaderChange]

    @property
    def conclusion(self) -> str:
        turns = "; ".join(
            f"{one.after} overtakes {one.before} at about {_rounded(one.seconds):,g} s" for one in self.changes
        )
        swept = f" As time grows, {turns}." if turns else " The leader is the same at every time limit."
        return f"{super().conclusion} {_RULES[self.utility].format(self.seconds)}.{swept * (len(self.models) > 1)}"

    def _extra_blocks(self) -> list[Block]:
        names = [*(point.leader for point in self.sweep if point.leader), *(row.model for row in self.models)]
        shown, x = list(dict.fromkeys(names))[:_CURVES_DRAWN], [point.seconds for point in self.sweep]
        curves = [Series(name, x, [point.utility[name] for point in self.sweep]) for name in shown]
        rows = [
            (number(point.seconds), point.leader or "-", number(max(point.utility.values())))
            for point in self.sweep[::3]
        ]
        title = "Utility as the time allowed grows"
        return [
            XYChart(title, curves, "seconds", "utility", log_x=True),
            Table(("seconds", "leader", "utility"), rows, title),
        ]


@dataclass(frozen=True)
class _TimedScores:
    """Scores and latencies as items by models, and the rule that values them."""

    score: Floats
    latency: Floats
    utility: Utility
    interval: float | None
    fallback: float

    def values(self, orders: Codes, seconds: Floats) -> Floats:
        """Utilities, by time limit, order of the items and model."""
        parts = np.array_split(orders, min(len(orders) * self.score.size // _CELLS_AT_ONCE + 1, len(orders)))
        values = [self._values(self.score[part.T], self.latency[part.T], seconds) for part in parts]
        return np.concatenate(values, axis=1)

    def _values(self, score: Floats, latency: Floats, seconds: Floats) -> Floats:
        if self.utility == "stream":
            limits = seconds[:, None, None]
            intervals = np.full_like(limits, self.interval) if self.interval else limits
            return stream_utility(score, latency, intervals, limits)
        if self.utility == "decay":
            return np.array([decay_utility(score, latency, limit) for limit in seconds])
        return np.array([budget_utility(score, latency, limit, self.fallback) for limit in seconds])


def rank_by_deadline(
    source: Source = None,
    *,
    utility: Utility = "stream",
    seconds: float | None = None,
    interval: float | None = None,
    fallback: float = 0.0,
    seed: int = 0,
    alpha: float = 0.05,
    **options: Unpack[SourceKeywords],
) -> TimedRanking:
    if utility not in _RULES:
        raise InputError(f"--utility is stream, decay or budget, not {utility!r}.")
    if (interval is not None and utility != "stream") or (fallback and utility != "budget"):
        raise InputError("--interval goes with --utility stream, and --fallback with --utility budget.")
    for name, value in {"seconds": seconds, "interval": interval}.items():
        check_range(name, value, 1e-9, 1e15)
    check_range("fallback", fallback)
    scores, rng = _with_latencies(load_usable_scores(source, options)), make_rng(seed)
    matrix = build_linked_matrix(scores)
    right = pseudo_values(to_unit_scale(matrix, "A utility"), (0, 1))
    latency = impute_amounts(column_matrix(scores, "latency"), rng)
    replies = _TimedScores(right.T, latency.T, utility, interval, fallback)
    items, timed = len(matrix.items), replies.latency[replies.latency > 0]
    if not len(timed):
        raise InputError("Every latency is 0, so time cannot change the ranking.")
    unit = items if utility == "budget" else 1
    seconds = seconds or _rounded(unit * float(np.median(timed)))
    ample = {"stream": timed.max(), "decay": 100 * timed.mean(), "budget": replies.latency.mean(axis=0).max()}[utility]
    limits = unit * np.geomspace(np.quantile(timed, 0.05) / 2, 1.01 * ample, _SWEEP_POINTS)
    shuffles = np.array([rng.permutation(items) for _ in range(min(_ORDERED_ITEMS // items + 1, DRAWS))])
    swept = replies.values(shuffles, np.append(limits, seconds)).mean(axis=1).clip(0, 1)
    counts = bootstrap_counts(items, matrix.design.clusters, DRAWS, rng)
    orders = np.array([np.resize(rng.permutation(np.repeat(np.arange(items), row)), items) for row in counts])
    draws = replies.values(orders, np.array([seconds]))[0] * imputation_inflation((matrix.scored > 0).mean(axis=1))
    sweep = [_sweep_point(matrix.models, float(at), row) for at, row in zip(limits, swept[:-1], strict=True)]
    arrivals = f"Items arrive every {interval or seconds:.4g} s. " if utility == "stream" else ""

    def interval_of(row: int, se: float, quantile: float) -> Interval:
        return interval_from_se(float(swept[-1][row]), se, quantile, items, (0, 1))

    return TimedRanking(
        method=(
            f"After Tempora. {arrivals}Utility runs from 0 to 1, over random orders of the items; intervals and rank "
            "ranges (Holm) come from resampling them. Changes of leader are estimates, not tests. Latencies depend on "
            "the concurrency and the server that they were recorded with."
        ),
        alpha=alpha,
        warnings=imputation_notices(scores, matrix),
        measure="utility",
        n=items,
        models=build_bootstrap_rows(matrix, swept[-1], draws, interval_of, alpha),
        utility=utility,
        seconds=seconds,
        sweep=sweep,
        changes=[
            _locate_change(replies, shuffles, matrix.models, *ends)
            for ends in pairwise(point for point in sweep if point.leader)
            if ends[0].leader != ends[1].leader
        ],
    )


def _rounded(seconds: float) -> float:
    return float(f"{seconds:.3g}")


def _with_latencies(scores: Scores) -> Scores:
    latency = numeric_column(scores.table, "latency", "A deadline needs each reply's seconds", (0, np.inf))
    scores = keep_comparable_rows(replace(scores, table=scores.table.with_columns(latency=latency)), "latency")
    first = scores.table.unique(["model", *ITEM_KEY], keep="first", maintain_order=True)
    if len(first) == len(scores.table):
        return scores
    notice = Notice("first_samples", "A stream holds each item once, so only each item's first reply is used.")
    return replace(scores, table=first, notices=(*scores.notices, notice))


def _sweep_point(models: list[str], seconds: float, values: Floats) -> DeadlinePoint:
    alone = np.count_nonzero(values >= values.max() - 1e-12) == 1 and values.max() >= _MIN_UTILITY_TO_LEAD
    leader = models[int(values.argmax())] if alone else None
    return DeadlinePoint(seconds, leader, dict(zip(models, values.tolist(), strict=True)))


def _locate_change(
    replies: _TimedScores, shuffles: Codes, models: list[str], earlier: DeadlinePoint, later: DeadlinePoint
) -> LeaderChange:
    both = [models.index(str(point.leader)) for point in (earlier, later)]
    between = np.geomspace(earlier.seconds, later.seconds, 32)
    pair = replace(replies, score=replies.score[:, both], latency=replies.latency[:, both])
    values = pair.values(shuffles, between).mean(axis=1)
    return LeaderChange(float(between[np.argmax(values[:, 1] > values[:, 0])]), models[both[0]], models[both[1]])
