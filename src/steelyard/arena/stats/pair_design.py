"""Which pairs to vote on next: those that most shrink the summed variance of the strengths (A-optimal design)."""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit

from steelyard.arena.stats.bradley_terry import maximise
from steelyard.arena.stats.comparisons import Comparisons, gap_variances, laplacian
from steelyard.stats.means import Codes, Floats

# Every pair keeps a chance, so that none is left without votes and inverse-probability weights stay finite.
EVEN_SHARE = 0.2
_ROUNDS = 10


class PairDesign:
    """The information so far on each pair (`a`, `b`). A prior of a fraction of a tie keeps all strengths finite."""

    def __init__(self, wins: Floats) -> None:
        size = len(wins)
        self.a, self.b = a, b = np.triu_indices(size, 1)
        prior = min(0.2, 2 / size)
        self._met = wins[a, b] + wins[b, a] + prior
        pairs = Comparisons(size, a, b, (wins[a, b] + prior / 2) / self._met, self._met, np.empty((len(a), 0)))
        strengths = maximise(pairs, np.zeros(size, int), np.zeros(size, bool))[0]
        p = expit(pairs.predict(strengths))
        self._pairs, self._information = pairs, p * (1 - p)

    def covariance(self) -> Floats:
        size = self._pairs.models
        return np.linalg.inv(laplacian(self._pairs.per_pair(self._met * self._information)) + 1 / size) - 1 / size

    def probabilities(self, allowed: Floats | None = None) -> Floats:
        """The chance with which to draw each pair. `allowed` is a matrix with 0 for pairs that cannot be shown."""
        covariance, pair = self.covariance(), (self.a, self.b)
        gain = self._information * gap_variances(covariance @ covariance)[pair]
        gain /= 1 + self._information * gap_variances(covariance)[pair]
        even = np.ones(len(gain)) if allowed is None else (allowed[pair] > 0).astype(float)
        gain = even * gain**2
        return np.asarray((1 - EVEN_SHARE) * gain / gain.sum() + EVEN_SHARE * even / even.sum())

    def expect(self, counts: Floats | Codes) -> None:
        """Count votes that are yet to be cast."""
        self._met = self._met + counts

    def draw(self, budget: int, rng: np.random.Generator) -> Iterator[tuple[Codes, Floats]]:
        """Pairs and their probabilities, in rounds, each of which allows for those before it."""
        for count in np.diff(np.linspace(0, budget, _ROUNDS + 1).astype(int)):
            chances = self.probabilities()
            drawn = rng.choice(len(chances), count, p=chances)
            self.expect(np.bincount(drawn, minlength=len(chances)))
            yield drawn, chances[drawn]
