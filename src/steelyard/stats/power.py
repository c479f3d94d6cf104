"""The power of the paired tests in `paired`, and the sizes and gaps that follow from it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy

from steelyard.stats.means import Codes, Floats, effective_count, t_quantile, unseen_share, z_quantile
from steelyard.stats.paired import Differences

MAX_ITEMS = 10**12
# Beyond this many disagreements the exact test and the normal one agree to three places.
_MAX_EXACT = 10**6
# A sample understates its excess kurtosis. The factors were set on exponential, t, lognormal and collapsing scores.
_BOUNDED_TAILS, _UNBOUNDED_TAILS = 2, 5


@dataclass(frozen=True)
class Noise:
    """How the differences between two models vary.

    `variance` is n times the variance of the mean difference, so it includes any design effect. `step` is the
    scale's width where scores are right or wrong and independent, which is when the exact test applies.
    Clusters hold `cluster_size` items on average, and each is worth `evenness` of one of equal size. Where many
    differences are 0, `grain` is the typical size of the others. A gap must also outweigh what unseen items could take
    from it, which is `room` for each: 0 on an unknown scale.
    """

    variance: float
    step: float | None = None
    cluster_size: float = 1.0
    evenness: float = 1.0
    grain: float = 0.0
    room: float = 0.0


def power_at(noise: Noise, items: float, gap: float, alpha: float) -> float:
    """The chance that the paired test finds a true `gap`, in the right direction, on this many items."""
    if noise.step is not None:
        share = min(gap / noise.step, 1)
        return mcnemar_power(int(items), min(max(noise.variance / noise.step**2 + share**2, share), 1), share, alpha)
    units = items / noise.cluster_size
    df = max(units * noise.evenness - 1, 1)
    # A gap that is made of whole grains brings a spread of its own, however little the pilot showed.
    variance = max(noise.variance, gap * (noise.grain - gap))
    if units < 2 or 2.0 ** (1 - (items if variance > 0 else df + 1)) > alpha:
        return 0.0  # the test never claims more than agreeing signs can show
    differing = min((variance + gap**2) / noise.grain**2, 1) if noise.grain else 1
    enough_signs = 1 - float(_binomial_cdf(np.ceil(-np.log2([alpha])), int(items), differing)[0])
    shift = gap * math.sqrt(items / variance) if variance > 0 else math.inf
    critical = float(t_quantile(alpha, df))
    missed = float(scipy.special.nctdtr(df, shift, critical)) if shift < 1e4 and df < 1e6 else math.nan
    found = float(scipy.special.ndtr(shift - critical)) if math.isnan(missed) else 1 - missed
    hidden = items * noise.room * float(unseen_share(items, alpha))
    if noise.grain and hidden:  # the total moves in whole grains
        hidden = (hidden // noise.grain + 0.5) * noise.grain
    spare = 1 - hidden / (items * gap)
    return min(found, enough_signs, float(scipy.special.ndtr(shift * spare)) if spare else 0.5)


def mcnemar_power(items: int, disagreement: float, gap: float, alpha: float) -> float:
    """The exact test's power, summed over the number of items on which the two models disagree."""
    expected = items * disagreement
    if expected > _MAX_EXACT and disagreement > gap**2:
        reach = z_quantile(alpha) * math.sqrt(expected)
        return float(scipy.special.ndtr((items * gap - reach) / math.sqrt(items * (disagreement - gap**2))))
    span = 6 * math.sqrt(expected * (1 - disagreement)) + 6
    counts = np.arange(max(int(expected - span), 0), min(int(expected + span), items) + 1, dtype=float)
    chances = np.diff(_binomial_cdf(np.append(counts[0] - 1, counts), items, disagreement))
    most_losses = np.floor((counts - 1 - z_quantile(alpha) * np.sqrt(counts)) / 2)
    while (room := 2 * _binomial_cdf(most_losses + 1, counts, 0.5) <= alpha).any():
        most_losses += room
    while (over := 2 * _binomial_cdf(most_losses, counts, 0.5) > alpha).any():
        most_losses -= over
    return float(chances @ _binomial_cdf(most_losses, counts, (disagreement - gap) / (2 * disagreement)))


def items_needed_for(noise: Noise, gap: float, alpha: float, power: float) -> int | None:
    """The fewest items, in whole clusters, that reach this power. None if that is over `MAX_ITEMS`."""
    size = noise.cluster_size
    normal = float(z_quantile(alpha) + scipy.special.ndtri(power)) ** 2 * noise.variance / gap / gap
    if normal > MAX_ITEMS:
        return None
    low, high = 0, max(math.ceil(normal / size), 2)
    while power_at(noise, high * size, gap, alpha) < power:
        low, high = high, 2 * high
        if low * size > MAX_ITEMS:
            return None
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if power_at(noise, middle * size, gap, alpha) >= power else (middle, high)
    return math.ceil(high * size - 1e-9)


