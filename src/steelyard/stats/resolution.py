"""How many items it takes to settle a gap of the size that was observed."""

import numpy as np
from scipy import special

from steelyard.stats.means import Floats, z_quantile
from steelyard.stats.paired import Differences


def items_to_settle(pairs: Differences, *, alpha: float, power: float = 0.8) -> Floats:
    """The total items at which each observed gap, if true, is found with this power. NaN for no gap.

    It scales the observed standard error, so clusters are allowed for. It is never fewer than the sign test
    needs, which matters when the differences show no spread.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        normal = pairs.n * ((z_quantile(alpha) + special.ndtri(power)) * pairs.se / pairs.diff) ** 2
        signs = np.ceil(1 - np.log2(alpha)) * pairs.n / pairs.differing
        gap = np.abs(pairs.diff) > 1e-9 * np.where(pairs.n == 1, 0, pairs.se)
        needed: Floats = np.where(gap, np.ceil(np.fmax(normal, signs)), np.nan)
    return needed
