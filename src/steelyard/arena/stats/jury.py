"""Strengths and each judge's reliability, learned together with no gold labels.

After BT-sigma ("Who can we trust? LLM-as-a-jury"): judge k prefers i to j with probability
sigmoid((strength_i - strength_j) / sigma_k). The parameter here is the reliability 1 / sigma, so that it can be
0 for a judge who guesses and negative for one who votes backwards.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg, sparse, special

from steelyard.arena.stats.bradley_terry import fit
from steelyard.arena.stats.comparisons import Comparisons, Mask, WinGraph
from steelyard.arena.stats.sandwich import Covariance, Covariances, cluster_covariances, squared_residuals
from steelyard.stats.means import Codes, Floats

# Weak normal priors keep a judge with few votes, and one who never errs, finite.
_STRENGTH_SD, _RELIABILITY_SD = 5.0, 2.0
# Weights learned from noise make equal models look different, so judges count alike without strong evidence.
_EVIDENCE = 0.01
_ALIKE, _NEARLY_GUESSING = 0.01, 0.25
_MAX_STEPS, _MAX_ROUNDS, _MAX_PANELS = 200, 5, 20


@dataclass(frozen=True)
class JuryFit:
    """Strengths have mean 0, and reliabilities have mean 1 among the `usual` judges.

    A judge is usual unless it is clearly random or backwards. `weighted` is false where judges were not shown to
    differ, and the strengths are plain Bradley-Terry.
    """

    strengths: Floats
    covariances: Covariances
    reliability: Floats
    reliability_covariances: Covariances
    usual: Mask
    weighted: bool
    agreement: Floats
    agreement_p: Floats


def fit_jury(votes: Comparisons, judge: Codes, clusterings: Sequence[Codes] = ()) -> JuryFit:
    """Fit reliabilities under a weak prior. They weight the strengths only as far as judges are shown to differ.

    The votes must connect all models.
    """
    size, judges, plain = votes.models, int(judge.max()) + 1, fit(_round_outcomes(votes))
    usual, start = np.ones(judges, bool), plain.strengths
    values, covariances = fit_jointly(votes, judge, start, usual, _RELIABILITY_SD, clusterings)
    correlation, p = measure_agreement(votes, judge)
    backwards = (correlation < 0) & (p <= _EVIDENCE / judges)
    for _ in range(_MAX_ROUNDS):
        low = values[size:] + covariances.margin(2 * _EVIDENCE / judges)[size:] < 1
        apart = usual & (values[size:] < _NEARLY_GUESSING) & (low | backwards)
        if not apart.any():
            break
        usual = usual & ~apart
        start = _plain_strengths(votes.select(usual[judge]))
        values, covariances = fit_jointly(votes, judge, start, usual, _RELIABILITY_SD, clusterings)
    of_judges = Covariances([Covariance(one.matrix[size:, size:], one.df[size:]) for one in covariances.candidates])
    sd = _sd_between(votes.select(usual[judge]), judge[usual[judge]], start)
    weighted = sd > 0 or not usual.all()
    if weighted or not np.array_equal(votes.y, _round_outcomes(votes).y):
        pooled, covariances = fit_jointly(votes, judge, start, usual, max(sd, _ALIKE), clusterings)
        if np.median(of_judges.margin(0.05)) > 1:  # weights this uncertain must not narrow the intervals
            covariances = covariances.first(size).at_least(plain.covariances(votes).se)
    else:
        pooled, covariances = plain.strengths, plain.covariances(votes, clusterings)
    return JuryFit(pooled[:size], covariances.first(size), values[size:], of_judges, usual, weighted, correlation, p)


def fit_jointly(
    votes: Comparisons, judge: Codes, start: Floats, usual: Mask, sd: float, clusterings: Sequence[Codes] = ()
) -> tuple[Floats, Covariances]:
    """Strengths and then reliabilities, by Gauss-Newton steps. Those of the `usual` judges vary about 1 by `sd`."""
    size, own_precision = votes.models, np.where(usual, sd, _RELIABILITY_SD) ** -2.0
    centre = np.concatenate([np.zeros(size), usual.astype(float)])
    precision = np.concatenate([np.full(size, _STRENGTH_SD**-2), own_precision])
    level = linalg.block_diag(np.full((size, size), 1 / size), np.outer(usual, usual) / usual.sum())
    free = np.eye(len(level)) - level

    def loss(values: Floats, doubt: Floats) -> float:
        gaps = votes.predict(values[:size])
        odds, penalty = gaps * values[size:][judge], precision @ (values - centre) ** 2 + doubt @ gaps**2
        return float((np.logaddexp(0, odds) - votes.y * odds).sum() + penalty / 2)

    values: Floats = np.concatenate([start, usual.astype(float)])
    for _ in range(_MAX_STEPS):
        gaps, slopes = votes.predict(values[:size]), values[size:][judge]
        p = special.expit(gaps * slopes)
        weights = p * (1 - p)
        # Averaging over what is unknown of each reliability (Laplace). Without it, many judges inflate the gaps.
        unknown = np.diag(free)[size:] / (np.bincount(judge, weights * gaps**2) + own_precision)
        doubt = weights * unknown[judge] * _dispersion(votes.y, p)
        own = sparse.csr_array((gaps, (np.arange(len(gaps)), judge)))
        design = sparse.hstack([votes.rows(slopes), own], format="csr")
        information = _gram(design, weights) + np.diag(precision)
        inverse = np.linalg.inv(free @ information @ free + level) - level
        pull = precision * (values - centre) + np.pad(votes.project(doubt * gaps), (0, len(usual)))
        step = inverse @ (design.T @ (votes.y - p) - pull)
        before = loss(values, doubt)
        while np.abs(step).max() > 1e-5 and loss(values + step, doubt) > before:
            step /= 2
        if np.abs(step).max() <= 1e-5:
            break
        values = values + step
    separated = WinGraph.of(votes.wins()).separated[votes.a]
    fitted_variance = slopes**2 * votes.quadratic(inverse) + gaps**2 * np.diag(inverse)[size:][judge]
    squares = squared_residuals(votes.y, p, fitted_variance, separated)
    independent = inverse @ (_gram(design, squares) + np.diag(precision)) @ inverse
    scores = sparse.diags_array(votes.y - p) @ design
    dependent = cluster_covariances(votes, weights * slopes**2, scores, inverse, clusterings)
    return values, Covariances([Covariance.exact(independent), *dependent])


def _sd_between(votes: Comparisons, judge: Codes, strengths: Floats) -> float:
    """How far reliabilities truly vary (DerSimonian and Laird 1986), or 0 unless Cochran's test shows that they do."""
    gaps = votes.predict(strengths)
    p = special.expit(gaps)
    score, held = np.bincount(judge, gaps * (votes.y - p)), np.bincount(judge, gaps**2 * p * (1 - p))
    score, held = score[held > 1e-9], held[held > 1e-9]
    if len(held) < 2:
        return 0.0
    between, noise = (score**2 / held).sum() - score.sum() ** 2 / held.sum(), _dispersion(votes.y, p) + 1e-9
    if special.chdtrc(len(held) - 1, max(between, 0) / noise) > _EVIDENCE:
        return 0.0
    variance = (between - noise * (len(held) - 1)) / (held.sum() - held @ held / held.sum())
    return min(float(np.sqrt(variance)), _RELIABILITY_SD)


