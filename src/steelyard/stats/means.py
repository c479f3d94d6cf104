"""The mean of item scores, with an interval for the wider population of such items."""

from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any, TypeAlias

import numpy as np
import scipy  # its parts load when they are first used, which one model's right-or-wrong scores never do
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Codes: TypeAlias = NDArray[np.integer[Any]]
Bounds: TypeAlias = tuple[float, float]

# A sample understates the skewness of a tail that no scale cuts off. The factor was set on lognormal and Pareto scores.
_UNBOUNDED_SKEW = 1.5
_TINY = np.finfo(float).tiny
# Above this skewness of the mean itself, one tail of a t interval misses about twice as often as the other.
_MAX_SKEWNESS = 0.1
_FALSE_ALARMS = 0.04


@dataclass(frozen=True)
class Design:
    """How the items were drawn. `clusters` are sampled units; with `strata`, each stratum weighs the same."""

    clusters: Codes | None = None
    strata: Codes | None = None

    @property
    def simple(self) -> bool:
        return self.clusters is None and self.strata is None

    def select(self, kept: NDArray[Any]) -> "Design":
        return Design(*(None if codes is None else codes[kept] for codes in (self.clusters, self.strata)))


@dataclass(frozen=True)
class MeanEstimate:
    """A mean and its sampling variance, which is NaN where there is only one unit.

    `effective_items` is 1 over the largest item weight, and bounds the effect of an unseen extreme. `third_moment` is
    the third central moment of the mean: positive if the scores have a long upper tail.
    """

    mean: float
    variance: float
    df: float
    effective_items: float
    third_moment: float = 0.0

    @classmethod
    def of_errors(cls, mean: float, errors: Floats, df: float, effective_items: float) -> "MeanEstimate":
        """From each independent unit's share of the mean's error."""
        squares = errors * errors
        return cls(mean, float(squares.sum()), df, effective_items, float(squares @ errors))

    def minus(self, other: "MeanEstimate", direction: int) -> "MeanEstimate":
        """The difference from an independent mean, with Welch's degrees of freedom, for one `IntervalSide` of it.

        Each mean's long tail lengthens one side, and the other's does not cancel it.
        """
        variance, df = self.variance + other.variance, min(self.df, other.df)
        if variance > 0 and df < np.inf:
            df = 1 / sum((one.variance / variance) ** 2 / one.df for one in (self, other))
        items = min(self.effective_items, other.effective_items)
        tails = max(direction * self.third_moment, 0) + max(-direction * other.third_moment, 0)
        return MeanEstimate(self.mean - other.mean, variance, df, items, direction * tails)


@dataclass(frozen=True)
class Interval:
    """An estimate with its bounds. What cannot be estimated is NaN."""

    mean: float
    low: float
    high: float
    se: float


@dataclass(frozen=True)
class IntervalSide:
    """How far the true mean could lie on one side of an estimate. Each field is a number, or an array of them.

    This is a score interval, as Wilson's is. A distance is too far if it is t standard errors away under the variance
    that the scores would have there, which grows by `slope` for each step towards their long tail. It must also be
    beyond what an unseen share of the `items` could do by lying `room` away, at the end of the scale.
    """

    variance: Any
    slope: Any
    df: Any
    items: Any
    room: Any

    @classmethod
    def of(cls, estimate: Any, direction: Any, room: Any, *, bounded: bool) -> "IntervalSide":
        """Below (-1) or above (1) a `MeanEstimate`, or anything with the same fields as arrays."""
        with np.errstate(invalid="ignore", divide="ignore"):
            slope = np.fmax(direction * estimate.third_moment / np.maximum(estimate.variance, _TINY), 0)
            # With few units the t quantile is already large, and their skewness is mostly noise.
            slope = slope / (1 + np.divide(3, estimate.df)) * (1 if bounded else _UNBOUNDED_SKEW)
        return cls(estimate.variance, slope, estimate.df, estimate.effective_items, room)

    def reach(self, alpha: float) -> Any:
        """The distance from the estimate to this end of a two-sided interval."""
        critical = t_quantile(alpha, self.df) ** 2
        shift = critical * self.slope / 2
        seen = shift + np.sqrt(shift**2 + critical * self.variance)
        return np.maximum(seen, self.room * unseen_share(self.items, alpha))

    def p(self, distance: Any) -> Any:
        """The alpha at which `reach` is this distance."""
        with np.errstate(invalid="ignore", divide="ignore"):
            seen = scipy.special.stdtr(self.df, -distance / np.sqrt(self.variance + self.slope * distance))
            unseen = np.maximum(1 - np.divide(distance, self.room), 0) ** self.items
        return np.where(distance == 0, 1, np.minimum(2 * np.maximum(seen, unseen), 1))


