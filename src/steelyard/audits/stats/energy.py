"""The energy distance between two paired samples of vectors."""

import numpy as np

from steelyard.audits.stats.contrasts import EffectSize
from steelyard.stats.means import Codes, Floats, t_quantile

_MAX_SWAPS, _BATCH, _ENOUGH = 10_000, 500, 20


def energy_gap(x: Floats, y: Floats, *, clusters: Codes | None = None, alpha: float = 0.05) -> EffectSize:
    """2 E|X - Y| - E|X - X'| - E|Y - Y'| (Székely and Rizzo), over pairs of different clusters, so it is unbiased.

    Row i of `x` and of `y` belong to one item. Features are scaled by their pooled spread. The test swaps x and y
    within clusters; the interval is that of a U-statistic. Time and memory grow with the square of the rows.
    """
    from scipy.spatial.distance import cdist

    groups = np.unique(np.arange(len(x)) if clusters is None else clusters, return_inverse=True)[1]
    if len(x) == 0 or (count := int(groups.max()) + 1) < 3:
        return EffectSize(len(x))
    scale = np.vstack([x, y]).std(axis=0)
    x, y = (side / np.where(scale > 1e-12, scale, 1) for side in (x, y))
    apart, between = groups[:, None] != groups, cdist(x, y)
    across, within = (between + between.T) * apart, (cdist(x, x) + cdist(y, y)) * apart
    kernel, pairs = (_by_cluster(part, groups, count) for part in (across - within, apart))
    effect = float(kernel.sum() / pairs.sum())
    influence = 2 * (kernel.sum(axis=1) - effect * pairs.sum(axis=1)) / pairs.sum()
    reach = float(t_quantile(alpha, count - 1) * np.sqrt(influence @ influence * count * (count - 1)) / (count - 2))
    rates = float(across.sum() / pairs.sum()), float(within.sum() / pairs.sum())
    return EffectSize(len(x), *rates, effect, effect - reach, effect + reach, _swap_test(kernel))


def _by_cluster(matrix: Floats, groups: Codes, count: int) -> Floats:
    cells = groups[:, None] * count + groups
    return np.bincount(cells.ravel(), matrix.ravel(), count * count).astype(float).reshape(count, count)


def _swap_test(kernel: Floats) -> float:
    """Besag and Clifford's (1991) sequential test, which stops once a large p is plain."""
    rng, seen, reached = np.random.default_rng(0), kernel.sum() - 1e-9 * np.abs(kernel).sum(), list[int]()
    for start in range(0, _MAX_SWAPS, _BATCH):
        signs = rng.choice((-1.0, 1.0), (_BATCH, len(kernel)))
        reached += (start + 1 + np.flatnonzero(((signs @ kernel) * signs).sum(axis=1) >= seen)).tolist()
        if len(reached) >= _ENOUGH:
            return _ENOUGH / reached[_ENOUGH - 1]
    return (len(reached) + 1) / (_MAX_SWAPS + 1)
