"""The models that no other beats on both quality and cost."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np
from numpy.typing import NDArray

from steelyard.analysis.inputs import column_matrix, load_usable_scores, make_rng, numeric_column
from steelyard.analysis.matrix import ScoreMatrix
from steelyard.analysis.sources import Source
from steelyard.records.display import Block, Paragraph, Series, Table, XYChart, interval, level, number, percent
from steelyard.records.errors import listing
from steelyard.records.results import Result, finite
from steelyard.records.source_options import SourceKeywords
from steelyard.stats.means import Floats, mean_interval
from steelyard.stats.multiplicity import holm
from steelyard.stats.paired import paired_differences
from steelyard.stats.resampling import bootstrap_counts
from steelyard.studies.missing_scores import build_linked_matrix, imputation_notices, keep_comparable_rows
from steelyard.studies.reranking.result import DRAWS
from steelyard.studies.stats.completion import pseudo_values


@dataclass(frozen=True, kw_only=True)
class PricedModel:
    """`cost` is for one reply. `frontier_share` is how often resampled items put the model on the frontier.

    `dominated_by` holds the models that are shown to be both better and cheaper.
    """

    model: str
    mean: float
    low: float | None
    high: float | None
    cost: float
    cost_low: float | None
    cost_high: float | None
    on_frontier: bool
    frontier_share: float
    dominated_by: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class CostFrontier(Result):
    """Models are listed cheapest first."""

    against: str
    n: int
    models: Sequence[PricedModel]

    @property
    def conclusion(self) -> str:
        best = [row.model for row in self.models if row.on_frontier]
        beaten = [row.model for row in self.models if row.dominated_by]
        unsure = [row.model for row in self.models if not row.on_frontier and not row.dominated_by]
        text = f"From the lowest {self.against} up, the frontier holds {listing(best, 8)}."
        text += f" Shown to be beaten on both: {listing(beaten)}." if beaten else ""
        return text + (f" Behind it, but not shown to be beaten on both: {listing(unsure)}." if unsure else "")

    def blocks(self) -> list[Block]:
        series = [
            Series(
                name,
                [row.cost for row in rows],
                [row.mean for row in rows],
                [row.mean if row.low is None else row.low for row in rows],
                [row.mean if row.high is None else row.high for row in rows],
                [row.model for row in rows],
                line=on,
            )
            for name, on in (("frontier", True), ("behind it", False))
            if (rows := [row for row in self.models if row.on_frontier == on])
        ]
        span = f"{level(self.alpha)} interval"
        table = [
            (
                row.model,
                number(row.mean),
                interval(row.low, row.high),
                f"{row.cost:.3g}",
                "-" if row.cost_low is None else f"[{row.cost_low:.3g}, {row.cost_high:.3g}]",
                percent(row.frontier_share),
                listing(row.dominated_by, 2),
            )
            for row in self.models
        ]
        return [
            XYChart(f"Quality and {self.against}", series, self.against, "score", log_x=self.models[0].cost > 0),
            Table(("model", "score", span, self.against, span, "on frontier", "beaten by"), table),
            Paragraph(self.method, aside=True),
        ]


def find_cost_frontier(
    source: Source = None,
    *,
    against: str = "cost",
    seed: int = 0,
    alpha: float = 0.05,
    **options: Unpack[SourceKeywords],
) -> CostFrontier:
    scores = load_usable_scores(source, options)
    prices = numeric_column(scores.table, against, "--against", (0, np.inf))
    scores = keep_comparable_rows(replace(scores, table=scores.table.with_columns(prices)), prices.name)
    matrix, costs = build_linked_matrix(scores), column_matrix(scores, prices.name)
    items, quality = len(matrix.items), pseudo_values(matrix.values, matrix.bounds)
    # Prices differ by factors, so an item is expensive or cheap in proportion to the model's usual price.
    usual = 1 if matrix.scored.all() else np.maximum(np.nanmean(costs, axis=1, keepdims=True), 1e-300)
    spent = usual * pseudo_values(costs / usual, (0, np.inf))
    counts = np.vstack([np.ones(items), bootstrap_counts(items, matrix.design.clusters, DRAWS, make_rng(seed))])
    efficient = [_pareto_optimal(matrix.sign * quality @ row, spent @ row) for row in counts]
    beats, rows = _test_dominance(matrix, costs, alpha), []
    for row, model in enumerate(matrix.models):
        score = mean_interval(quality[row], design=matrix.design, bounds=matrix.bounds, alpha=alpha)
        cost = mean_interval(spent[row], design=matrix.design, alpha=alpha)
        rows.append(
            PricedModel(
                model=model,
                mean=score.mean,
                low=finite(score.low),
                high=finite(score.high),
                cost=cost.mean,
                cost_low=finite(max(cost.low, 0)),
                cost_high=finite(cost.high),
                on_frontier=bool(efficient[0][row]),
                frontier_share=float(np.mean([draw[row] for draw in efficient[1:]])),
                dominated_by=[matrix.models[other] for other in np.flatnonzero(beats[:, row])],
            )
        )
    return CostFrontier(
        method=(
            f"Mean score and {prices.name} of one reply, on items like these. 'On frontier' is the share of {DRAWS} "
            "resamples of the items. 'Beaten by' needs paired tests of both to agree, allowing for all pairs (Holm)."
        ),
        alpha=alpha,
        warnings=imputation_notices(scores, matrix),
        against=prices.name,
        n=items,
        models=sorted(rows, key=lambda row: row.cost),
    )


def _pareto_optimal(merit: Floats, cost: Floats) -> NDArray[np.bool_]:
    better, cheaper = (np.sign(x[:, None] - x) * (np.abs(x[:, None] - x) > 1e-12 * np.abs(x)) for x in (merit, -cost))
    return np.asarray(~((better >= 0) & (cheaper >= 0) & (better + cheaper > 0)).any(axis=0))


def _test_dominance(matrix: ScoreMatrix, costs: Floats, alpha: float) -> NDArray[np.bool_]:
    quality = paired_differences(matrix.values, design=matrix.design, bounds=matrix.bounds, alpha=alpha)
    price = paired_differences(costs, design=matrix.design, alpha=alpha)
    lead = matrix.sign * quality.diff
    settled = holm(np.where(lead * price.diff < 0, np.maximum(quality.p, price.p), 1)) <= alpha
    beats = np.zeros((len(costs), len(costs)), dtype=bool)
    beats[quality.a, quality.b], beats[quality.b, quality.a] = settled & (lead > 0), settled & (lead < 0)
    return beats
