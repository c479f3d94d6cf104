"""Paired differences between models on the items that each pair shares."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from steelyard.stats.means import (
    Bounds,
    Codes,
    Design,
    Floats,
    IntervalSide,
    estimate_mean,
    row_errors,
    typical_distance,
    wilson_interval,
    z_quantile,
)

# A difference below this share of the scores' size is left over from averaging repeats, and counts as none.
_ROUNDING = 1e-13
_CACHED_CELLS = 32_000


@dataclass(frozen=True)
class Differences:
    """Row `a` minus row `b`, for every a < b or for some, in order. What cannot be estimated is NaN.

    `towards_zero` is the side of each interval that decides its test, unless the test is of another kind.
    """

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
    towards_zero: IntervalSide | None = None


@dataclass(frozen=True)
class _Moments:
    n: Floats
    differing: Floats
    diff: Floats
    variance: Floats
    third_moment: Floats
    df: Floats
    effective_items: Floats


def paired_differences(
    scores: Floats,
    *,
    design: Design | None = None,
    bounds: Bounds | None = None,
    alpha: float = 0.05,
    only: Iterable[tuple[int, int]] | None = None,
) -> Differences:
    """Compare all rows of a models-by-items matrix, in which NaN is absent, or `only` some pairs of them.

    Independent right-or-wrong scores get the exact McNemar test and the interval of Bonett and Price (2012).
    Others get the interval of `IntervalSide` for the mean difference, and the test that agrees with it. Its p is never
    below that of the sign test when every differing item agrees, which is all that so many items can show.
    """
    design = design or Design()
    a, b = np.triu_indices(len(scores), 1) if only is None else np.array(sorted(map(sorted, only))).T
    with np.errstate(invalid="ignore", divide="ignore"):
        if design.simple and bounds and np.all((scores == bounds[0]) | (scores == bounds[1]) | np.isnan(scores)):
            return _mcnemar(scores, a, b, bounds, alpha, every=only is None)
        if only is not None:
            moments = _design_moments(scores, a, b, design)
        elif scores.size and not np.isnan(scores).any():
            moments = _complete_moments(scores, a, b, design)
        else:
            moments = _simple_moments(scores) if design.simple else _design_moments(scores, a, b, design)
        return _score_tests(moments, a, b, scores, bounds, alpha)


def unseen_item_shifts(scores: Floats, a: Codes | int, b: Codes | int, bounds: Bounds) -> tuple[Floats, Floats]:
    """How far one unseen item could lower a minus b, or raise it, if either model scored an extreme there."""
    fall, rise = (typical_distance(scores, end) for end in bounds)
    return np.maximum(fall[a], rise[b]), np.maximum(rise[a], fall[b])


def margin_limits(tests: Differences, width: float, alpha: float) -> tuple[float, float]:
    """The ends of the first pair's interval, for a test against a margin.

    Where right-or-wrong scores differ on few items and mostly one way, Bonett and Price's interval is too short on
    that side: a gate passes 6% of the time in place of 2.5%. Wilson's limits for wins and for losses, combined as
    Newcombe (1998) combines them, are not.
    """
    low, high, n = float(tests.low[0]), float(tests.high[0]), float(tests.n[0])
    if not (tests.exact and n):
        return low, high
    diff = float(tests.diff[0]) / width
    wins, losses = (max(float(tests.differing[0]) / n + sign * diff, 0) / 2 for sign in (1, -1))
    opposed = np.sqrt(wins * losses / max((1 - wins) * (1 - losses), 1e-12))
    (least_wins, most_wins), (least_losses, most_losses) = (
        wilson_interval(one, n, z_quantile(alpha)) for one in (wins, losses)
    )
    fall, rise = (
        float(np.sqrt(x**2 + y**2 + 2 * opposed * x * y))
        for x, y in ((wins - least_wins, most_losses - losses), (most_wins - wins, losses - least_losses))
    )
    return min(low, width * (diff - fall)), max(high, width * (diff + rise))


def _mcnemar(scores: Floats, a: Codes, b: Codes, bounds: Bounds, alpha: float, *, every: bool) -> Differences:
    wrong, right = (scores == bound for bound in bounds)
    if every:
        counter = np.float32 if scores.shape[1] < 2**24 else np.float64  # exact for counts, and twice as fast
        present = (right | wrong).astype(counter)
        beats = (right.astype(counter) @ wrong.astype(counter).T).astype(float)
        n, wins, losses = (present @ present.T)[a, b].astype(float), beats[a, b], beats[b, a]
    else:
        sides = (right | wrong, right | wrong), (right, wrong), (wrong, right)
        n, wins, losses = (np.count_nonzero(one[a] & other[b], axis=1).astype(float) for one, other in sides)
    differing, width = wins + losses, bounds[1] - bounds[0]
    fewer = np.minimum(wins, losses)
    tail = scipy.special.betainc(differing - fewer, fewer + 1, 0.5) if len(n) else n
    p = np.where(wins == losses, 1, np.minimum(2 * tail, 1))
    diff, centre = (wins - losses) / n, (wins - losses) / (n + 2)
    reach = z_quantile(alpha) * np.sqrt(((differing + 2) / (n + 2) - centre**2) / (n + 2))
    se = np.sqrt(np.maximum(differing / n - diff**2, 0) / (n - 1))
    low, high = np.clip(centre - reach, -1, diff), np.clip(centre + reach, diff, 1)
    return Differences(
        a, b, n, differing, width * diff, width * se, width * low, width * high, np.where(n > 0, p, np.nan), True
    )


def _complete_moments(scores: Floats, a: Codes, b: Codes, design: Design) -> _Moments:
    """With no cell absent, a difference's errors are the difference of its rows' errors, so two products give all."""
    if len(scores) < 3 or np.isnan((first := estimate_mean(scores[0], design)).variance):
        return _simple_moments(scores) if design.simple else _design_moments(scores, a, b, design)
    means, errors = row_errors(scores - scores[0], design)
    products, cubes = errors @ errors.T, (errors * errors) @ errors.T
    sizes = products[a, a] + products[b, b]
    diff, variance = means[a] - means[b], sizes - 2 * products[a, b]
    third_moment = cubes[a, a] - 3 * cubes[a, b] + 3 * cubes[b, a] - cubes[b, b]
    differing = _count_differing(scores)
    fields = scores.shape[1], differing, diff, variance, third_moment, first.df, first.effective_items
    table = np.array(np.broadcast_arrays(*fields))
    # Where rows are nearly alike the subtractions above lose their digits, so those pairs are done directly.
    close = (differing == 0) | (variance <= 1e-6 * sizes) | (np.abs(diff) <= 1e-9 * np.abs(means[a]))
    table[:, close] = list(vars(_design_moments(scores, a[close], b[close], design)).values())
    return _Moments(*table)


def _count_differing(scores: Floats) -> Floats:
    """Rows are taken a few at a time, so that their differences stay in the processor's cache."""
    slack, step = _slack(scores), max(_CACHED_CELLS // scores.shape[1], 1)
    counts: list[Any] = []
    for row in range(len(scores) - 1):
        least = np.maximum(slack[row], slack)[:, None]
        for start in range(row + 1, len(scores), step):
            gaps = scores[start : start + step] - scores[row]
            counts += map(np.count_nonzero, np.abs(gaps, out=gaps) > least[start : start + step])
    return np.array(counts).astype(float)


def _simple_moments(scores: Floats) -> _Moments:
    present = ~np.isnan(scores)
    columns, slack = [np.empty((5, 0))], _slack(scores)
    for row in range(len(scores) - 1):
        d = scores[row] - scores[row + 1 :]
        shared = present[row] & present[row + 1 :]
        d[~shared | (np.abs(d) <= np.maximum(slack[row], slack[row + 1 :, None]))] = 0
        n, differing = np.count_nonzero(shared, axis=1), np.count_nonzero(d, axis=1)
        diff = d.sum(axis=1) / n
        d -= diff[:, None]
        d *= shared
        squares, scale = d * d, n * (n - 1.0)
        third_moment = np.einsum("ij,ij->i", squares, d) / scale**1.5
        columns.append(np.array([n, differing, diff, squares.sum(axis=1) / scale, third_moment]))
    n, differing, diff, variance, third_moment = np.concatenate(columns, axis=1)
    return _Moments(n, differing, diff, variance, third_moment, n - 1, n)


def _design_moments(scores: Floats, a: Codes, b: Codes, design: Design) -> _Moments:
    table = np.full((7, len(a)), np.nan)
    table[:2] = 0
    slack = _slack(scores)
    for pair, (first, second) in enumerate(zip(a, b, strict=True)):
        d = scores[first] - scores[second]
        d[np.abs(d) <= max(slack[first], slack[second])] = 0
        shared = ~np.isnan(d)
        if shared.any():
            d = d[shared]
            found = estimate_mean(d, design.select(shared))
            table[:2, pair] = len(d), np.count_nonzero(d)
            table[2:, pair] = found.mean, found.variance, found.third_moment, found.df, found.effective_items
    return _Moments(*table)


def _slack(scores: Floats) -> Floats:
    return np.asarray(_ROUNDING * np.fmax.reduce(np.abs(scores), axis=1, initial=0))


def _score_tests(
    moments: _Moments, a: Codes, b: Codes, scores: Floats, bounds: Bounds | None, alpha: float
) -> Differences:
    diff, se = moments.diff, np.sqrt(moments.variance)
    if bounds:
        room_below, room_above = unseen_item_shifts(scores, a, b, bounds)
    else:
        # All that is known of an unseen item is that it may show no difference.
        room_below = room_above = np.where(moments.differing > 0, np.abs(diff), np.nan)
    width, bounded = bounds[1] - bounds[0] if bounds else np.inf, bool(bounds)
    low = np.maximum(diff - IntervalSide.of(moments, -1, room_below, bounded=bounded).reach(alpha), -width)
    high = np.minimum(diff + IntervalSide.of(moments, 1, room_above, bounded=bounded).reach(alpha), width)
    towards_zero = IntervalSide.of(moments, -np.sign(diff), np.where(diff > 0, room_below, room_above), bounded=bounded)

    # With no spread at all, the evidence is one agreeing sign for each independent unit.
    signs = np.where(se <= 1e-7 * np.abs(diff), np.minimum(moments.differing, moments.df + 1), moments.differing)
    p = np.where(np.isnan(se), np.nan, np.minimum(np.maximum(towards_zero.p(np.abs(diff)), 2.0 ** (1 - signs)), 1))
    low, high = np.where(p > alpha, np.minimum(low, 0), low), np.where(p > alpha, np.maximum(high, 0), high)
    return Differences(a, b, moments.n, moments.differing, diff, se, low, high, p, False, towards_zero)
