"""The two-parameter logistic model of item response theory."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from steelyard.stats.means import Floats

_SLOPE_PRECISION, _DIFFICULTY_PRECISION = 1 / 0.5**2, 1 / 2.0**2
_MAX_STEPS, _TOLERANCE = 200, 2e-3


@dataclass(frozen=True)
class ItemResponse:
    """P(right) = sigmoid(discrimination × (ability − difficulty)). Abilities have mean 0 and deviation 1."""

    ability: Floats
    difficulty: Floats
    discrimination: Floats
    converged: bool

    def chances(self) -> Floats:
        return _chances(self.ability, self.discrimination, self.difficulty)


def fit_irt(scores: Floats) -> ItemResponse:
    """The joint posterior mode for a models-by-items matrix of scores in [0, 1], in which NaN is absent.

    The priors are N(0, 1) for ability, N(0, 0.5²) for log discrimination and N(0, 2²) for difficulty. Given the
    abilities the items are independent, so each round takes one Newton step for all items and one for all models.
    """
    present = ~np.isnan(scores)
    mask, observed = (None if present.all() else present), np.nan_to_num(scores)
    ability = _standardise(_logit(observed.sum(axis=1), present.sum(axis=1)))
    difficulty = -_logit(observed.sum(axis=0), present.sum(axis=0))
    log_slope = np.zeros(scores.shape[1])
    for _ in range(_MAX_STEPS):
        slope = np.exp(log_slope)
        residual, weight = _residuals(observed, mask, _chances(ability, slope, difficulty))
        slope_step, difficulty_step = _item_steps(residual, weight, ability, log_slope, difficulty)
        log_slope, difficulty = log_slope + slope_step, difficulty + difficulty_step
        slope = np.exp(log_slope)
        residual, weight = _residuals(observed, mask, _chances(ability, slope, difficulty))
        moved = _standardise(ability + np.clip((residual @ slope - ability) / (weight @ slope**2 + 1), -1, 1))
        change = max(float(np.abs(step).max()) for step in (moved - ability, slope_step, difficulty_step))
        ability = moved
        if change < _TOLERANCE:
            break
    return ItemResponse(ability, difficulty, np.exp(log_slope), change < _TOLERANCE)


def _item_steps(
    residual: Floats, weight: Floats, ability: Floats, log_slope: Floats, difficulty: Floats
) -> tuple[Floats, Floats]:
    powers, slope = ability ** np.arange(3)[:, None], np.exp(log_slope)
    (r0, r1), (w0, w1, w2) = powers[:2] @ residual, powers @ weight
    pull = slope * (r1 - difficulty * r0)
    by_slope, by_difficulty = pull - _SLOPE_PRECISION * log_slope, -slope * r0 - _DIFFICULTY_PRECISION * difficulty
    # Expected information, plus a bound on the residual terms: without it, items that misfit overshoot for ever.
    misfit = slope * np.abs(r0)
    ss = slope**2 * (w2 - 2 * difficulty * w1 + difficulty**2 * w0) + _SLOPE_PRECISION + np.maximum(-pull, 0) + misfit
    dd = slope**2 * w0 + _DIFFICULTY_PRECISION + misfit
    sd = -(slope**2) * (w1 - difficulty * w0) + slope * r0
    determinant = ss * dd - sd**2
    first = (dd * by_slope - sd * by_difficulty) / determinant
    second = (ss * by_difficulty - sd * by_slope) / determinant
    shrink = np.maximum(np.maximum(2 * np.abs(first), np.abs(second)), 1)
    return first / shrink, second / shrink


def _chances(ability: Floats, slope: Floats, difficulty: Floats) -> Floats:
    chances: Floats = np.column_stack([-ability, np.ones_like(ability)]) @ np.array([slope, slope * difficulty])
    np.exp(np.minimum(chances, 500, out=chances), out=chances)
    chances += 1
    np.reciprocal(chances, out=chances)
    return chances


def _residuals(observed: Floats, mask: NDArray[np.bool_] | None, chances: Floats) -> tuple[Floats, Floats]:
    if mask is not None:
        chances *= mask
    return observed - chances, chances * (1 - chances)


def _logit(right: Floats, count: Floats) -> Floats:
    return np.asarray(np.log((right + 0.5) / (count - right + 0.5)))


def _standardise(values: Floats) -> Floats:
    return np.asarray((values - values.mean()) / max(float(values.std()), 1e-6))
