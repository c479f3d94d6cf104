"""A mean reweighted to another mix of strata, and how far a hidden variable could move it."""

from dataclasses import dataclass

import numpy as np

from steelyard.stats.means import Bounds, Codes, Design, Floats, Interval, estimate_mean, t_quantile
from steelyard.stats.resampling import interval_from_se


@dataclass(frozen=True)
class ShiftEstimate:
    """`exposure` is σν: a hidden variable of strengths C_Y and C_D biases the estimate by at most σν·C_Y·C_D."""

    estimate: Interval
    exposure: float


def shifted_mean(
    y: Floats, strata: Codes, target: Floats, design: Design, bounds: Bounds | None, alpha: float
) -> ShiftEstimate:
    """The mean of `y` if the strata, each of which has items, had the shares in `target`."""
    sizes = np.bincount(strata)
    means = np.bincount(strata, y) / sizes
    weights, residuals = (target * len(y) / sizes)[strata], y - means[strata]
    # A stratum of one item shows no spread of its own, so its distance from the overall mean stands in.
    inflated = np.where(sizes[strata] > 1, residuals * np.sqrt(sizes / np.maximum(sizes - 1, 1))[strata], y - y.mean())
    influence, items = estimate_mean(weights * inflated, design), len(y) ** 2 / float(weights @ weights)
    quantile = float(t_quantile(alpha, min(influence.df, max(items - 1, 1))))
    # A stratum whose scores are nearly all alike gets one made-up item at the far extreme, which it may have missed.
    width = bounds[1] - bounds[0] if bounds else 0
    padding = np.sum((width * target / (sizes + 2))[np.bincount(strata, residuals**2) < width**2] ** 2)
    se = float(np.sqrt(influence.variance + padding))
    estimate = interval_from_se(float(target @ means), se, quantile, items, bounds)
    return ShiftEstimate(estimate, float(np.sqrt(np.mean(inflated**2) * np.mean(weights**2))))


def explained_strength(y: Floats, strata: Codes, finer: Codes) -> float:
    """C_Y of a known variable: the root of the share of the variance within `strata` that `finer` ones explain."""
    coarse, fine = (_within_variance(y, codes) for codes in (strata, finer))
    return float(np.sqrt(max(1 - fine / coarse, 0))) if coarse > 0 else np.nan


def _within_variance(y: Floats, codes: Codes) -> float:
    groups, codes = np.unique(codes, return_inverse=True)
    residuals = y - (np.bincount(codes, y) / np.bincount(codes))[codes]
    return float(residuals @ residuals) / (len(y) - len(groups)) if len(y) > len(groups) else np.nan
