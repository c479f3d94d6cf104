"""Bradley-Terry strengths by maximum likelihood, with a tie as half a win for each side."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from steelyard.arena.stats.comparisons import Comparisons, Mask, WinGraph
from steelyard.arena.stats.sandwich import Covariance, Covariances, cluster_covariances, squared_residuals
from steelyard.stats.means import Codes, Floats

_MAX_STEPS = 200
_PRECISION = 1e-9
# A step this long in log-odds is beyond where the quadratic approximation holds.
_MAX_STEP_SIZE = 2.0
_CERTAIN = 30.0


@dataclass(frozen=True)
class BradleyTerryFit:
    """`coefficients` are the strengths, with mean 0 in each component, then those of the features.

    `inverse` is the pseudo-inverse of the information. `penalised` marks models fitted with Firth's (1993)
    correction, because their maximum lies at infinity. `cells` are the votes, merged.
    """

    cells: Comparisons
    graph: WinGraph
    coefficients: Floats
    inverse: Floats
    penalised: Mask

    @property
    def strengths(self) -> Floats:
        return self.coefficients[: self.cells.models]

    def covariances(self, votes: Comparisons, clusterings: Sequence[Codes] = ()) -> Covariances:
        """Sandwich covariances for the `votes` that were fitted. They hold even if the model is false."""
        cells, inverse = self.cells, self.inverse
        p = expit(cells.predict(self.coefficients))
        squares = squared_residuals(cells.y, p, cells.quadratic(inverse), self.penalised[cells.a])
        found = [Covariance.exact(inverse @ cells.gram(cells.times * squares) @ inverse)]
        if clusterings:
            p = expit(votes.predict(self.coefficients))
            found += cluster_covariances(votes, p * (1 - p), votes.rows(votes.y - p), inverse, clusterings)
        return Covariances(found)


def fit(votes: Comparisons) -> BradleyTerryFit:
    """Fit each connected component. Features must not be collinear: see `find_identified_features`."""
    cells = votes.merge_rows()
    graph = WinGraph.of(cells.wins())
    penalised = graph.separated
    coefficients, inverse, converged = maximise(cells, graph.component, penalised)
    if not converged and not penalised.all():  # a feature can separate the votes too
        penalised = np.ones_like(penalised)
        coefficients, inverse, _ = maximise(cells, graph.component, penalised)
    return BradleyTerryFit(cells, graph, coefficients, inverse, penalised)


def maximise(cells: Comparisons, component: Codes, penalised: Mask) -> tuple[Floats, Floats, bool]:
    """Damped Newton steps: the coefficients, the inverse information, and whether they converged."""
    level = _levels(cells, component)
    coefficients: Floats = np.zeros(len(level))
    firth, pace, previous = penalised[cells.a], 1.0, coefficients
    for _ in range(_MAX_STEPS):
        gaps = cells.predict(coefficients)
        p = expit(gaps.clip(-_CERTAIN, _CERTAIN))
        weights, residuals = cells.times * p * (1 - p), cells.times * (cells.y - p)
        inverse = np.linalg.inv(cells.gram(weights) + level) - level
        if firth.any():
            residuals += firth * weights * cells.quadratic(inverse) * (0.5 - p)
        step = inverse @ cells.project(residuals)
        longest = np.abs(step).max()
        if longest < _PRECISION:
            return coefficients + step, inverse, True
        if not firth.all() and np.abs(coefficients).max() > _CERTAIN + cells.models:
            break
        pace = max(pace / 2, 0.05) if step @ previous < -0.5 * (previous @ previous) else min(1.5 * pace, 1)
        coefficients, previous = coefficients + step * min(pace, _MAX_STEP_SIZE / longest), step
    return coefficients, inverse, False


def find_identified_features(votes: Comparisons) -> list[int]:
    """The features that vary apart from the models and from the features before them."""
    size = votes.models
    gram = votes.gram(votes.times) + _levels(votes, WinGraph.of(votes.wins()).component)
    left = gram[size:, size:] - gram[size:, :size] @ np.linalg.solve(gram[:size, :size], gram[:size, size:])
    kept = []
    for feature in range(len(left)):
        if left[feature, feature] > 1e-8 * gram[size + feature, size + feature]:
            kept.append(feature)
            left = left - np.outer(left[feature], left[feature]) / left[feature, feature]
    return kept


def _levels(votes: Comparisons, component: Codes) -> Floats:
    """The projection onto each component's mean strength, which votes do not determine."""
    together = component[:, None] == component
    return np.pad(together / together.sum(axis=1), (0, votes.features.shape[1]))
