"""The score of whatever a search picks, from repeated splits, after SIREN."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from steelyard.stats.means import Codes, Floats

SPLITS, _MULTIPLIERS, _LEADERS = 100, 4000, 6
# The temperature, in standard errors of a difference. A harder choice is not smooth enough for the influences.
_SOFTNESS = 0.5


@dataclass(frozen=True)
class Selected:
    """The held-out `mean`, each unit's `influence` on it, and how much of the choice went to each candidate."""

    mean: float
    influence: Floats
    shares: Floats

    @property
    def se(self) -> float:
        units = len(self.influence)
        return float(np.sqrt(self.influence @ self.influence * units / (units - 1)))


def split_scores(scores: Floats, units: Codes, shortlists: Sequence[int], rng: np.random.Generator) -> list[Selected]:
    """Choose softly among the first k rows on half of the units, and score that choice on the other half.

    Each k in `shortlists` sees the same splits, and each half of a split plays both parts. An item's influence
    counts its part in the choice as well as in the score. Higher is better.
    """
    count = int(units.max()) + 1
    halves = rng.permuted(np.tile(np.arange(count) < count // 2, (SPLITS // 2, 1)), axis=1)[:, units]
    choosing = np.vstack([halves, ~halves]).astype(float)
    sizes = choosing.sum(axis=1, keepdims=True)
    choosing, scoring = choosing / sizes, (1 - choosing) / (len(units) - sizes)
    seen, held = choosing @ scores.T, scoring @ scores.T
    found = []
    for k in shortlists:
        temperature = _SOFTNESS * _leaders_deviation(scores[:k]) / np.sqrt(sizes)
        weights = special.softmax(seen[:, :k] / temperature, axis=1)
        value = (weights * held[:, :k]).sum(axis=1, keepdims=True)
        sway = weights * (held[:, :k] - value) / temperature
        on_score = scoring * (weights @ scores[:k] - value)
        on_choice = choosing * (sway @ scores[:k] - (sway * seen[:, :k]).sum(axis=1, keepdims=True))
        influence = np.bincount(units, (on_score + on_choice).mean(axis=0)).astype(float)
        found.append(Selected(float(value.mean()), influence, weights.mean(axis=0)))
    return found


def joint_quantile(found: Sequence[Selected], alpha: float, df: float, rng: np.random.Generator) -> float:
    """The multiplier bootstrap's critical value for all the estimates at once, on the t scale.

    Normal multipliers on the units give a normal vector with the influences' correlation, which is drawn directly.
    """
    tail = alpha / 2
    if len(varied := [one.influence for one in found if one.se > 1e-12]) > 1:
        draws = rng.multivariate_normal(np.zeros(len(varied)), np.corrcoef(varied), _MULTIPLIERS, check_valid="ignore")
        tail = min(tail, float(special.ndtr(-np.quantile(np.abs(draws).max(axis=1), 1 - alpha))))
    return float(-special.stdtrit(df, tail))


def _leaders_deviation(scores: Floats) -> float:
    leaders = scores[np.argsort(-scores.mean(axis=1), kind="stable")[:_LEADERS]]
    variance = 2 * (leaders - leaders.mean(axis=0)).var(axis=1).sum() / max(len(leaders) - 1, 1)
    return float(np.sqrt(variance)) or 1e-6 * float(np.ptp(scores)) or 1.0
