"""Prediction-powered means: a few true labels, sharpened by a cheap guess at many more items."""

from dataclasses import dataclass

import numpy as np

from steelyard.stats.means import Bounds, Codes, Floats, Interval, t_quantile, z_quantile


@dataclass(frozen=True)
class PoweredMean(Interval):
    """`weight` is how far the guesses were trusted: 0 gives the labels' own mean."""

    weight: float
    df: float


def plain_ppi_mean(labels: Floats, guesses: Floats, other_guesses: Floats, *, alpha: float = 0.05) -> PoweredMean:
    """PPI++ for a mean (Angelopoulos, Duchi and Zrnic 2023), with its large-sample interval.

    `labels` and `guesses` are for the same items, a random sample. `other_guesses` are for the items with no
    label. The guesses may be biased in any way. With few labels this interval is too narrow: see `ppi_mean`.
    """
    if len(labels) == 0:
        return _UNKNOWN
    weight = tuned_weight(labels, guesses, other_guesses)
    residuals, (shift, shifts) = labels - weight * guesses, _shift(weight, other_guesses)
    mean = float(residuals.mean()) + shift
    se = float(np.sqrt(residuals.var() / len(labels) + shifts @ shifts))
    reach = z_quantile(alpha) * se
    return PoweredMean(mean, mean - reach, mean + reach, se, weight, np.inf)


def ppi_mean(
    labels: Floats,
    guesses: Floats,
    other_guesses: Floats,
    *,
    bounds: Bounds | None = None,
    padding: float | None = None,
    clusters: Codes | None = None,
    alpha: float = 0.05,
) -> PoweredMean:
    """The estimate of `plain_ppi_mean`, with an interval that holds for few labels.

    With the labels' `bounds`, a weight of `padding` (by default z²/2) is added at each extreme residual, for the
    rare gross errors that a small sample misses. Without them it is a t interval. `clusters` gives the sampled
    unit of each labelled item, then of each other item.
    """
    n = len(labels)
    if n == 0:
        return _UNKNOWN
    # Two points always lie on a line, so a weight fitted to so few would leave no error to see.
    weight = tuned_weight(labels, guesses, other_guesses) if n > 3 else 0.0
    residuals, (shift, shifts) = labels - weight * guesses, _shift(weight, other_guesses)
    own = float(residuals.mean())
    mean = own + shift if bounds is None else float(np.clip(own + shift, *bounds))
    units = n if clusters is None else len(np.unique(clusters[:n]))
    if units < 2 or (bounds is None and np.ptp(labels) == 0):
        return PoweredMean(mean, np.nan, np.nan, np.nan, weight, 0)

    extremes, pad = np.zeros(2), 0.0
    if bounds is not None:
        seen = np.concatenate([guesses, other_guesses])
        extremes = np.array([bounds[0] - weight * seen.max(), bounds[1] - weight * seen.min()])
        pad = z_quantile(alpha) ** 2 / 2 if padding is None else padding
    size = n + 2 * pad
    centre = (n * own + pad * float(extremes.sum())) / size
    influence = np.concatenate([(residuals - own) / size, shifts])
    if clusters is not None:
        influence = np.bincount(clusters, influence)
    df = max(units - 1 - (weight > 0), 1)
    padded = n * (own - centre) ** 2 + pad * float(np.sum((extremes - centre) ** 2))
    se = float(np.sqrt(influence @ influence * units / df + padded / size**2))
    reach = float(t_quantile(alpha, df)) * se
    floor, ceiling = bounds or (-np.inf, np.inf)
    low, high = np.clip(centre + shift - reach, floor, mean), np.clip(centre + shift + reach, mean, ceiling)
    return PoweredMean(mean, float(low), float(high), se, weight, df)


def tuned_weight(labels: Floats, guesses: Floats, other_guesses: Floats) -> float:
    """The weight in [0, 1] that gives the least variance. Constant guesses, or no other items, give 0."""
    pooled = np.concatenate([guesses, other_guesses])
    if len(other_guesses) == 0 or np.ptp(pooled) == 0:
        return 0.0
    covariance = float((labels - labels.mean()) @ (guesses - guesses.mean())) / len(labels)
    return float(np.clip(covariance / ((1 + len(labels) / len(other_guesses)) * pooled.var(ddof=1)), 0, 1))


def labels_needed(variance: float, correlation: float, judged: int, reach: float, alpha: float = 0.05) -> int | None:
    """How many of `judged` items need a label for an interval of ± `reach`, or None if all would not do.

    The variance of the estimate is variance · ((1 - ρ²)/n + ρ²/judged).
    """
    explained = max(correlation, 0) ** 2
    room = (reach / z_quantile(alpha)) ** 2 - variance * explained / judged
    if room <= 0:
        return None
    needed = max(int(np.ceil(variance * (1 - explained) / room)), 2)
    return needed if needed <= judged else None


def _shift(weight: float, other_guesses: Floats) -> tuple[float, Floats]:
    """What the unlabelled items add to the estimate, and each one's share of its error."""
    if len(other_guesses) == 0:
        return 0.0, other_guesses
    mean = float(other_guesses.mean())
    return weight * mean, weight * (other_guesses - mean) / len(other_guesses)


_UNKNOWN = PoweredMean(np.nan, np.nan, np.nan, np.nan, 0.0, 0)
