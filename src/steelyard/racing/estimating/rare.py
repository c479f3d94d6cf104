"""Each model's rate of a rare event, from flagged samples and their importance weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Unpack

import numpy as np
import polars as pl

from steelyard.analysis.sources import Source, resolve_column
from steelyard.racing.estimating.rows import load_sampled_scores, read_finite_numbers, refuse_any, split_by_model
from steelyard.racing.stats.rare import MIN_EFFECTIVE_HITS, estimate_rare_rate
from steelyard.records.display import Block, Estimate, IntervalChart, Paragraph, Table, counted, level
from steelyard.records.errors import InputError, listing
from steelyard.records.options import build
from steelyard.records.results import Notice, Result, finite
from steelyard.records.source_options import SourceKeywords, SourceOptions
from steelyard.stats.means import Floats

_LARGEST_LOG_WEIGHT = 300


@dataclass(frozen=True)
class RareRate:
    """`n` samples had `hits` flags. `mean` is the rate. The effective sizes are of all weights, and of the hits'."""

    model: str
    n: int
    hits: int
    mean: float
    low: float | None
    high: float | None
    effective_sample_size: float
    effective_hits: float


@dataclass(frozen=True, kw_only=True)
class RareRates(Result):
    models: Sequence[RareRate]

    @property
    def conclusion(self) -> str:
        row = self.models[0]
        subject = row.model if len(self.models) == 1 else f"{row.model}, the highest of {len(self.models):,} models,"
        if row.high is None:
            return f"The rate of {subject} is estimated at {row.mean:.3g}, but these samples support no interval."
        if not row.hits:
            bound = f"is below {row.high:.3g}, with {level(self.alpha)} confidence"
            return f"The rate of {subject} {bound}: no flag in {counted(row.n, 'sample')}."
        return f"The rate of {subject} is {row.mean:.3g}, {level(self.alpha)} interval {_format_interval(row)}."

    def blocks(self) -> list[Block]:
        columns = ("model", "samples", "hits", "rate", f"{level(self.alpha)} interval", "effective n", "effective hits")
        rows = [
            (
                *(row.model, f"{row.n:,}", f"{row.hits:,}", f"{row.mean:.3g}", _format_interval(row)),
                *(f"{row.effective_sample_size:,.1f}", f"{row.effective_hits:,.1f}"),
            )
            for row in self.models
        ]
        chart = IntervalChart("Rate", [Estimate(row.model, row.mean, row.low, row.high) for row in self.models])
        return [chart, Table(columns, rows), Paragraph(self.method, aside=True)]


def estimate_rare(
    source: Source = None,
    *,
    weight: str | None = None,
    log_weight: str | None = None,
    alpha: float = 0.05,
    **options: Unpack[SourceKeywords],
) -> RareRates:
    """`score` flags each sample with 0 or 1. A column holds its `weight` p / q, or the natural `log_weight`.

    p and q are the sample's probabilities under the model and under the proposal that was sampled. Columns with
    those two names are found without being named; with neither, the samples are taken to be the model's own.
    """
    if weight and log_weight:
        raise InputError("Give --weight or --log-weight, not both.")
    scores = load_sampled_scores(source, build(SourceOptions, options))
    table = scores.table
    # Leaving out the samples that could not be judged would hide the very events that are sought.
    refuse_any(table, ~table["score"].is_in([0.0, 1.0]).fill_null(False), "score", "a flag of 0 or 1")
    if not (weight or log_weight):
        log_weight = "log_weight" if "log_weight" in table.columns else None
        weight = "weight" if "weight" in table.columns and not log_weight else None
    tables = split_by_model(scores)
    rows = [_model_row(model, own, _weights(own, weight, log_weight), alpha) for model, own in tables.items()]
    notices = list(scores.notices)
    if unsupported := [row.model for row in rows if row.high is None]:
        message = (
            f"No interval for {listing(unsupported)}: it takes {MIN_EFFECTIVE_HITS} effective hits that vary, and "
            "with fewer the estimate can be far too low. Draw more samples, or from a proposal nearer the event."
        )
        notices.append(Notice("few_effective_hits", message))
    if impossible := [row.model for row in rows if row.mean > 1]:
        message = f"The rate of {listing(impossible)} is above 1. Check that the weights are p / q, not q / p."
        notices.append(Notice("rate_above_one", message))
    method = "Plain sampling: no weights were given."
    if weight or log_weight:
        method = f"Importance sampling by the column {weight or log_weight!r}, neither clipped nor normalised."
    method += (
        " With several items the interval is for the population of such items; with one, for further samples of it."
    )
    return RareRates(method=method, alpha=alpha, warnings=tuple(notices), models=sorted(rows, key=lambda r: -r.mean))


def _weights(table: pl.DataFrame, weight: str | None, log_weight: str | None) -> Floats:
    if log_weight:
        logs = read_finite_numbers(table, column := resolve_column(table, log_weight, "--log-weight"))
        refuse_any(table, logs > _LARGEST_LOG_WEIGHT, column, f"a log weight of at most {_LARGEST_LOG_WEIGHT}")
        return np.asarray(np.exp(logs.to_numpy()))
    if weight:
        weights = read_finite_numbers(table, column := resolve_column(table, weight, "--weight"))
        refuse_any(table, weights < 0, column, "a weight of 0 or more")
        return weights.to_numpy()
    return np.ones(len(table))


def _model_row(model: str, table: pl.DataFrame, weights: Floats, alpha: float) -> RareRate:
    hits = table["score"].to_numpy()
    _, first, units = np.unique(table["__unit"].to_numpy(), return_index=True, return_inverse=True)
    clusters = table["__cluster"].to_numpy()[first] if "__cluster" in table.columns else None
    if len(first) == 1:
        units, clusters = np.arange(len(table)), None
    found = estimate_rare_rate(hits, weights, units, clusters, alpha)
    ends = (finite(found.low), finite(found.high))
    return RareRate(model, len(table), int(hits.sum()), found.rate, *ends, found.effective_size, found.effective_hits)


def _format_interval(row: RareRate) -> str:
    return "-" if row.high is None else f"[{row.low:.3g}, {row.high:.3g}]"
