"""Put models that were scored on different items on one scale."""

import numpy as np

from steelyard.stats.means import Codes, Floats


def adjusted_means(scores: Floats, weights: Floats) -> Floats:
    """Each model's mean over all items, allowing for how hard the items that it lacks were for the others.

    It is the least-squares fit of score = model + item to the cells that are present, weighted by item. With
    nothing absent it is the plain mean; for two models, the gap is their mean gap on shared items.
    """
    present = (~np.isnan(scores)).astype(float)
    filled = np.nan_to_num(scores)
    takers = np.maximum(present.sum(axis=0), 1)
    item_means = filled.sum(axis=0) / takers
    laplacian = np.diag(present @ weights) - (present * (weights / takers)) @ present.T
    effects = np.linalg.lstsq(laplacian, (present * (filled - item_means)) @ weights, rcond=1e-10)[0]
    ease = item_means - effects @ present / takers
    adjusted = np.full(len(scores), np.nan)
    groups = linked_groups(scores)
    for group in np.unique(groups):
        members = groups == group
        if (seen := present[members].any(axis=0)).any():
            adjusted[members] = effects[members] + np.average(ease[seen], weights=weights[seen])
    return adjusted


def linked_groups(scores: Floats) -> Codes:
    """Label models so that two have one label if a chain of shared items joins them."""
    present = (~np.isnan(scores)).astype(np.float32)
    linked = (present @ present.T > 0) | np.eye(len(scores), dtype=bool)
    labels = np.arange(len(scores))
    while not np.array_equal(labels, merged := np.where(linked, labels, len(scores)).min(axis=1)):
        labels = merged
    return labels
