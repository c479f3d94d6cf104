"""Logistic regression with cross-fitting, which turns ratings into calibrated probabilities."""

import numpy as np
from scipy import special

from steelyard.stats.means import Codes, Floats

DISCOUNT = 0.5
PRIOR_SD = 3.0
FOLDS = 5


def sum_log_odds(chances: Floats) -> tuple[float, float]:
    """From a steps-by-guidelines array, the discounted sums of each step's mean and least log-odds."""
    logits = special.logit(np.clip(chances, 0.01, 0.99))
    weights = DISCOUNT ** np.arange(len(logits))[::-1]
    return float(weights @ logits.mean(axis=1)), float(weights @ logits.min(axis=1))


def fit_logistic(features: Floats, outcomes: Floats) -> Floats:
    """The intercept and slopes of a logistic regression with a normal prior, at the posterior's mode."""
    x = np.column_stack([np.ones(len(features)), features])
    prior, weights = np.eye(x.shape[1]) / PRIOR_SD**2, np.zeros(x.shape[1])
    for _ in range(100):
        chance = special.expit(x @ weights)
        step = np.linalg.solve(x.T * (chance * (1 - chance)) @ x + prior, x.T @ (outcomes - chance) - prior @ weights)
        weights += step / max(np.abs(step).max(), 1)
        if np.abs(step).max() < 1e-8:
            break
    return weights


def cross_fit_logistic(features: Floats, outcomes: Floats, cases: Codes) -> Floats:
    """Each row's chance from a fit that never saw its case. An unknown outcome is NaN, and is only predicted."""
    chances, folds = np.empty(len(features)), cases % FOLDS
    for fold in range(FOLDS):
        seen = (folds != fold) & ~np.isnan(outcomes)
        weights = fit_logistic(features[seen], outcomes[seen])
        chances[folds == fold] = special.expit(weights[0] + features[folds == fold] @ weights[1:])
    return chances
