"""What a subset of a benchmark's items can resolve, and how to choose a good one."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from steelyard.stats.items import row_means
from steelyard.stats.means import Codes, Floats

AGREEMENT = 0.8
_MAX_PAIRS, _DRAWS, _FOLDS = 10_000, 200, 5


@dataclass(frozen=True)
class HeldOut:
    """On models that took no part in the choice: the share of pairs kept in order, and the mean error of a score.

    `p` is the share of random subsets that keep the order at least as well, and `p_error` the same for the error.
    """

    agreement: float
    random_agreement: float
    error: float
    random_error: float
    p: float
    p_error: float


def resampled_mdad(scores: Floats, sizes: list[int], bucket: float, rng: np.random.Generator) -> list[float]:
    """For each size, the first bucket of full-benchmark gaps whose pairs random subsets order rightly 80% of the time.

    A tie counts as half. NaN where no bucket gets there.
    """
    a, b = _some_pairs(len(scores), rng)
    full = row_means(scores)
    gaps = full[a] - full[b]
    buckets, bucket_of = np.unique(np.rint(np.abs(gaps) / bucket), return_inverse=True)
    found = []
    for size in sizes:
        means = _subset_means(scores, _random_subsets(scores.shape[1], size, rng))
        agreement = np.bincount(bucket_of, _agreement(means, gaps, a, b).mean(axis=1)) / np.bincount(bucket_of)
        reliable = buckets[(agreement >= AGREEMENT) & (buckets > 0)]
        found.append(float(reliable[0] * bucket) if len(reliable) else np.nan)
    return found


def normal_mdad(deviation: float, size: int, total: int) -> float:
    """The same gap by the normal approximation, from the deviation of per-item differences."""
    return float(special.ndtri(AGREEMENT) * deviation * np.sqrt(1 / size - 1 / total))


def choose_items(scores: Floats, size: int, rng: np.random.Generator) -> Codes:
    """One item from each of `size` equal bands of difficulty: that which best keeps the models' full means."""
    by_item = scores.T - row_means(scores)
    ease = np.nan_to_num(row_means(by_item))
    by_item = np.where(np.isnan(by_item), ease[:, None], by_item)
    shuffled = rng.permutation(len(ease))
    bands = np.split(shuffled[np.argsort(ease[shuffled], kind="stable")], np.arange(1, size) * len(ease) // size)
    centres = np.array([by_item[band].mean(axis=0) for band in bands])
    error, chosen = centres.sum(axis=0), []
    for band in rng.permutation(size):
        errors = error + by_item[bands[band]] - centres[band]
        best = np.argmin((errors**2).sum(axis=1))
        error = errors[best]
        chosen.append(bands[band][best])
    return np.sort(chosen)


def check_choice(scores: Floats, size: int, rng: np.random.Generator) -> HeldOut:
    """Cross-validate `choose_items` over models, against random subsets of the same size."""
    full, folds = row_means(scores), min(_FOLDS, len(scores) // 3)
    random = _random_subsets(scores.shape[1], size, rng)
    agreement, error = [], []
    for held in np.array_split(rng.permutation(len(scores)), folds):
        chosen = choose_items(np.delete(scores, held, axis=0), size, rng)
        means = _subset_means(scores[held], np.vstack([chosen, random]))
        a, b = _some_pairs(len(held), rng)
        agreement.append(_agreement(means, full[held][a] - full[held][b], a, b).mean(axis=0))
        error.append(row_means(np.abs(means - full[held, None]).T))
    kept, off = np.mean(agreement, axis=0), np.mean(error, axis=0)
    figures = kept[0], kept[1:].mean(), off[0], off[1:].mean(), np.mean(kept >= kept[0]), np.mean(off <= off[0])
    return HeldOut(*map(float, figures))


def _some_pairs(count: int, rng: np.random.Generator) -> tuple[Codes, Codes]:
    if count * (count - 1) // 2 <= _MAX_PAIRS:
        a, b = np.triu_indices(count, 1)
        return a, b
    a = rng.integers(count, size=_MAX_PAIRS)
    return a, (a + rng.integers(1, count, size=_MAX_PAIRS)) % count


def _random_subsets(total: int, size: int, rng: np.random.Generator) -> Codes:
    return np.array([rng.choice(total, size, replace=False, shuffle=False) for _ in range(_DRAWS)])


def _subset_means(scores: Floats, subsets: Codes) -> Floats:
    by_item = np.ascontiguousarray(scores.T)
    if not np.isnan(by_item).any():
        return np.array([by_item[subset].mean(axis=0) for subset in subsets]).T
    return np.array([row_means(by_item[subset].T) for subset in subsets]).T


def _agreement(means: Floats, gaps: Floats, a: Codes, b: Codes) -> Floats:
    product = (means[a] - means[b]) * np.sign(gaps)[:, None]
    return np.asarray(0.5 + 0.5 * (product > 1e-12) - 0.5 * (product < -1e-12))
