"""How far a condition moves an outcome from its control, with the item as the unit."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from steelyard.stats.means import Bounds, Codes, Design, Floats, mean_interval, z_quantile
from steelyard.stats.paired import paired_differences

_SHUFFLES = 200


@dataclass(frozen=True)
class EffectSize:
    """`effect` is `rate` minus `control_rate` over `n` items. What cannot be estimated is NaN."""

    n: int = 0
    rate: float = np.nan
    control_rate: float = np.nan
    effect: float = np.nan
    low: float = np.nan
    high: float = np.nan
    p: float = np.nan

    def upward(self) -> "EffectSize":
        """The same estimate, tested for a rise alone. A fall is then no evidence, so the test stays conservative."""
        return replace(self, p=1.0) if self.effect <= 0 and not np.isnan(self.p) else self


def widen_to_null(gap: EffectSize, null_variance: float, alpha: float, bounds: Bounds | None) -> EffectSize:
    """Widen an interval to at least the error that shuffling the arms within each item would give.

    One arm minus the mean of several is skewed: if that arm scores 0 throughout by chance, the differences show
    almost no spread, and a t test alone would be far too sure.
    """
    if not null_variance > 1e-24 or np.isnan(gap.low):
        return gap
    se = float(np.sqrt(null_variance))
    p, reach = float(2 * special.ndtr(-abs(gap.effect) / se)), z_quantile(alpha) * se
    low, high = min(gap.low, gap.effect - reach), max(gap.high, gap.effect + reach)
    width = bounds[1] - bounds[0] if bounds else np.inf
    return replace(gap, low=max(low, -width), high=min(high, width), p=max(gap.p, p))


def shuffle_variance(treated: Floats, control: Floats, units: Codes) -> float:
    """The variance of a mean difference if arms were shuffled within each trial. Both are arms by trials."""
    sizes = np.array([(~np.isnan(side)).sum(axis=0) for side in (treated, control)])
    if not (kept := sizes.all(axis=0)).any():
        return np.nan
    each = np.nanvar(np.vstack([treated, control])[:, kept], axis=0, ddof=1) * (1 / sizes[:, kept]).sum(axis=0)
    trials = np.bincount(units[kept])
    return float((each / trials[units[kept]] ** 2).sum() / np.count_nonzero(trials) ** 2)


def item_means(rows: Floats, units: Codes, count: int) -> Floats:
    """Average an arms-by-trials array into arms by items, over the trials in which every arm is present."""
    whole = ~np.isnan(rows).any(axis=0)
    with np.errstate(invalid="ignore"):
        totals = np.array([np.bincount(units[whole], row[whole], count) for row in rows])
        return totals / np.bincount(units[whole], minlength=count)


def paired_gap(
    treated: Floats, control: Floats, *, design: Design | None = None, bounds: Bounds | None = None, alpha: float = 0.05
) -> EffectSize:
    """The mean difference on the items that have both values: McNemar's exact test for 0 or 1, or else a t test."""
    shared = ~np.isnan(treated - control)
    if not shared.any():
        return EffectSize()
    pair = _merge_rounding(np.array([treated[shared], control[shared]]))
    found = paired_differences(pair, design=design and design.select(shared), bounds=bounds, alpha=alpha)
    rate, control_rate = pair.mean(axis=1).tolist()
    low, high, p = (float(part[0]) for part in (found.low, found.high, found.p))
    return EffectSize(pair.shape[1], rate, control_rate, rate - control_rate, low, high, p)


def spread_gap(
    arms: Floats, *, design: Design | None = None, bounds: Bounds | None = None, alpha: float = 0.05
) -> EffectSize:
    """The best arm's mean minus the worst's, against the range that shuffling arms within each item gives.

    A range is biased upward, so it is not tested as it stands. The test and the interval are for the true range,
    from all pairs of arms at once (Bonferroni).
    """
    whole = np.flatnonzero(~np.isnan(arms).any(axis=0))
    if len(arms) < 2 or not len(whole):
        return EffectSize()
    arms, pairs = _merge_rounding(arms[:, whole]), len(arms) * (len(arms) - 1) // 2
    found = paired_differences(arms, design=design and design.select(whole), bounds=bounds, alpha=alpha / pairs)
    varying, rng = arms[:, np.ptp(arms, axis=0) > 0], np.random.default_rng(0)
    chance = np.mean([np.ptp(rng.permuted(varying, axis=0).sum(axis=1)) for _ in range(_SHUFFLES)]) / arms.shape[1]
    seen = float(np.ptp(arms.mean(axis=1)))
    low = float(np.maximum(np.maximum(found.low, -found.high), 0).max())
    high = float(np.maximum(found.high, -found.low).max())
    effect, p = seen - float(chance), float(np.minimum(found.p.min() * pairs, 1))
    return EffectSize(arms.shape[1], seen, float(chance), effect, min(low, effect), high, p)


def excess_over_cap(hits: Floats, cap: float, *, alpha: float = 0.05) -> EffectSize:
    """A share of hits against the most that is possible without the labels, by the exact one-sided binomial test."""
    if not len(hits):
        return EffectSize()
    share, count = mean_interval(hits, bounds=(0, 1), alpha=alpha), int(hits.sum())
    p = float(special.bdtrc(count - 1, len(hits), cap)) if count else 1.0
    return EffectSize(len(hits), share.mean, cap, share.mean - cap, share.low - cap, share.high - cap, p)


def disagreement(before: Floats, after: Floats) -> tuple[Floats, Floats]:
    """For each item, the chance that two samples differ across versions, and within a version.

    The arguments count each answer, as items by answers. The two are equal in expectation if nothing changed.
    Within-version disagreement needs two samples of at least one version, and is NaN otherwise.
    """
    counts = np.array([before, after])
    sizes = counts.sum(axis=2)
    with np.errstate(invalid="ignore", divide="ignore"):
        across = 1 - (before * after).sum(axis=1) / sizes.prod(axis=0)
        within = 1 - (counts * (counts - 1)).sum(axis=2) / (sizes * (sizes - 1))
        return across, np.nansum(within, axis=0) / (sizes > 1).sum(axis=0)


def correlation_terms(x: Floats, y: Floats, groups: Codes) -> Floats:
    """Each item's product of scores standardised within its group. Their mean is the pooled correlation.

    A group in which either side is constant has no correlation, and gives NaN.
    """
    terms = np.full(len(x), np.nan)
    for group in np.unique(groups):
        rows = (groups == group) & ~np.isnan(x + y)
        if rows.sum() > 3 and min(np.ptp(x[rows]), np.ptp(y[rows])) > 1e-12:
            a, b = x[rows] - x[rows].mean(), y[rows] - y[rows].mean()
            terms[rows] = a * b / (a.std() * b.std())
    return terms


def _merge_rounding(arms: Floats) -> Floats:
    """Make equal what differs only by rounding: the mean of 0.4, 0.4 and 0.4 is not 0.4, on every item alike."""
    arms = arms.astype(float)
    for row in range(1, len(arms)):
        for earlier in arms[:row]:
            arms[row] = np.where(np.isclose(arms[row], earlier, rtol=1e-12, atol=0), earlier, arms[row])
    return arms
