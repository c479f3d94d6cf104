"""A ranking in which solving a hard item counts for more."""

from typing import Any

import numpy as np

from steelyard.analysis.caveats import data_notices
from steelyard.analysis.examining import examined, generator, on_shared_items, successes
from steelyard.analysis.matrix import ScoreMatrix
from steelyard.analysis.reranking.result import DRAWS, Reranking, resampled_standings
from steelyard.analysis.sources import Source
from steelyard.records.errors import InputError, listing
from steelyard.records.results import Notice, check_alpha
from steelyard.stats.competence import competence
from steelyard.stats.means import Floats
from steelyard.stats.resampling import resampled_counts

_NEAR_COPY = 0.02


def by_difficulty(source: Source = None, *, seed: int = 0, alpha: float = 0.05, **options: Any) -> Reranking:
    check_alpha(alpha)
    scores = on_shared_items(examined(source, options))
    matrix = ScoreMatrix.of(scores)
    (models, items), right = matrix.values.shape, successes(matrix, "Ranking by difficulty")
    if models < 2:
        raise InputError("An item's difficulty comes from the models that fail it, so this needs two models or more.")
    counts = np.vstack([np.ones(items), resampled_counts(items, matrix.design.clusters, DRAWS, generator(seed))])
    shares = models * competence(right, counts)
    return Reranking(
        method=(
            "After RankLLM: an item is hard if competent models fail it, and a model is competent if it solves hard "
            "items. The average model has 1. Competence is relative to these models, and similar ones split their "
            "credit. Intervals and rank ranges (Holm) come from resampling the items."
        ),
        alpha=alpha,
        warnings=(*data_notices(scores, matrix), *_copies(matrix.models, right)),
        measure="competence",
        n=items,
        models=resampled_standings(matrix, shares[0], shares[1:], None, alpha),
    )


def _copies(models: list[str], right: Floats) -> tuple[Notice, ...]:
    products = right @ right.T
    distance = (np.diag(products)[:, None] + np.diag(products) - 2 * products) / right.shape[1]
    pairs = [f"{models[a]} and {models[b]}" for a, b in np.argwhere(np.triu(distance < _NEAR_COPY, 1))]
    message = f"Near copies split their credit, so they rank too low: {listing(pairs, 3)}. Keep one of each."
    return (Notice("near_copies", message),) if pairs else ()
