"""Score routers step by step: was the chosen tier enough, and what did it save?"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np
import polars as pl

from steelyard.analysis.contrasts import refuse_raced
from steelyard.analysis.scores import load_scores
from steelyard.analysis.sources import Source
from steelyard.formats.rows import read_frame
from steelyard.records.display import Block, Estimate, IntervalChart, Paragraph, Table, counted, percent
from steelyard.records.errors import InputError, listing
from steelyard.records.options import as_list, build
from steelyard.records.results import Notice, Result, check_alpha, finite
from steelyard.records.source_options import SourceKeywords, SourceOptions
from steelyard.stats.means import Design, Floats, Interval, mean_interval
from steelyard.stats.resampling import weighted_interval

# Relative prices of a token, cheapest first. They are those that env:routing states in its prompt.
DEFAULT_TIERS = {"small": 1.0, "medium": 5.0, "large": 25.0}

_COLUMNS = ("model", "trajectory", "step", "tier", "target_tier")


@dataclass(frozen=True)
class Share:
    value: float | None
    low: float | None
    high: float | None

    @classmethod
    def of(cls, found: Interval) -> Self:
        return cls(finite(found.mean), finite(found.low), finite(found.high))


@dataclass(frozen=True, kw_only=True)
class RouterScore:
    """`random_pass` is the share of trajectories that would pass if the router's own choices were shuffled."""

    model: str
    steps: int
    trajectories: int
    step_pass: Share
    exact: Share
    trajectory_pass: Share
    saving: Share
    random_pass: float


@dataclass(frozen=True, kw_only=True)
class RouterRanking(Result):
    tiers: Mapping[str, float]
    models: Sequence[RouterScore]

    @property
    def conclusion(self) -> str:
        best = self.models[0]
        return (
            f"{best.model} saves {percent(best.saving.value)} {_format_range(best.saving)} of the "
            f"cost of always using {list(self.tiers)[-1]}, and passes {percent(best.trajectory_pass.value)} of "
            f"{counted(best.trajectories, 'trajectory', 'trajectories')}; its choices at random would pass "
            f"{percent(best.random_pass)}. Prices: {_format_prices(self.tiers)}."
        )

    def blocks(self) -> list[Block]:
        rows = [
            (
                *(row.model, percent(row.step_pass.value), percent(row.exact.value)),
                *(percent(row.trajectory_pass.value), _format_range(row.trajectory_pass)),
                *(percent(row.random_pass), percent(row.saving.value), _format_range(row.saving)),
            )
            for row in self.models
        ]
        header = ("router", "steps pass", "exact tier", "all pass", "interval", "at random", "saving", "interval")
        savings = [Estimate(row.model, row.saving.value, row.saving.low, row.saving.high) for row in self.models]
        chart = IntervalChart("Saving against the top tier", savings, "share of its cost", 0)
        return [Table(header, rows), chart, Paragraph(self.method, aside=True)]


def score_routers(
    source: Source = None,
    *,
    tiers: Mapping[str, float] | None = None,
    alpha: float = 0.05,
    **options: Unpack[SourceKeywords],
) -> RouterRanking:
    """Score the `tier` that each router (`model`) chose for each `step` of a `trajectory` against its `target_tier`.

    `tiers` gives each tier's price, weakest first. An optional column `step_tokens` weighs the steps.
    """
    check_alpha(alpha)
    prices = dict(tiers or DEFAULT_TIERS)
    if len(prices) < 2 or not all(0 <= price < math.inf for price in prices.values()) or not [*prices.values()][-1]:
        raise InputError("Give at least two tiers with their prices, weakest first: --tier small=1 --tier large=25.")
    table, notices = _read(source, build(SourceOptions, options))
    steps = _number_tiers(table, list(prices), notices)
    if not tiers:
        message = f"The prices {_format_prices(prices)} are assumed, and the saving rests on them."
        notices.append(Notice("assumed_prices", f"{message} Give your own with --tier NAME=PRICE."))
    scored = [_score_router(rows, np.array([*prices.values()]), alpha) for rows in steps.partition_by("model")]
    return RouterRanking(
        method="A step passes if its tier is at least the target, and a trajectory if all its steps do. One that fails "
        "saves nothing and wastes what it spent. Intervals treat trajectories as the sampled units.",
        alpha=alpha,
        warnings=tuple(notices),
        tiers=prices,
        models=sorted(scored, key=lambda row: (-(row.saving.value or 0), row.model)),
    )


def _read(source: Any, options: SourceOptions) -> tuple[pl.DataFrame, list[Notice]]:
    """A table of choices needs no score, so it is read as it is. Anything else is read as scores."""
    given = [source] if hasattr(source, "columns") else as_list(source)
    frames = [
        read_frame(Path(one), options.encoding) if isinstance(one, str | Path) and Path(one).is_file() else one
        for one in given
    ]
    notices: list[Notice] = []
    if frames and all(isinstance(frame, pl.DataFrame) and "score" not in frame.columns for frame in frames):
        table = pl.concat(frames, how="diagonal_relaxed")
    else:
        scores = load_scores(source, options)
        refuse_raced(scores)
        table, notices = scores.table, [notice for notice in scores.notices if notice.code != "several_metrics"]
    if lacking := [name for name in _COLUMNS if name not in table.columns]:
        raise InputError(f"Scoring routers needs the columns {listing(lacking)}, as a run of env:routing has.")
    return table, notices


