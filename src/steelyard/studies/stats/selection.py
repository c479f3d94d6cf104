"""The score of whatever a search picks: an estimate from repeated splits, after SIREN, and an interval."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from steelyard.stats.means import Bounds, Codes, Design, Floats, Interval, mean_interval, row_errors, z_quantile

SPLITS, _MULTIPLIERS, _LEADERS = 100, 4000, 6
# The temperature, in standard errors of a difference. A harder choice is not smooth enough for the influences.
_SOFTNESS = 0.5


@dataclass(frozen=True)
class SplitEstimate:
    """The held-out `mean`, each unit's `influence` on it, and how much of the choice went to each candidate."""

    mean: float
    influence: Floats
    shares: Floats

    @property
    def se(self) -> float:
        units = len(self.influence)
        return float(np.sqrt(self.influence @ self.influence * units / (units - 1)))


def split_scores(
    scores: Floats, units: Codes, shortlists: Sequence[int], rng: np.random.Generator
) -> list[SplitEstimate]:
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
        found.append(SplitEstimate(float(value.mean()), influence, weights.mean(axis=0)))
    return found


def joint_quantile(found: Sequence[SplitEstimate], alpha: float, df: float, rng: np.random.Generator) -> float:
    """The multiplier bootstrap's critical value for all the estimates at once, on the t scale.

    Normal multipliers on the units give a normal vector with the influences' correlation, which is drawn directly.
    """
    tail = alpha / 2
    if len(varied := [one.influence for one in found if one.se > 1e-12]) > 1:
        draws = rng.multivariate_normal(np.zeros(len(varied)), np.corrcoef(varied), _MULTIPLIERS, check_valid="ignore")
        tail = min(tail, float(special.ndtr(-np.quantile(np.abs(draws).max(axis=1), 1 - alpha))))
    return float(-special.stdtrit(df, tail))


def winner_interval(scores: Floats, row: int, design: Design, bounds: Bounds | None, alpha: float) -> Interval:
    """An interval for the true mean of this row, which was chosen for having the highest mean.

    Selection only biases upwards, so the upper end is the ordinary one. The lower end is conditional on having won
    (Andrews, Kitagawa and McCloskey). That bound falls without limit as the lead shrinks, so Bonferroni's stops it.
    """
    level = _level_after_winning(scores, row, design, alpha)
    own = scores[row]
    low = mean_interval(own, design=design, bounds=bounds, alpha=level).low
    if bounds and level < alpha and np.isin(own, bounds).all():
        # So far out in the tail, Wilson's bound is too high when few answers are right. Jeffreys's is not.
        right = np.count_nonzero(own == bounds[1])
        share = float(special.betaincinv(right + 0.5, len(own) - right + 0.5, level / 2))
        low = min(low, bounds[0] + share * (bounds[1] - bounds[0]))
    return replace(mean_interval(own, design=design, bounds=bounds, alpha=alpha), low=low)


def _level_after_winning(scores: Floats, row: int, design: Design, alpha: float) -> float:
    """The alpha at which an ordinary lower bound is the conditional one, from `alpha` down to Bonferroni's."""
    means, errors = row_errors(scores, design)
    covariances, strictest = errors @ errors[row], alpha / len(scores)
    # Had the winner been less lucky, a rival that shares its luck would have fallen too, and so gained on it slowly.
    gains = covariances[row] - covariances
    if not (rivals := gains > 1e-9 * covariances[row]).any():
        return alpha if np.ptp(scores[row]) else strictest
    lead = np.min((means[row] - means[rivals]) / gains[rivals]) * np.sqrt(covariances[row])
    distances = np.linspace(z_quantile(alpha), z_quantile(strictest), 200)
    # Of the winning means that a truth so far below would give, the share that are this high.
    too_far = special.log_ndtr(-distances) - special.log_ndtr(lead - distances) <= np.log(alpha / 2) + 1e-9
    if not too_far.any():
        return strictest
    return alpha if too_far[0] else float(2 * special.ndtr(-distances[too_far][0]))


def _leaders_deviation(scores: Floats) -> float:
    leaders = scores[np.argsort(-scores.mean(axis=1), kind="stable")[:_LEADERS]]
    variance = 2 * (leaders - leaders.mean(axis=0)).var(axis=1).sum() / max(len(leaders) - 1, 1)
    return float(np.sqrt(variance)) or 1e-6 * float(np.ptp(scores)) or 1.0
