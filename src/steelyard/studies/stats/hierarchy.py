"""The mean over clusters of similar prompts when the clusters themselves are uncertain, after BHM-ESC."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from steelyard.stats.means import Bounds, Codes, Floats, Interval

_POINTS = 500
_CORRELATIONS = (np.arange(20) + 0.5) / 20


@dataclass(frozen=True)
class ClusterPosterior:
    """The posterior of the mean, and the posterior weight of each partition."""

    estimate: Interval
    weights: Floats


def cluster_vectors(vectors: Floats, similarities: Sequence[float]) -> list[Codes]:
    """Average-linkage clusters of unit vectors, cut at each of these cosine similarities."""
    from scipy.cluster import hierarchy

    if len(vectors) < 2:
        return [np.zeros(len(vectors), dtype=np.intp) for _ in similarities]
    distances, filled = np.empty(len(vectors) * (len(vectors) - 1) // 2), 0
    for start in range(0, len(vectors), 512):
        for offset, row in enumerate(vectors[start : start + 512] @ vectors[start:].T):
            later = row[offset + 1 :]
            distances[filled : filled + len(later)] = np.maximum(1 - later, 0)
            filled += len(later)
    tree = hierarchy.linkage(distances, "average")
    return [hierarchy.fcluster(tree, 1 - similarity + 1e-6, "distance") - 1 for similarity in similarities]


def pooled_mean(x: Floats, cuts: Sequence[Codes], bounds: Bounds | None, alpha: float) -> ClusterPosterior:
    """Each cluster has its own rate, from a shared distribution whose mean is wanted. The `cuts` are equally likely.

    Right-or-wrong scores are beta-binomial, with Jeffreys's prior on the mean; others are normal within and
    between clusters. The correlation within a cluster is uniform. All is summed on a grid, with no sampling.
    """
    if bounds and np.isin(x, bounds).all():
        shares = np.sin((np.arange(_POINTS) + 0.5) * np.pi / (2 * _POINTS)) ** 2
        grid = bounds[0] + shares * (bounds[1] - bounds[0])
        fits = [_beta_binomial((x == bounds[1]).astype(float), cut, shares) for cut in cuts]
    elif np.ptp(x) > 0:
        reach = 12 * x.std() / np.sqrt(min(len(np.unique(cut)) for cut in cuts)) + 2 * x.std()
        grid = x.mean() + reach * np.sinh(np.linspace(-3, 3, 2 * _POINTS)) / np.sinh(3)
        grid = grid[(grid >= bounds[0]) & (grid <= bounds[1])] if bounds else grid
        fits = [_normal(x, cut, grid) + np.log(np.gradient(grid)) for cut in cuts]
    else:
        return ClusterPosterior(Interval(float(x[0]), np.nan, np.nan, np.nan), np.full(len(cuts), 1 / len(cuts)))
    posterior = special.softmax(np.array(fits)).sum(axis=1)
    mass = posterior.sum(axis=0)
    mean = float(mass @ grid)
    low, high = np.interp([alpha / 2, 1 - alpha / 2], mass.cumsum() - mass / 2, grid)
    low, high = (
        end if (x == end).all() else found for found, end in zip((low, high), bounds or (low, high), strict=True)
    )
    se = float(np.sqrt(mass @ (grid - mean) ** 2))
    return ClusterPosterior(Interval(mean, float(low), float(high), se), posterior.sum(axis=1))


def _beta_binomial(x: Floats, cut: Codes, means: Floats) -> Floats:
    sizes, right = np.bincount(cut), np.bincount(cut, x)
    strength = (1 / _CORRELATIONS - 1)[:, None]
    return _rising(strength * means, right) + _rising(strength * (1 - means), sizes - right) - _rising(strength, sizes)


def _rising(start: Floats, counts: Floats | Codes) -> Floats:
    """The sum over `counts` of the log rising factorial."""
    base, total = special.gammaln(start), np.zeros_like(start)
    for count, times in zip(*np.unique(counts[counts > 0], return_counts=True), strict=True):
        total += times * (special.gammaln(start + count) - base)
    return total


def _normal(x: Floats, cut: Codes, means: Floats) -> Floats:
    cut = np.unique(cut, return_inverse=True)[1]
    sizes = np.bincount(cut)
    centres, rho = np.bincount(cut, x) / sizes, _CORRELATIONS[:, None]
    inflation = 1 + (sizes - 1) * rho
    precision = sizes / inflation
    total = precision.sum(axis=1, keepdims=True)
    best = (precision @ centres)[:, None] / total
    between = (precision * (centres - best) ** 2).sum(axis=1, keepdims=True) + total * (means - best) ** 2
    squares = between + np.sum((x - centres[cut]) ** 2) / (1 - rho)
    volume = np.log(inflation).sum(axis=1, keepdims=True) + (len(x) - len(sizes)) * np.log1p(-rho)
    return np.asarray(-volume / 2 - len(x) / 2 * np.log(squares))
