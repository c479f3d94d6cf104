"""The rate of a rare event, from samples drawn where it is common and weighted back."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from steelyard.stats.means import Codes, Design, Floats, effective_count, estimate_mean, t_quantile

# With fewer effective hits than this, a few weights make up the estimate and its standard error is too small.
MIN_EFFECTIVE_HITS = 30


@dataclass(frozen=True)
class RateEstimate:
    """`low` and `high` are NaN where the weights cannot support an interval."""

    rate: float
    low: float
    high: float
    effective_size: float
    effective_hits: float


def estimate_rare_rate(
    hits: Floats, weights: Floats, units: Codes, clusters: Codes | None = None, alpha: float = 0.05
) -> RateEstimate:
    """The mean of weight times hit, with weights p / q neither clipped nor normalised, so that it is unbiased.

    Draws are averaged within `units`, numbered from 0, which may lie in `clusters`. The interval is a t interval on
    the log scale. Independent draws of weight 1 get Clopper and Pearson's interval, one-sided if there is no hit.
    """
    sizes = np.bincount(units)
    terms = weights * hits
    scale = float(terms.max()) or 1.0
    estimate = estimate_mean(np.bincount(units, terms / scale) / sizes, Design(clusters))
    rate, se = estimate.mean * scale, float(np.sqrt(estimate.variance)) * scale
    low = high = np.nan
    if np.all(weights == 1) and not hits.any():
        low, high = 0.0, 1 - alpha ** (1 / (len(sizes) if clusters is None else len(np.unique(clusters))))
    elif np.all(weights == 1) and len(sizes) == len(hits) and clusters is None:
        count, n = float(hits.sum()), len(hits)
        low = float(special.betaincinv(count, n - count + 1, alpha / 2))
        high = float(special.betaincinv(count + 1, n - count, 1 - alpha / 2)) if count < n else 1.0
    elif effective_count(terms) >= MIN_EFFECTIVE_HITS and se > 0:
        reach = float(np.exp(t_quantile(alpha, estimate.df) * se / rate))
        low, high = rate / reach, max(min(rate * reach, 1), rate)
    return RateEstimate(rate, low, high, effective_count(weights), effective_count(terms))
