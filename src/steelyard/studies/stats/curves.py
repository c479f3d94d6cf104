"""Sigmoid curves: an upper quantile of scores over compute, and success over item level."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from steelyard.stats.means import Codes, Floats

# The loss is smoothed less at each stage: a blunt corner is easy to descend, but it lifts the curve.
_SHARPNESS = (50.0, 300.0, 2000.0)
_LOWEST, _HIGHEST = np.array([[0, 0, -30, 0], [1, 1, 30, 30]])
_STEPS, _STEPS_FROM_A_FIT = 30, 10


@dataclass(frozen=True)
class HalfPoint:
    """Where a falling logistic curve passes one half, and each item's influence on that point."""

    level: float
    influence: Floats


def frontier(parameters: Floats, x: Floats) -> Floats:
    """A rising sigmoid inside [0, 1], from its floor, its share of the room above that, its offset and its slope."""
    floor, share, offset, slope = parameters.T[..., None]
    return np.asarray(floor + (1 - floor) * share * special.expit(offset + slope * x))


def fit_frontier(x: Floats, y: Floats, quantile: float) -> Floats:
    """Quantile regression of `y` in [0, 1] on standardised `x`, by a smoothed pinball loss."""
    fits = np.array([[y.min(), 0.9, offset, 1.5] for offset in (-1.5, 0, 1.5)])
    for sharpness in _SHARPNESS:
        fits, losses = _descend(fits, x, y, np.ones((len(fits), len(x))), quantile, sharpness, _STEPS)
    return np.asarray(fits[losses.argmin()])


def refit_frontier(fit: Floats, x: Floats, y: Floats, counts: Codes, quantile: float) -> Floats:
    """A fit for each row of `counts`, which says how often each point is in a resample."""
    fits = np.tile(fit, (len(counts), 1))
    for sharpness in _SHARPNESS[1:]:
        fits = _descend(fits, x, y, counts, quantile, sharpness, _STEPS_FROM_A_FIT)[0]
    return fits


def fit_half_point(level: Floats, success: Floats) -> HalfPoint | None:
    """Logistic regression of `success` in [0, 1] on `level`. None unless success falls as the level rises.

    Firth's penalty keeps the fit finite when success and failure are cleanly separated.
    """
    centre, scale = level.mean(), level.std()
    design, beta = np.column_stack([np.ones_like(level), (level - centre) / scale]), np.zeros(2)
    for _ in range(200):
        p = special.expit(design @ beta)
        inverse = np.linalg.pinv(design.T * (p * (1 - p)) @ design)
        leverage = p * (1 - p) * ((design @ inverse) * design).sum(axis=1)
        step = inverse @ design.T @ (success - p + leverage * (0.5 - p))
        beta += step / max(np.abs(step).max(), 1)
        if np.abs(step).max() < 1e-8:
            break
    if beta[1] > -1e-6 or np.ptp(success) == 0:
        return None
    gradient = scale * np.array([-1 / beta[1], beta[0] / beta[1] ** 2])
    influence = len(level) * (success - p) / np.maximum(1 - leverage, 1e-9) * (design @ inverse @ gradient)
    return HalfPoint(float(centre - scale * beta[0] / beta[1]), influence)


def _descend(
    fits: Floats, x: Floats, y: Floats, counts: Floats | Codes, quantile: float, sharpness: float, steps: int
) -> tuple[Floats, Floats]:
    """Damped Gauss-Newton steps for all `fits` at once, which is 30 times as quick as an optimiser for each."""

    def loss(fits: Floats) -> Floats:
        gaps = y - frontier(fits, x)
        smoothing = np.log1p(np.exp(-np.minimum(sharpness * np.abs(gaps), 40))) / sharpness
        return np.asarray((counts * (gaps * (quantile - (gaps < 0)) + smoothing)).sum(axis=1))

    losses, damping = loss(fits), np.ones((len(fits), 1))
    for _ in range(steps):
        floor, share, offset, slope = fits.T[..., None]
        rise = special.expit(offset + slope * x)
        bend = (1 - floor) * share * rise * (1 - rise)
        above = special.expit(sharpness * (y - floor - (1 - floor) * share * rise))
        slopes = np.stack([1 - share * rise, (1 - floor) * rise, bend, bend * x], axis=1)
        gradient = slopes @ (counts * (1 - quantile - above))[..., None]
        free = np.where(gradient > 0, (fits > _LOWEST)[..., None], (fits < _HIGHEST)[..., None])
        slopes, weights = slopes * free, counts * (sharpness * above * (1 - above) + damping)
        ridge = np.eye(4) * (1e-6 + 1e-4 * damping[..., None])
        curvature = (slopes * weights[:, None]) @ slopes.transpose(0, 2, 1) + ridge
        trials = np.clip(fits - np.linalg.solve(curvature, gradient * free)[..., 0], _LOWEST, _HIGHEST)
        better = ((tried := loss(trials)) < losses)[:, None]
        fits, losses = np.where(better, trials, fits), np.minimum(tried, losses)
        damping = damping * np.where(better, 1 / 3, 5)
    return fits, losses
