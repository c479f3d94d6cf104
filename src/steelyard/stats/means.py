"""The mean of item scores, with an interval for the wider population of such items."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import special

Floats: TypeAlias = NDArray[np.floating[Any]]
Codes: TypeAlias = NDArray[np.integer[Any]]
Bounds: TypeAlias = tuple[float, float]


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
class Spread:
    """A mean and its sampling variance, which is NaN where there is only one unit."""

    mean: float
    variance: float
    df: float
    effective_items: float


@dataclass(frozen=True)
class Interval:
    """An estimate with its bounds. What cannot be estimated is NaN."""

    mean: float
    low: float
    high: float
    se: float


def spread(x: Floats, design: Design) -> Spread:
    """The leave-one-cluster-out jackknife within strata, with degrees of freedom from the clusters' weights.

    With neither clusters nor strata it gives s²/n on n - 1 degrees of freedom.
    """
    n = len(x)
    if design.simple:
        return Spread(float(x.mean()), float(x.var(ddof=1)) / n if n > 1 else np.nan, n - 1, n)
    weights, clusters, strata = _layout(n, design)
    mean = float(np.mean(np.bincount(strata, x) / np.bincount(strata)))  # not by the weights: all 1s must give 1
    effective_items = float(1 / (weights @ weights))
    if clusters.max() == 0:
        return Spread(mean, np.nan, 0, effective_items)
    variance = float(np.sum(_jackknife(x, weights, clusters, strata) ** 2))
    return Spread(mean, variance, max(1 / float(np.sum(np.bincount(clusters, weights) ** 2)) - 1, 1), effective_items)


def row_errors(scores: Floats, design: Design) -> tuple[Floats, Floats]:
    """Each row's mean, and its error from each of two or more units: their squares sum to `spread`'s variance."""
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

    Right-or-wrong scores get Wilson's interval. Other bounded scores get a normal interval after z²/2 of
    weight is added at each bound, which allows for rare extremes that the sample missed. Clusters and
    strata get Wilson's at the effective sample size, with a t quantile. Unbounded scores get a t interval.
    """
    if len(x) == 0:
        return Interval(np.nan, np.nan, np.nan, np.nan)
    design = design or Design()
    estimate = spread(x, design)
    mean, se = estimate.mean, float(np.sqrt(estimate.variance))
    if np.isnan(se) and (bounds is None or not design.simple):
        return Interval(mean, np.nan, np.nan, se)
    if bounds is None:
        reach = float(t_quantile(alpha, estimate.df)) * se if np.ptp(x) > 0 else np.nan
        return Interval(mean, mean - reach, mean + reach, se)
    floor, width = bounds[0], bounds[1] - bounds[0]
    low, high = _unit_interval((x - floor) / width, estimate, design, bounds, alpha)
    return Interval(mean, min(floor + width * max(low, 0), mean), max(floor + width * min(high, 1), mean), se)


def wilson(share: float, n: float, quantile: float) -> Bounds:
    """Wilson's (1927) score interval for a proportion."""
    pull = quantile**2 / n
    centre = (share + pull / 2) / (1 + pull)
    reach = quantile * float(np.sqrt(share * (1 - share) / n + pull / (4 * n))) / (1 + pull)
    return centre - reach, centre + reach


def z_quantile(alpha: float) -> float:
    """The two-sided normal critical value."""
    return float(-special.ndtri(alpha / 2))


def t_quantile(alpha: float, df: Any) -> Any:
    """The two-sided t critical value."""
    return -special.stdtrit(df, alpha / 2)


def _unit_interval(unit: Floats, estimate: Spread, design: Design, bounds: Bounds, alpha: float) -> Bounds:
    n, z, width = len(unit), z_quantile(alpha), bounds[1] - bounds[0]
    share = min(max((estimate.mean - bounds[0]) / width, 0), 1)
    if not design.simple:
        variance, size = estimate.variance / width**2, estimate.effective_items
        if variance > 1e-30:
            size = min(size, share * (1 - share) / variance)
        elif design.clusters is not None and share * (1 - share) < 1e-12:
            size = estimate.df + 1  # all alike: nothing shows that a cluster's items are independent
        return wilson(share, size, float(t_quantile(alpha, estimate.df)))
    if np.all((unit == 0) | (unit == 1)):
        return wilson(share, n, z)
    padded = n + z**2
    centre = (float(unit.sum()) + z**2 / 2) / padded
    reach = z * float(np.sqrt(((unit @ unit + z**2 / 2) / padded - centre**2) / padded))
    return centre - reach, centre + reach


def _layout(n: int, design: Design) -> tuple[Floats, Codes, Codes]:
    strata = np.zeros(n, dtype=np.intp) if design.strata is None else _dense(design.strata)
    sizes = np.bincount(strata)
    return (
        1.0 / (len(sizes) * sizes[strata]),
        np.arange(n) if design.clusters is None else _dense(design.clusters),
        strata,
    )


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
