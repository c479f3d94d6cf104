"""Pairwise votes as arrays, with sparse products of their design matrix and the graph of who beat whom."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, connected_components

from steelyard.stats.means import Codes, Floats

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Comparisons:
    """Votes among `models` models. `y` is 1 where `a` won, 0 where `b` won and 0.5 for a tie.

    A row of the design has +1 for `a`, -1 for `b`, then its `features`. It stands for `times` votes.
    """

    models: int
    a: Codes
    b: Codes
    y: Floats
    times: Floats
    features: Floats

    @classmethod
    def of(cls, models: int, a: Codes, b: Codes, y: Floats, features: Floats | None = None) -> Self:
        return cls(models, a, b, y, np.ones(len(y)), np.empty((len(y), 0)) if features is None else features)

    def select(self, rows: Mask | Codes) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in ("a", "b", "y", "times", "features")})

    def without_features(self) -> Self:
        return replace(self, features=self.features[:, :0])

    def merge_rows(self) -> Self:
        """The same wins, ties and losses in as few rows as possible."""
        size = self.models
        if self.features.size or len(self.y) < size * size:
            return self
        tally = np.bincount((self.a * size + self.b) * 3 + (2 * self.y).astype(np.int8), self.times).astype(float)
        cells = np.flatnonzero(tally)
        pair, outcome = np.divmod(cells, 3)
        return type(self)(size, pair // size, pair % size, outcome / 2, tally[cells], np.empty((len(cells), 0)))

    def per_model(self, of_a: Floats, of_b: Floats) -> Floats:
        total = np.bincount(self.a, of_a, self.models) + np.bincount(self.b, of_b, self.models)
        return total.astype(float)

    def per_pair(self, values: Floats) -> Floats:
        """Sums by (`a`, `b`), as a matrix."""
        size = self.models
        return np.bincount(self.a * size + self.b, values, size * size).reshape(size, size).astype(float)

    def wins(self) -> Floats:
        """How often each row's model beat each column's, with a tie as half."""
        return self.per_pair(self.times * self.y) + self.per_pair(self.times * (1 - self.y)).T

    def predict(self, coefficients: Floats) -> Floats:
        """X b."""
        return coefficients[self.a] - coefficients[self.b] + self.features @ coefficients[self.models :]

    def project(self, values: Floats) -> Floats:
        """X' v."""
        return np.concatenate([self.per_model(values, -values), values @ self.features])

    def gram(self, weights: Floats) -> Floats:
        """X' W X."""
        size, width = self.models, self.models + self.features.shape[1]
        gram = np.empty((width, width))
        gram[:size, :size] = laplacian(self.per_pair(weights))
        for place, feature in enumerate(self.features.T, size):
            gram[place] = gram[:, place] = self.project(weights * feature)
        return gram

    def quadratic(self, matrix: Floats) -> Floats:
        """x' M x for each row."""
        size = self.models
        result = gap_variances(matrix[:size, :size])[self.a, self.b]
        if self.features.size:
            across = 2 * (matrix[self.a, size:] - matrix[self.b, size:]) + self.features @ matrix[size:, size:]
            result += (across * self.features).sum(axis=1)
        return result

    def rows(self, values: Floats) -> Any:
        """diag(v) X, as a sparse matrix."""
        extra = np.broadcast_to(self.models + np.arange(self.features.shape[1]), self.features.shape)
        columns = np.column_stack([self.a, self.b, extra])
        data = np.column_stack([values, -values, self.features * values[:, None]])
        starts = np.arange(len(values) + 1) * columns.shape[1]
        shape = (len(values), self.models + extra.shape[1])
        return sparse.csr_array((data.ravel(), columns.ravel(), starts), shape=shape)


def compact(codes: Codes) -> tuple[Codes, Codes]:
    """The distinct codes in order, and each code's place among them. Small codes need no sorting."""
    if codes.max() > 8 * len(codes):
        return np.unique(codes, return_inverse=True)
    present = np.zeros(codes.max() + 1, bool)
    present[codes] = True
    return np.flatnonzero(present), (np.cumsum(present, dtype=np.int32) - 1)[codes].astype(np.int64)


def laplacian(weights: Floats) -> Floats:
    """The Fisher information about strengths, from a matrix with a weight for each ordered pair."""
    both = weights + weights.T
    return np.asarray(np.diag(both.sum(axis=1)) - both)


def gap_variances(covariance: Floats) -> Floats:
    """The variance of each difference."""
    own = np.diag(covariance)
    return np.asarray(np.maximum(own[:, None] + own - 2 * covariance, 0))


@dataclass(frozen=True)
class WinGraph:
    """The graph of who beat whom, which decides whether Bradley-Terry strengths are finite (Ford 1957).

    Models of different `component`s, which are numbered from the largest, have no chain of votes between them.
    A `tier` is strongly connected. Every vote between two tiers went the same way, so their gap has no bound.
    `open_above` and `open_below` mark the models that could be any distance from the rest.
    """

    component: Codes
    tier: Codes
    open_above: Mask
    open_below: Mask

    @classmethod
    def of(cls, wins: Floats) -> Self:
        beat = sparse.csr_array(wins > 0)
        _, found = connected_components(beat, connection="weak")
        component = np.argsort(np.argsort(-np.bincount(found), kind="stable"))[found]
        _, tier = connected_components(beat, connection="strong")
        across = (wins > 0) & (tier[:, None] != tier)
        above, below = ~np.isin(tier, tier[across.any(axis=0)]), ~np.isin(tier, tier[across.any(axis=1)])
        for part in range(component.max() + 1):
            members = component == part
            sizes = np.bincount(tier[members])
            if sizes.max() == members.sum():
                above[members] = below[members] = False
            elif (sizes == sizes.max()).sum() == 1:  # the largest tier is the fixed point
                core = int(np.flatnonzero(tier == sizes.argmax())[0])
                above[members], below[members] = ~_reached(beat, core)[members], ~_reached(beat.T, core)[members]
        return cls(component, tier, above, below)

    @property
    def separated(self) -> Mask:
        """The models of components that have several tiers."""
        return np.isin(self.component, self.component[self.open_above | self.open_below])


def _reached(edges: Any, start: int) -> Mask:
    return np.isin(np.arange(edges.shape[0]), breadth_first_order(edges, start, return_predecessors=False))
