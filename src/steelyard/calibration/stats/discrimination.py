"""Does confidence tell right answers from wrong ones, and is that of use?

Throughout, `w` is the share of an item that each row stands for. Without it, each row is an item.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from steelyard.stats.means import Bounds, Codes, Floats, Interval, t_quantile
from steelyard.stats.resampling import interval_from_se

RISK_LEVELS = (np.arange(1000) + 0.5) / 1000
_ROUNDING = 1e-12
_UNSEEN = 1


@dataclass(frozen=True)
class Statistic:
    """An estimate, and each row's influence on its error (`parts`), which sum to 0."""

    value: float
    parts: Floats

    @classmethod
    def mean(cls, x: Floats, w: Floats | None = None) -> "Statistic":
        value = float(np.average(x, weights=w))
        return cls(value, (x - value) * (1 / len(x) if w is None else w / w.sum()))

    def __sub__(self, other: "Statistic") -> "Statistic":
        return Statistic(self.value - other.value, self.parts - other.parts)

    def error(self, units: Codes) -> tuple[float, int]:
        """The standard error when whole `units` are sampled, and its degrees of freedom."""
        df = int(np.count_nonzero(np.bincount(units))) - 1
        variance = float(np.sum(np.bincount(units, self.parts) ** 2)) * (df + 1) / df if df else np.nan
        return 0.0 if variance < _ROUNDING**2 else float(np.sqrt(variance)), df

    def interval(self, units: Codes, alpha: float, bounds: Bounds | None = None, items: float = 0) -> Interval:
        """`items` is how many rows could have shown a rare extreme, if that is fewer than the units."""
        se, df = self.error(units)
        quantile = float(t_quantile(alpha, max(df, 1)))
        return interval_from_se(self.value, se, quantile, min(items or df + 1, df + 1), bounds)

    def p_value(self, units: Codes) -> float:
        """Two-sided, against 0."""
        se, df = self.error(units)
        if abs(self.value) < _ROUNDING or not df:
            return 1.0
        return max(float(2 * special.stdtr(df, -abs(self.value) / max(se, 1e-300))), 2.0**-df)


def weights(x: Floats, w: Floats | None) -> Floats:
    return np.ones(len(x)) if w is None else w


def share_below(x: Floats, among: Floats, w: Floats | None = None) -> Floats:
    """For each x, the share of `among` below it. Ties count half."""
    (ordered, below), order, shares = _cumulative(among, w), np.argsort(x), np.empty(len(x))
    rising = x[order]  # searching for values in order is several times quicker
    shares[order] = below[np.searchsorted(ordered, rising, "left")] + below[np.searchsorted(ordered, rising, "right")]
    return shares / (2 * float(below[-1]))


def auroc(p: Floats, y: Floats, w: Floats | None = None) -> Statistic:
    """The chance that a right answer outranks a wrong one, with DeLong's (1988) influences. NaN with one class."""
    right, parts = y == 1, np.zeros(len(p))
    if right.all() or not right.any():
        return Statistic(np.nan, parts * np.nan)
    of_right, of_wrong = (None, None) if w is None else (w[right], w[~right])
    wins = Statistic.mean(share_below(p[right], p[~right], of_wrong), of_right)
    losses = Statistic.mean(share_below(p[~right], p[right], of_right), of_wrong)
    parts[right], parts[~right] = wins.parts, -losses.parts
    return Statistic(wins.value, parts)


def class_sizes(y: Floats, w: Floats | None = None) -> tuple[float, float]:
    """How many items are right, and how many wrong."""
    w = weights(y, w)
    return float(w @ y), float(w @ (1 - y))


def auroc_interval(area: Statistic, y: Floats, units: Codes, alpha: float, w: Floats | None = None) -> Interval:
    return area.interval(units, alpha, (0, 1), items=max(min(class_sizes(y, w)), 1))


def chance_auroc(y: Floats, alpha: float, w: Floats | None = None) -> float:
    """The AUROC that untied confidences with no information exceed with chance alpha."""
    right, wrong = class_sizes(y, w)
    if not right * wrong:
        return np.nan
    return min(0.5 - float(special.ndtri(alpha) * np.sqrt((right + wrong + 1) / (12 * right * wrong))), 1.0)


