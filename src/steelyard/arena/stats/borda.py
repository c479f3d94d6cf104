"""Each model's win rate against a random opponent, with no model of preferences assumed.

After DMLRank ("Nonparametric LLM Evaluation from Preference Data"): a plug-in estimate from cross-fitted win
probabilities, plus their residuals over the probability that the pair was sampled.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import betaincinv, expit, ndtri

from steelyard.arena.stats.bradley_terry import fit, maximise
from steelyard.arena.stats.comparisons import Comparisons
from steelyard.arena.stats.sandwich import Covariance, Covariances, cluster_covariances
from steelyard.stats.means import Codes, Floats

FOLDS = 5
# How many votes a coarser prediction is worth: the ranking's for a pair, and the pair's for a context.
_PRIOR_VOTES = 4.0


@dataclass(frozen=True)
class WinRates:
    """`unseen` is the share of each model's opponents and contexts with no votes; `guessed` is its part of `rates`.

    `heaviest` is the largest weight of a vote, where sampling pairs evenly gives 1. `trials` is how many
    independent wins and losses each model's rate is worth.
    """

    rates: Floats
    covariances: Covariances
    unseen: Floats
    guessed: Floats
    heaviest: float
    trials: Floats

    def exact(self, alpha: float) -> tuple[Floats, Floats]:
        """Clopper-Pearson bounds on the effective number of votes (after Korn and Graubard 1998)."""
        won = self.rates.clip(0, 1) * self.trials
        lost = self.trials - won
        return betaincinv(won + 1e-9, lost + 1, alpha / 2), 1 - betaincinv(lost + 1e-9, won + 1, alpha / 2)

    def bounds(self, alpha: float) -> tuple[Floats, Floats]:
        """The wider of the exact and sandwich bounds on each side. Pairs with no votes could go either way."""
        (low, high), margin = self.exact(alpha), self.covariances.margin(alpha)
        low, high = np.minimum(low, self.rates - margin), np.maximum(high, self.rates + margin)
        return (low - self.guessed).clip(0, 1), (high + self.unseen - self.guessed).clip(0, 1)

    def widen(self, alpha: float) -> Covariances:
        """`covariances`, widened to reach the exact bounds at this level, which few or one-sided votes need."""
        low, high = self.exact(alpha)
        return self.covariances.at_least(np.maximum(self.rates - low, high - self.rates) / ndtri(1 - alpha / 2))


def estimate_win_rates(
    votes: Comparisons, context: Codes, fold: Codes, sampled: Floats | None, clusterings: Sequence[Codes]
) -> WinRates:
    """`sampled` is the logged probability of each vote's pair. Without it, its share of the context's votes is."""
    size, count = votes.models, len(votes.y)
    shares = np.bincount(context) / count
    met = _by_context(votes, context, votes.times, len(shares))
    met = met + met.transpose(0, 2, 1)
    unseen = (met == 0) & ~np.eye(size, dtype=bool)
    if sampled is None:
        sampled = met[context, votes.a, votes.b] / (shares * count)[context]
    else:  # a pair that could have been drawn is covered by the weights
        unseen &= unseen.all(axis=0)
    predicted, plug_in, by_context = np.empty(count), np.zeros(size), np.zeros(met.shape)
    for held_out in (fold == one for one in np.unique(fold)):
        chances = _chances(votes.select(~held_out), context[~held_out], len(shares))
        predicted[held_out] = chances[context[held_out], votes.a[held_out], votes.b[held_out]]
        plug_in += np.bincount(context[held_out], minlength=len(shares)) @ _mean_rates(chances) / count
        by_context += chances * held_out.mean()
    weights = 1 / ((size - 1) * sampled * count)
    corrections = weights * (votes.y - predicted)
    rates = plug_in + votes.project(corrections)

    contexts = sparse.csr_array((np.full(count, 1 / count), (np.arange(count), context)))
    scores = sparse.hstack([votes.rows(corrections), contexts], format="csr")
    bread = np.hstack([np.eye(size), (_mean_rates(by_context) - shares @ _mean_rates(by_context)).T])
    # A residual of one vote's worth for each model keeps unanimous votes from giving no width.
    each = 1 / votes.per_model(votes.times, votes.times)
    least = votes.gram(weights**2 * (each[votes.a] + each[votes.b]) / 4)
    independent = bread @ (scores.T @ scores).toarray() @ bread.T + least
    clustered = cluster_covariances(votes, weights**2, scores, bread, clusterings)
    covariances = Covariances([Covariance.exact(independent), *clustered])
    lacking, guessed = (shares @ (unseen * value).sum(axis=2) / (size - 1) for value in (1, by_context))
    trials = _trials(votes, weights, rates.clip(0, 1), np.diag(independent))
    return WinRates(rates, covariances, lacking, guessed, float(2 / (sampled.min() * size * (size - 1))), trials)


def _trials(votes: Comparisons, weights: Floats, rates: Floats, variance: Floats) -> Floats:
    """Kish's effective number of votes, raised as far as ties and unequal opponents are shown to lessen the noise."""
    total, squares = votes.per_model(weights, weights), votes.per_model(weights**2, weights**2)
    count = total**2 / squares
    prior = _PRIOR_VOTES / 4 / count**2
    return np.asarray(count * np.maximum((rates * (1 - rates) / count + prior) / (variance / total**2 + prior), 1))


def to_strengths(rates: Floats) -> tuple[Floats, Floats] | None:
    """The Bradley-Terry strengths that give these win rates in a round robin, and their Jacobian, if any do."""
    size = len(rates)
    # Landau's condition: no set of models may have lost every game against the others.
    if (np.cumsum(np.sort(rates))[:-1] * (size - 1) <= np.cumsum(np.arange(size - 1)) + 1e-6).any():
        return None
    a, b = np.triu_indices(size, 1)
    robin = Comparisons.of(size, a, b, 0.5 + (rates[a] - rates[b]) * (size - 1) / size)
    strengths, inverse, converged = maximise(robin, np.zeros(size, int), np.zeros(size, bool))
    return (strengths, inverse * (size - 1)) if converged else None


def _chances(votes: Comparisons, context: Codes, contexts: int) -> Floats:
    """Win probabilities by context and pair: each cell's own rate, shrunk toward coarser ones."""
    strengths = fit(votes).strengths
    wins = _by_context(votes, context, votes.y, contexts)
    wins += _by_context(votes, context, 1 - votes.y, contexts).transpose(0, 2, 1)
    met = wins + wins.transpose(0, 2, 1)
    prior = expit(strengths[:, None] - strengths)
    pooled = (wins.sum(axis=0) + _PRIOR_VOTES * prior) / (met.sum(axis=0) + _PRIOR_VOTES)
    return np.asarray(pooled[None] if contexts == 1 else (wins + _PRIOR_VOTES * pooled) / (met + _PRIOR_VOTES))


def _by_context(votes: Comparisons, context: Codes, values: Floats, contexts: int) -> Floats:
    size = votes.models
    sums = np.bincount((context * size + votes.a) * size + votes.b, values, contexts * size * size)
    return sums.reshape(contexts, size, size).astype(float)


def _mean_rates(chances: Floats) -> Floats:
    return np.asarray((chances.sum(axis=2) - 0.5) / (chances.shape[2] - 1))
