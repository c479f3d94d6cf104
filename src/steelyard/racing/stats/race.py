"""The loop that all goals share: choose claims, draw items for them, and settle the bets."""

import math
from dataclasses import replace

import numpy as np

from steelyard.racing.stats.betting import AimedBet, Claim, Draws, PairedBet, draw, settle_bet
from steelyard.racing.stats.forecast import Forecast
from steelyard.racing.stats.sampler import MIN_ROUND, TOLERANCE, Cells, Mask, ObservedScores, SamplerOptions, round_size
from steelyard.stats.means import Codes, Floats

# Every model gets this many items before any is made to wait.
_FIRST_ITEMS = 2
# Aiming is taken to save each rival this many calls, and half as many again as it has had.
_CALLS_SAVED = 15


class Race:
    """A `Sampler` whose subclasses say which claims would meet their goal, and which models are out.

    Every round's draws come from new random keys, so they are independent of all that was seen before, and of the
    order of the data. Statements are about the totals of a full run on these items.
    """

    places = 1

    def __init__(self, options: SamplerOptions) -> None:
        self.options = options
        self.observed = ObservedScores(options.models, options.items)
        self.forecast = Forecast(self.observed, options.history)
        self.out = np.zeros(options.models, dtype=bool)
        self.withdrawn = np.zeros(options.models, dtype=bool)
        self._rng = np.random.default_rng(options.seed)
        self._bets: list[PairedBet | AimedBet] = []

    @property
    def live(self) -> Mask:
        return ~self.out & ~self.withdrawn

    @property
    def chosen(self) -> list[int]:
        """The answer that the race is trying to show, which has to hold with failed calls at the worst score."""
        return self.pick(self.forecast.total)

    @property
    def answer(self) -> list[int]:
        """`chosen` once that is settled. Until then a guess, for which a failed call is not a wrong answer."""
        if self.decided or self.tied or not self.observed.likely_missed[self.live].any():
            return self.chosen
        return self.pick(self.likely_total)

    @property
    def likely_total(self) -> Floats:
        """The forecast totals, with failed calls scored like each model's others."""
        missed = self.observed.likely_missed * self.observed.items / np.maximum(self.observed.counts, 1)
        return np.asarray(self.forecast.total + missed)

    def pick(self, total: Floats) -> list[int]:
        """The answer, going by these forecasts of the totals."""
        return [int(model) for model in self.standings(total)[: self.places]]

    @property
    def decided(self) -> bool:
        raise NotImplementedError

    @property
    def tied(self) -> list[int]:
        """The models that tie for the last winning place, if nothing else keeps the race from a decision."""
        total, last = self.observed.low_total, self.chosen[-1:]
        known = self.observed.ceiling - total <= TOLERANCE
        level = ~self.out & known & np.isclose(total, total[last or 0], rtol=0, atol=TOLERANCE)
        if self.decided or level.sum() < 2 or not level[last].all():
            return []
        above = np.flatnonzero(~self.out & ~level).tolist()
        return np.flatnonzero(level).tolist() if all(self.ahead(one)[level].any() for one in above) else []

    def ahead(self, model: int) -> Mask:
        """The models that a chosen model is shown to be ahead of."""
        return self.certainly_behind(model, 0)

    def claims(self) -> list[Claim]:
        """What remains to be shown."""
        raise NotImplementedError

    def review(self) -> None:
        """Rule models out on the evidence so far."""
        raise NotImplementedError

    def ask(self) -> Cells | None:
        if self.decided or not self.live.any():
            return None
        self._bets = []
        claims = [claim for claim in self.claims() if len(claim.models)]
        cells = self._catch_up(claims) or self._draw(claims)
        if not cells or len(cells) > self.cells_left:
            return None
        self._asked = cells
        return cells

    def tell(self, low: Floats, high: Floats) -> None:
        self.observed.add(self._asked, low, high)
        for bet in self._bets:
            settle_bet(bet)
        self.forecast.refit()
        self.review()

    def withdraw(self, model: int) -> None:
        self.withdrawn[model] = not self.out[model]

    @property
    def cells_left(self) -> float:
        """The cells left in the budget."""
        return math.inf if self.options.max_cells is None else self.options.max_cells - len(self.observed.cells)

    def standings(self, total: Floats | None = None) -> Codes:
        """Live models, best first. A cautious forecast keeps the lead from a model with a lucky few items."""
        live = np.flatnonzero(self.live)
        cautious = (self.forecast.total if total is None else total) - self.forecast.sd / 2
        return live[np.argsort(-cautious[live], kind="stable")]

    def certainly_behind(self, opponent: int, lead: float, *, or_equal: bool = False) -> Mask:
        """The models that `opponent` leads by more than `lead`, whatever the unknown scores are."""
        least = self.observed.low_total[opponent] - self.observed.ceiling - lead * self.observed.items
        return np.asarray(least > (-TOLERANCE if or_equal else TOLERANCE))

    def searching(self) -> bool:
        """Whether the search for the leaders is still narrowing."""
        return self.options.tactics.waiting and self._search_width() > self.places + 1

    def active(self, rivals: Codes, leader: int) -> Codes:
        """The rivals to call now. The rest wait for a better opponent, against which they lose sooner."""
        forecast, observed = self.forecast, self.observed
        unfinished = rivals[observed.left[rivals] > 0]
        if not self.options.tactics.waiting or not len(unfinished):
            return rivals
        hope = forecast.total[unfinished] + forecast.sd[unfinished]
        if self.searching():
            return unfinished[np.argsort(-hope, kind="stable")[: self._search_width() - self.places]]
        if observed.left[leader] == 0 and (threats := hope > forecast.total[leader]).any():
            return np.asarray(unfinished[threats])
        return rivals

    def batch(self, models: Codes) -> int:
        """How many items each of these models gets in a round."""
        return round_size(int(np.median(self.observed.counts[models])), len(models) + 1)

    def _search_width(self) -> int:
        """How many models the search still follows: it halves each time that their items double."""
        most = int(self.observed.counts.max())
        return 0 if most > self.observed.items / 4 else math.ceil(self.options.models * _FIRST_ITEMS / max(most, 1))

    def aims(self, claims: list[Claim]) -> bool:
        """Whether to give the opponents every item: when that would save the rivals as many calls."""
        observed, opponents = self.observed, list({claim.opponent for claim in claims})
        if not self.options.tactics.aiming or not observed.right_or_wrong:
            return False
        left, saved = observed.left[opponents].sum(), observed.counts / 2 + _CALLS_SAVED
        cheap = left <= saved[self.live].sum() - saved[opponents].sum()
        return bool(left == 0 or (cheap and not self.searching() and 2 * left <= self.cells_left))

    def _catch_up(self, claims: list[Claim]) -> Cells | None:
        """An opponent needs every item of the models that it is set against. These cells are not bet on."""
        seen, parts = self.observed.seen, []
        for claim in claims:
            wanted = True if self.aims(claims) else seen[claim.models].any(axis=0)
            items = np.flatnonzero(wanted & ~seen[claim.opponent])
            # In steps, so that an opponent that turns out weak can be replaced.
            step = int(min(max(self.observed.counts[claim.opponent], MIN_ROUND), self.cells_left // len(claims)))
            if len(items):
                parts.append(Cells.of(claim.opponent, self._rng.permutation(items)[: max(step, 1)]))
        return Cells.joined(parts) if parts else None

    def _draw(self, claims: list[Claim]) -> Cells | None:
        observed = self.observed
        claims = [replace(claim, models=claim.models[observed.left[claim.models] > 0]) for claim in claims]
        if not (claims := [claim for claim in claims if len(claim.models)]):
            return None
        models = np.unique(np.concatenate([claim.models for claim in claims]))
        count = int(max(min(self.batch(models), self.cells_left / (len(models) + len(claims))), 1))
        aims = self.aims(claims)
        # In paired bets all models share one order, so that an opponent's call serves them all.
        keys = AimedBet.keys(self.forecast, models, self._rng) if aims else self._rng.random(observed.items)
        drawn = draw(keys, observed.seen[models], count)
        for claim in claims:
            rows = np.searchsorted(models, claim.models)
            draws = Draws(drawn.items[rows], drawn.real[rows])
            if aims:
                self._bets.append(AimedBet(observed, claim, draws, self.forecast))
            else:
                self._bets.append(PairedBet(observed, claim, draws, patient=self.options.tactics.patient))
        parts = []
        for bet in self._bets:
            own = bet.draws.cells(bet.claim.models)
            parts += [own, Cells.of(bet.claim.opponent, own.items)]
        return observed.unseen(Cells.joined(parts))
