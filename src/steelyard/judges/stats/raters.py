"""What the choice of raters adds to the error of a model's mean rating, and of a difference between two."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from steelyard.stats.adjustment import linked_groups
from steelyard.stats.means import Codes, Floats, MeanEstimate

MIN_RATERS = 5


class Raters:
    """From one row for each rating: its model, rater and sampled unit, its `share` of a reply, and its value.

    Where a model has `many` raters they are a sample of people, and are clusters. Too few cannot stand for others.
    Their severities are then fitted as model + rater and taken out, which compares models only within `groups`
    that shared raters link.
    """

    def __init__(self, count: int, models: Codes, raters: Codes, units: Codes, shares: Floats, values: Floats) -> None:
        def summed(amounts: Any, columns: Codes) -> Any:
            return sparse.csr_array((amounts, (models, columns)), shape=(count, int(columns.max()) + 1))

        replies = np.maximum(np.bincount(models, shares, count), 1)
        residuals = values - (np.bincount(models, shares * values, count) / replies)[models]
        loads = summed(shares, raters)
        self._effective = replies**2 / np.maximum(loads.power(2).sum(axis=1), 1e-9)
        self.many = self._effective >= MIN_RATERS - 0.5  # five people seldom rate quite equal shares

        errors = shares * residuals / replies[models]
        leverage, people = loads[models, raters] / replies[models], np.maximum(np.diff(loads.indptr), 1)
        by_rater = summed(errors * np.sqrt(1 - 1 / people)[models] / np.maximum(1 - leverage, 1e-9), raters)
        by_both = summed(errors, np.unique(raters * (units.max() + 1) + units, return_inverse=True)[1])
        self._by_rater, self._by_both = ((one @ one.T).toarray() for one in (by_rater, by_both))

        totals = np.maximum(np.bincount(raters, shares), 1e-9)
        shared = (loads.multiply(1 / totals) @ loads.T).toarray()
        self.groups = linked_groups(np.where(shared > 0, 1.0, np.nan))
        pooled = (self.groups[:, None] == self.groups) * replies
        pooled /= pooled.sum(axis=1, keepdims=True)
        laplacian, centring = np.diag(shared.sum(axis=1)) - shared, np.eye(count) - pooled
        # Each group's level is free, and is fixed here so that the matrix can be inverted.
        inverse = centring @ np.linalg.inv(laplacian + (pooled > 0)) @ centring.T
        self._shifts = -inverse @ (loads @ (np.bincount(raters, shares * residuals) / totals))
        self._fitting = np.average(residuals**2, weights=shares) * (inverse + (pooled - np.eye(count)) / replies)

    def comparable(self, *rows: int) -> bool:
        return bool(self.many[list(rows)].all() or np.ptp(self.groups[list(rows)]) == 0)

    def allow_for(self, estimate: MeanEstimate, *rows: int) -> list[MeanEstimate]:
        """For one model's mean, or the first of two minus the second. The caller takes the widest result."""
        at, signs = list(rows), np.array([1, -1])[: len(rows)]
        by_rater, by_both, fitting = (
            float(signs @ matrix[np.ix_(at, at)] @ signs) for matrix in (self._by_rater, self._by_both, self._fitting)
        )
        if not self.many[at].all():
            mean = estimate.mean + float(signs @ self._shifts[at])
            return [replace(estimate, mean=mean, variance=estimate.variance + max(fitting, 0))]
        # Clustered both ways (Cameron, Gelbach and Miller 2011), with Satterthwaite's degrees of freedom.
        variance, df = max(estimate.variance + by_rater - by_both, by_rater, 0), float(self._effective[at].min()) - 1
        if not (variance > 0 and estimate.variance > 0):
            return [estimate, replace(estimate, variance=variance, df=df)]
        blend = variance**2 / (estimate.variance**2 / estimate.df + by_rater**2 / df)
        df = float(np.median([blend, df, estimate.df]))
        third_moment = estimate.third_moment * min(variance / estimate.variance, 1)
        return [estimate, replace(estimate, variance=variance, df=df, third_moment=third_moment)]
