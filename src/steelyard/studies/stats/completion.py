"""Fill the absent cells of a matrix, for the estimators that need every model on every item."""

import numpy as np
from numpy.typing import NDArray

from steelyard.stats.items import row_means
from steelyard.stats.means import Bounds, Floats

_CLEARLY = 4.0  # standard errors, so that chance seldom marks one among hundreds of models


def pseudo_values(scores: Floats, bounds: Bounds | None = None, weights: Floats | None = None) -> Floats:
    """A full matrix whose rows have the means and the sampling variances of `adjusted_means`.

    They linearise the fit of score = model + item, so a model's own residuals count for more the fewer it has, and
    single values can leave the scale. A whole row stays as it is. Shared items must link all the models.
    """
    present = ~np.isnan(scores)
    if present.all():
        return scores
    weights = np.ones(scores.shape[1]) if weights is None else weights
    weights, part = weights / weights.sum(), present / present.sum(axis=0)
    item_means = row_means(scores.T)
    centred = np.nan_to_num(scores - item_means)
    inverse = np.linalg.pinv(np.diag(present @ weights) - (part * weights) @ present.T, rcond=1e-10)
    effects = inverse @ (centred @ weights)
    company = effects @ part
    sway = inverse @ (centred - present * (effects[:, None] - company))
    values = effects[:, None] + item_means - company + sway - part @ weights @ sway
    if bounds:
        values += (np.clip(values @ weights, *bounds) - values @ weights)[:, None]
    return np.where(present.all(axis=1, keepdims=True), scores, values)


def lacks_by_difficulty(scores: Floats) -> NDArray[np.bool_]:
    """The rows whose absent items were clearly harder, or easier, for the other models than those that they have."""
    present = ~np.isnan(scores)
    if present.all():
        return np.zeros(len(scores), dtype=bool)
    centred = np.nan_to_num(scores - pseudo_values(scores).mean(axis=1, keepdims=True))
    ease = (centred.sum(axis=0) - centred) / np.maximum(present.sum(axis=0) - present, 1)
    ease -= ease.mean(axis=1, keepdims=True)
    variance = ease.var(axis=1) * present.sum(axis=1) * (~present).mean(axis=1)
    return np.asarray(np.abs((ease * ~present).sum(axis=1)) > _CLEARLY * np.sqrt(variance) + 1e-9)


def impute_amounts(amounts: Floats, rng: np.random.Generator) -> Floats:
    """Positive amounts, each absent one drawn from that model's own, in proportion to what the item took others."""
    absent = np.isnan(amounts)
    if not absent.any():
        return amounts
    size = np.maximum(row_means((amounts / np.maximum(row_means(amounts), 1e-300)[:, None]).T), 1e-9)
    own = [rng.choice((row / size)[~lacks], len(row)) for row, lacks in zip(amounts, absent, strict=True)]
    return np.where(absent, np.array(own) * size, amounts)


def imputation_inflation(coverage: Floats) -> Floats:
    """The factor by which a mean's error is understated if only this share of its values is observed, not imputed."""
    return np.asarray(np.sqrt(1 / coverage + 1 - coverage))
