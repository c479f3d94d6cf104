"""Keep the chance of any false claim at alpha, across a family of tests."""

import numpy as np

from steelyard.stats.means import Codes, Floats


def holm(p: Floats) -> Floats:
    """Holm's (1979) step-down adjustment. A NaN is no test: it stays NaN and does not count."""
    tested = np.flatnonzero(~np.isnan(p))
    order = tested[np.argsort(p[tested], kind="stable")]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted


def rank_ranges(count: int, winners: Codes, losers: Codes) -> tuple[Codes, Codes]:
    """The best and worst rank that each of `count` models could hold, given the pairs that are settled."""
    return 1 + np.bincount(losers, minlength=count), count - np.bincount(winners, minlength=count)


def rank_ranges_from_tests(
    count: int, a: Codes, b: Codes, lead: Floats, p: Floats, alpha: float
) -> tuple[Codes, Codes]:
    """`rank_ranges` from the tests of pairs in which a leads b by `lead`, after Holm's adjustment."""
    settled = holm(p) <= alpha
    return rank_ranges(count, np.where(lead > 0, a, b)[settled], np.where(lead > 0, b, a)[settled])