def euro(p: Floats, y: Floats, levels: Floats = RISK_LEVELS, w: Floats | None = None) -> Statistic:
    """The utility of trusting an answer when p exceeds the risk level u, over an oracle's, averaged over `levels`.

    A trusted right answer earns 1 - u and a rejected wrong one earns u (the ACUTE protocol).
    """
    right, w, trusted_at = y == 1, weights(y, w), np.searchsorted(levels, p, "left")
    curve, oracle = _utilities(trusted_at, y, levels, w)
    earned, forgone = (np.concatenate([[0], np.cumsum(stake / oracle)]) for stake in (1 - levels, levels))
    if_right, if_wrong = earned - (1 - levels) / oracle @ curve, forgone[-1] - forgone - levels / oracle @ curve
    parts = np.where(right, if_right[trusted_at], if_wrong[trusted_at])
    return Statistic(float(curve.mean()), parts * w / len(levels))


def euro_curve(p: Floats, y: Floats, levels: Floats, w: Floats | None = None) -> Floats:
    return _utilities(np.searchsorted(levels, p, "left"), y, levels, weights(y, w))[0]


def _utilities(trusted_at: Codes, y: Floats, levels: Floats, w: Floats) -> tuple[Floats, Floats]:
    """Utility at each level as a share of an oracle's, and the oracle's. `trusted_at` counts each row's levels."""
    right, wrong = (np.cumsum(np.bincount(trusted_at, w * x, len(levels) + 1), dtype=float) for x in (y, 1 - y))
    oracle = (1 - levels) * right[-1] + levels * wrong[-1]
    return ((1 - levels) * (right[-1] - right[:-1]) + levels * wrong[:-1]) / oracle, oracle


def base_rate(y: Floats, w: Floats | None = None) -> Floats:
    """The accuracy, as every row's confidence. Rounding keeps it from crossing a risk level that it equals."""
    return np.full(len(y), round(float(np.average(y, weights=w)), 12))


def base_rate_euro(y: Floats, levels: Floats = RISK_LEVELS, w: Floats | None = None) -> Statistic:
    """The utility of always stating the accuracy, which no constant beats."""
    return euro(base_rate(y, w), y, levels, w)


def euro_gain_interval(gain: Statistic, y: Floats, units: Codes, levels: Floats, alpha: float, w: Floats) -> Interval:
    """The gain's interval, widened by the most that `_UNSEEN` more answers could move it each way.

    A sample may miss the rare answers that matter most: those that confidence and the base rate treat differently.
    """
    right, wrong = class_sizes(y, w)
    trusted, oracle = levels < right / (right + wrong), (1 - levels) * right + levels * wrong
    # What one more answer would add if confidence always, or never, did the right thing with it.
    best = max(np.mean(trusted * levels / oracle), np.mean(~trusted * (1 - levels) / oracle))
    worst = max(np.mean(trusted * (1 - levels) / oracle), np.mean(~trusted * levels / oracle))
    se, df = gain.error(units)
    down, up = t_quantile(alpha, max(df, 1)) * np.hypot(se, _UNSEEN * np.array([worst, best]))
    return Interval(gain.value, gain.value - down, min(gain.value + up, 1), se)


def risk_coverage(p: Floats, y: Floats, w: Floats | None = None) -> tuple[Floats, Floats, Floats]:
    """Each distinct confidence from the highest down, with how many items are at or above it and how many are wrong."""
    (values, value_of), w = np.unique(-p, return_inverse=True), weights(p, w)
    kept, wrong = (np.cumsum(np.bincount(value_of, x), dtype=float) for x in (w, w * (1 - y)))
    return -values, kept, wrong


def aurc(p: Floats, y: Floats, w: Floats | None = None) -> Statistic:
    """The area under the risk-coverage curve. Tied values enter together, so a constant scores the error rate."""
    values, kept, wrong = risk_coverage(p, y, w)
    step, risk, mass = np.searchsorted(-values, -p), wrong / kept, np.diff(kept, prepend=0)
    reach, offset = (np.cumsum((mass * factor / kept)[::-1])[::-1] for factor in (1, risk))
    influence = risk[step] + (1 - y) * reach[step] - offset[step]
    return Statistic(float(np.average(risk[step], weights=w)), Statistic.mean(influence, w).parts)


def _cumulative(x: Floats, w: Floats | None) -> tuple[Floats, Floats]:
    """The values in order, and the weight of the first k for each k from 0."""
    if w is None:
        return np.sort(x), np.arange(len(x) + 1.0)
    order = np.argsort(x)
    return x[order], np.concatenate([[0], np.cumsum(w[order])])
