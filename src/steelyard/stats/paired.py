"""Paired differences between models on the items that each pair shares."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from steelyard.stats.means import Bounds, Codes, Design, Floats, row_errors, spread, t_quantile, z_quantile

# With fewer differing items than this, their spread says too little to rest an interval on.
FEW_DIFFERING = 10
# Fewer than this cannot pass a sign test at 5% either.
_FEWEST_TO_SHOW_SIZE = 6
# A difference below this share of the scores' size is left over from averaging repeats, and counts as none.
_ROUNDING = 1e-13


@dataclass(frozen=True)
class Differences:
    """Row `a` minus row `b`, for every a < b. What cannot be estimated is NaN."""

    a: Codes
    b: Codes
    n: Floats
    differing: Floats
    diff: Floats
    se: Floats
    low: Floats
    high: Floats
    p: Floats
    exact: bool


@dataclass(frozen=True)
class _Moments:
    n: Floats
    differing: Floats
    diff: Floats
    variance: Floats
    df: Floats
    largest: Floats


def paired_differences(
    scores: Floats, *, design: Design | None = None, bounds: Bounds | None = None, alpha: float = 0.05
) -> Differences:
    """Compare all rows of a models-by-items matrix, in which NaN is absent.

    Independent right-or-wrong scores get the exact McNemar test and the interval of Bonett and Price (2012).
    Others get a t test on the differences, with jackknife errors for clusters and strata. Its p is never
    below that of the sign test when every differing item agrees, which is all that so many items can show.
    """
    design = design or Design()
    a, b = np.triu_indices(len(scores), 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        if design.simple and bounds and np.all((scores == bounds[0]) | (scores == bounds[1]) | np.isnan(scores)):
            return _mcnemar(scores, a, b, bounds, alpha)
        if scores.size and not np.isnan(scores).any():
            moments = _complete_moments(scores, a, b, design)
        else:
            moments = _simple_moments(scores) if design.simple else _design_moments(scores, a, b, design)
        return _t_tests(moments, a, b, bounds, alpha)


def _mcnemar(scores: Floats, a: Codes, b: Codes, bounds: Bounds, alpha: float) -> Differences:
    counter = np.float32 if scores.shape[1] < 2**24 else np.float64  # exact for counts, and twice as fast
    wrong, right = ((scores == bound).astype(counter) for bound in bounds)
    present = right + wrong
    only = (right @ wrong.T).astype(float)
    n, wins, losses = (present @ present.T)[a, b].astype(float), only[a, b], only[b, a]
    differing, width = wins + losses, bounds[1] - bounds[0]
    fewer = np.minimum(wins, losses)
    p = np.where(wins == losses, 1, np.minimum(2 * special.betainc(differing - fewer, fewer + 1, 0.5), 1))
    diff, centre = (wins - losses) / n, (wins - losses) / (n + 2)
    reach = z_quantile(alpha) * np.sqrt(((differing + 2) / (n + 2) - centre**2) / (n + 2))
    se = np.sqrt(np.maximum(differing / n - diff**2, 0) / (n - 1))
    low, high = np.clip(centre - reach, -1, diff), np.clip(centre + reach, diff, 1)
    return Differences(
        a, b, n, differing, width * diff, width * se, width * low, width * high, np.where(n > 0, p, np.nan), True
    )


def _complete_moments(scores: Floats, a: Codes, b: Codes, design: Design) -> _Moments:
    """With no cell absent, a difference's errors are the difference of its rows' errors, so one product gives all."""
    if len(scores) < 3 or np.isnan((first := spread(scores[0], design)).variance):
        return _simple_moments(scores) if design.simple else _design_moments(scores, a, b, design)
    n = scores.shape[1]
    means, errors = row_errors(scores - scores[0], design)
    products = errors @ errors.T
    sizes = products[a, a] + products[b, b]
    diff, variance = means[a] - means[b], sizes - 2 * products[a, b]
    slack = _slack(scores)
    pairs = zip(a, b, np.maximum(slack[a], slack[b]), strict=True)
    differing = np.array([np.count_nonzero(np.abs(scores[i] - scores[j]) > least) for i, j, least in pairs])
    table = np.array([np.full(len(a), n), differing, diff, variance, np.full(len(a), first.df), np.abs(diff)])
    # Where rows are nearly alike the subtractions above lose their digits, so those pairs are done directly.
    close = (differing < FEW_DIFFERING) | (variance <= 1e-6 * sizes) | (np.abs(diff) <= 1e-9 * np.abs(means[a]))
    table[:, close] = list(vars(_design_moments(scores, a[close], b[close], design)).values())
    return _Moments(*table)


def _simple_moments(scores: Floats) -> _Moments:
    present = ~np.isnan(scores)
    complete = bool(present.all())
    columns, slack = [np.empty((5, 0))], _slack(scores)
    for row in range(len(scores) - 1):
        d = scores[row] - scores[row + 1 :]
        d[np.abs(d) <= np.maximum(slack[row], slack[row + 1 :, None])] = 0
        n = np.full(len(d), d.shape[1])
        if not complete:
            shared = present[row] & present[row + 1 :]
            n, d = np.count_nonzero(shared, axis=1), np.where(shared, d, 0)
        differing = np.count_nonzero(d, axis=1)
        diff = d.sum(axis=1) / n
        variance = np.maximum(np.einsum("ij,ij->i", d, d) - n * diff**2, 0) / (n * (n - 1))
        largest = np.abs(diff)
        few = differing < FEW_DIFFERING
        largest[few] = np.abs(d[few]).max(axis=1, initial=0)
        columns.append(np.array([n, differing, diff, variance, largest]))
    n, differing, diff, variance, largest = np.concatenate(columns, axis=1)
    return _Moments(n, differing, diff, variance, n - 1, largest)


def _design_moments(scores: Floats, a: Codes, b: Codes, design: Design) -> _Moments:
    table = np.full((6, len(a)), np.nan)
    table[:2] = 0
    slack = _slack(scores)
    for pair, (first, second) in enumerate(zip(a, b, strict=True)):
        d = scores[first] - scores[second]
        d[np.abs(d) <= max(slack[first], slack[second])] = 0
        shared = ~np.isnan(d)
        if shared.any():
            d = d[shared]
            found = spread(d, design.select(shared))
            table[:, pair] = len(d), np.count_nonzero(d), found.mean, found.variance, found.df, np.abs(d).max()
    return _Moments(*table)


def _slack(scores: Floats) -> Floats:
    return np.asarray(_ROUNDING * np.fmax.reduce(np.abs(scores), axis=1, initial=0))


def _t_tests(moments: _Moments, a: Codes, b: Codes, bounds: Bounds | None, alpha: float) -> Differences:
    n, diff, se = moments.n, moments.diff, np.sqrt(moments.variance)
    flat = se <= 1e-7 * np.abs(diff)
    sparse = moments.differing < np.minimum(FEW_DIFFERING, n / 2)
    # As Bonett and Price do for right-or-wrong scores, add one made-up item at each extreme. The extremes are
    # those seen, or the scale's if too few items differ to show how large a difference can be.
    width = bounds[1] - bounds[0] if bounds else np.inf
    unseen = sparse & (moments.differing < _FEWEST_TO_SHOW_SIZE) & bool(bounds)
    extreme = np.where(unseen, width, np.where(moments.largest > 0, moments.largest, np.nan))
    padded_se = np.sqrt(moments.variance + np.where(flat | sparse, 2 * (extreme / (n + 2)) ** 2, 0))
    reach = t_quantile(alpha, moments.df) * padded_se
    low, high = np.maximum(diff - reach, -width), np.minimum(diff + reach, width)

    p = 2 * special.stdtr(moments.df, -np.abs(np.where(diff == 0, 0, diff / padded_se)))
    # With no spread at all, the evidence is one agreeing sign for each independent unit.
    signs = np.where(flat, np.minimum(moments.differing, moments.df + 1), moments.differing)
    p = np.where(np.isnan(se), np.nan, np.minimum(np.maximum(p, 2.0 ** (1 - signs)), 1))
    return Differences(a, b, n, moments.differing, diff, se, low, high, p, False)
