"""Calibrate guideline evidence on the runs whose outcome is known."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from steelyard.records.episodes import Episode
from steelyard.stats.logistic import cross_fit_logistic
from steelyard.stats.means import Floats

MIN_OF_EACH = 5


@dataclass(frozen=True)
class EvidenceCalibration:
    """Cross-fitted figures, beside those from the number of steps alone and from the base rate."""

    n: int
    auroc: float
    brier: float
    length_only_auroc: float
    length_only_brier: float
    base_rate_brier: float


def calibrate_evidence(
    runs: Sequence[tuple[Episode, Sequence[float] | None, float | None]],
) -> tuple[list[float | None], EvidenceCalibration | None]:
    """Each run's chance of being right, from its evidence (mean, least, steps) and the outcomes of other items."""
    chances: list[float | None] = [None] * len(runs)
    kept = [index for index, (_, evidence, _) in enumerate(runs) if evidence is not None]
    outcomes = np.array([np.nan if (gold := runs[index][2]) is None else gold > 0.5 for index in kept], dtype=float)
    if min(np.sum(outcomes == 0), np.sum(outcomes == 1)) < MIN_OF_EACH:
        return chances, None
    features = np.array([runs[index][1] for index in kept], dtype=float)
    names = [runs[index][0].item.cluster or runs[index][0].item.id for index in kept]
    cases = np.unique(names, return_inverse=True)[1]
    fitted, by_length = (
        cross_fit_logistic(features[:, :2], outcomes, cases),
        cross_fit_logistic(features[:, 2:], outcomes, cases),
    )
    for index, chance in zip(kept, fitted, strict=True):
        chances[index] = float(chance)
    known = ~np.isnan(outcomes)
    figures = [figure for guess in (fitted, by_length) for figure in _auroc_and_brier(guess[known], outcomes[known])]
    return chances, EvidenceCalibration(int(known.sum()), *figures, float(outcomes[known].var()))  # type: ignore[call-arg]


def _auroc_and_brier(chances: Floats, outcomes: Floats) -> tuple[float, float]:
    right, wrong = chances[outcomes == 1], np.sort(chances[outcomes == 0])
    below = np.searchsorted(wrong, right, "left") + np.searchsorted(wrong, right, "right")
    return float(below.mean() / (2 * len(wrong))), float(np.mean((chances - outcomes) ** 2))
