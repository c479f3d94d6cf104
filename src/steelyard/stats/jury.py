"""Strengths and each judge's reliability, learned together with no gold labels.

After BT-sigma ("Who can we trust? LLM-as-a-jury"): judge k prefers i to j with probability
sigmoid((strength_i - strength_j) / sigma_k). The parameter here is the reliability 1 / sigma, so that it can be
0 for a judge who guesses and negative for one who votes backwards.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse, special

from steelyard.stats.bradley_terry import fit
from steelyard.stats.comparisons import Comparisons
from steelyard.stats.means import Codes, Floats
from steelyard.stats.sandwich import Covariance, Spread, clustered

# Weak normal priors keep a judge with few votes, and one who never errs, finite.
_STRENGTH_SD, _RELIABILITY_SD = 5.0, 1.0
_MOST_STEPS = 200
_MOST_PANELS = 20


@dataclass(frozen=True)
class JuryFit:
    """`spread` covers the strengths, whose mean is 0, and then the reliabilities, whose mean is 1."""

    strengths: Floats
    reliability: Floats
    spread: Spread


def fit_jury(votes: Comparisons, judge: Codes, clusterings: Sequence[Codes] = ()) -> JuryFit:
    """Gauss-Newton steps from the plain fit. The votes must connect all models."""
    size, judges = votes.models, int(judge.max()) + 1
    centre = np.repeat([0.0, 1.0], [size, judges])
    precision = np.repeat([_STRENGTH_SD**-2, _RELIABILITY_SD**-2], [size, judges])
    level = linalg.block_diag(np.full((size, size), 1 / size), np.full((judges, judges), 1 / judges))
    free = np.eye(size + judges) - level

    def loss(values: Floats) -> float:
        odds = votes.predict(values[:size]) * values[size:][judge]
        return float((np.logaddexp(0, odds) - votes.y * odds).sum() + precision @ (values - centre) ** 2 / 2)

    values = np.concatenate([_plain_strengths(votes), np.ones(judges)])
    for _ in range(_MOST_STEPS):
        gaps, slopes = votes.predict(values[:size]), values[size:][judge]
        p = special.expit(gaps * slopes)
        own = sparse.csr_array((gaps, (np.arange(len(gaps)), judge)))
        design = sparse.hstack([votes.rows(slopes), own], format="csr")
        information = (design.T @ (sparse.diags_array(p * (1 - p)) @ design)).toarray() + np.diag(precision)
        inverse = np.linalg.inv(free @ information @ free + level) - level
        step = inverse @ (design.T @ (votes.y - p) - precision * (values - centre))
        before = loss(values)
        while np.abs(step).max() > 1e-5 and loss(values + step) > before:
            step /= 2
        if np.abs(step).max() <= 1e-5:
            break
        values = values + step
    scores = sparse.diags_array(votes.y - p) @ design
    independent = inverse @ ((scores.T @ scores).toarray() + np.diag(precision)) @ inverse
    dependent = clustered(votes, p * (1 - p) * slopes**2, scores, inverse, clusterings)
    return JuryFit(values[:size], values[size:], Spread([Covariance.exact(independent), *dependent]))


def agreement(votes: Comparisons, judge: Codes) -> tuple[Floats, Floats]:
    """The correlation of each judge's votes with gaps fitted to other judges alone, and its p value.

    The joint fit cannot test a judge, whose own noise has shaped the strengths.
    """
    gaps, panel = np.empty(len(judge)), judge % _MOST_PANELS
    for own in (panel == one for one in np.unique(panel)):
        gaps[own] = votes.select(own).predict(_plain_strengths(votes.select(~own)))
    count = np.bincount(judge)
    x, y = (values - (np.bincount(judge, values) / count)[judge] for values in (gaps, votes.y))
    # Centring removes a taste for one side, but leaves nothing if a judge saw one pair in one order.
    fixed = (np.bincount(judge, x * x) < 1e-12)[judge]
    x, y = np.where(fixed, gaps, x), np.where(fixed, votes.y - 0.5, y)
    products = np.bincount(judge, x * y)
    correlation = products / np.sqrt(np.bincount(judge, x * x) * np.bincount(judge, y * y) + 1e-18)
    return correlation, 2 * special.ndtr(-np.abs(products) / np.sqrt(np.bincount(judge, (x * y) ** 2) + 1e-18))


def _plain_strengths(votes: Comparisons) -> Floats:
    return fit(replace(votes, y=np.round(2 * votes.y) / 2)).strengths
