"""A bias as an effect: one number for each item, tested against 0."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from steelyard.records.results import finite
from steelyard.stats.means import Floats
from steelyard.stats.multiplicity import holm
from steelyard.stats.paired import paired_differences


@dataclass(frozen=True, kw_only=True)
class BiasEffect:
    """The size of one judge's bias, over `n` items or clusters, as a share of the scale or of wins. 0 is fair.

    It is `undecided` where the verdicts fit both a biased judge and a fair one with less noise than the reference.
    """

    rater: str
    bias: str
    meaning: str
    n: int = 0
    effect: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None
    p_adjusted: float | None = None
    found: bool = False
    undecided: bool = False


def estimate_effect(
    rater: str, bias: str, meaning: str, values: Floats, units: Sequence[str], alpha: float, *, either_way: bool = False
) -> BiasEffect:
    """Average within each unit, and test the mean. Unless `either_way`, only an effect above 0 counts."""
    known = ~np.isnan(values)
    if not known.any():
        return BiasEffect(rater=rater, bias=bias, meaning=meaning)
    groups = np.unique(np.asarray(units)[known], return_inverse=True)[1]
    means = (np.bincount(groups, values[known]) / np.bincount(groups)).round(12)
    reach = max(float(np.abs(means).max()), 1)
    test = paired_differences(np.array([means, np.zeros_like(means)]), bounds=(0, reach), alpha=alpha)
    effect, p = float(test.diff[0]), finite(test.p[0])
    return BiasEffect(
        rater=rater,
        bias=bias,
        meaning=meaning,
        n=len(means),
        effect=effect,
        low=finite(test.low[0]),
        high=finite(test.high[0]),
        p=p if either_way or effect > 0 or p is None else 1.0,
    )


def adjust_effects(effects: Sequence[BiasEffect], alpha: float) -> list[BiasEffect]:
    """Holm's correction over each judge's tests, so that a fair judge is accused with a chance of at most alpha."""
    result = []
    for rater in dict.fromkeys(effect.rater for effect in effects):
        own = [effect for effect in effects if effect.rater == rater]
        corrected = holm(np.array([np.nan if effect.p is None else effect.p for effect in own]))
        result += [
            replace(effect, p_adjusted=finite(p), found=bool(p <= alpha))
            for effect, p in zip(own, corrected, strict=True)
        ]
    return result
