"""What a reader of a comparison must be told about its data, and the method in words."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from steelyard.analysis.matrix import ScoreMatrix
from steelyard.analysis.readings import ambiguous_answers, describe_example, describe_range, weak_checks
from steelyard.analysis.scores import Scores
from steelyard.analysis.sources import joining_advice
from steelyard.records.display import counted, level, number, percent
from steelyard.records.errors import listing
from steelyard.records.results import Notice
from steelyard.stats.adjustment import linked_groups
from steelyard.stats.means import Bounds, Codes, Floats, effective_count, mean_interval, unseen_share
from steelyard.stats.tails import heavy_tailed

UNUSABLE = ("unparsed", "truncated", "refused")
FEW_CLUSTERS = 30
VERY_FEW_CLUSTERS = 5
MANY_UNUSABLE = 0.2
MANY_UNPARSED = 0.1
_DWARFED = 4  # times an interval's reach
_NARROW, _FEWEST_FOR_A_RANGE = 0.1, 20
_MORE_CLUSTERS = "More clusters help more than more items in each."


def reply_counts(scores: Scores) -> dict[str, dict[str, int]]:
    """For each model, the replies that were scored and how many of them had each unusable status."""
    status = pl.col("status") if "status" in scores.table.columns else pl.lit("")
    counts = scores.table.group_by("model").agg(
        pl.col("score").count().alias("replies"), *((status == name).sum().alias(name) for name in UNUSABLE)
    )
    return {row.pop("model"): row for row in counts.iter_rows(named=True)}


def data_notices(scores: Scores, matrix: ScoreMatrix) -> tuple[Notice, ...]:
    checks = (
        _failed,
        _unusable,
        ambiguous_answers,
        weak_checks,
        _different_items,
        _few_clusters,
        _heavy_tail,
        _no_scale,
        _narrow_range,
    )
    return (*scores.notices, *(notice for check in checks if (notice := check(scores, matrix))))


def describe_method(scores: Scores, matrix: ScoreMatrix, *, exact: bool, alpha: float) -> str:
    design = matrix.design
    test = "exact McNemar tests" if exact else "paired t tests that allow for skew and rare extremes"
    clustered = f", clustered by {scores.cluster}" if design.clusters is not None else ""
    weighted = " Each task has the same weight." if design.strata is not None else ""
    repeats = " Repeats of an item are averaged first." if matrix.scored.max() > 1 else ""
    if scores.combiner:
        repeats += f" Each figure is combined from counts over all items ({scores.combiner}), with jackknife errors."
    return (
        f"{level(alpha)} intervals for the wider population of items like these{clustered}; "
        f"differences by {test} on shared items.{weighted}{repeats}"
    )


def _failed(scores: Scores, matrix: ScoreMatrix) -> Notice | None:
    failed = matrix.failed.sum(axis=1)
    if not failed.any():
        return None
    names = listing(f"{model} {count:,}" for model, count in zip(matrix.models, failed, strict=True) if count)
    message = f"Scores are missing, and are not counted as wrong: {names}."
    if "reason" in scores.table.columns:
        reasons = scores.table.filter(pl.col("score").is_null())["reason"].drop_nulls()
        if len(reasons):
            message += f" Most common reason: {reasons.mode().sort()[0].rstrip('.')}."
    return Notice("missing_scores", message)


def _unusable(scores: Scores, matrix: ScoreMatrix) -> Notice | None:
    if "status" not in scores.table.columns:
        return None
    if "limit" in scores.table.columns:  # an agent's episode that hit a limit has a warning of its own
        limited = pl.col("limit").cast(pl.String).fill_null("none") != "none"
        scores = replace(scores, table=scores.table.with_columns(status=pl.when(~limited).then("status")))
    shares = {
        model: share
        for model, counts in sorted(reply_counts(scores).items())
        if (share := sum(counts[name] for name in UNUSABLE) / max(counts["replies"], 1)) >= MANY_UNUSABLE
        or counts["unparsed"] >= max(MANY_UNPARSED * counts["replies"], 2)
    }
    if not shares:
        return None
    many, status = listing(f"{model} {percent(share)}" for model, share in shares.items()), pl.col("status")
    return Notice(
        "unusable_replies",
        f"Many replies were unreadable, cut off or refused: {many}. Those with no answer score 0, so this "
        f"may measure the prompt or --max-tokens more than the model.{describe_range(scores, matrix, list(shares))}"
        + describe_example(scores, list(shares), status == "unparsed", status.is_in(UNUSABLE)),
    )


def _different_items(scores: Scores, matrix: ScoreMatrix) -> Notice | None:
    present = matrix.scored[matrix.scored.any(axis=1)] > 0
    if (present == present[:1]).all():
        return None
    if len(set(linked_groups(matrix.values[matrix.scored.any(axis=1)]))) > 1:
        return Notice(
            "no_shared_items",
            "Some models share no item with the others, so their order rests on different questions and is untested."
            + (joining_advice(scores.table) or " If the ids differ for the same items, pair them with --item-column."),
        )
    return Notice(
        "different_items",
        f"Only {int(present.all(axis=0).sum()):,} of {counted(present.shape[1], 'item')} have a score from every "
        "model. Each pair is compared on the items that both have, and the order allows for how hard each model's "
        "items were."
        + " `compare` gives a pair's exact difference, which is approximate here."
        * bool(scores.combiner),
    )


def few_clusters(
    column: str | None, samples: Iterable[tuple[Codes, Floats | None]], bounds: Bounds | None
) -> Notice | None:
    """For the thinnest of some samples, each given as its items' clusters and, if they differ, their weights."""
    counts = []
    for clusters, weights in samples:
        shares = np.bincount(clusters, weights).astype(float)
        count, effective = int(np.count_nonzero(shares)), effective_count(shares)
        if count and effective < (VERY_FEW_CLUSTERS if count == len(clusters) else FEW_CLUSTERS) - 1e-9:
            counts.append((effective, count))
    if not counts:
        return None
    effective, count = min(counts)
    message = f"The column {column} has scores in {counted(count, 'cluster')}, worth {effective:.1f} of equal size"
    if count == 1:
        return Notice("few_clusters", f"{message}, so no interval can be given. {_MORE_CLUSTERS}")
    hidden = unseen_share(count, 0.05)
    rough = ", so intervals are wide and rough" if effective < VERY_FEW_CLUSTERS - 1e-9 else ""
    effect = f" by up to {number(hidden * (bounds[1] - bounds[0]))}" if bounds else ""
    return Notice(
        "few_clusters",
        f"{message}{rough}. A kind of cluster that makes up {percent(hidden)} of them all could be absent by chance. "
        f"If a model fails on that kind, its mean and its differences are off{effect}, which no interval, verdict or "
        f"gate here allows for. {_MORE_CLUSTERS}",
    )


