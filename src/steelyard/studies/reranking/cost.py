"""Error weighted by what each item's error costs: the normalised excess cost."""

import math
from dataclasses import replace
from typing import Unpack

import numpy as np
import polars as pl

from steelyard.analysis.inputs import ITEM_KEY, item_column_values, load_usable_scores, numeric_column, to_unit_scale
from steelyard.analysis.scores import Scores
from steelyard.analysis.sources import Source, load_table
from steelyard.records.errors import InputError
from steelyard.records.source_options import SourceKeywords, SourceOptions
from steelyard.stats.paired import paired_differences
from steelyard.stats.resampling import weighted_interval
from steelyard.studies.missing_scores import build_linked_matrix, imputation_notices, keep_comparable_rows
from steelyard.studies.reranking.result import Reranking, build_rows
from steelyard.studies.stats.completion import pseudo_values

_COST = "cost of error"


def rank_by_item_cost(
    source: Source = None,
    *,
    item_cost: str | None = None,
    ratings: Source = None,
    threshold: float | None = None,
    alpha: float = 0.05,
    **options: Unpack[SourceKeywords],
) -> Reranking:
    if (item_cost is None) == (ratings is None):
        raise InputError("Say what an error costs with one of --item-cost COLUMN and --ratings FILE.")
    if threshold is not None and not math.isfinite(threshold):
        raise InputError(f"--threshold must be a finite number, not {threshold}.")
    scores = load_usable_scores(source, options)
    costs, rule = _from_column(scores, item_cost, threshold) if item_cost else _from_ratings(scores, ratings, threshold)
    table = scores.table.with_columns(costs.alias(_COST))
    table = table.with_columns(pl.col(_COST).fill_null(pl.col(_COST).max().over(ITEM_KEY)))
    scores = keep_comparable_rows(replace(scores, table=table), _COST)
    matrix = build_linked_matrix(scores)
    weights = item_column_values(scores.table, scores.table[_COST].alias(item_cost or _COST), matrix).to_numpy()
    if not weights.max() > 0:
        raise InputError("Every item's cost is 0, so no error would count. Check --item-cost or --threshold.")
    weights, wrong = weights / weights.max(), 1 - to_unit_scale(matrix, "Weighting errors")
    wrong = pseudo_values(wrong, (0, 1), weights)
    estimates = [weighted_interval(row, weights, matrix.design, (0, 1), alpha) for row in wrong]
    tests = paired_differences(wrong * weights, design=matrix.design, bounds=(0, 1), alpha=alpha)
    return Reranking(
        method=(
            f"After the normalised excess cost (NEC): the cost of a model's errors over the cost of getting every item "
            f"wrong, so lower is better. An item's cost is {rule}. Intervals are for a ratio over items like these; "
            "rank ranges allow for all pairs (Holm)."
        ),
        alpha=alpha,
        warnings=imputation_notices(scores, matrix),
        measure="weighted error",
        n=len(weights),
        models=build_rows(matrix, estimates, tests.p, -1, alpha),
    )


def _from_column(scores: Scores, column: str, threshold: float | None) -> tuple[pl.Series, str]:
    if threshold is None:
        return numeric_column(scores.table, column, "--item-cost", (0, np.inf)), f"its {column}"
    distance = (numeric_column(scores.table, column, "--item-cost") - threshold).abs()
    return distance, f"the distance of its {column} from {threshold:g}"


def _from_ratings(scores: Scores, source: Source, threshold: float | None) -> tuple[pl.Series, str]:
    ratings = load_table(source, "ratings", SourceOptions()).table.drop_nulls("rating")
    if ratings.is_empty():
        raise InputError("--ratings: no row has a rating.")
    if threshold is None:
        threshold = float(ratings.select((pl.col("rating").min() + pl.col("rating").max()) / 2).item())
    key = [name for name in ITEM_KEY if name in ratings.columns and any(scores.table[name].unique())]
    margins = ratings.group_by(key).agg(margin=(pl.col("rating").mean() - threshold).abs())
    joined = scores.table.select(key).join(margins, on=key, how="left", maintain_order="left")
    return joined["margin"], f"the distance of its mean rating from {threshold:g}"
