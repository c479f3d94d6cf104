"""A ranking in which solving a hard item counts for more."""

from dataclasses import dataclass
from typing import Unpack

import numpy as np
from numpy.typing import NDArray

from steelyard.analysis.inputs import load_usable_scores, make_rng, to_unit_scale
from steelyard.analysis.sources import Source
from steelyard.records.display import counted
from steelyard.records.errors import InputError, listing
from steelyard.records.results import Notice
from steelyard.records.source_options import SourceKeywords
from steelyard.stats.items import MIN_MODELS, MIN_RELIABILITY, cronbach_alpha, item_rest_correlation
from steelyard.stats.means import Floats, Interval
from steelyard.stats.resampling import bootstrap_counts
from steelyard.studies.missing_scores import build_linked_matrix, imputation_notices, keep_comparable_rows
from steelyard.studies.reranking.result import DRAWS, Reranking, build_bootstrap_rows, rank_values
from steelyard.studies.stats.competence import competence, unseen_credit
from steelyard.studies.stats.completion import lacks_by_difficulty

_NEAR_COPY, _LEADERS, _GUESSED = 0.02, 3, "guessing"
# The weight, in items or clusters, of a made-up one that a single model solves.
_UNSEEN = 0.5


@dataclass(frozen=True, kw_only=True)
class DifficultyRanking(Reranking):
    @property
    def conclusion(self) -> str:
        return " ".join([super().conclusion, *(one.message for one in self.warnings if one.code == _GUESSED)])


def rank_by_difficulty(
    source: Source = None, *, seed: int = 0, alpha: float = 0.05, **options: Unpack[SourceKeywords]
) -> Reranking:
    scores = keep_comparable_rows(load_usable_scores(source, options))
    matrix, rng = build_linked_matrix(scores), make_rng(seed)
    (models, items), right = matrix.values.shape, to_unit_scale(matrix, "Ranking by difficulty")
    if models < 2:
        raise InputError("An item's difficulty comes from the models that fail it, so this needs two models or more.")
    counts = np.vstack([np.ones(items), bootstrap_counts(items, matrix.design.clusters, DRAWS, rng)])
    selective = lacks_by_difficulty(right)
    filled = np.where(selective[:, None], np.nan_to_num(right), right)
    shares = models * competence(filled, counts)
    unit_size = 1 if matrix.design.clusters is None else items / (matrix.design.clusters.max() + 1)
    unseen = unseen_credit(filled, shares[0] / models, _UNSEEN * unit_size)

    def interval_of(row: int, se: float, quantile: float) -> Interval:
        """Competence rests on the rare items that few models solve, and no resample shows one that is missing."""
        value = float(shares[0, row])
        moves = np.log1p([-unseen.max(), unseen[row] * (models / value - 1)])
        low, high = value * np.exp(np.array([-1, 1]) * quantile * np.hypot(se / value, moves))
        return Interval(value, low, np.minimum(high, models), se)

    return DifficultyRanking(
        method=(
            "After RankLLM: an item is hard if competent models fail it, and a model is competent if it solves hard "
            "items. The average model has 1. Competence is relative to these models, and similar ones split their "
            "credit. Intervals and rank ranges (Holm) come from resampling the items, and the intervals allow for "
            "an unseen item that one model alone solves."
        ),
        alpha=alpha,
        warnings=(
            *imputation_notices(scores, matrix),
            *_uneven_gap_notices(matrix.models, selective),
            *_near_copy_notices(matrix.models, right),
            *_guessing_notices(matrix.models, filled, shares[0]),
        ),
        measure="competence",
        n=items,
        models=build_bootstrap_rows(matrix, shares[0], shares[1:], interval_of, alpha),
    )


def _uneven_gap_notices(models: list[str], selective: NDArray[np.bool_]) -> tuple[Notice, ...]:
    message = (
        f"The items missing for {listing(models[row] for row in np.flatnonzero(selective))} are clearly harder or "
        "easier than the rest, so they earn nothing instead of an estimate. Such a model may rank too low."
    )
    return (Notice("uneven_gaps", message),) if selective.any() else ()


def _near_copy_notices(models: list[str], right: Floats) -> tuple[Notice, ...]:
    present, right = (~np.isnan(right)).astype(float), np.nan_to_num(right)
    shared, squares = present @ present.T, right**2 @ present.T
    alike = (squares + squares.T - 2 * right @ right.T < _NEAR_COPY * shared) & (shared >= right.shape[1] / 2)
    pairs = [f"{models[a]} and {models[b]}" for a, b in np.argwhere(np.triu(alike, 1))]
    message = f"Near copies split their credit, so they rank too low: {listing(pairs, 3)}. Keep one of each."
    return (Notice("near_copies", message),) if pairs else ()


def _guessing_notices(models: list[str], right: Floats, shares: Floats) -> tuple[Notice, ...]:
    """Warn of leaders that fall a tenth of the table without the items on which weaker models do better."""
    if len(models) < MIN_MODELS or not cronbach_alpha(right) >= MIN_RELIABILITY:
        return ()
    backward = item_rest_correlation(right) < 0
    before, after = rank_values(shares), rank_values(competence(right, 1.0 - backward[None])[0])
    leaders = np.argsort(before, kind="stable")[:_LEADERS]
    fallen = [row for row in leaders if after[row] - before[row] >= max(len(models) / 10, _LEADERS)]
    if not fallen:
        return ()
    falls = listing(f"{models[row]} falls from {before[row]} to {after[row]}" for row in fallen)
    message = (
        f"Do not trust this order: its top rests on {counted(int(backward.sum()), 'item')} on which weaker models do "
        f"better, a sign of guessing or doubtful labels. Without them {falls}, and {models[after.argmin()]} leads. "
        "`diagnose` lists the most doubtful items."
    )
    return (Notice(_GUESSED, message),)