def _number_tiers(table: pl.DataFrame, tiers: Sequence[str], notices: list[Notice]) -> pl.DataFrame:
    """One row for each choice, with tiers as numbers. A choice that names no tier is -1, which always fails."""
    sample = pl.col("sample") if "sample" in table.columns else pl.lit(0).alias("sample")
    weight = pl.col("step_tokens").cast(pl.Float64, strict=False) if "step_tokens" in table.columns else pl.lit(1.0)
    failed = pl.col("score").is_null() if "score" in table.columns else pl.lit(False)
    ranks = {name: rank for rank, name in enumerate(tiers)}
    steps = table.select(pl.col(*_COLUMNS).cast(pl.String), sample, weight=weight, failed=failed)
    steps = steps.filter(pl.col("trajectory").is_not_null()).with_columns(
        chosen=pl.col("tier").replace_strict(ranks, default=-1).fill_null(-1),
        target=pl.col("target_tier").replace_strict(ranks, default=None),
    )
    unknown = f"its target_tier is not one of {listing(tiers)}. Name each with --tier NAME=PRICE"
    for wrong, cause in (
        (pl.col("target").is_null(), unknown),
        (~(pl.col("weight").is_finite() & (pl.col("weight") > 0)).fill_null(False), "step_tokens must be above 0"),
        (pl.struct("model", "trajectory", "step", "sample").is_duplicated(), "it is listed twice"),
    ):
        for row in steps.filter(wrong).head(1).iter_rows(named=True):
            raise InputError(f"Step {row['step']} of trajectory {row['trajectory']} for {row['model']}: {cause}.")
    whole = steps.filter(~pl.col("failed").any().over("model", "trajectory", "sample"))
    if whole.is_empty():
        raise InputError("There is no trajectory with a choice for every step.")
    if len(whole) < len(steps):
        message = f"Left out {counted(len(steps) - len(whole), 'step')} of trajectories in which a call failed."
        notices.append(Notice("missing_scores", message))
    if unread := int((whole["chosen"] < 0).sum()):
        notices.append(Notice("unknown_tier", f"{counted(unread, 'choice')} named no known tier, and failed."))
    return whole


def _score_router(rows: pl.DataFrame, prices: Floats, alpha: float) -> RouterScore:
    chosen, target, weight = (rows[name].to_numpy() for name in ("chosen", "target", "weight"))
    cluster, attempt = (
        rows.select(pl.struct(names).rank("dense")).to_series().to_numpy().astype(np.int64) - 1
        for names in (["trajectory"], ["trajectory", "sample"])
    )
    clusters = cluster[np.unique(attempt, return_index=True)[1]]
    by_step, by_attempt = Design(cluster), Design(clusters if len(clusters) > clusters.max() + 1 else None)
    passed = np.bincount(attempt, chosen < target) == 0
    spent = np.bincount(attempt, weight * np.where(chosen < 0, 0, prices[chosen]))
    top = np.bincount(attempt, weight * prices[-1]).astype(float)
    enough = np.array([(chosen >= tier).mean() for tier in range(len(prices))])
    with np.errstate(divide="ignore"):
        at_random = np.exp(np.bincount(attempt, np.log(enough[target]))).mean()

    def share(holds: Any, design: Design) -> Share:
        return Share.of(mean_interval(holds.astype(float), design=design, bounds=(0, 1), alpha=alpha))

    return RouterScore(
        model=rows["model"][0],
        steps=len(rows),
        trajectories=int(cluster.max()) + 1,
        step_pass=share(chosen >= target, by_step),
        exact=share(chosen == target, by_step),
        trajectory_pass=share(passed, by_attempt),
        saving=Share.of(_saving(top * passed - spent, top, prices, by_attempt, alpha)),
        random_pass=float(at_random),
    )


def _saving(saved: Floats, top: Floats, prices: Floats, design: Design, alpha: float) -> Interval:
    """No router saves more than the cheapest tier does, or wastes more than the dearest costs."""
    possible = -prices.max() / prices[-1], 1 - prices.min() / prices[-1]
    return weighted_interval(np.divide(saved, top, out=np.zeros_like(top), where=top > 0), top, design, possible, alpha)


def _format_range(figure: Share) -> str:
    return "-" if figure.low is None or figure.high is None else f"[{percent(figure.low)}, {percent(figure.high)}]"


def _format_prices(tiers: Mapping[str, float]) -> str:
    return ", ".join(f"{name}={price:g}" for name, price in tiers.items())