def estimate_mean(x: Floats, design: Design) -> MeanEstimate:
    """The leave-one-cluster-out jackknife within strata, with degrees of freedom from the clusters' weights.

    With neither clusters nor strata it gives s²/n on n - 1 degrees of freedom.
    """
    n = len(x)
    if design.simple:
        mean = float(x.mean())
        if n == 1:
            return MeanEstimate(mean, np.nan, 0, 1)
        return MeanEstimate.of_errors(mean, (x - mean) / np.sqrt(n * (n - 1)), n - 1, n)
    weights, clusters, strata = _layout(n, design)
    mean = float(np.mean(np.bincount(strata, x) / np.bincount(strata)))  # not by the weights: all 1s must give 1
    if clusters.max() == 0:
        return MeanEstimate(mean, np.nan, 0, 1 / float(weights.max()))
    if design.clusters is None:  # Satterthwaite's, for strata of equal variance
        sizes = np.bincount(strata).astype(float)
        df = float(np.sum(1 / sizes) ** 2 / np.sum(1 / (sizes**2 * np.maximum(sizes - 1, 1))))
    else:
        df = effective_count(np.bincount(clusters, weights).astype(float)) - 1
    return MeanEstimate.of_errors(mean, _jackknife(x, weights, clusters, strata), max(df, 1), 1 / float(weights.max()))


def unit_errors(x: Floats, clusters: Codes | None, count: int) -> Floats:
    """Each of `count` clusters' share of the mean's error, or each item's. A lone unit shows none."""
    if clusters is None:
        return np.asarray((x - x.mean()) / np.sqrt(len(x) * max(len(x) - 1, 1)))
    errors, present = np.zeros(count), np.unique(clusters)
    if len(present) > 1:
        errors[present] = _jackknife(x, *_layout(len(x), Design(clusters)))
    return errors


def row_errors(scores: Floats, design: Design) -> tuple[Floats, Floats]:
    """Each row's mean, and its error from each of two or more units: their squares sum to the mean's variance."""
    n = scores.shape[1]
    if design.simple:
        means = scores.mean(axis=1)
        return means, (scores - means[:, None]) / np.sqrt(n * (n - 1))
    layout = _layout(n, design)
    return scores @ layout[0], np.array([_jackknife(row, *layout) for row in scores])


def mean_interval(
    x: Floats, *, design: Design | None = None, bounds: Bounds | None = None, alpha: float = 0.05
) -> Interval:
    """An interval for the mean of item scores `x`, whose repeated samples are already averaged.

    Right-or-wrong scores get Wilson's interval, at the effective sample size if they are clustered. All others get
    `skewed_t_interval`.
    """
    if len(x) == 0:
        return Interval(np.nan, np.nan, np.nan, np.nan)
    design = design or Design()
    estimate = estimate_mean(x, design)
    mean, se = estimate.mean, float(np.sqrt(estimate.variance))
    if (np.isnan(se) and not design.simple) or (bounds is None and np.ptp(x) == 0):
        return Interval(mean, np.nan, np.nan, se)
    if bounds is None or not _suits_wilson(x, design, bounds):
        return skewed_t_interval(estimate, bounds, alpha)
    floor, width = bounds[0], bounds[1] - bounds[0]
    share, size, quantile = min(max((mean - floor) / width, 0), 1), float(len(x)), z_quantile(alpha)
    if design.clusters is not None:
        size, quantile = effective_count(_layout(len(x), design)[0]), float(t_quantile(alpha, estimate.df))
        if (se / width) ** 2 > 1e-30:
            size = min(size, share * (1 - share) / (se / width) ** 2)
        elif np.ptp(x) == 0:
            size = estimate.df + 1  # nothing shows that a cluster's items are independent
    low, high = wilson_interval(share, size, quantile)
    return Interval(mean, min(floor + width * max(low, 0), mean), max(floor + width * min(high, 1), mean), se)


def skewed_t_interval(estimate: MeanEstimate, bounds: Bounds | None, alpha: float, rooms: Bounds = (0, 0)) -> Interval:
    """The t interval, lengthened towards a long tail and, on a known scale, for rare extremes. See `IntervalSide`.

    An unseen item lies at an end of the scale, or `rooms` below or above the mean if that is further.
    """
    mean, se = estimate.mean, float(np.sqrt(estimate.variance))
    floor, ceiling = bounds or (-np.inf, np.inf)
    below, above = (max(mean - floor, 0), max(ceiling - mean, 0)) if bounds else (0, 0)
    ends = []
    for direction, ahead, behind, room in ((-1, below, above, rooms[0]), (1, above, below, rooms[1])):
        side = IntervalSide.of(estimate, direction, max(ahead, room), bounded=bool(bounds))
        if ahead > behind > 0:  # near an end of the scale the variance grows towards the middle, as a proportion's does
            side = replace(side, slope=max(side.slope, estimate.variance * (1 / behind - 1 / ahead)))
        reach = float(side.reach(alpha))
        ends.append(mean + direction * (float(np.fmin(reach, ahead)) if bounds else reach))
    return Interval(mean, min(max(ends[0], floor), mean), max(min(ends[1], ceiling), mean), se)


