"""A detector's accuracy and AUROC from known positives, taken at random, and a pool with a known share of them."""

import numpy as np
from numpy.typing import NDArray

from steelyard.stats.confidence.discrimination import Statistic, share_below
from steelyard.stats.means import Floats

Mask = NDArray[np.bool_]


def proxy_accuracy(flagged: Floats, positive: Mask, pool: Mask, prior: float) -> Statistic:
    """2π·recall + the share of the pool that is not flagged - π. A row may be both a positive and in the pool."""
    return _combined(2 * prior * flagged[positive], 1 - flagged[pool], positive, pool, -prior)


def proxy_auroc(score: Floats, positive: Mask, pool: Mask) -> Statistic:
    """The AUROC of positives against the pool. It orders detectors as the true AUROC does, whatever the prior."""
    wins, losses = share_below(score[positive], score[pool]), 1 - share_below(score[pool], score[positive])
    return _combined(wins, losses, positive, pool, -float(wins.mean()))


def true_auroc(proxy: Statistic, prior: float) -> Statistic:
    return Statistic((proxy.value - prior / 2) / (1 - prior), proxy.parts / (1 - prior))


def _combined(of_positives: Floats, of_pool: Floats, positive: Mask, pool: Mask, offset: float) -> Statistic:
    first, second, parts = Statistic.mean(of_positives), Statistic.mean(of_pool), np.zeros(len(pool))
    parts[positive] += first.parts
    parts[pool] += second.parts
    return Statistic(first.value + second.value + offset, parts)