def _dispersion(y: Floats, p: Floats) -> float:
    """Ties and stated probabilities vary less than wins and losses, for which this is 1."""
    return min(float(((y - p) ** 2).sum() / (p @ (1 - p) + 1e-12)), 1)


def _gram(design: Any, weights: Floats) -> Floats:
    return np.asarray((design.T @ (sparse.diags_array(weights) @ design)).toarray())


def measure_agreement(votes: Comparisons, judge: Codes) -> tuple[Floats, Floats]:
    """The correlation of each judge's votes with gaps fitted to other judges alone, and its p value.

    The joint fit cannot test a judge, whose own noise has shaped the strengths.
    """
    gaps, panel = np.empty(len(judge)), judge % _MAX_PANELS
    for own in (panel == one for one in np.unique(panel)):
        gaps[own] = votes.select(own).predict(_plain_strengths(votes.select(~own)))
    count = np.bincount(judge)
    x, y = (values - (np.bincount(judge, values) / count)[judge] for values in (gaps, votes.y))
    # Centring removes position bias, but leaves nothing if a judge saw one pair in one order.
    fixed = (np.bincount(judge, x * x) < 1e-12)[judge]
    x, y = np.where(fixed, gaps, x), np.where(fixed, votes.y - 0.5, y)
    products = np.bincount(judge, x * y)
    correlation = products / np.sqrt(np.bincount(judge, x * x) * np.bincount(judge, y * y) + 1e-18)
    return correlation, 2 * special.ndtr(-np.abs(products) / np.sqrt(np.bincount(judge, (x * y) ** 2) + 1e-18))


def _plain_strengths(votes: Comparisons) -> Floats:
    return fit(_round_outcomes(votes)).strengths


def _round_outcomes(votes: Comparisons) -> Comparisons:
    return replace(votes, y=np.round(2 * votes.y) / 2)
