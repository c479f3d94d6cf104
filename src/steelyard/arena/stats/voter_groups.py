"""Do groups of voters rank differently, and what are each group's strengths?

After HUMAINE: each group's strengths are shared ones plus its own partially pooled offsets, under Davidson's
(1970) model of ties. Given a decisive vote that model is plain Bradley-Terry, so strengths are fitted to decisive
votes, and a group that merely ties more does not seem to differ. A Laplace approximation replaces the sampler.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, sparse, special

from steelyard.arena.stats.bradley_terry import fit
from steelyard.arena.stats.comparisons import Comparisons
from steelyard.stats.means import Codes, Floats

DRAWS = 2000
_MAX_UNITS = 2000
_SHARED_SD, _LOOSE_TAU = 5.0, 1.0
# The standard deviations of offsets that are considered, under a half-Cauchy prior of scale 1.
_TAUS = np.geomspace(0.005, 5, 31)


@dataclass(frozen=True)
class GroupTest:
    """`p` tests that all groups agree. `inflation` is the design effect of the units.

    By group and model, `z` is how much more the group likes the model than all voters do, in standard errors, and
    `p_adjusted` is corrected for all groups and models.
    """

    p: float
    z: Floats
    p_adjusted: Floats
    inflation: float


def compare_groups(votes: Comparisons, group: Codes, unit: Codes, rng: np.random.Generator, shuffles: int) -> GroupTest:
    """Shuffle group labels among units, such as voters, each of which lies within one group."""
    unit = _merge_units(unit, group, rng)
    p = special.expit(votes.predict(fit(votes).coefficients))
    sums = sparse.csr_array((np.ones(len(unit)), (unit, np.arange(len(unit)))))
    scores, weights = (sums @ votes.rows(votes.y - p)).toarray(), (sums @ abs(votes.rows(p * (1 - p)))).toarray()
    label = np.zeros(len(scores), int)
    label[unit] = group
    labels = np.vstack([label, rng.permuted(np.tile(label, (shuffles, 1)), axis=1)])
    total, largest, observed = np.zeros(len(labels)), np.zeros(len(labels)), []
    for one in range(group.max() + 1):
        inside = (labels == one).astype(float)
        share, own = inside @ weights / (weights.sum(axis=0) + 1e-300), inside @ scores**2
        variance = (1 - share) ** 2 * own + share**2 * ((scores**2).sum(axis=0) - own)
        z = (inside @ scores - share * scores.sum(axis=0)) / np.sqrt(variance.clip(0) + 1e-9)
        total, largest = total + (z**2).sum(axis=1), np.maximum(largest, np.abs(z).max(axis=1))
        observed.append(z[0])
    z = np.array(observed)
    adjusted = 1 - np.searchsorted(np.sort(largest), np.abs(z) - 1e-9) / len(labels)
    return GroupTest(float((total >= total[0] - 1e-9).mean()), z, adjusted, _design_effect(scores, weights, label))


def _merge_units(unit: Codes, group: Codes, rng: np.random.Generator) -> Codes:
    """Join units at random into blocks of one size within each group, so that shuffling stays quick."""
    _, first, unit = np.unique(unit, return_index=True, return_inverse=True)
    block = -(-len(first) // _MAX_UNITS)
    place = np.argsort(np.lexsort((rng.random(len(first)), group[first])))
    return np.unique((place[unit] // block) * (group.max() + 1) + group, return_inverse=True)[1]


def _design_effect(scores: Floats, weights: Floats, label: Codes) -> float:
    seen = expected = 0.0
    for members in (label == one for one in np.unique(label)):
        share = weights[members] / (weights[members].sum(axis=0) + 1e-300)
        seen += ((scores[members] - share * scores[members].sum(axis=0)) ** 2).sum()
        expected += (weights[members] * (1 - share)).sum()
    return max(1.0, seen / expected) if expected > 1e-9 else 1.0


@dataclass(frozen=True)
class PooledStrengths:
    """`means` are the strengths by group and model, and `tau` the standard deviation of groups' offsets.

    `draws`, by draw, group and model, are only weakly pooled, so that intervals also cover an outlying group.
    """

    means: Floats
    draws: Floats
    tau: float


def pool_groups(votes: Comparisons, group: Codes, inflation: float, rng: np.random.Generator) -> PooledStrengths:
    parts = [votes.select(group == one).merge_rows() for one in range(group.max() + 1)]
    mode = np.zeros((len(parts), votes.models))
    for _ in range(50):
        likelihood = _Quadratic.at(mode, parts, inflation)
        evidence, means, _ = zip(*(likelihood.posterior(tau) for tau in _TAUS), strict=True)
        weights = special.softmax(np.array(evidence) + np.log(_TAUS / (1 + _TAUS**2)))
        step = np.tensordot(weights, np.array(means), 1) - mode
        mode += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-3:
            break
    tau = float(weights @ _TAUS)
    draws = likelihood.draw(max(tau, _LOOSE_TAU), DRAWS, rng)
    return PooledStrengths(mode - mode.mean(axis=1, keepdims=True), draws - draws.mean(axis=2, keepdims=True), tau)


@dataclass(frozen=True)
class _Quadratic:
    """Each group's log-likelihood as pull'x - curvature'x^2 / 2, along the eigenvectors of its information."""

    axes: Floats
    curvature: Floats
    pull: Floats

    @classmethod
    def at(cls, strengths: Floats, parts: list[Comparisons], inflation: float) -> "_Quadratic":
        grams, pulls = [], []
        for own, part in zip(strengths, parts, strict=True):
            p = special.expit(part.predict(own))
            grams.append(part.gram(part.times * p * (1 - p)) / inflation)
            pulls.append(grams[-1] @ own + part.project(part.times * (part.y - p)) / inflation)
        curvature, axes = np.linalg.eigh(np.array(grams))
        return cls(axes, curvature.clip(0), np.einsum("gji,gj->gi", axes, np.array(pulls)))

    def posterior(self, tau: float) -> tuple[float, Floats, Floats]:
        """The log evidence for `tau`, the groups' mean strengths, and the shared strengths' covariance."""
        keep = 1 / (1 + tau**2 * self.curvature)
        precision = ((self.axes * (keep * self.curvature)[:, None]) @ self.axes.transpose(0, 2, 1)).sum(axis=0)
        covariance = np.linalg.inv(precision + np.eye(len(precision)) / _SHARED_SD**2)
        pull = np.einsum("gji,gi->j", self.axes, keep * self.pull)
        shared = covariance @ pull
        own = (np.log(keep) + tau**2 * keep * self.pull**2).sum()
        means = np.einsum("gji,gi->gj", self.axes, keep * (shared @ self.axes + tau**2 * self.pull))
        return (own + pull @ shared + np.linalg.slogdet(covariance)[1]) / 2, means, covariance

    def draw(self, tau: float, count: int, rng: np.random.Generator) -> Floats:
        _, means, covariance = self.posterior(tau)
        keep = 1 / (1 + tau**2 * self.curvature[:, None])
        shared = rng.standard_normal((count, len(covariance))) @ np.linalg.cholesky(covariance).T @ self.axes
        noise = keep * shared + tau * np.sqrt(keep) * rng.standard_normal(shared.shape)
        return np.asarray(means + (noise @ self.axes.transpose(0, 2, 1)).transpose(1, 0, 2))


def fit_tie_propensity(votes: Comparisons, strengths: Floats) -> float:
    """Davidson's nu, with which these strengths give as many ties as there were."""
    ties, decisive = (votes.y == 0.5).mean(), 2 * np.cosh(votes.predict(strengths) / 2)
    if ties in (0, 1):
        return float(ties * 1e9)
    return float(np.exp(optimize.brentq(lambda x: (1 / (1 + decisive * np.exp(-x))).mean() - ties, -50, 50)))


def score_round_robin(draws: Floats, nu: float) -> Floats:
    """For each draw of strengths, each model's expected score against a random opponent, with a tie as half."""
    scores, root = np.empty_like(draws), np.exp(draws / 2)
    for model in range(draws.shape[1]):
        up = root[:, [model]] / root
        scores[:, model] = ((up + nu / 2) / (up + 1 / up + nu)).sum(axis=1)
    return np.asarray((scores - 0.5) / (draws.shape[1] - 1))
