"""Which cues drive two deciders' yes-or-no decisions on the same cases."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from steelyard.audits.stats.contrasts import EffectSize
from steelyard.stats.means import Codes, Floats, Interval, t_quantile

RIDGE = 1.0
_DRAWS, _SPLITS, _STEPS = 2000, 20, 50


@dataclass(frozen=True)
class CueComparison:
    """`cues` compares each weight, after both sets are scaled to length 1. `p_guided` tests that any cue matters."""

    cues: list[EffectSize]
    cosine: Interval
    ceiling: float
    p_guided: float


def logistic_weights(cues: Floats, decisions: Floats) -> tuple[Floats, Floats]:
    """Ridge logistic weights, less the unpenalised intercept, and each case's influence on them."""
    x = np.column_stack([np.ones(len(cues)), cues])
    penalty, weights = np.diag([1e-8, *[RIDGE] * cues.shape[1]]), np.zeros(x.shape[1])
    for _ in range(_STEPS):
        chance = special.expit(x @ weights)
        curvature = (x.T * (chance * (1 - chance))) @ x + penalty
        weights += (step := np.linalg.solve(curvature, x.T @ (decisions - chance) - penalty @ weights))
        if np.abs(step).max() < 1e-8:
            break
    solved = np.linalg.solve(curvature, x.T).T
    leverage = chance * (1 - chance) * (solved * x).sum(axis=1)
    return weights[1:], solved[:, 1:] * ((decisions - chance) / (1 - leverage))[:, None]


def compare_policies(
    cues: Floats, own: Floats, reference: Floats, *, clusters: Codes | None = None, alpha: float = 0.05
) -> CueComparison:
    """Fit both deciders on standardised cues. Errors come from resampling the cases' influence on both fits.

    If no cue predicts a decider's choices, it has no direction to compare, so a cue's p is never below `p_guided`.
    """
    x = (cues - cues.mean(axis=0)) / np.where(np.ptp(cues, axis=0) > 0, cues.std(axis=0), 1)
    groups = np.unique(np.arange(len(x)) if clusters is None else clusters, return_inverse=True)[1]
    (a, pull_a), (b, pull_b), df = logistic_weights(x, own), logistic_weights(x, reference), int(groups.max())
    pulls, rng = _sum_by_group(np.hstack([pull_a, pull_b]), groups), np.random.default_rng(0)
    pulls -= pulls.mean(axis=0)
    draws = rng.multivariate_normal(np.concatenate([a, b]), pulls.T @ pulls, _DRAWS, check_valid="ignore")
    (a, b), (drawn_a, drawn_b) = map(_unit, (a, b)), map(_unit, np.hsplit(draws, 2))
    se, p_guided = (drawn_a - drawn_b).std(axis=0), _any_cue_p(x, own, groups)
    p = np.maximum(2 * special.stdtr(df, -np.abs(a - b) / np.maximum(se, 1e-9)), p_guided)
    reach, cosine, cosines = t_quantile(alpha, df) * se, float(a @ b), (drawn_a * drawn_b).sum(axis=1)
    low, high = np.quantile(cosines, [alpha / 2, 1 - alpha / 2]).tolist()
    # Noise only ever lowers a cosine near 1, so the draws' shortfall is also reflected upward.
    high = min(max(high, 2 * cosine - low), 1.0)
    rows = np.column_stack([a, b, a - b, a - b - reach, a - b + reach, p]).tolist()
    gaps = [EffectSize(len(x), *row) for row in rows]
    interval = Interval(cosine, min(low, cosine), max(high, cosine), float(cosines.std()))
    return CueComparison(gaps, interval, _split_half(x, reference, groups, rng), p_guided)


def _any_cue_p(x: Floats, decisions: Floats, groups: Codes) -> float:
    """A robust score test that no cue is related to the decisions."""
    scores = _sum_by_group(x * (decisions - decisions.mean())[:, None], groups)
    total, spread = scores.sum(axis=0), scores.T @ scores
    return float(special.chdtrc(max(np.linalg.matrix_rank(spread), 1), total @ np.linalg.pinv(spread) @ total))


def _split_half(x: Floats, decisions: Floats, groups: Codes, rng: np.random.Generator) -> float:
    cosines = []
    for _ in range(_SPLITS):
        half = (rng.permutation(groups.max() + 1) % 2 == 0)[groups]
        if all(np.ptp(decisions[rows]) for rows in (half, ~half)):
            a, b = (_unit(logistic_weights(x[rows], decisions[rows])[0]) for rows in (half, ~half))
            cosines.append(a @ b)
    return float(np.mean(cosines)) if cosines else np.nan


def _sum_by_group(rows: Floats, groups: Codes) -> Floats:
    return np.column_stack([np.bincount(groups, column) for column in rows.T])


def _unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12))
