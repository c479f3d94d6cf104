"""Reduce a mean's variance with further draws of a cheap signal, such as verdicts on pairs of reasoning chains."""

import numpy as np

from steelyard.stats.means import Codes, Floats

FOLDS = 5
_RIDGE = 1.0


def one_step_scores(scores: Floats, own: Floats, extra: Floats, folds: Codes) -> Floats:
    """Each item's y - tau(z) + the mean of tau over further draws of z, whose mean estimates that of y.

    `own` (items by features) is the signal drawn with the scored answer, and `extra` the mean of the further draws.
    The two have one distribution, so the correction has mean 0 for any tau that was fitted on other folds. Ours is
    linear in the signal plus any function of the item, which cancels; its slope is the one of least variance.
    """
    surprise = own - extra
    surprise = surprise / np.maximum(np.sqrt(np.mean(surprise**2, axis=0)), 1e-12)
    adjusted = scores.astype(float)
    for fold in np.unique(folds):
        held, x, y = folds == fold, surprise[folds != fold], scores[folds != fold]
        if len(y):
            slope = np.linalg.solve(x.T @ x + _RIDGE * np.eye(x.shape[1]), x.T @ (y - y.mean()))
            adjusted[held] -= surprise[held] @ slope
    return adjusted
