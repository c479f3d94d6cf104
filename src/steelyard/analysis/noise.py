"""How much of a score's uncertainty comes from the items, from sampling replies, and from the prompt's wording."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from steelyard.analysis.inputs import ITEM_KEY
from steelyard.analysis.matrix import ScoreMatrix
from steelyard.analysis.scores import Scores
from steelyard.records.results import finite
from steelyard.stats.means import estimate_mean
from steelyard.stats.paired import unseen_item_shifts
from steelyard.stats.power import Noise

_MOSTLY_DIFFERING = 0.9


@dataclass(frozen=True, kw_only=True)
class NoiseSource:
    """A source's part in the variance of a typical model's mean. None where the data cannot separate it."""

    source: str
    se: float | None
    share: float | None


def decompose_noise(scores: Scores, matrix: ScoreMatrix) -> list[NoiseSource]:
    """Method-of-moments components for items crossed with variants, with samples inside each cell."""
    rows = zip(matrix.values, matrix.scored > 0, strict=True)
    variances = [estimate_mean(row[kept], matrix.design.select(kept)).variance for row, kept in rows]
    total = float(np.mean([variance for variance in variances if not math.isnan(variance)] or [np.nan]))
    samples = wording = None
    within = 0.0
    if matrix.scored.max() > 1:
        samples = finite(sampling_noise(scores).select(pl.col("variance") / pl.col("items")).to_series().mean())
        within = samples or 0.0
        if (crossed := _mean_squares(_cells(scores))) is not None:
            main, interaction = crossed
            within = max(interaction, within)
            wording = max(main - interaction, 0) + within - (samples or 0)
    between = finite(0.0 if total - within <= 1e-12 * total else total - within)
    parts = {"items": between, "samples": samples, "prompts": wording}
    whole = sum(part or 0 for part in parts.values())
    return [
        NoiseSource(
            source=source,
            se=None if part is None else math.sqrt(part),
            share=part / whole if part is not None and whole else None,
        )
        for source, part in parts.items()
    ]


def sampling_noise(scores: Scores) -> pl.DataFrame:
    """For each model: `items`, `samples` in a cell, and the `variance` that sampling adds to one item's mean."""
    cells = _cells(scores)
    pooled = (pl.col("variance") * (pl.col("rows") - 1)).sum() / (pl.col("rows") - 1).sum()
    models = cells.group_by("model").agg(pooled=pooled.fill_nan(None), samples=1 / (1 / pl.col("rows")).mean())
    items = cells.group_by("model", *ITEM_KEY).agg(pl.col("rows").sum())
    counts = items.group_by("model").agg(items=pl.len(), share=(1 / pl.col("rows")).mean())
    return models.join(counts, on="model").select(
        "model", "items", "samples", variance=pl.col("pooled") * pl.col("share")
    )


def pair_noise(matrix: ScoreMatrix, a: int, b: int) -> Noise | None:
    """The noise that `compare` sees between two rows, or None if it can make no test."""
    d, design = matrix.differences(a, b)
    if len(d) < 2 or np.isnan((found := estimate_mean(d, design)).variance):
        return None
    rows = matrix.values[[a, b]]
    exact = design.simple and matrix.bounds and (np.isin(rows, matrix.bounds) | np.isnan(rows)).all()
    units = len(d) if design.clusters is None else np.count_nonzero(np.bincount(design.clusters))
    step = matrix.width if exact and matrix.bounds else None
    grain = 0.0
    if step is None and np.count_nonzero(d) < _MOSTLY_DIFFERING * len(d):
        grain = float(d @ d / np.abs(d).sum()) if d.any() else matrix.width if matrix.bounds else 0.0
    # Unseen items count for more where the items' weights are uneven.
    room = unseen_item_shifts(rows, 0, 1, matrix.bounds)[0] * len(d) / found.effective_items if matrix.bounds else 0
    size, evenness = len(d) / int(units), min((found.df + 1) / int(units), 1)
    return Noise(found.variance * len(d), step, size, evenness, grain, 0.0 if step else float(room))


def _cells(scores: Scores) -> pl.DataFrame:
    variant = pl.col("variant").fill_null("") if "variant" in scores.table.columns else pl.lit("")
    score = pl.col("score")
    rows = scores.table.drop_nulls("score").with_columns(variant=variant)
    return rows.group_by("model", *ITEM_KEY, "variant").agg(mean=score.mean(), variance=score.var(), rows=pl.len())


def _mean_squares(cells: pl.DataFrame) -> tuple[float, float] | None:
    """The mean squares for variants and for items by variants, each divided by the number of cells."""
    mean, variants = pl.col("mean"), pl.col("variant").n_unique()
    cells = cells.filter(pl.len().over("model", *ITEM_KEY) == variants.over("model"))
    effect = mean.mean().over("model", "variant") - mean.mean().over("model")
    cells = cells.with_columns(effect=effect, residual=mean - mean.mean().over("model", *ITEM_KEY) - effect)
    models = cells.group_by("model").agg(
        v=variants.cast(pl.Float64),
        n=pl.len() / variants,
        main=pl.col("effect").pow(2).mean(),
        interaction=pl.col("residual").pow(2).mean(),
    )
    models = models.filter(pl.col("v") > 1, pl.col("n") > 1)
    main = finite((models["main"] / (models["v"] - 1)).mean())
    interaction = finite((models["interaction"] / ((models["v"] - 1) * (models["n"] - 1))).mean())
    return None if main is None or interaction is None else (main, interaction)
