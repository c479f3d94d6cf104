"""The points of the reliability diagram, the risk-coverage curve and the utility curve."""

from dataclasses import dataclass

import numpy as np

from steelyard.calibration.stats.calibration import equal_mass_bins, equal_width_bins
from steelyard.calibration.stats.discrimination import base_rate, euro_curve, risk_coverage, weights
from steelyard.stats.means import Bounds, Floats, wilson_interval, z_quantile

_BINS = 10
_MIN_IN_A_BIN = 20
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


def reliability_bins(p: Floats, y: Floats, design_effect: float, alpha: float, w: Floats | None = None) -> list[Bin]:
    """Bins of equal mass. Wide bins are split, or all low confidences could land in one when most are near 1."""
    w = weights(p, w)
    by_mass = equal_mass_bins(p, int(np.clip(len(p) // _MIN_IN_A_BIN, 1, _BINS)), w)
    cut = by_mass * _BINS + equal_width_bins(p, _BINS) if len(p) >= _BINS * _MIN_IN_A_BIN else by_mass
    pieces = [np.bincount(cut, x)[np.bincount(cut) > 0] for x in (None, w, w**2, w * p, w * y)]
    merged: list[Floats] = []
    for piece in np.column_stack(pieces):
        if merged and min(merged[-1][0], piece[0]) < _MIN_IN_A_BIN / 2:
            merged[-1] = merged[-1] + piece
        else:
            merged.append(piece)
    z = z_quantile(alpha)
    return [
        Bin(stated / mass, right / mass, *_wilson_bounds(right / mass, mass**2 / squares / design_effect, z), int(n))
        for n, mass, squares, stated, right in np.array(merged).tolist()
    ]


def risk_points(p: Floats, y: Floats, design_effect: float, alpha: float, w: Floats | None = None) -> list[RiskPoint]:
    values, kept, wrong = risk_coverage(p, y, w)
    sizes = kept**2 / risk_coverage(p, y, weights(p, w) ** 2)[1] / design_effect
    coverage = (kept / kept[-1]).round(12)
    steps = np.unique(np.searchsorted(coverage, np.arange(1, _POINTS + 1) / _POINTS))
    z = z_quantile(alpha)
    return [
        RiskPoint(value, share, risk, *_wilson_bounds(risk, n, z))
        for value, share, risk, n in np.column_stack([values, coverage, wrong / kept, sizes])[steps].tolist()
    ]


def utility_points(p: Floats, y: Floats, w: Floats | None = None) -> list[UtilityPoint]:
    levels = np.arange(1, _POINTS) / _POINTS
    curves = (levels, euro_curve(p, y, levels, w), euro_curve(base_rate(y, w), y, levels, w))
    return [UtilityPoint(*point) for point in np.column_stack(curves).tolist()]


def _wilson_bounds(share: float, n: float, z: float) -> Bounds:
    low, high = wilson_interval(share, n, z)
    return max(float(low), 0.0), min(float(high), 1.0)
