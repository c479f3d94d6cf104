"""Put models that were scored on different items on one scale."""

import numpy as np

from steelyard.stats.means import Codes, Floats


def adjusted_means(scores: Floats, weights: Floats) -> Floats:
    """Each model's mean over all items, allowing for how hard the items that it lacks were for the others.

    It is the least-squares fit of score = model + item to the cells that are present, weighted by item. With
    nothing absent it is the plain mean; for two models, the gap is their mean gap on shared items.
    """
    adjusted, groups = np.full(len(scores), np.nan), linked_groups(scores)
    for group in np.unique(groups):
        members = groups == group
        if (seen := ~np.isnan(rows := scores[members]).all(axis=0)).any():
            adjusted[members] = _fit_model_effects(rows if seen.all() else rows[:, seen], weights[seen])
    return adjusted


def linked_groups(scores: Floats) -> Codes:
    """Label models so that two have one label if a chain of shared items joins them."""
    present, labels = ~np.isnan(scores), np.arange(len(scores))

    def least(values: Codes, axis: int) -> Codes:
        return np.asarray(np.broadcast_to(values, present.shape).min(axis, where=present, initial=len(scores)))

    while not np.array_equal(labels, merged := np.minimum(labels, least(least(labels[:, None], 0), 1))):
        labels = merged[merged]
    return labels


def _fit_model_effects(scores: Floats, weights: Floats) -> Floats:
    present = (~np.isnan(scores)).astype(float)
    filled, takers = np.nan_to_num(scores), present.sum(axis=0)
    item_means = filled.sum(axis=0) / takers
    laplacian = np.diag(present @ weights) - (present * (weights / takers)) @ present.T
    effects = np.linalg.lstsq(laplacian, (present * (filled - item_means)) @ weights, rcond=1e-10)[0]
    return np.asarray(effects + np.average(item_means - effects @ present / takers, weights=weights))