def heavy_tail(models: Sequence[str], values: Floats, bounds: Bounds | None) -> Notice | None:
    """`values` has a row for each model, in which NaN is absent."""
    if bounds is not None or not (heavy := heavy_tailed(values)).any():
        return None
    hidden = unseen_share(int(np.isfinite(values[heavy]).sum(axis=1).min()), 0.05)
    return Notice(
        "heavy_tail",
        f"The scores of {listing([model for model, found in zip(models, heavy, strict=True) if found])} are "
        f"skewed, with a heavy tail. Up to {percent(hidden)} of items could be more extreme than any seen, so "
        "intervals may be too narrow and a difference may be false. Score more items, or cap the scores and declare "
        "the cap with --bounds LOW HIGH.",
    )


def unseen_cluster(given: Sequence[Notice], matrix: ScoreMatrix, margin: float) -> Notice | None:
    """For a gate that passed on enough clusters for an interval, but too few to rule out a rare kind that fails."""
    if any(notice.code == "few_clusters" for notice in given):
        return None
    return _unseen_cluster(matrix, margin, "more than the gate's margin")


def _unseen_cluster(matrix: ScoreMatrix, harmless: float, cost: str) -> Notice | None:
    if (clusters := matrix.design.clusters) is None or not matrix.bounds:
        return None
    count = len(np.unique(clusters))
    if count == len(clusters) or (hidden := unseen_share(count, 0.05)) * matrix.width <= harmless:
        return None
    return Notice(
        "few_clusters",
        f"The scores come from {count:,} clusters. Up to {percent(hidden)} of clusters could be of a kind that is not "
        f"among them, and failing on those would cost {cost}. {_MORE_CLUSTERS}",
    )


def _alike_clusters(matrix: ScoreMatrix) -> Notice | None:
    """Large clusters of right-or-wrong scores that all look alike give an interval that one unseen kind would dwarf."""
    reaches, bounds = [], matrix.bounds
    for row in matrix.values:
        if bounds and np.isin(scored := row[kept := ~np.isnan(row)], bounds).all() and (scored > bounds[0]).any():
            found = mean_interval(scored, design=matrix.design.select(kept), bounds=bounds)
            reaches.append((found.mean - found.low) * matrix.width / (found.mean - bounds[0]))
    return (
        _unseen_cluster(matrix, _DWARFED * min(reaches), "far more than the intervals allow for") if reaches else None
    )


def _few_clusters(scores: Scores, matrix: ScoreMatrix) -> Notice | None:
    if (clusters := matrix.design.clusters) is None:
        return None
    weights = matrix.weights
    samples = ((clusters[row], weights[row]) for row in matrix.scored > 0)
    return few_clusters(scores.cluster, samples, matrix.bounds) or _alike_clusters(matrix)


def _heavy_tail(scores: Scores, matrix: ScoreMatrix) -> Notice | None:
    return heavy_tail(matrix.models, matrix.values, matrix.bounds)


def _narrow_range(scores: Scores, matrix: ScoreMatrix) -> Notice | None:
    if not scores.scale_assumed or scores.combiner or matrix.values.shape[1] < _FEWEST_FOR_A_RANGE:
        return None
    low, high = np.fmin.reduce(matrix.values, axis=None), np.fmax.reduce(matrix.values, axis=None)
    if not 0 < high - low < _NARROW:
        return None
    return Notice(
        "narrow_range",
        f"The scores lie between {low:.3g} and {high:.3g}, but their scale is taken to be 0 to 1, so intervals are "
        "wide to allow for rare items at its ends. If scores cannot go that far, give --bounds LOW HIGH.",
    )


def _no_scale(scores: Scores, matrix: ScoreMatrix) -> Notice | None:
    if scores.bounds is not None or scores.combiner:
        return None
    return Notice(
        "unknown_scale",
        "The scores' scale is unknown, so intervals assume no rare extremes. Declare it with --bounds LOW HIGH.",
    )
