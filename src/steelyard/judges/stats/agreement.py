"""How far two sides' ratings agree, with intervals from resampling whole clusters."""

from collections.abc import Mapping

import numpy as np
from scipy import sparse, special

from steelyard.stats.means import Codes, Floats, Interval, t_quantile

DRAWS, MIN_DRAWS = 1000, 200
_CELLS_AT_ONCE = 2_000_000


def agreement(
    x: Floats, y: Floats, clusters: Codes, weights: Floats | None = None, *, alpha: float = 0.05
) -> dict[str, Interval]:
    """Accuracy, Cohen's kappa, Krippendorff's alpha and correlations of paired ratings. What is undefined is NaN.

    For Krippendorff's alpha among m raters, pass each two of a unit's ratings once, with the weight 1/(m - 1).
    Where `y` holds only whole numbers, the figures that need categories round `x`. Intervals are percentiles.
    """
    # Resamples cannot show a kind of pair that the sample missed, so each also gets a random weight of the four
    # extreme pairs. On two categories that is Jeffreys's prior, and it fades as the categories multiply.
    levels = np.unique([x, y])
    corners = np.add.outer(levels[[0, -1]], 1j * levels[[0, -1]]).ravel()
    pairs, cell_of = np.unique(np.append(x + 1j * y, corners), return_inverse=True)
    cell_of, made_up = cell_of[: len(x)], np.unique(cell_of[len(x) :])
    units = np.unique(clusters, return_inverse=True)[1]
    count = int(units.max()) + 1
    table = sparse.csr_array((np.ones(len(x)) if weights is None else weights, (cell_of, units)), (len(pairs), count))
    cells = _Cells(pairs.real, pairs.imag, whole_numbers=bool(np.all(y == np.round(y))))
    whole = cells.figures(table @ np.ones((count, 1)))
    rng, size = np.random.default_rng(0), max(_CELLS_AT_ONCE // max(len(pairs), count), 1)
    # Very large tables have narrow intervals, whose ends need fewer draws.
    parts, total = [], min(max(5 * size, MIN_DRAWS), DRAWS)
    for start in range(0, total, size):
        draws = min(size, total - start)
        picks = rng.integers(count, size=(count, draws)) * draws + np.arange(draws)
        resampled = table @ np.bincount(picks.ravel(), minlength=count * draws).reshape(count, draws)
        resampled[made_up] += rng.gamma(1 / len(levels), size=(len(made_up), draws))
        parts.append(cells.figures(resampled))
    return {
        name: _interval(float(value[0]), np.concatenate([part[name] for part in parts]), count, alpha)
        for name, value in whole.items()
    }


def _interval(value: float, draws: Floats, clusters: int, alpha: float) -> Interval:
    total, draws = len(draws), draws[np.isfinite(draws)]
    if clusters < 2 or not np.isfinite(value) or len(draws) < total / 2:
        return Interval(value if np.isfinite(value) else np.nan, np.nan, np.nan, np.nan)
    # Percentiles of few clusters are too narrow by the ratio of z to t, so they are taken further out.
    tail = special.ndtr(-t_quantile(alpha, clusters - 1) * np.sqrt(clusters / (clusters - 1)))
    low, high = np.quantile(draws, [tail, 1 - tail]).tolist()
    return Interval(value, min(low, value), max(high, value), float(draws.std()))


class _Cells:
    """The distinct pairs of ratings. Every figure is a function of their weights, one column for each draw."""

    def __init__(self, x: Floats, y: Floats, *, whole_numbers: bool) -> None:
        self._x, self._y = x[:, None], y[:, None]
        self._rounded = np.floor(self._x + 0.5) if whole_numbers else self._x
        self._levels = _indicators(x, y)
        self._categories = _indicators(self._rounded[:, 0], y)

    def figures(self, w: Floats) -> Mapping[str, Floats]:
        n = 2 * w.sum(axis=0)
        w = 2 * w / n
        same = (w * (self._rounded == self._y)).sum(axis=0)
        first, second = (side @ w for side in self._categories)
        chance, pooled = (first * second).sum(axis=0), (((first + second) / 2) ** 2).sum(axis=0)
        of_x, of_y = self._levels
        share_x, share_y = of_x @ w, of_y @ w
        ranks = _midranks(share_x + share_y)
        gap, mean_gap, var_x, var_y = _moments(self._rounded, self._y, w)
        return {
            "accuracy": same,
            "kappa": _ratio(same - chance, 1 - chance),
            "kappa_quadratic": 1 - _ratio(gap, var_x + var_y + mean_gap),
            "alpha_nominal": 1 - (n - 1) / n * _ratio(1 - same, 1 - pooled),
            "alpha_ordinal": _interval_alpha(of_x.T @ ranks, of_y.T @ ranks, w, n),
            "alpha_interval": _interval_alpha(self._x, self._y, w, n),
            "pearson": _correlation(self._x, self._y, w),
            "spearman": _correlation(of_x.T @ _midranks(share_x), of_y.T @ _midranks(share_y), w),
        }


def _indicators(x: Floats, y: Floats) -> list[sparse.csr_array]:
    """For each side, a levels-by-cells matrix over the levels that either side uses."""
    levels, codes = np.unique([x, y], return_inverse=True)
    shape, cells = (len(levels), len(x)), np.arange(len(x))
    return [sparse.csr_array((np.ones(len(x)), (side, cells)), shape) for side in codes.reshape(2, -1)]


def _midranks(shares: Floats) -> Floats:
    return np.cumsum(shares, axis=0) - shares / 2


def _moments(x: Floats, y: Floats, w: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """The mean squared gap, the squared gap of the means, and the two variances."""

    def mean(values: Floats) -> Floats:
        return values[:, 0] @ w if values.shape[1] == 1 else np.einsum("ij,ij->j", values, w)

    x, y = x - y[0], y - y[0]
    mean_x, mean_y = mean(x), mean(y)
    return mean((x - y) ** 2), (mean_x - mean_y) ** 2, mean(x * x) - mean_x**2, mean(y * y) - mean_y**2


def _interval_alpha(x: Floats, y: Floats, w: Floats, n: Floats) -> Floats:
    gap, mean_gap, var_x, var_y = _moments(x, y, w)
    return 1 - (n - 1) / n * _ratio(gap, var_x + var_y + mean_gap / 2)


def _correlation(x: Floats, y: Floats, w: Floats) -> Floats:
    gap, mean_gap, var_x, var_y = _moments(x, y, w)
    scale = np.where(np.minimum(var_x, var_y) > 1e-12, np.sqrt(np.abs(var_x * var_y)), 0)
    return np.clip(_ratio((var_x + var_y + mean_gap - gap) / 2, scale), -1, 1)


def _ratio(top: Floats, bottom: Floats) -> Floats:
    return top / np.where(bottom > 1e-12, bottom, np.nan)
