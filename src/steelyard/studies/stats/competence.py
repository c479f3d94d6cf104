"""Competence and difficulty that define each other, after RankLLM."""

import numpy as np

from steelyard.stats.means import Floats

_DAMPING, _MAX_STEPS = 0.85, 200


def competence(right: Floats, counts: Floats) -> Floats:
    """The models' shares of a damped walk from a model to an item that it fails, and on to a model that solves it.

    `right` is models by items, in [0, 1]. Each row of `counts` weights the items, and gives one row of the result.
    Items that all solve or none solves say nothing, and are left out. Where NaN marks absent scores, an item's
    credit is shared among its takers, and a model earns on the items that it lacks at the rate that it does on others.
    """
    models = len(right)
    telling = (np.nanmax(right, axis=0) > 0) & (np.nanmin(right, axis=0) < 1)
    right, counts = right[:, telling], counts[:, telling]
    present = (~np.isnan(right)).astype(float)
    right = np.nan_to_num(right)
    wrong, credit = present - right, (right / right.sum(axis=0) * present.mean(axis=0)).T
    failures, total = counts @ wrong.T, counts.sum(axis=1, keepdims=True)
    if not present.all():
        # A failure must not weigh more for coming from a model with fewer items, nor an item less for fewer takers.
        failures *= total / np.maximum(counts @ present.T, 1e-12)
        wrong = wrong / present.mean(axis=0)
    evenly = counts / np.maximum(total, 1e-12)
    shares: Floats = np.full(failures.shape, 1 / models)
    for _ in range(_MAX_STEPS):
        flawless = (shares * (failures == 0)).sum(axis=1, keepdims=True)
        passed_on = counts * (np.divide(shares, failures, out=np.zeros_like(shares), where=failures > 0) @ wrong)
        difficulty = _DAMPING * (passed_on + flawless * evenly) + (1 - _DAMPING) * evenly
        earned = difficulty @ credit
        if not present.all():
            covered = difficulty @ present.T
            earned = np.divide(earned, covered, out=np.full_like(earned, 1 / models), where=covered > 0)
            earned /= earned.sum(axis=1, keepdims=True)
        previous, shares = shares, np.where(total > 0, _DAMPING * earned + (1 - _DAMPING) / models, shares)
        if np.abs(shares - previous).max() < 1e-9:
            break
    return shares


def unseen_credit(right: Floats, shares: Floats, weight: float) -> Floats:
    """The share of all credit that each model would take, in one step, from a further item that it alone solves."""
    failures = (1 - np.nanmean(right, axis=1)) * right.shape[1] - np.sum(np.nanmax(right, axis=0) == 0)
    passed_on = shares * weight / (np.maximum(failures, 0) + weight)
    at_random = weight / (right.shape[1] + weight)
    return np.asarray(_DAMPING * (_DAMPING * (passed_on.sum() - passed_on) + (1 - _DAMPING) * at_random))
