"""Pseudo-values, which let the estimators for means serve a figure that is a smooth function of summed counts."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from steelyard.stats.means import Floats

# Summed counts in, the figure out. Each count is an array with one entry for each set of items.
Combine: TypeAlias = Callable[[Mapping[str, Floats]], Floats]
# One item's counts.
Counts: TypeAlias = Mapping[str, float]


def pseudo_values(counts: Mapping[str, Floats], combine: Combine) -> Floats:
    """One value for each item, from how the figure moves when that item is left out (Tukey's jackknife).

    They are centred so that their mean is the figure itself, and their variance is the jackknife's.
    """
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        figures = np.asarray(combine({name: x.sum() - np.append(x, 0) for name, x in counts.items()}), dtype=float)
        return from_left_out(figures[-1], figures[:-1])


def from_left_out(figure: float, left_out: Floats) -> Floats:
    """Pseudo-values, from the whole figure and the figure without each item."""
    items = len(left_out)
    return np.asarray(figure + (items - 1) * (left_out.mean() - left_out)) if items > 1 else np.array([figure])


def ratio(counts: Mapping[str, Floats]) -> Floats:
    """All `hits` over all `total`, as in a word error rate or a micro-averaged precision."""
    return counts["hits"] / counts["total"]
