"""Does 80% mean 80%? Calibration errors, their noise, and upper bounds on them. `w` weights the rows."""

from dataclasses import dataclass

import numpy as np

from steelyard.calibration.stats.discrimination import weights
from steelyard.stats.means import Codes, Floats

CELLS = 1000
BINS = 15
_DRAWS = 499
_FLOOR_DRAWS = 40
_HALVINGS = 9
_CELLS_TO_A_WIDTH = 2
_ROUNDING = 1e-9


@dataclass(frozen=True)
class CalibrationEstimate:
    """`floor` is what a perfectly calibrated model with these confidences scores on average."""

    value: float
    low: float
    high: float
    floor: float
    p: float


def equal_width_bins(p: Floats, bins: int = BINS) -> Codes:
    return np.asarray(np.minimum((p * bins).astype(np.int64), bins - 1))


def equal_mass_bins(p: Floats, bins: int, w: Floats | None = None) -> Codes:
    """About `bins` bins of like size, numbered from 0. Tied values are never split."""
    value_of = np.unique(p, return_inverse=True)[1]
    counts = np.bincount(value_of, w)
    middles = (np.cumsum(counts) - counts / 2) / counts.sum()
    return np.unique(equal_width_bins(middles, bins), return_inverse=True)[1][value_of]


def binned_ece(p: Floats, y: Floats, bins: Codes, w: Floats | None = None) -> float:
    return float(np.abs(np.bincount(bins, (y - p) * _shares(p, w))).sum())


def smooth_ece(p: Floats, y: Floats, w: Floats | None = None) -> float:
    """Błasiok and Nakkiran's (2023) smooth calibration error, whose kernel is as wide as the error that it finds."""
    residuals = np.bincount(equal_width_bins(p, CELLS), (y - p) * _shares(p, w), CELLS)
    return float(_fixed_points(residuals[None].astype(float))[0])


def calibration_error(
    p: Floats, y: Floats, w: Floats | None = None, *, design_effect: float = 1.0, alpha: float = 0.05, seed: int = 0
) -> CalibrationEstimate:
    """The smooth error, tested against outcomes redrawn from the confidences themselves.

    The error is a norm, so noise moves it by at most the noise's own norm, which gives the interval. For rows that
    are not independent, the noise's variance is multiplied by `design_effect`.
    """
    rng, value, shares = np.random.default_rng(seed), smooth_ece(p, y, w), _shares(p, w)
    variances = design_effect * shares**2
    # Smoothing leaves no detail finer than its kernel, so the draws need only a few cells to the kernel's width.
    usual_floor = float(variances @ (p * (1 - p))) ** (1 / 3) / 2
    size = _cells_for(max(value, usual_floor))
    cells = equal_width_bins(p, size)
    # A draw's own fixed point is at least `value` exactly when its error at that width is.
    null_errors = _errors(_spectrum(_simulate_residuals(p, variances, size, _DRAWS, rng)), value)
    residuals = np.bincount(cells, (y - p) * shares, size).astype(float)
    observed = float(_errors(_spectrum(residuals[None]), value)[0])
    reached = int(np.sum(null_errors >= observed - _ROUNDING))
    p_value = (1 + reached) / (1 + _DRAWS)
    if not reached:  # beyond the simulation's resolution, use McDiarmid's inequality
        p_value = min(p_value, float(np.exp(-2 / variances.sum() * (observed - null_errors.mean()) ** 2)))
    noise = rng.standard_normal((_DRAWS, size)) * np.sqrt(np.bincount(cells, variances * (y - p) ** 2, size))
    reach = float(np.quantile([_errors(_spectrum(noise), value), null_errors], 1 - alpha, axis=1).max())
    floor = float(_fixed_points(_simulate_residuals(p, variances, _cells_for(usual_floor), _FLOOR_DRAWS, rng)).mean())
    return CalibrationEstimate(value, max(value - reach, 0.0), min(value + reach, 1.0), floor, p_value)


def binned_bound(p: Floats, y: Floats, units: float, alpha: float, w: Floats | None = None) -> float:
    """With chance 1 - alpha, no less than the true error over `BINS` fixed bins. It assumes only independent units."""
    return min(binned_ece(p, y, equal_width_bins(p), w) + float(np.sqrt(2 * np.log(1 / alpha) / units)), 1.0)


def monotone_bound(p: Floats, y: Floats, units: float, alpha: float, w: Floats | None = None) -> float:
    """With chance 1 - alpha, no less than E|accuracy(p) - p|, if accuracy never falls as confidence rises.

    Given the confidences, the binned error is biased upward and concentrates (McDiarmid); the sample's true error
    concentrates about the population's (Hoeffding). The gap varies by at most 2 in all, so bins hide at most the mass
    of the largest one that holds more than one value.
    """
    bins = equal_mass_bins(p, max(round(2 * units ** (1 / 3)), 1), w)
    mixed = np.bincount(bins[np.unique(p, return_index=True)[1]]) > 1
    hidden = np.bincount(bins, _shares(p, w))[mixed].max(initial=0)
    return min(binned_ece(p, y, bins, w) + float(hidden + np.sqrt(2 * np.log(2 / alpha) / units)), 1.0)


def _shares(p: Floats, w: Floats | None) -> Floats:
    w = weights(p, w)
    return w / float(w.sum())


def _cells_for(width: float) -> int:
    return 8 * int(np.ceil(_CELLS_TO_A_WIDTH / max(width, _CELLS_TO_A_WIDTH / CELLS) / 8))


def _simulate_residuals(p: Floats, variances: Floats, size: int, draws: int, rng: np.random.Generator) -> Floats:
    """The residuals in each of `size` cells, with outcomes drawn from the confidences."""
    cells = equal_width_bins(p, size)
    counts, expected, spread = (np.bincount(cells, x, size) for x in (None, p, variances))
    chances = np.clip(expected / np.maximum(counts, 1), 0, 1)
    right = rng.binomial(counts[:, None], chances[:, None], (size, draws)).T  # a cell at a time shares its set-up
    return np.asarray((right - expected) * np.sqrt(spread / np.maximum(counts, 1)))


def _spectrum(residuals: Floats) -> Floats:
    from scipy import fft

    return np.asarray(fft.dct(residuals, norm="ortho"))


def _errors(spectrum: Floats, width: Floats | float) -> Floats:
    """A Gaussian kernel reflected at 0 and 1 is a product in the cosine basis."""
    from scipy import fft

    damping = np.exp(-np.minimum(np.multiply.outer(np.pi * width, np.arange(spectrum.shape[1])) ** 2 / 2, 100))
    return np.asarray(np.abs(fft.idct(spectrum * damping, norm="ortho")).sum(axis=1))


def _fixed_points(residuals: Floats) -> Floats:
    """Find the kernel width that equals its own error, by bisection and a last linear interpolation."""
    spectrum, step = _spectrum(residuals), np.abs(residuals).sum(axis=1)
    low, excess_low, excess_high = np.zeros(len(step)), step, _errors(spectrum, step) - step
    for _ in range(_HALVINGS):
        step = step / 2
        excess = _errors(spectrum, low + step) - (low + step)
        low = np.where(excess >= 0, low + step, low)
        excess_low, excess_high = np.where(excess >= 0, (excess, excess_high), (excess_low, excess))
    return np.asarray(low + step * excess_low / np.maximum(excess_low - np.minimum(excess_high, 0), 1e-300))
