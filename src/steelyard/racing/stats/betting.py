"""Bets that an opponent's total over all items exceeds a model's, on items drawn without replacement.

The null is that the opponent leads by at most a given amount. It puts a ceiling M on the sum, over the model's unseen
items, of an outcome v >= 0 that measures how far the model falls behind on an item. An unseen item is drawn with
probability w / W, where W sums the weights w, and for any a >= 0 and stake >= 0 the wealth is multiplied by

    (a + stake * v / w) / ((sum of w * a + stake * M) / W).

The divisor is the most that the numerator can average under the null. So the wealth is a nonnegative supermartingale,
and by Ville's inequality it ever reaches 1 / alpha with probability at most alpha, however w, a, the stake and the
opponent were chosen, provided that they were fixed before the draw. With equal weights this is the test of
Waudby-Smith and Ramdas (2024). Failed calls count for the model and against the opponent, which only lowers v and
raises M.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from steelyard.racing.stats.forecast import Forecast
from steelyard.racing.stats.sampler import Cells, Mask, ObservedScores
from steelyard.stats.means import Codes, Floats

_STAKES = np.geomspace(0.005, 50, 24)
_MAX_AT_RISK, _LARGEST_EDGE = 0.9, 0.8
# Before any are seen, squared gaps are taken to be like this many of this size.
_PRIOR_ITEMS, _PRIOR_SQUARE = 3, 0.4


@dataclass(frozen=True)
class Claim:
    """That `opponent`'s mean exceeds that of each of `models` by more than `lead`, which may be negative.

    `wealth` holds every model's log wealth, and is updated in place. The claim is shown when that reaches `threshold`.
    """

    models: Codes
    opponent: int
    lead: float
    wealth: Floats
    threshold: float


@dataclass(frozen=True)
class Draws:
    """For each model of a claim, its next items in the order drawn. Those past its last item are not `real`."""

    items: Codes
    real: Mask

    def cells(self, models: Codes) -> Cells:
        return Cells(np.broadcast_to(models[:, None], self.items.shape)[self.real], self.items[self.real])


def draw(keys: Floats, seen: Mask, count: int) -> Draws:
    """The unseen items with the smallest keys. Keys of Exp(1) / w give draws in proportion to w, one after another."""
    keys = np.where(seen, np.inf, keys)
    count = min(count, keys.shape[1])
    rows = np.arange(len(keys))[:, None]
    smallest = np.argpartition(keys, count - 1, axis=1)[:, :count]
    items = smallest[rows, np.argsort(keys[rows, smallest], axis=1)]
    return Draws(items, ~seen[rows, items])


class PairedBet:
    """Items are drawn evenly and both sides are scored on them: v = 1 + the opponent's score - the model's.

    The opponent must already have every item that the models have.
    """

    def __init__(self, observed: ObservedScores, claim: Claim, draws: Draws, *, patient: bool) -> None:
        self.claim, self.draws, self._board, self._patient = claim, draws, observed, patient
        at = np.ix_(claim.models, np.flatnonzero(observed.seen[claim.opponent]))
        gaps = (observed.low[claim.opponent, at[1]] - observed.high[at]) * observed.seen[at]
        self._sum, self._squares = gaps.sum(axis=1), np.sum(gaps**2, axis=1)
        self._count = observed.counts[claim.models]

    def factors(self) -> Floats:
        observed, claim, items = self._board, self.claim, self.draws.items
        gaps = observed.low[claim.opponent, items] - observed.high[claim.models[:, None], items]
        count = self._count[:, None] + np.arange(items.shape[1])
        total, squares = self._sum[:, None] + _sum_before(gaps), self._squares[:, None] + _sum_before(gaps**2)
        left = np.maximum(observed.items - count, 1)
        null = np.clip((claim.lead * observed.items - total) / left, -1 + 1e-9, 1)
        padded = count + _PRIOR_ITEMS
        variance = np.maximum((squares + _PRIOR_ITEMS * _PRIOR_SQUARE) / padded - (total / padded) ** 2, 1e-6)
        edge = total / (count + 0.5) - null
        if self._patient:
            edge = _edge(edge, np.sqrt(variance * (1 / (count + 0.01) + 1 / left)), np.sqrt(variance / left))
        # The Kelly stake, if the gaps were all -1, 0 or 1 and the null near 0.
        stake = np.clip(edge / (variance + edge**2), 0, _MAX_AT_RISK / (1 + null))
        return np.asarray(1 + stake * (gaps - null))


class AimedBet:
    """The opponent has had every item, so only the model's misses are unknown: v = 1 - its score.

    The weight w is the forecast chance of a miss, and a is lower where that is higher, as a control variate.
    """

    def __init__(self, observed: ObservedScores, claim: Claim, draws: Draws, forecast: Forecast) -> None:
        self.claim, self.draws, self._board = claim, draws, observed
        models = claim.models
        unseen, miss, left = forecast.unseen[models], 1 - forecast.chance[models], observed.left[models]
        self._allowed = observed.ceiling[models] - observed.low_total[claim.opponent] + claim.lead * observed.items
        self._all_weight = expected = np.sum(unseen * miss, axis=1)
        noise = np.sqrt(np.sum(unseen * miss * (1 - miss), axis=1))
        excess = left * _edge((expected - self._allowed) / left, forecast.sd[models] / left, noise / left)
        self._stake = _kelly_stake(unseen, miss, expected - excess)
        base = _base(miss, self._stake[:, None] / miss)
        self._all_base = np.sum(unseen * miss * base, axis=1)
        drawn = (np.arange(len(models))[:, None], forecast.stratum[draws.items])
        self._weight, self._base = miss[drawn], base[drawn]

    @staticmethod
    def keys(forecast: Forecast, models: Codes, rng: np.random.Generator) -> Floats:
        """Keys for `draw`. Each model has its own, so that the rivals' scores inform forecasts of many items."""
        miss = 1 - forecast.chance[models]
        return np.asarray(rng.standard_exponential((len(models), len(forecast.stratum))) / miss[:, forecast.stratum])

    def factors(self) -> Floats:
        missed = 1 - self._board.high[self.claim.models[:, None], self.draws.items]
        stake = self._stake[:, None]
        weights = self._all_weight[:, None] - _sum_before(self._weight)
        bases = self._all_base[:, None] - _sum_before(self._weight * self._base)
        allowed = np.maximum(self._allowed[:, None] - _sum_before(missed), 0)
        payoff = self._base + stake * missed / self._weight
        return np.asarray(payoff * weights / np.maximum(bases + stake * allowed, 1e-12))


