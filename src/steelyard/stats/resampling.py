"""Errors for statistics that are not plain means: from resampled items, or from each item's influence."""

import numpy as np
from scipy import special

from steelyard.stats.means import Bounds, Codes, Design, Floats, Interval, estimate_mean, t_quantile, wilson_interval


def bootstrap_counts(items: int, clusters: Codes | None, draws: int, rng: np.random.Generator) -> Codes:
    """How often each item appears in each bootstrap sample of whole clusters, as draws by items."""
    units = np.arange(items) if clusters is None else np.unique(clusters, return_inverse=True)[1]
    count = int(units.max()) + 1
    return np.array([np.bincount(rng.integers(count, size=count), minlength=count)[units] for _ in range(draws)])


def bootstrap_se(draws: Floats, df: float) -> Floats:
    """The standard error of each column of bootstrap `draws`, less the shortfall that few units cause."""
    return np.asarray(draws.std(axis=0, ddof=1) * (np.sqrt((df + 1) / df) if df else np.nan))


def bootstrap_p(gaps: Floats, draws: Floats, a: Codes, b: Codes, df: float) -> Floats:
    """Two-sided p values for the `gaps` between columns a and b of bootstrap `draws`."""
    covariance = np.atleast_2d(np.cov(draws.T)) * ((df + 1) / df if df else np.nan)
    se = np.sqrt(np.maximum(covariance[a, a] + covariance[b, b] - 2 * covariance[a, b], 0))
    with np.errstate(invalid="ignore", divide="ignore"):
        p = 2 * special.stdtr(df, -np.where(np.abs(gaps) < 1e-12, 0, np.abs(gaps) / se))
    return np.asarray(np.maximum(p, 2.0**-df))


def interval_from_se(mean: float, se: float, quantile: float, items: float, bounds: Bounds | None) -> Interval:
    """On a known scale, Wilson's interval at the effective number of `items`; otherwise a symmetric one."""
    if bounds is None or np.isnan(se):
        reach = quantile * se if se > 0 else np.nan
        return Interval(mean, mean - reach, mean + reach, se)
    floor, width = bounds[0], bounds[1] - bounds[0]
    share, variance = min(max((mean - floor) / width, 0), 1), (se / width) ** 2
    size = share * (1 - share) / variance if variance > 1e-24 and 0 < share < 1 else items
    low, high = wilson_interval(share, size, quantile)
    # Like the padding in `mean_interval`: a sample this small may have missed rare extremes.
    rare = quantile**2 / (items + quantile**2)
    low, high = min(low, share * (1 - rare)), max(high, share + rare * (1 - share))
    return Interval(mean, min(floor + width * max(low, 0), mean), max(floor + width * min(high, 1), mean), se)


def weighted_interval(x: Floats, weights: Floats, design: Design, bounds: Bounds | None, alpha: float) -> Interval:
    """The ratio Σwx / Σw, where the weights are drawn with the items."""
    weights = weights / weights.mean()
    mean, items = float(weights @ x) / len(x), len(x) ** 2 / float(weights @ weights)
    # Heavy items pull the mean towards themselves, which hides part of their residual.
    influence = estimate_mean(weights * (x - mean) / np.maximum(1 - weights / len(x), 1e-9) * (1 - 1 / len(x)), design)
    quantile = float(t_quantile(alpha, min(influence.df, max(items - 1, 1))))
    return interval_from_se(mean, float(np.sqrt(influence.variance)), quantile, items, bounds)