def unseen_share(units: Any, alpha: float) -> Any:
    """The largest share of a population that so many units all miss, with a chance of alpha / 2."""
    with np.errstate(divide="ignore"):
        return -np.expm1(np.log(alpha / 2) / units)


def heavy_tailed(scores: Floats) -> NDArray[np.bool_]:
    """For each row, in which NaN is absent: is its skewness both large enough to matter and beyond chance?

    Chance is that of normal scores, shared among the rows, so a table of many models raises no more false alarms.
    """
    n = np.count_nonzero(~np.isnan(scores), axis=1).astype(float)
    with np.errstate(invalid="ignore", divide="ignore"):
        centred = np.nan_to_num(scores - (np.nansum(scores, axis=1) / n)[:, None])
        squares = centred * centred
        skewness = np.abs(np.einsum("ij,ij->i", squares, centred)) / squares.sum(axis=1) ** 1.5
        chance = z_quantile(_FALSE_ALARMS / len(scores)) * np.sqrt(6 * (n - 2) / ((n + 1) * (n + 3) * n))
    varies = np.fmax.reduce(scores, axis=1) > np.fmin.reduce(scores, axis=1)
    return np.asarray(varies & (n > 3) & (skewness > np.maximum(chance, _MAX_SKEWNESS)))


def typical_distance(scores: Floats, end: float) -> Floats:
    """Each row's distance from an end of the scale, with each item weighing as much as it could move the mean."""
    distances = np.abs(scores - end)
    distances[np.isnan(distances)] = 0
    return np.asarray(np.einsum("...i,...i", distances, distances) / np.maximum(distances.sum(axis=-1), _TINY))


def effective_count(weights: Floats) -> float:
    """Kish's (sum of w)² / sum of w²: how many units of equal weight these are worth."""
    if not weights.any():
        return 0.0
    scaled = weights / weights.max()
    return float(scaled.sum() ** 2 / (scaled @ scaled))


def wilson_interval(share: float, n: float, quantile: float) -> Bounds:
    """Wilson's (1927) score interval for a proportion."""
    pull = quantile**2 / n
    centre = (share + pull / 2) / (1 + pull)
    reach = quantile * float(np.sqrt(share * (1 - share) / n + pull / (4 * n))) / (1 + pull)
    return centre - reach, centre + reach


def z_quantile(alpha: float) -> float:
    """The two-sided normal critical value."""
    return -NormalDist().inv_cdf(alpha / 2)


def t_quantile(alpha: float, df: Any) -> Any:
    """The two-sided t critical value."""
    return -scipy.special.stdtrit(df, alpha / 2)


def _suits_wilson(x: Floats, design: Design, bounds: Bounds) -> bool:
    """Wilson's interval takes its variance from the mean alone, which overstates it for independent items in strata."""
    stratified = design.strata is not None and design.clusters is None
    return not stratified and bool(np.all((x == bounds[0]) | (x == bounds[1])))


def _layout(n: int, design: Design) -> tuple[Floats, Codes, Codes]:
    strata = np.zeros(n, dtype=np.intp) if design.strata is None else _dense(design.strata)
    sizes = np.bincount(strata)
    clusters = np.arange(n) if design.clusters is None else _dense(design.clusters)
    return 1.0 / (len(sizes) * sizes[strata]), clusters, strata


def _jackknife(x: Floats, weights: Floats, clusters: Codes, strata: Codes) -> Floats:
    count = int(clusters.max()) + 1
    cells, cell_of = np.unique(strata * count + clusters, return_inverse=True)
    cell_stratum = cells // count
    per_stratum = np.bincount(cell_stratum)
    if per_stratum.min() == 1 and len(per_stratum) > 1:
        # A stratum with one cluster shows no spread of its own, so the spread between strata has to count.
        return _jackknife(x, weights, clusters, np.zeros_like(strata))
    stratum_weight = np.bincount(strata, weights)
    residuals = x - (np.bincount(strata, weights * x) / stratum_weight)[strata]
    leverage = np.bincount(cell_of, weights) / stratum_weight[cell_stratum]
    shrink = np.sqrt(1 - 1 / per_stratum)[cell_stratum]
    shifts = shrink * np.bincount(cell_of, weights * residuals) / (1 - leverage)
    return np.asarray(np.bincount(cells % count, shifts))


def _dense(codes: Codes) -> Codes:
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
