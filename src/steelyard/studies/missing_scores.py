"""Choose the rows that an analysis of all the models at once can use, when some scores are missing."""

from dataclasses import replace

import numpy as np
import polars as pl

from steelyard.analysis.caveats import data_notices
from steelyard.analysis.inputs import ITEM_KEY, drop_sparse_models
from steelyard.analysis.matrix import ScoreMatrix
from steelyard.analysis.scores import Scores
from steelyard.records.errors import InputError, listing
from steelyard.records.results import Notice
from steelyard.stats.adjustment import linked_groups


def keep_comparable_rows(scores: Scores, *needed: str) -> Scores:
    """Keep rows with a score and the `needed` columns. Drop sparse models, and items that only one model has."""
    what = " and ".join(("a score", *(f"a {name}" for name in needed)))
    whole = pl.all_horizontal(pl.col("score", *needed).is_not_null())
    marked = scores.table.with_columns(score=pl.when(whole).then("score"))
    if not marked["score"].count():
        raise InputError(f"No row has {what}.")
    scores = drop_sparse_models(replace(scores, table=marked))
    table = scores.table
    takers = min(table["model"].n_unique(), 2)
    kept = table.drop_nulls("score").filter(pl.col("model").n_unique().over(ITEM_KEY) >= takers)
    left, total = kept.n_unique(ITEM_KEY) if len(kept) else 0, table.n_unique(ITEM_KEY)
    if left < 2:
        whose = " from two models or more" if takers > 1 else ""
        raise InputError(f"It takes at least two items with {what}{whose}; there are {left}.")
    if apart := set(table["model"].unique()) - set(kept["model"].unique()):
        raise InputError(f"No other model has {what} on an item of {listing(sorted(apart))}. Analyse them apart.")
    if len(kept) == len(table):
        return scores
    message = (
        f"Using {len(kept):,} of {len(table):,} rows: those with {what}, on the {left:,} of {total:,} items that can "
        "be compared. Failures are seldom random, so this can flatter a model."
    )
    return replace(scores, table=kept, notices=(*scores.notices, Notice("shared_items", message)))


def build_linked_matrix(scores: Scores) -> ScoreMatrix:
    matrix = ScoreMatrix.of(scores)
    if not matrix.scored.all() and (groups := linked_groups(matrix.values)).any():
        raise InputError(
            f"No shared items link {matrix.models[0]} with {matrix.models[np.flatnonzero(groups)[0]]}, so they cannot "
            "be put in one order. Analyse each group apart."
        )
    return matrix


def imputation_notices(scores: Scores, matrix: ScoreMatrix) -> tuple[Notice, ...]:
    """`data_notices`, for an analysis that imputes the missing scores."""
    message = (
        f"{np.count_nonzero(matrix.scored == 0):,} of {matrix.scored.size:,} scores are missing. Each is estimated "
        "from the model's other scores and from how hard the other models found the item, and intervals allow for "
        "that. A model that lacks just the items that it alone would fail is still flattered."
    )
    notices = data_notices(scores, matrix)
    return tuple(Notice(one.code, message) if one.code == "different_items" else one for one in notices)
