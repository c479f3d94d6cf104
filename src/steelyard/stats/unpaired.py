"""Intervals and tests for means that come without their items, so that nothing can be paired."""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import NDArray

from steelyard.stats.means import Bounds, Floats, wilson_interval, z_quantile
from steelyard.stats.paired import Differences


@dataclass(frozen=True)
class UnpairedMeans:
    """One mean for each model. `n` is the effective number of items; NaN marks what is unknown."""

    mean: Floats
    n: Floats
    se: Floats
    bounds: Bounds | None

    @property
    def counted(self) -> NDArray[np.bool_]:
        """Whether the count and the scale alone bound a mean's variance."""
        return np.asarray(np.isfinite(self.n) & (self.bounds is not None))


def unpaired_intervals(means: UnpairedMeans, alpha: float) -> tuple[Floats, Floats, Floats]:
    """Each mean's low end, high end and standard error.

    With a count and a scale it is Wilson's interval. That takes every item to score at one end of the scale,
    which gives the largest variance possible, so it errs wide for partial credit. Otherwise a stated standard error
    gives a normal interval.
    """
    z = z_quantile(alpha)
    floor, ceiling = means.bounds or (-np.inf, np.inf)
    se = np.where(means.se > 0, means.se, np.nan)
    low, high = np.maximum(means.mean - z * se, floor), np.minimum(means.mean + z * se, ceiling)
    for row in np.flatnonzero(means.counted):
        width = ceiling - floor
        share = min(max((means.mean[row] - floor) / width, 0), 1)
        low[row], high[row] = (floor + width * min(max(end, 0), 1) for end in wilson_interval(share, means.n[row], z))
        se[row] = width * np.sqrt(share * (1 - share) / means.n[row])
    return np.minimum(low, means.mean), np.maximum(high, means.mean), se


def unpaired_differences(means: UnpairedMeans, alpha: float) -> Differences:
    """Every pair, as if scored on independent items: Newcombe's (1998) hybrid interval and a pooled z test."""
    low, high, se = unpaired_intervals(means, alpha)
    mean, n = means.mean, means.n
    a, b = np.triu_indices(len(mean), 1)
    diff, spread = mean[a] - mean[b], np.hypot(se[a], se[b])
    below, above = mean - low, high - mean
    null_spread = spread
    with np.errstate(invalid="ignore", divide="ignore"):
        if means.bounds:
            total = n[a] + n[b]
            pooled = (n[a] * mean[a] + n[b] * mean[b]) / total
            # The factor N/(N - 1) keeps small samples near the stated error rate.
            variance = (
                (pooled - means.bounds[0]) * (means.bounds[1] - pooled) * total / (total - 1) * (1 / n[a] + 1 / n[b])
            )
            null_spread = np.where(means.counted[a] & means.counted[b], np.sqrt(np.maximum(variance, 0)), spread)
        p = np.where(
            np.isnan(spread), np.nan, 2 * scipy.special.ndtr(-np.abs(np.where(diff == 0, 0, diff / null_spread)))
        )
    fewer = np.nan_to_num(np.minimum(n[a], n[b]))
    ends = diff - np.hypot(below[a], above[b]), diff + np.hypot(above[a], below[b])
    return Differences(a, b, fewer, fewer, diff, spread, *ends, p, False)
