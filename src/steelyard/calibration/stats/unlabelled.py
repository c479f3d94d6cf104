"""A detector's accuracy and AUROC from known positives, taken at random, and a pool with a known share of them."""

import numpy as np
from numpy.typing import NDArray

from steelyard.calibration.stats.discrimination import Statistic, share_below
from steelyard.stats.means import Codes, Floats, Interval, t_quantile

Mask = NDArray[np.bool_]


def proxy_accuracy(flagged: Floats, positive: Mask, pool: Mask, prior: float) -> Statistic:
    """2π·recall + the share of the pool that is not flagged - π. A row may be both a positive and in the pool."""
    return _sum_of_means(2 * prior * flagged[positive], 1 - flagged[pool], positive, pool, -prior)


def proxy_auroc(score: Floats, positive: Mask, pool: Mask) -> Statistic:
    """The AUROC of positives against the pool. It orders detectors as the true AUROC does, whatever the prior."""
    wins, losses = share_below(score[positive], score[pool]), 1 - share_below(score[pool], score[positive])
    return _sum_of_means(wins, losses, positive, pool, -float(wins.mean()))


def accuracy_interval(accuracy: Statistic, known: int, prior: float, units: Codes, alpha: float) -> Interval:
    """The `known` positives may all be flagged, or all missed, by luck, so the error allows for one that is not."""
    se, df = accuracy.error(units)
    reach = float(t_quantile(alpha, max(df, 1)) * np.hypot(se, 2 * prior / known))
    return Interval(accuracy.value, accuracy.value - reach, accuracy.value + reach, se)


def true_auroc(proxy: Interval, prior: float) -> Interval:
    value, low, high = ((end - prior / 2) / (1 - prior) for end in (proxy.mean, proxy.low, proxy.high))
    return Interval(value, low, high, proxy.se / (1 - prior))


def _sum_of_means(of_positives: Floats, of_pool: Floats, positive: Mask, pool: Mask, offset: float) -> Statistic:
    first, second, parts = Statistic.mean(of_positives), Statistic.mean(of_pool), np.zeros(len(pool))
    parts[positive] += first.parts
    parts[pool] += second.parts
    return Statistic(first.value + second.value + offset, parts)
