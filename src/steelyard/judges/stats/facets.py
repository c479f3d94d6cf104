"""Fit a many-facet Rasch model to human ratings, and place systems on its scale from any rater's ratings."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse, special

from steelyard.stats.means import Codes, Floats

PRIOR_SD = 3.0
MAX_CATEGORIES = 11


@dataclass(frozen=True)
class SystemLevels:
    """Each system's level, and each cluster's share of its error, as a clusters-by-systems array."""

    levels: Floats
    influence: Floats

    def gaps(self) -> Floats:
        a, b = np.triu_indices(len(self.levels), 1)
        return self.levels[a] - self.levels[b]

    def p_values(self) -> Floats:
        """Two-sided tests of every gap, with errors clustered as the influence is."""
        count, (a, b) = len(self.influence), np.triu_indices(len(self.levels), 1)
        if count < 2:
            return np.ones(len(a))
        cov = self.influence.T @ self.influence * count / (count - 1)
        variance = cov[a, a] + cov[b, b] - 2 * cov[a, b]
        p: Floats = 2 * special.stdtr(count - 1, -np.abs(self.gaps()) / np.sqrt(np.maximum(variance, 1e-12)))
        # With no spread at all, the evidence is one agreeing sign for each cluster.
        return np.maximum(p, np.where(variance < 1e-12, 2.0 ** (1 - count), 0))


@dataclass(frozen=True)
class RaschFit:
    """`difficulty` is by item. `severity`, `infit` and `outfit` are by rater; a fit near 1 is as the model expects."""

    systems: SystemLevels
    difficulty: Floats
    severity: Floats
    infit: Floats
    outfit: Floats


def categories(values: Floats) -> Codes:
    """Ordered codes from 0. Ratings with many distinct values are cut at their quantiles."""
    levels, codes = np.unique(values, return_inverse=True)
    if len(levels) <= MAX_CATEGORIES:
        return codes
    cuts = np.quantile(values, np.arange(1, MAX_CATEGORIES) / MAX_CATEGORIES)
    cut = np.searchsorted(cuts, values, "left") + np.searchsorted(cuts, values, "right")
    return np.unique(cut, return_inverse=True)[1]


def fit_rasch(y: Codes, systems: Codes, items: Codes, raters: Codes, clusters: Codes) -> RaschFit:
    """Fit P(y <= k) = sigmoid(c_k - (level - difficulty - severity)) with normal priors, by Newton's method.

    All codes are dense from 0, `y` has at least two values, and items lie within clusters. Errors are a sandwich,
    since the model leaves out that a system may suit some items better than others.
    """
    cuts = int(y.max())
    starts = np.cumsum([0, cuts, systems.max() + 1, raters.max() + 1, items.max() + 1])
    shared = starts[3]
    rows, signs = np.repeat(np.arange(len(y)), 4), np.tile([1.0, -1, 1, 1], len(y))

    def design(cut: Codes) -> Any:
        columns = np.column_stack([cut, systems, raters, items]) + starts[:4]
        return sparse.csr_array((signs, (rows, columns.ravel())), (len(y), starts[4]))

    upper, lower = design(np.minimum(y, cuts - 1)), design(np.maximum(y - 1, 0))
    precision = np.where(np.arange(starts[4]) < cuts, 1e-4, PRIOR_SD**-2)

    def state(x: Floats) -> tuple[float, Floats, Floats]:
        high, low = np.where(y < cuts, special.expit(upper @ x), 1), np.where(y > 0, special.expit(lower @ x), 0)
        return float(np.log(np.maximum(high - low, 1e-300)).sum() - precision @ x**2 / 2), high, low

    x = np.zeros(starts[4])
    x[:cuts] = special.logit(np.cumsum(np.bincount(y))[:-1] / len(y))
    fit, high, low = state(x)
    for _ in range(60):
        scores, information = _derivatives(upper, lower, high, low, precision)
        # Items touch one another nowhere, so they are solved out and only the other facets need a dense solve.
        own, between = information.diagonal()[shared:], information[:shared, shared:]
        reduced = (information[:shared, :shared] - between.multiply(1 / own) @ between.T).toarray()
        gradient = scores.sum(axis=0) - precision * x
        first = np.linalg.solve(reduced, gradient[:shared] - between @ (gradient[shared:] / own))
        step = np.concatenate([first, (gradient[shared:] - between.T @ first) / own])
        if gradient @ step < 1e-6:
            break
        while (tried := state(x + step))[0] < fit:
            step /= 2
        x, (fit, high, low) = x + step, tried
    by_cluster = sparse.csr_array((np.ones(len(y)), (clusters, np.arange(len(y))))) @ scores[:, :shared]
    levels, severity, difficulty = np.split(x, starts[1:4])[1:]
    influence = by_cluster @ np.linalg.inv(reduced)[:, cuts : starts[2]]
    fits = _infit_and_outfit(y, levels[systems] - severity[raters] - difficulty[items], x[:cuts], raters)
    return RaschFit(SystemLevels(levels - levels.mean(), influence), difficulty, severity - severity.mean(), *fits)


def place_systems(y: Codes, systems: Codes, offsets: Floats, levels: Floats, clusters: Codes) -> SystemLevels:
    """Place each system on the scale from one rater's ratings, with thresholds linked on the other systems alone.

    `offsets` is what each rating's item and rater add to the system's level. The rater's own thresholds absorb
    leniency and a squeezed scale, and leaving the system out keeps them from absorbing a bias toward it.
    """
    count, above = len(levels), (y[:, None] > np.arange(y.max())).astype(float)
    where = levels[systems] + offsets
    placed, influence = np.empty(count), np.zeros((int(clusters.max()) + 1, count))
    common = _solve(where[:, None], above, np.zeros(above.shape[1]))
    for system in range(count):
        own = systems == system
        shifts = _solve(where[~own, None], above[~own], common)
        steps = (where[own, None] + shifts).reshape(-1, 1)
        move = _solve(steps, above[own].reshape(-1, 1), np.zeros(1))[0]
        chance = special.expit(steps + move).reshape(-1, above.shape[1])
        shares = (above[own] - chance).sum(axis=1) / max(float((chance * (1 - chance)).sum()), 0.25)
        influence[:, system] = np.bincount(clusters[own], shares, len(influence))
        # A move away from the other systems is count / (count - 1) times the move away from the mean of all.
        placed[system] = levels[system] + move * (count - 1) / count
    return SystemLevels(placed - placed.mean(), influence)


def fidelity(judged: Floats, human: Floats) -> float:
    """1 for the human margins exactly, 0 for calling all systems equal, and below 0 for worse (nSMF)."""
    scale = float(human @ human)
    return 1 - float(np.sum((judged - human) ** 2)) / scale if scale > 1e-12 else np.nan


def _derivatives(upper: Any, lower: Any, high: Floats, low: Floats, precision: Floats) -> tuple[Any, Any]:
    """Each rating's score vector, and the information matrix."""
    chance = np.maximum(high - low, 1e-300)
    up, down = high * (1 - high) / chance, low * (1 - low) / chance
    scores = (upper.multiply(up[:, None]) - lower.multiply(down[:, None])).tocsr()
    bends = lower.T @ lower.multiply((down * (1 - 2 * low))[:, None])
    bends -= upper.T @ upper.multiply((up * (1 - 2 * high))[:, None])
    return scores, (scores.T @ scores + bends + sparse.diags_array(precision)).tocsr()


def _solve(logits: Floats, above: Floats, start: Floats) -> Floats:
    """For each column, the shift at which the expected count is the one seen. Half a count keeps it finite."""
    wanted, shift = (above.sum(axis=0) + 0.5) * len(above) / (len(above) + 1), start.copy()
    for _ in range(60):
        chance = special.expit(logits + shift)
        step = (wanted - chance.sum(axis=0)) / np.maximum((chance * (1 - chance)).sum(axis=0), 1e-9)
        shift += np.clip(step, -1, 1)
        if np.abs(step).max() < 1e-3:
            break
    return shift


def _infit_and_outfit(y: Codes, where: Floats, cuts: Floats, raters: Codes) -> tuple[Floats, Floats]:
    above = special.expit(where[:, None] - cuts)
    mean = above.sum(axis=1)
    variance = np.maximum(above @ (2 * np.arange(len(cuts)) + 1) - mean**2, 1e-9)
    squares = (y - mean) ** 2
    infit = np.bincount(raters, squares) / np.bincount(raters, variance)
    return infit, np.bincount(raters, squares / variance) / np.bincount(raters)
