"""Does 80% mean 80%? Calibration errors, their noise, and upper bounds on them. `w` weights the rows."""

from dataclasses import dataclass

import numpy as np

from steelyard.stats.confidence.discrimination import weights
from steelyard.stats.means import Codes, Floats

CELLS = 1000
BINS = 15
_DRAWS = 499
_FLOOR_DRAWS = 40
_HALVINGS = 17


@dataclass(frozen=True)
class CalibrationError:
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
) -> CalibrationError:
    """The smooth error, tested against outcomes redrawn from the confidences themselves.

    The error is a norm, so noise moves it by at most the noise's own norm, which gives the interval. For rows that
    are not independent, the noise's variance is multiplied by `design_effect`.
    """
    rng, value = np.random.default_rng(seed), smooth_ece(p, y, w)
    cells, variances = equal_width_bins(p, CELLS), design_effect * _shares(p, w) ** 2
    counts, expected = np.bincount(cells, minlength=CELLS), np.bincount(cells, p, CELLS)
    chances = np.clip(expected / np.maximum(counts, 1), 0, 1)
    scale = np.sqrt(np.bincount(cells, variances, CELLS) / np.maximum(counts, 1))
    null = (rng.binomial(counts, chances, (_DRAWS, CELLS)) - expected) * scale
    # A draw's own fixed point is at least `value` exactly when its error at that width is.
    null_errors = _errors(_spectrum(null), value)
    reached = int(np.sum(null_errors >= value - 2.0**-_HALVINGS))
    p_value = (1 + reached) / (1 + _DRAWS)
    if not reached:  # McDiarmid's inequality goes on where the draws end
        p_value = min(p_value, float(np.exp(-2 / variances.sum() * (value - null_errors.mean()) ** 2)))
    noise = rng.standard_normal((_DRAWS, CELLS)) * np.sqrt(np.bincount(cells, variances * (y - p) ** 2, CELLS))
    reach = max(np.quantile(errors, 1 - alpha) for errors in (_errors(_spectrum(noise), value), null_errors))
    floor = float(_fixed_points(null[:_FLOOR_DRAWS]).mean())
    return CalibrationError(value, max(value - float(reach), 0.0), min(value + float(reach), 1.0), floor, p_value)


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


def _spectrum(residuals: Floats) -> Floats:
    from scipy import fft

    return np.asarray(fft.dct(residuals, norm="ortho"))


def _errors(spectrum: Floats, width: Floats | float) -> Floats:
    """A Gaussian kernel reflected at 0 and 1 is a product in the cosine basis."""
    from scipy import fft

    damping = np.exp(-np.minimum((np.pi * np.multiply.outer(width, np.arange(CELLS))) ** 2 / 2, 100))
    return np.asarray(np.abs(fft.idct(spectrum * damping, norm="ortho")).sum(axis=1))


def _fixed_points(residuals: Floats) -> Floats:
    spectrum, low = _spectrum(residuals), np.zeros(len(residuals))
    for halving in range(1, _HALVINGS + 1):
        trial = low + 2.0**-halving
        low = np.where(_errors(spectrum, trial) >= trial, trial, low)
    return low
