"""A ranking by another measure, beside the plain one."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from steelyard.analysis.inputs import model_means
from steelyard.analysis.matrix import ScoreMatrix
from steelyard.records.display import Block, Estimate, IntervalChart, Paragraph, Table, interval, level, number
from steelyard.records.errors import listing
from steelyard.records.results import Result, finite
from steelyard.stats.means import Codes, Floats, Interval, estimate_mean, t_quantile
from steelyard.stats.multiplicity import rank_ranges_from_tests
from steelyard.stats.resampling import bootstrap_p, bootstrap_se

DRAWS = 200


@dataclass(frozen=True, kw_only=True)
class Reranked:
    """`value` and the ranks are by the new measure; `mean` and `plain_rank` are by the plain score."""

    model: str
    value: float
    low: float | None
    high: float | None
    rank: int
    rank_low: int
    rank_high: int
    mean: float
    plain_rank: int

    @property
    def ranks(self) -> str:
        return str(self.rank_low) if self.rank_low == self.rank_high else f"{self.rank_low}-{self.rank_high}"


@dataclass(frozen=True, kw_only=True)
class Reranking(Result):
    measure: str
    n: int
    models: Sequence[Reranked]

    @property
    def conclusion(self) -> str:
        top, rivals = self.models[0], [row.model for row in self.models if row.rank_low == 1]
        figures = f"{number(top.value)}, {level(self.alpha)} interval {interval(top.low, top.high)}"
        figures = number(top.value) if top.low is None else figures
        if len(self.models) == 1:
            return f"The {self.measure} of {top.model} is {figures}."
        if len(tied := [row.model for row in self.models if row.rank == 1]) > 1:
            return (
                f"By {self.measure}, {top.model} ties with {listing(tied[1:], 3)} ({figures}). {self._describe_moves()}"
            )
        lead = "and the lead is settled" if len(rivals) == 1 else f"but {listing(rivals[1:], 3)} could be first too"
        return f"By {self.measure}, {top.model} leads ({figures}), {lead}. {self._describe_moves()}"

    def _describe_moves(self) -> str:
        """Tied models share a range of places, and a model that stays within its range has not moved."""
        new, plain = Counter(row.rank for row in self.models), Counter(row.plain_rank for row in self.models)
        moved = sum(not -new[row.rank] < row.rank - row.plain_rank < plain[row.plain_rank] for row in self.models)
        if moved:
            return f"{moved} of {len(self.models)} models change{'s' * (moved == 1)} place from the plain ranking."
        ties = ", apart from ties" if any(row.rank != row.plain_rank for row in self.models) else ""
        return f"The order is that of the plain ranking{ties}."

    def blocks(self) -> list[Block]:
        estimates = [
            Estimate(row.model, row.value, row.low, row.high, f"rank {row.ranks}", row.rank_low == 1)
            for row in self.models
        ]
        columns = {
            "rank": [row.ranks for row in self.models],
            "model": [row.model for row in self.models],
            self.measure: [number(row.value) for row in self.models],
            f"{level(self.alpha)} interval": [interval(row.low, row.high) for row in self.models],
            "plain score": [number(row.mean) for row in self.models],
            "plain rank": [str(row.plain_rank) for row in self.models],
        }
        table = Table.from_columns(columns)
        chart = IntervalChart(f"By {self.measure}", estimates, self.measure)
        return [chart, table, *self._extra_blocks(), Paragraph(self.method, aside=True)]

    def _extra_blocks(self) -> list[Block]:
        return []


def build_rows(
    matrix: ScoreMatrix, estimates: Sequence[Interval], p: Floats, sign: int, alpha: float
) -> list[Reranked]:
    """Rows, best first, from each model's estimate and each pair's p value. Higher is better if `sign` is 1."""
    values, means = np.array([estimate.mean for estimate in estimates]), model_means(matrix)
    a, b = np.triu_indices(len(values), 1)
    best, worst = rank_ranges_from_tests(len(values), a, b, sign * (values[a] - values[b]), p, alpha)
    ranks, plain = rank_values(sign * values), rank_values(matrix.sign * means)
    return [
        Reranked(
            model=matrix.models[row],
            value=float(values[row]),
            low=finite(estimates[row].low),
            high=finite(estimates[row].high),
            rank=int(ranks[row]),
            rank_low=int(best[row]),
            rank_high=int(worst[row]),
            mean=float(means[row]),
            plain_rank=int(plain[row]),
        )
        for row in np.argsort(ranks, kind="stable")
    ]


def build_bootstrap_rows(
    matrix: ScoreMatrix,
    values: Floats,
    draws: Floats,
    interval_of: Callable[[int, float, float], Interval],
    alpha: float,
) -> list[Reranked]:
    """`build_rows` from bootstrap `draws` of the values, as draws by models.

    `interval_of` takes a model's row, its standard error and the t quantile.
    """
    df = estimate_mean(np.zeros(len(matrix.items)), matrix.design).df
    deviations = draws - draws.mean(axis=0)
    # A value that never moves has no error to show; rounding noise would pass for a very small one.
    draws = np.where(np.abs(deviations) < 1e-8, 0, deviations)
    quantile, (a, b) = float(t_quantile(alpha, df)), np.triu_indices(len(values), 1)
    estimates = [interval_of(row, se, quantile) for row, se in enumerate(bootstrap_se(draws, df).tolist())]
    return build_rows(matrix, estimates, bootstrap_p(values[a] - values[b], draws, a, b, df), 1, alpha)


def rank_values(merit: Floats) -> Codes:
    """1 for the highest; equals share a place."""
    return np.asarray(1 + (merit[None, :] > merit[:, None] + 1e-12 * np.abs(merit).max()).sum(axis=1))
