"""Sigmoid curves: an upper quantile of scores over compute, and success over item level."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from steelyard.stats.means import Floats

# The loss is smoothed less at each stage: a blunt corner is easy to descend, but it lifts the curve.
_SHARPNESS = (50.0, 300.0, 2000.0)
_LIMITS = ((0, 1), (0, 1), (-30, 30), (0, 30))


@dataclass(frozen=True)
class Crossing:
    """Where a falling logistic curve passes one half, and each item's influence on that point."""

    level: float
    influence: Floats


def frontier(parameters: Floats, x: Floats) -> Floats:
    """A rising sigmoid inside [0, 1], from its floor, its share of the room above that, its offset and its slope."""
    floor, share, offset, slope = parameters
    return np.asarray(floor + (1 - floor) * share * special.expit(offset + slope * x))


def fit_frontier(x: Floats, y: Floats, quantile: float, start: Floats | None = None) -> Floats:
    """Quantile regression of `y` in [0, 1] on standardised `x`, by a smoothed pinball loss."""
    from scipy.optimize import minimize

    guesses = [start] if start is not None else [[y.min(), 0.9, offset, 1.5] for offset in (-1.5, 0, 1.5)]
    fits = []
    for guess in guesses:
        for sharpness in _SHARPNESS[start is not None :]:
            fit = minimize(_loss, guess, (x, y, quantile, sharpness), "L-BFGS-B", jac=True, bounds=_LIMITS)
            guess = fit.x
        fits.append(fit)
    return np.asarray(min(fits, key=lambda fit: fit.fun).x)


def half_point(level: Floats, success: Floats) -> Crossing | None:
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
    return Crossing(float(centre - scale * beta[0] / beta[1]), influence)


def _loss(parameters: Floats, x: Floats, y: Floats, quantile: float, sharpness: float) -> tuple[float, Floats]:
    floor, share, offset, slope = parameters
    rise = special.expit(offset + slope * x)
    residual = y - floor - (1 - floor) * share * rise
    pull = 1 - quantile - special.expit(sharpness * residual)
    bend = (1 - floor) * share * rise * (1 - rise)
    loss = np.sum(np.logaddexp(0, sharpness * residual) / sharpness + (quantile - 1) * residual)
    return float(loss), np.array([1 - share * rise, (1 - floor) * rise, bend, bend * x]) @ pull
