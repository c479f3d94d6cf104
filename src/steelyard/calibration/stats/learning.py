"""Small learners: a ranking of answers, a mixture of scorers, and linear probes."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from steelyard.stats.logistic import FOLDS, fit_logistic
from steelyard.stats.means import Codes, Floats

_PAIRS = 4000
_SOFTNESS = 0.1
_MARGIN_PENALTY = 1e-4
_RIDGES = np.logspace(-2, 2, 5)


def log_odds(p: Floats) -> Floats:
    """Finite even at 0 and 1, and still in order among the near-certain values that models often give."""
    return np.asarray(special.logit(np.clip(p, 1e-12, 1 - 1e-12)))


def fit_margin_ranking(x: Floats, y: Floats, rng: np.random.Generator) -> Floats:
    """The intercept and weights of a confidence C that puts right answers above wrong ones by a learned margin.

    The loss, after margin-adaptive confidence ranking, is softplus((margin - C⁺ + C⁻) / 0.1) over sampled pairs,
    plus 1e-4 |weights| / margin. C is the sigmoid of a linear function of standardised features.
    """
    from scipy import optimize

    start = fit_logistic(x, y)
    if y.min() == y.max():
        return start
    design = np.column_stack([np.ones(len(x)), x])
    right, wrong = (design[rng.choice(np.flatnonzero(y == label), _PAIRS)] for label in (1, 0))

    def loss(point: Floats) -> tuple[float, Floats]:
        margin, weights = point[0], point[1:]
        high, low = special.expit(right @ weights), special.expit(wrong @ weights)
        shortfall, size = (margin - high + low) / _SOFTNESS, np.sqrt(weights @ weights + 1e-12)
        pull, penalty = special.expit(shortfall) / (_SOFTNESS * _PAIRS), _MARGIN_PENALTY * size / margin
        slope = (pull * low * (1 - low)) @ wrong - (pull * high * (1 - high)) @ right + penalty * weights / size**2
        return float(np.logaddexp(0, shortfall).mean() + penalty), np.append(pull.sum() - penalty / margin, slope)

    limits = [(1e-3, 1), *[(-10, 10)] * len(start)]
    found = optimize.minimize(loss, np.append(0.1, start), jac=True, bounds=limits, options={"maxiter": 50})
    return np.asarray(found.x[1:])


def fit_mixture_weights(chances: Floats, y: Floats) -> Floats:
    """Weights that sum to 1, from the non-negative mix of the columns with the least squared error."""
    from scipy import optimize

    weights = optimize.nnls(chances, y)[0] if len(y) else np.zeros(chances.shape[1])
    return np.asarray(weights / weights.sum() if weights.any() else np.full(len(weights), 1 / len(weights)))


@dataclass(frozen=True)
class ProbePredictions:
    """Out-of-fold probabilities: from the view that each fold chose, and from each view (a layer and pooling)."""

    chances: Floats
    by_view: Floats
    chosen: list[int]


def balanced_folds(y: Floats, units: Codes, rng: np.random.Generator) -> Codes:
    """A fold for each row. Units stay whole, and each fold has about the same share of each class."""
    unit_of = np.unique(units, return_inverse=True)[1]
    shares = np.bincount(unit_of, y) / np.bincount(unit_of)
    return np.asarray(np.argsort(np.lexsort((rng.random(len(shares)), shares)))[unit_of] % FOLDS)


def cross_validated_probe(views: Floats, y: Floats, folds: Codes) -> ProbePredictions:
    """Ridge probes on a views-by-rows-by-features array. The view and the ridge are chosen within each training set."""
    chances, by_view, chosen = np.empty(len(y)), np.empty((len(views), len(y))), []
    for fold in np.unique(folds):
        held = folds == fold
        fits = [_ridge_probe(view[~held].astype(float), y[~held], view[held].astype(float)) for view in views]
        by_view[:, held] = [predicted for _, predicted in fits]
        chosen.append(int(np.argmin([loss for loss, _ in fits])))
        chances[held] = by_view[chosen[-1], held]
    return ProbePredictions(chances, by_view, chosen)


def _ridge_probe(x: Floats, y: Floats, new: Floats) -> tuple[float, Floats]:
    """The least leave-one-out error over the ridges, and chances for `new` from a sigmoid fitted to those outputs."""
    n, centre, scale = len(y), x.mean(axis=0), np.maximum(x.std(axis=0), 1e-9) * np.sqrt(x.shape[1])
    x, new, target = (x - centre) / scale, (new - centre) / scale, y - y.mean()
    wide = x.shape[1] > n
    sizes, vectors = np.linalg.eigh(x @ x.T if wide else x.T @ x)
    real = sizes > 1e-9
    sizes, basis = sizes[real], vectors[:, real] if wide else x @ vectors[:, real] / np.sqrt(sizes[real])
    shrink, along = sizes / (sizes + _RIDGES[:, None]), basis.T @ target
    residuals = (target - (shrink * along) @ basis.T) / (1 - 1 / n - shrink @ (basis**2).T)
    best = int(np.argmin(np.mean(residuals**2, axis=1)))
    # Leaving a row out moves the mean against its label, which the sigmoid must not learn.
    left_out = target - residuals[best] + target / (n - 1)
    spread = max(float(left_out.std()), 1e-9)
    intercept, slope = fit_logistic(left_out[:, None] / spread, y)
    outputs = new @ (x.T @ (basis @ (along / (sizes + _RIDGES[best]))))
    return float(np.mean(residuals[best] ** 2)), special.expit(intercept + max(slope, 0) * outputs / spread)
