"""Thresholds with finite-sample guarantees, for rows that are drawn independently like those to come."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from steelyard.calibration.stats.discrimination import risk_coverage
from steelyard.stats.means import Codes, Design, Floats, estimate_mean, t_quantile, z_quantile

_ROUNDING = 1e-9
_STEPS = 100
# Fewer clusters cannot show how errors correlate within them, so each then counts as one row.
MIN_CLUSTERS = 20
# Where testing may start, from the strictest threshold (0) to the laxest (1), and the share of alpha for each.
_STARTS, _SHARES = np.array([0, 1 / 3, 1]), np.array([0.5, 0.3, 0.2])


def fewest_for_risk(error: float, alpha: float) -> int:
    """How many rows, none of them wrong, show with chance 1 - alpha that the error rate is at most `error`."""
    return math.ceil(math.log(alpha) / math.log1p(-error) - _ROUNDING)


def fewest_for_coverage(error: float) -> int:
    return math.ceil(1 / error - 1 - _ROUNDING)


def first_tested(n: int, error: float, alpha: float) -> int:
    """How many rows the strictest threshold keeps: enough that a few errors do not end the search at once."""
    fewest = fewest_for_risk(error, alpha)
    return min(int(np.clip(0.15 * n, 3 * fewest, 10 * fewest)), n)


def selective_threshold(
    p: Floats, y: Floats, error: float, alpha: float, clusters: Codes | None = None
) -> float | None:
    """With chance 1 - alpha, answers at or above this are wrong at most `error` of the time. None if none is shown.

    Exact binomial tests run down a list of thresholds that is chosen without the labels. Alpha is split among three
    starts, and a test that passes hands its alpha on to the next (Wiens's fallback procedure, 2003). So one unlucky
    strict threshold does not end the search. With `clusters` the tests are approximate.
    """
    values, kept, wrong = risk_coverage(p, y)
    steps, budgets = _test_schedule(kept, error, alpha)
    effects = _design_effects(p, y, values[steps], clusters, alpha)
    found, level = None, 0.0
    for step, budget, effect in zip(steps, budgets, effects, strict=True):
        level += budget
        right = (kept[step] - wrong[step]) / effect
        if level and right and special.betainc(right, wrong[step] / effect + 1, 1 - error) <= level:
            found = float(values[step])
        else:
            level = 0.0
    return found


@dataclass(frozen=True)
class NearestMiss:
    """The start that came nearest to passing. `needed` rows like these would pass about four times in five."""

    kept: int
    wrong: int
    needed: int | None


def nearest_miss(p: Floats, y: Floats, error: float, alpha: float, clusters: Codes | None = None) -> NearestMiss:
    """Explain why no threshold passed. More rows would not help if the error is too high at every start."""
    values, kept, wrong = risk_coverage(p, y)
    steps, budgets = _test_schedule(kept, error, alpha)
    steps, budgets = steps[budgets > 0], budgets[budgets > 0]
    effects = _design_effects(p, y, values[steps], clusters, alpha)
    misses, fewest = [], fewest_for_risk(error, alpha)
    for step, budget, effect in zip(steps, budgets, effects, strict=True):
        rate, needed = wrong[step] / kept[step], None
        if len(p) < fewest and (rate == 0 or rate >= error):
            needed = fewest
        elif rate < error:
            spreads = special.ndtri([1 - budget, 0.8]) @ np.sqrt([error * (1 - error), rate * (1 - rate)])
            needed = max(math.ceil((spreads / (error - rate)) ** 2 * effect * len(p) / kept[step]), fewest, len(p) + 1)
        misses.append(NearestMiss(int(kept[step]), int(wrong[step]), needed))
    return min(misses, key=lambda miss: (miss.needed or math.inf, miss.wrong / miss.kept))


def _design_effects(p: Floats, y: Floats, thresholds: Floats, clusters: Codes | None, alpha: float) -> Floats:
    """How many of the rows kept at each threshold are worth one independent row, after Korn and Graubard (1998).

    Few errors say little about how they cluster, so rows are taken to be at least as alike as all the rows are.
    """
    if clusters is None:
        return np.ones(len(thresholds))

    def likeness(kept: Any) -> tuple[float, float, float]:
        """The correlation within clusters, how many others share a row's cluster, and the cost of few clusters."""
        sizes = np.bincount(clusters[kept])
        others, found = float(sizes @ sizes / sizes.sum()) - 1, estimate_mean(y[kept], Design(clusters[kept]))
        alone = found.mean * (1 - found.mean) / sizes.sum()
        if not found.df:
            return 1.0, others, np.inf
        correlation = (found.variance / alone - 1) / others if alone and others else 0.0
        return max(correlation, 0), others, float(t_quantile(alpha, found.df) / z_quantile(alpha)) ** 2

    overall = likeness(slice(None))[0] if len(np.unique(clusters)) >= MIN_CLUSTERS else 1.0
    parts = (likeness(p >= threshold) for threshold in thresholds)
    return np.array([(1 + max(own, overall) * others) * few for own, others, few in parts])


def _test_schedule(kept: Floats, error: float, alpha: float) -> tuple[Codes, Floats]:
    """The places in `kept` to test, in order, and the alpha that each has of its own."""
    n = int(kept[-1])
    grid = np.searchsorted(kept, np.linspace(first_tested(n, error, alpha), n, _STEPS))
    steps, step_of = np.unique(grid, return_inverse=True)
    starts = step_of[np.round(_STARTS * (_STEPS - 1)).astype(int)]
    return steps, alpha * np.bincount(starts, _SHARES, len(steps))


def conformal_rank(n: int, error: float) -> int:
    """A new value exceeds the k-th largest of n with chance at most `error`. This is k, or 0 if n is too small."""
    return min(math.floor(error * (n + 1) + _ROUNDING), n)


def conformal_threshold(values: Floats, error: float) -> float | None:
    """The threshold that a new value exceeds with chance at most `error`. None if there are too few values to tell."""
    k = conformal_rank(len(values), error)
    return float(np.sort(values)[-k]) if k else None


def shifted_threshold(values: Floats, groups: Codes, shares: Floats, error: float) -> float | None:
    """`conformal_threshold` for a new value that comes from group g with chance shares[g]."""
    order = np.argsort(values)
    covered = np.cumsum((shares / (np.bincount(groups, minlength=len(shares)) + 1))[groups[order]])
    enough = covered >= 1 - error - _ROUNDING
    return float(values[order[enough.argmax()]]) if enough.any() else None


def tolerance_threshold(values: Floats, error: float, alpha: float) -> float | None:
    """With chance 1 - alpha, at most `error` of new values exceed this (Wilks, 1941)."""
    allowed = int(np.sum(special.bdtr(np.arange(len(values)), len(values), error) <= alpha))
    return float(np.sort(values)[-allowed]) if allowed else None


def running_products(chances: Floats, replies: Codes) -> Floats:
    """For each claim, the product of its chance and those of its reply's likelier claims."""
    order = np.lexsort((-chances, replies))
    products, owners = chances[order], replies[order]
    # Doubling the stride multiplies within each reply alone, so that a reply's products never depend on the others.
    stride = 1
    while stride < len(order) and (same := owners[stride:] == owners[:-stride]).any():
        products[stride:] = products[stride:] * np.where(same, products[:-stride], 1)
        stride *= 2
    return np.asarray(products[np.argsort(order)])


def robust_mean(x: Floats, radius: float) -> float:
    """The largest mean of x over reweightings of the rows within KL divergence `radius`, found through its dual."""
    from scipy import optimize

    top, span = float(x.max()), float(np.ptp(x))
    if not radius or not span:
        return float(x.mean())

    def dual(log_temperature: float) -> float:
        temperature = span * math.exp(log_temperature)
        return top + temperature * (radius + math.log(np.exp((x - top) / temperature).mean()))

    return min(float(optimize.minimize_scalar(dual, bounds=(-12, 12), method="bounded").fun), top)


def replay_online_cache(buckets: Codes, right: Floats, error: float, rng: np.random.Generator) -> Floats:
    """Replay a cache that starts with no knowledge and learns only from its misses, after vCache. 1 marks a hit.

    A request is a hit with the largest chance that keeps its own chance of a wrong hit at `error`, under a
    Clopper-Pearson bound on how often reuse is right in its bucket.
    """
    doubt, size = error / 2, int(buckets.max()) + 1
    rights, wrongs, chances = [0] * size, [0] * size, [error] * size
    hits = np.zeros(len(buckets))
    for row, (bucket, draw) in enumerate(zip(buckets.tolist(), rng.random(len(buckets)).tolist(), strict=True)):
        if draw < chances[bucket]:
            hits[row] = 1
            continue
        (rights if right[row] else wrongs)[bucket] += 1
        if rights[bucket]:
            chances[bucket] = error / (1 - (1 - doubt) * special.betaincinv(rights[bucket], wrongs[bucket] + 1, doubt))
    return hits
