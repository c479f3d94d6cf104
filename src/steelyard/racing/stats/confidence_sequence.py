"""Measure models' means over all items, and stop when the intervals are narrow enough."""

import math

import numpy as np

from steelyard.racing.stats.sampler import TOLERANCE, Cells, Mask, ObservedScores, SamplerOptions, round_size
from steelyard.stats.means import Codes, Floats

_FACTORS = 8
_NOISE = 0.15
_MAX_STAKE = 0.8


class LowRankPredictor:
    """Predict a model's item scores from its scores so far, by ridge regression on factors of other models' scores."""

    def __init__(self, history: Floats) -> None:
        known = ~np.isnan(history)
        overall = np.nansum(history) / max(known.sum(), 1)
        self._typical = (np.nansum(history, axis=0) + overall) / (known.sum(axis=0) + 1)
        centred = np.where(known, history - self._typical, 0)
        directions = np.linalg.eigh(centred @ centred.T)[1][:, -_FACTORS:]
        # Scaled so that a typical earlier model has coefficients of about 1.
        factors = centred.T @ directions / math.sqrt(len(history))
        self._features = np.column_stack([np.ones(len(factors)), (self._typical - overall) / 2, factors])

    def predict(self, items: Codes, scores: Floats) -> Floats:
        seen = self._features[items]
        gram = seen.T @ seen + _NOISE * np.eye(seen.shape[1])
        fit = np.linalg.solve(gram, seen.T @ (scores - self._typical[items]))
        return np.asarray(np.clip(self._typical + self._features @ fit, 0, 1))


class WidthSampler:
    """A `Sampler` that keeps a confidence sequence, from `low` to `high`, for each model's mean over all N items.

    Before a draw, the R unseen items have predictions f in [0, 1], and c is the mean that they imply. The residual
    r = x - f of an evenly drawn item has the expectation e = (mean - c) N / R, whatever f is. For a stake s with
    |s| < 1, (1 + s r) exp(-s e) has an expectation of at most 1, so the product of these is a supermartingale at the
    true mean. Its logarithm is linear in the mean, and Ville's inequality at alpha / 2 gives each end in closed form.
    Bad predictions only enlarge r. A failed call takes the worst score for `low` and the best for `high`.

    A model stops at `width`, or when its interval holds none of `marks`, the means of a leaderboard's models.
    """

    def __init__(self, options: SamplerOptions, width: float, *, marks: Floats | None = None) -> None:
        models = options.models
        self.observed = ObservedScores(models, options.items)
        self.low, self.high = np.zeros(models), np.ones(models)
        self._width, self._threshold, self._marks = width, math.log(2 / options.alpha), marks
        self._max_cells = math.inf if options.max_cells is None else options.max_cells
        self._order = np.random.default_rng(options.seed).permutation(options.items)
        self._predictor = None if options.history is None else LowRankPredictor(options.history)
        self._withdrawn = np.zeros(models, dtype=bool)
        self._evidence, self._slope = np.zeros((models, 2)), np.zeros(models)
        self._squares, self._weighted = np.zeros(models), np.zeros(models)

    @property
    def reached(self) -> Mask:
        narrow = self.high - self.low <= self._width + TOLERANCE
        if self._marks is None:
            return narrow
        inside = (self.low[:, None] - TOLERANCE <= self._marks) & (self._marks <= self.high[:, None] + TOLERANCE)
        return np.asarray(narrow | ~inside.any(axis=1))

    @property
    def live(self) -> Mask:
        return np.asarray(~self.reached & ~self._withdrawn & (self.observed.left > 0))

    @property
    def means(self) -> Floats:
        """NaN for a model with no score. With predictions it is a weighted mean of the unbiased c + r R / N."""
        observed = self.observed
        with np.errstate(invalid="ignore"):
            plain = observed.low_total / (observed.counts - (observed.high_total - observed.low_total))
            predicted = np.where(np.isnan(plain), np.nan, self._weighted / self._slope)
        return np.asarray(np.clip(plain if self._predictor is None else predicted, self.low, self.high))

    def withdraw(self, model: int) -> None:
        self._withdrawn[model] = True

    def ask(self) -> Cells | None:
        models = np.flatnonzero(self.live)
        if not len(models):
            return None
        done = int(self.observed.counts[models[0]])
        count = round_size(done, len(models))
        items = self._order[done : done + int(min(count, (self._max_cells - len(self.observed.cells)) / len(models)))]
        self._asked = Cells(np.tile(models, len(items)), np.repeat(items, len(models)))
        return self._asked or None

    def tell(self, low: Floats, high: Floats) -> None:
        cells, observed = self._asked, self.observed
        for model in np.unique(cells.models):
            own = cells.models == model
            self._bet(model, cells.items[own], low[own], high[own])
        observed.add(cells, low, high)
        floor, ceiling = observed.low_total / observed.items, observed.ceiling / observed.items
        with np.errstate(divide="ignore"):
            low = np.maximum(self.low, (self._evidence[:, 0] - self._threshold) / self._slope)
            high = np.minimum(self.high, (self._evidence[:, 1] + self._threshold) / self._slope)
        # Ends can cross only in the runs that the error rate allows for.
        self.low, self.high = np.clip(np.sort([low, high], axis=0), floor, ceiling)

    def _bet(self, model: int, items: Codes, low: Floats, high: Floats) -> None:
        observed, done = self.observed, int(self.observed.counts[model])
        seen = self._order[:done]
        if self._predictor is None:
            guesses = np.full(observed.items, (observed.low_total[model] + 0.5) / (done + 1))
        else:
            guesses = self._predictor.predict(seen, (observed.low[model, seen] + observed.high[model, seen]) / 2)
        guessed = guesses[self._order[done:]].sum()
        scale = observed.items / (observed.items - done - np.arange(len(items)))
        edge = self._width / 2 * scale
        stake = np.minimum(edge / ((self._squares[model] + 0.25) / (done + 1) + edge**2), _MAX_STAKE)
        for side, (sign, scores, total) in enumerate(((1, low, observed.low_total), (-1, high, observed.high_total))):
            residual = scores - guesses[items]
            implied = (total[model] + guessed + np.cumsum(residual) - residual) / observed.items
            self._evidence[model, side] += np.sum(sign * np.log1p(sign * stake * residual) + stake * scale * implied)
            self._weighted[model] += np.sum(stake * (residual + scale * implied)) / 2
            self._squares[model] += residual @ residual / 2
        self._slope[model] += stake @ scale
