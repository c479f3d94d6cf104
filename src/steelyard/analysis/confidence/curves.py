"""The points of the reliability diagram, the risk-coverage curve and the utility curve."""

from dataclasses import dataclass

import numpy as np

from steelyard.stats.confidence.calibration import equal_mass_bins, equal_width_bins
from steelyard.stats.confidence.discrimination import euro_curve, risk_coverage
from steelyard.stats.means import Bounds, Floats, wilson, z_quantile

_BINS = 10
_FEWEST_IN_A_BIN = 20
_POINTS = 50


@dataclass(frozen=True)
class Bin:
    confidence: float
    accuracy: float
    low: float
    high: float
    n: int


@dataclass(frozen=True)
class RiskPoint:
    """The answers whose confidence is at least `threshold`: their share of all, and their error rate."""

    threshold: float
    coverage: float
    risk: float
    low: float
    high: float


@dataclass(frozen=True)
class UtilityPoint:
    risk: float
    euro: float
    base_rate: float


def reliability_bins(p: Floats, y: Floats, design_effect: float, alpha: float) -> list[Bin]:
    """Bins of equal mass. Where most confidences are near 1 the rest would share one, so wide bins are cut up."""
    by_mass = equal_mass_bins(p, int(np.clip(len(p) // _FEWEST_IN_A_BIN, 1, _BINS)))
    cut = by_mass * _BINS + equal_width_bins(p, _BINS) if len(p) >= _BINS * _FEWEST_IN_A_BIN else by_mass
    pieces = [column[np.bincount(cut) > 0] for column in (np.bincount(cut), np.bincount(cut, p), np.bincount(cut, y))]
    merged: list[Floats] = []
    for piece in np.column_stack(pieces):
        if merged and min(merged[-1][0], piece[0]) < _FEWEST_IN_A_BIN / 2:
            merged[-1] = merged[-1] + piece
        else:
            merged.append(piece)
    return [
        Bin(float(stated / n), float(right / n), *_bounds(right / n, n / design_effect, alpha), int(n))
        for n, stated, right in merged
    ]


def risk_points(p: Floats, y: Floats, design_effect: float, alpha: float) -> list[RiskPoint]:
    values, kept, wrong = risk_coverage(p, y)
    steps = np.unique(np.searchsorted(kept, len(p) * np.arange(1, _POINTS + 1) / _POINTS))
    return [
        RiskPoint(value, n / len(p), errors / n, *_bounds(errors / n, n / design_effect, alpha))
        for value, n, errors in zip(*(column[steps].tolist() for column in (values, kept, wrong)), strict=True)
    ]


def utility_points(p: Floats, y: Floats) -> list[UtilityPoint]:
    levels = np.arange(1, _POINTS) / _POINTS
    curves = (levels, euro_curve(p, y, levels), euro_curve(np.full(len(y), y.mean()), y, levels))
    return [UtilityPoint(*point) for point in np.column_stack(curves).tolist()]


def _bounds(share: float, n: float, alpha: float) -> Bounds:
    low, high = wilson(share, n, z_quantile(alpha))
    return max(float(low), 0.0), min(float(high), 1.0)
