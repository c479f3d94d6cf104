"""Classical statistics of a benchmark's items, on a models-by-items matrix in which NaN is absent."""

import math

import numpy as np
from scipy import special

from steelyard.stats.means import Codes, Floats

MIN_MODELS = 5
# Below this, the models' order is too much noise for an item to be said to contradict it.
MIN_RELIABILITY = 0.7
SATURATION_BANDS = {"very low": 0.01, "low": 0.3, "moderate": 0.7, "high": 0.9, "very high": math.inf}


def row_means(scores: Floats) -> Floats:
    """Each row's mean over the cells that are present, or NaN."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(scores, axis=1) / np.count_nonzero(~np.isnan(scores), axis=1))


def saturation_index(best: float, fifth: float, items: int) -> float:
    """How compressed the five leaders are, from 0 to 1. It divides by the root of `items`, so it is no test."""
    noise = (best * (1 - best) + fifth * (1 - fifth)) / math.sqrt(items)
    return math.exp(-((best - fifth) ** 2) / noise) if noise > 0 else float(best == fifth)


def item_rest_correlation(scores: Floats) -> Floats:
    """Over models, each item's correlation with the mean on the other items. NaN where either is constant."""
    present = ~np.isnan(scores)
    filled = np.nan_to_num(scores)
    rest = (filled.sum(axis=1, keepdims=True) - filled) / np.maximum(present.sum(axis=1, keepdims=True) - 1, 1)
    takers = np.maximum(present.sum(axis=0), 1)
    x, y = ((part - (part * present).sum(axis=0) / takers) * present for part in (filled, rest))
    xx, yy, xy = (np.einsum("ij,ij->j", u, v) for u, v in ((x, x), (y, y), (x, y)))
    varied = np.minimum(xx, yy) > 1e-20 * np.abs(filled).max() ** 2
    return np.where(varied, np.clip(xy / np.sqrt(np.where(varied, xx * yy, 1)), -1, 1), np.nan)


def negative_p(correlation: Floats, takers: Codes) -> Floats:
    """The one-sided p value of a correlation this far below zero."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(special.stdtr(takers - 2, correlation * np.sqrt((takers - 2) / (1 - correlation**2))))


def cronbach_alpha(scores: Floats) -> float:
    """The share of the spread between models' means that is not item noise: Cronbach's alpha, cut at 0."""
    centred = scores - row_means(scores.T)
    means, counts = row_means(centred), np.count_nonzero(~np.isnan(scores), axis=1)
    if len(scores) < 2 or counts.min() < 2 or not means.var() > 1e-20:
        return np.nan
    error = np.mean(row_means((centred - means[:, None]) ** 2) / (counts - 1))
    return max(1 - float(error / means.var()), 0.0)


def find_duplicate_items(scores: Floats, chances: Floats) -> list[Codes]:
    """Groups of items with the very same scores, where the fitted `chances` make that too unlikely to be luck."""
    chances = np.clip(chances, 1e-9, 1 - 1e-9)
    surprise = -np.nansum(scores * np.log(chances) + (1 - scores) * np.log1p(-chances), axis=0)
    # Related models err together, which the fit ignores, so the bar is twice that for independent ones.
    bar = 2 * math.log(100 * scores.shape[1])
    groups: dict[bytes, list[int]] = {}
    for item in np.flatnonzero((surprise > bar) & ~np.isnan(item_rest_correlation(scores))):
        groups.setdefault(scores[:, item].tobytes(), []).append(int(item))
    return [np.array(group) for group in groups.values() if len(group) > 1]
