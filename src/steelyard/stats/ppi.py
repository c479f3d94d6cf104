"""Prediction-powered inference (PPI): a mean from a few true labels and a cheap guess at many more items."""

from dataclasses import dataclass, replace

import numpy as np

from steelyard.stats.means import (
    Bounds,
    Codes,
    Design,
    Floats,
    Interval,
    MeanEstimate,
    estimate_mean,
    mean_interval,
    skewed_t_interval,
    t_quantile,
    typical_distance,
    unit_errors,
    z_quantile,
)
from steelyard.stats.resampling import interval_from_se

_FEW_DF = 29


@dataclass(frozen=True)
class PpiEstimate(Interval):
    """`weight` is how far the guesses were trusted: 0 gives the labels' own mean.

    `rooms` is how far below and above its guess the label of an unseen item could lie.
    """

    weight: float
    spread: MeanEstimate
    rooms: Bounds = (0, 0)


def plain_ppi_mean(labels: Floats, guesses: Floats, other_guesses: Floats, *, alpha: float = 0.05) -> PpiEstimate:
    """PPI++ for a mean (Angelopoulos, Duchi and Zrnic 2023), with its large-sample interval.

    `labels` and `guesses` are for the same items, a random sample. `other_guesses` are for the items with no
    label. The guesses may be biased in any way. With few labels this interval is too narrow: see `ppi_mean`.
    """
    if len(labels) == 0:
        return _UNKNOWN
    weight = tuned_weight(labels, guesses, other_guesses)
    residuals = labels - weight * guesses
    mean, variance = float(residuals.mean()), float(residuals.var()) / len(labels)
    if weight:
        mean += weight * float(other_guesses.mean())
        variance += weight**2 * float(other_guesses.var()) / len(other_guesses)
    se = float(np.sqrt(variance))
    reach = z_quantile(alpha) * se
    return PpiEstimate(mean, mean - reach, mean + reach, se, weight, MeanEstimate(mean, variance, np.inf, len(labels)))


def ppi_mean(
    labels: Floats,
    guesses: Floats,
    other_guesses: Floats,
    *,
    bounds: Bounds | None = None,
    clusters: Codes | None = None,
    alpha: float = 0.05,
) -> PpiEstimate:
    """The estimate of `plain_ppi_mean`, with the interval that every mean gets, which holds for few labels.

    On the labels' `bounds` it allows for the rare gross errors of the guesses that a small sample misses.
    `clusters` gives the sampled unit of each labelled item, then of each other item.
    """
    n = len(labels)
    if n == 0:
        return _UNKNOWN
    own, others = (None, None) if clusters is None else (clusters[:n], clusters[n:])
    # Two points always lie on a line, so a weight fitted to so few would leave no error to see.
    weight = tuned_weight(labels, guesses, other_guesses) if n > 3 and np.ptp(labels) > 0 else 0.0
    residuals = labels - weight * guesses
    estimate = estimate_mean(residuals, Design(own))
    fall, rise = (float(typical_distance(labels, end)) for end in bounds) if bounds else (0, 0)
    if not weight:
        alone = mean_interval(labels, design=Design(own), bounds=bounds, alpha=alpha)
        estimate = replace(estimate, variance=np.nan) if np.isnan(alone.low) else estimate
        return PpiEstimate(alone.mean, alone.low, alone.high, alone.se, 0.0, estimate, (fall, rise))
    mean = estimate.mean + weight * float(other_guesses.mean())
    estimate = replace(estimate, mean=mean if bounds is None else float(np.clip(mean, *bounds)))
    if np.isnan(estimate.variance):
        return PpiEstimate(estimate.mean, np.nan, np.nan, np.nan, weight, estimate)
    count = 0 if clusters is None else int(clusters.max()) + 1
    # Fitting the weight takes one degree of freedom from the labels.
    labelled = unit_errors(residuals, own, count) * np.sqrt((n - 1) / (n - 2))
    unlabelled = weight * unit_errors(other_guesses, others, count)
    errors = np.concatenate([labelled, unlabelled]) if clusters is None else labelled + unlabelled
    estimate = MeanEstimate.of_errors(estimate.mean, errors, min(estimate.df, n - 2), n)
    if bounds and clusters is not None and estimate.df < _FEW_DF and np.isin(labels, bounds).all():
        # As in `mean_interval`: Wilson's form keeps so large a t quantile from spanning the whole scale.
        found = interval_from_se(estimate.mean, estimate.variance**0.5, t_quantile(alpha, estimate.df), n, bounds)
    else:
        found = skewed_t_interval(estimate, bounds, alpha, (fall, rise))
    return PpiEstimate(found.mean, found.low, found.high, found.se, weight, estimate, (fall, rise))


def tuned_weight(labels: Floats, guesses: Floats, other_guesses: Floats) -> float:
    """The weight in [0, 1] that gives the least variance. Constant guesses, or no other items, give 0."""
    pooled = np.concatenate([guesses, other_guesses])
    if len(other_guesses) == 0 or np.ptp(pooled) == 0:
        return 0.0
    covariance = float((labels - labels.mean()) @ (guesses - guesses.mean())) / len(labels)
    return float(np.clip(covariance / ((1 + len(labels) / len(other_guesses)) * pooled.var(ddof=1)), 0, 1))


def labels_needed(
    variance: float, correlation: float, judged: int, reach: float, alpha: float = 0.05, room: float = 0
) -> int | None:
    """How many of `judged` items need a label for an interval of ± `reach`, or None if all would not do.

    The variance of the estimate is variance · ((1 - ρ²)/n + ρ²/judged). However good the guesses, the labels must
    also rule out enough errors of the size `room`.
    """
    explained = max(correlation, 0) ** 2
    spare = (reach / z_quantile(alpha)) ** 2 - variance * explained / judged
    if spare <= 0:
        return None
    fewest = np.log(alpha / 2) / np.log1p(-reach / room) if room > reach else 0
    needed = int(np.ceil(max(variance * (1 - explained) / spare, fewest, 2)))
    return needed if needed <= judged else None


_UNKNOWN = PpiEstimate(np.nan, np.nan, np.nan, np.nan, 0.0, MeanEstimate(np.nan, np.nan, 0, 0))