def smallest_gap(
    noise: Noise | Callable[[float], Noise], items: int, alpha: float, power: float, room: float = math.inf
) -> float | None:
    """The smallest true gap, up to `room`, that this many items find with this power. None if they can find none.

    `noise` may be a function of the gap.
    """
    at = noise if callable(noise) else lambda _: noise
    level = at(0.0)
    largest = min(level.step or 1000 * max(math.sqrt(level.variance), level.grain), room)

    def enough(gap: float) -> bool:
        return power_at(at(gap), items, gap, alpha) >= power

    return _bisect(enough, largest * 1e-10, largest) if largest > 0 and enough(largest) else None


def items_to_settle(pairs: Differences, *, alpha: float) -> Floats:
    """The total items at which each observed gap, if true, is found with 80% power. NaN for no gap.

    It scales the observed standard error, so clusters are allowed for. It is never fewer than the sign test
    needs, which matters when the differences show no spread.
    """
    z, lift, gap = z_quantile(alpha), scipy.special.ndtri(0.8), np.abs(pairs.diff)
    with np.errstate(invalid="ignore", divide="ignore"):
        if (side := pairs.towards_zero) is None:
            growth = ((z + lift) * pairs.se / gap) ** 2
        else:
            seen = (z * np.sqrt(side.variance + side.slope * gap) + lift * pairs.se) / gap
            # The unseen share falls as 1 / n and the noise as 1 / √n, which makes a quadratic in √n.
            unseen = np.log(alpha / 2) / np.log1p(-np.minimum(gap / side.room, 1)) / side.items
            noise = lift * pairs.se / gap / 2
            growth = np.maximum(seen, noise + np.sqrt(noise**2 + unseen)) ** 2
        signs = np.ceil(1 - np.log2(alpha)) * pairs.n / pairs.differing
        visible = gap > 1e-9 * np.where(pairs.n == 1, 0, pairs.se)
        needed: Floats = np.where(visible, np.ceil(np.fmax(pairs.n * growth, signs)), np.nan)
    return needed


def variance_df(differences: Floats, clusters: Codes | None, noise: Noise) -> float | None:
    """How well a pilot shows its variance, as the degrees of freedom of a chi-square. Long tails leave fewer."""
    sizes = np.ones(len(differences)) if clusters is None else np.bincount(clusters).astype(float)
    sums = differences if clusters is None else np.bincount(clusters, differences)
    sums, sizes = sums[sizes > 0], sizes[sizes > 0]
    squares = (sums / sizes - differences.mean()) ** 2
    if not noise.variance > 0 or not (variance := np.average(squares, weights=sizes)) > 0:
        return None
    excess = max(float(np.average((squares / variance) ** 2, weights=sizes)) - 3, 0)
    tails, units = 1 if noise.step else _BOUNDED_TAILS if noise.room else _UNBOUNDED_TAILS, effective_count(sizes)
    return max(1 / (1 / max(units - 1, 1) + tails * excess / (2 * units)), 1)


def inflate_variance(noise: Noise, df: float | None, alpha: float, power: float) -> Noise:
    """The noise to plan on, so that the power is reached on average over pilots whose variance has this `df`.

    A pilot that understates the variance loses more power than one that overstates it gains. The mean power is a
    noncentral t probability.
    """
    if df is None or df > _MAX_EXACT:
        return noise
    critical = z_quantile(alpha)
    factor = float(scipy.special.nctdtrit(df, critical, power) / (critical + scipy.special.ndtri(power))) ** 2
    return replace(noise, variance=noise.variance * max(factor, 1))


def binary_variance(first: float, second: float, correlation: float) -> float:
    """The variance of the difference of two right-or-wrong scores with these means."""
    a, b = first * (1 - first), second * (1 - second)
    return a + b - 2 * correlation * math.sqrt(a * b)


def _bisect(enough: Callable[[float], bool], low: float, high: float) -> float:
    for _ in range(20):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high


def _binomial_cdf(k: Floats, n: Floats | int, p: float) -> Floats:
    inside = scipy.special.betainc(np.maximum(n - k, 1), np.maximum(k + 1, 1), 1 - p)
    return np.where(k < 0, 0.0, np.where(k >= n, 1.0, inside))
