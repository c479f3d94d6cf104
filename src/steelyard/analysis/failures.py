"""An agent's failures, grouped by cause."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Unpack

import numpy as np
import polars as pl

from steelyard.analysis.contrasts import refuse_raced
from steelyard.analysis.matrix import ScoreMatrix
from steelyard.analysis.scores import Scores, load_scores
from steelyard.analysis.sources import Source
from steelyard.records.display import Block, Heatmap, Paragraph, Table, interval, level, percent
from steelyard.records.errors import InputError
from steelyard.records.options import build
from steelyard.records.results import Result, check_alpha, finite
from steelyard.records.source_options import SourceKeywords, SourceOptions
from steelyard.stats.means import mean_interval

_EXAMPLES = 3
_MAX_CAUSES = 100


@dataclass(frozen=True, kw_only=True)
class Cause:
    """`rate` is the share of the model's episodes that failed in this way, with each item weighing the same."""

    model: str
    cause: str
    episodes: int
    rate: float
    low: float | None
    high: float | None
    examples: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Failures(Result):
    causes: Sequence[Cause]

    @property
    def conclusion(self) -> str:
        if not self.causes:
            return "No scored episode has a cause of failure."
        top = max(self.causes, key=lambda row: row.rate)
        return f"The commonest failure is {top.cause}, in {percent(top.rate)} of the episodes of {top.model}."

    def blocks(self) -> list[Block]:
        rows = [
            (
                row.model,
                row.cause,
                f"{row.episodes:,}",
                percent(row.rate),
                interval(row.low, row.high),
                ", ".join(row.examples),
            )
            for row in self.causes
        ]
        rates = {(row.model, row.cause): row.rate for row in self.causes}
        models, causes = (list(dict.fromkeys(key[part] for key in rates)) for part in (0, 1))
        grid = [[rates.get((model, cause), 0) for cause in causes] for model in models]
        table = Table(("model", "cause", "episodes", "rate", f"{level(self.alpha)} interval", "example items"), rows)
        chart = Heatmap("Failures by cause", models, causes, grid, legend="share of episodes")
        return [table, chart, Paragraph(self.method, aside=True)] if rows else []


def failures(source: Source = None, *, alpha: float = 0.05, **options: Unpack[SourceKeywords]) -> Failures:
    """Count each model's episodes by the `cause` column, which environments fill in when an episode fails."""
    check_alpha(alpha)
    scores = load_scores(source, build(SourceOptions, options))
    refuse_raced(scores)
    if "cause" not in scores.table.columns:
        raise InputError("These scores have no `cause` column. Runs of environments have one, as in `run env:shop`.")
    table = scores.table.filter(pl.col("score").is_not_null()).with_columns(pl.col("cause").cast(pl.String))
    names = sorted(set(table["cause"].drop_nulls().unique()) - {"", "none"})
    if len(names) > _MAX_CAUSES:
        raise InputError(f"The `cause` column has {len(names):,} values. Group them into at most {_MAX_CAUSES}.")
    causes = [row for name in names for row in _rates(table, name, scores.cluster, alpha)]
    return Failures(
        method="Each failed episode has one cause, which a program reads from its calls and final state. "
        "`steelyard view` shows the transcripts.",
        alpha=alpha,
        warnings=tuple(notice for notice in scores.notices if notice.code != "several_metrics"),
        causes=sorted(causes, key=lambda row: (row.model, -row.rate)),
    )


def _rates(table: pl.DataFrame, cause: str, cluster: str | None, alpha: float) -> list[Cause]:
    has_cause = pl.col("cause").eq_missing(cause)
    matrix = ScoreMatrix.of(Scores(table.with_columns(score=has_cause.cast(pl.Float64)), cluster=cluster))
    rows = []
    for (model,), failed in table.filter(has_cause).group_by("model"):
        values = matrix.values[matrix.models.index(model)]
        kept = ~np.isnan(values)
        rate = mean_interval(values[kept], design=matrix.design.select(kept), bounds=(0, 1), alpha=alpha)
        examples = failed["item"].unique(maintain_order=True).head(_EXAMPLES).to_list()
        ends = {"low": finite(rate.low), "high": finite(rate.high)}
        rows.append(Cause(model=model, cause=cause, episodes=len(failed), rate=rate.mean, examples=examples, **ends))
    return rows