def settle_bet(bet: PairedBet | AimedBet) -> None:
    """Update wealths once a bet's cells are observed. One that reaches the threshold at any draw stays there."""
    claim = bet.claim
    path = claim.wealth[claim.models, None] + np.cumsum(np.log(np.where(bet.draws.real, bet.factors(), 1)), axis=1)
    claim.wealth[claim.models] = np.where(path.max(axis=1) >= claim.threshold, np.inf, path[:, -1])


def _sum_before(x: Floats) -> Floats:
    """The sum of the earlier entries in each row."""
    return np.asarray(np.cumsum(x, axis=1) - x)


def _edge(seen: Floats, sd: Floats, noise: Floats) -> Floats:
    """The edge to stake on: the posterior mean of positive edges, given one `seen` with an error of `sd`.

    A stake matters only if the claim is true, and most if it is narrowly true, since the calls needed grow as
    1 / edge². So the prior leans to small edges, down to twice the `noise` in the mean of all the unseen items.
    """
    least = np.clip(2 * noise, 1e-4, 0.2)[..., None]
    edges = least * (_LARGEST_EDGE / least) ** np.linspace(0, 1, 24)
    fit = -0.5 * ((edges - seen[..., None]) / np.maximum(sd, 1e-6)[..., None]) ** 2 - 0.5 * np.log(edges)
    return np.asarray(np.sum(edges * special.softmax(fit, axis=-1), axis=-1))


def _base(miss: Floats, prize: Floats) -> Floats:
    """The a that grows wealth fastest, where a miss has this chance and adds `prize`."""
    return np.asarray((1 - prize + np.sqrt((1 - prize) ** 2 + 4 * prize * (1 - miss))) / 2)


def _kelly_stake(unseen: Codes, miss: Floats, null: Floats) -> Floats:
    """The stake at which the payoff is the likelihood ratio of the forecast to one with `null` misses in all."""
    prize = _STAKES[:, None, None] / miss
    misses = np.sum(unseen * (1 - _base(miss, prize)) / prize, axis=2)
    above = np.clip(np.sum(misses > null, axis=0), 1, len(_STAKES) - 1)
    rows = np.arange(len(null))
    more, fewer = misses[above - 1, rows], misses[above, rows]
    part = np.clip((more - null) / (more - fewer), 0, 1)
    return np.asarray(_STAKES[above - 1] * (_STAKES[1] / _STAKES[0]) ** part)
