"""Whether the labelled items look like a random sample, going by a signal that every item has."""

import math

import numpy as np
from numpy.typing import NDArray

from steelyard.stats.means import Codes, Floats

# A warning that is seldom false is one that gets read.
FALSE_ALARMS = 0.002
_MIN_FOR_NORMAL = 30


def is_biased_sample(
    signal: Floats, picked: NDArray[np.bool_], clusters: Codes | None = None, *, tests: int = 1
) -> bool:
    """Whether the signal's mean on the `picked` items is further from the rest's than a random draw would put it.

    Items whose signal is NaN are left out. `tests` is how many such checks share the rate of false alarms.
    """
    present = ~np.isnan(signal)
    signal, picked = signal[present], picked[present]
    n, rest = int(picked.sum()), int((~picked).sum())
    if not (fewer := min(n, rest)) or np.ptp(signal) == 0:
        return False
    centred = signal - signal.mean()
    parts = centred * np.where(picked, 1 / n, -1 / rest)
    variance = float(signal.var()) * (1 / n + 1 / rest)
    if clusters is not None:
        variance = max(variance, float(np.sum(np.bincount(clusters[present], parts) ** 2)))
    p = math.erfc(abs(parts.sum()) / math.sqrt(2 * variance))
    if fewer < _MIN_FOR_NORMAL:
        # Bernstein's bound, which also holds without replacement.
        gap = abs(centred[picked].sum()) / fewer
        p = max(p, 2 * math.exp(-fewer * gap**2 / (2 * signal.var() + 2 * np.abs(centred).max() * gap / 3)))
    return p < FALSE_ALARMS / tests
