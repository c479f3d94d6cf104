"""Does confidence tell right answers from wrong ones, and is that of use?"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from steelyard.stats.means import Bounds, Codes, Floats, Interval, t_quantile
from steelyard.stats.resampling import interval_from_error

RISK_LEVELS = (np.arange(1000) + 0.5) / 1000
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Statistic:
    """An estimate, and each row's part in its error. The parts sum to 0."""

    value: float
    parts: Floats

    @classmethod
    def mean(cls, x: Floats) -> "Statistic":
        return cls(float(x.mean()), (x - x.mean()) / len(x))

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
        return interval_from_error(self.value, se, quantile, min(items or df + 1, df + 1), bounds)

    def p_value(self, units: Codes) -> float:
        """Two-sided, against 0."""
        se, df = self.error(units)
        if abs(self.value) < _ROUNDING or not df:
            return 1.0
        return max(float(2 * special.stdtr(df, -abs(self.value) / max(se, 1e-300))), 2.0**-df)


def share_below(x: Floats, among: Floats) -> Floats:
    """For each x, the share of `among` below it. Ties count half."""
    ordered, order, shares = np.sort(among), np.argsort(x), np.empty(len(x))
    rising = x[order]  # searching for values in order is several times quicker
    shares[order] = np.searchsorted(ordered, rising, "left") + np.searchsorted(ordered, rising, "right")
    return shares / (2 * len(among))


def auroc(p: Floats, y: Floats) -> Statistic:
    """The chance that a right answer outranks a wrong one, with DeLong's (1988) parts. NaN with one class."""
    right, parts = y == 1, np.zeros(len(p))
    if right.all() or not right.any():
        return Statistic(np.nan, parts * np.nan)
    wins = Statistic.mean(share_below(p[right], p[~right]))
    parts[right], parts[~right] = wins.parts, -Statistic.mean(share_below(p[~right], p[right])).parts
    return Statistic(wins.value, parts)


def auroc_interval(area: Statistic, y: Floats, units: Codes, alpha: float) -> Interval:
    return area.interval(units, alpha, (0, 1), items=min(y.sum(), len(y) - y.sum()))


def chance_auroc(y: Floats, alpha: float) -> float:
    """The AUROC that untied confidences with no information exceed with chance alpha."""
    pairs = float(y.sum() * (len(y) - y.sum()))
    return min(0.5 - float(special.ndtri(alpha) * np.sqrt((len(y) + 1) / (12 * pairs))), 1.0) if pairs else np.nan


def euro(p: Floats, y: Floats, levels: Floats = RISK_LEVELS) -> Statistic:
    """The utility of trusting an answer when p exceeds the risk level u, over an oracle's, averaged over `levels`.

    A trusted right answer earns 1 - u and a rejected wrong one earns u (the ACUTE protocol).
    """
    n, right = len(p), y == 1
    curve, oracle = euro_curve(p, y, levels), (1 - levels) * y.mean() + levels * (1 - y.mean())
    trusted_at = np.searchsorted(levels, p, "left")
    parts = np.empty(n)
    for rows, stake, earns_if_trusted in ((right, (1 - levels) / oracle, True), (~right, levels / oracle, False)):
        below = np.concatenate([[0], np.cumsum(stake)])
        parts[rows] = (below if earns_if_trusted else below[-1] - below)[trusted_at[rows]] - stake @ curve
    return Statistic(float(curve.mean()), parts / (n * len(levels)))


def euro_curve(p: Floats, y: Floats, levels: Floats) -> Floats:
    right, wrong = np.sort(p[y == 1]), np.sort(p[y == 0])
    trusted, rejected = len(right) - np.searchsorted(right, levels, "right"), np.searchsorted(wrong, levels, "right")
    return np.asarray(((1 - levels) * trusted + levels * rejected) / ((1 - levels) * len(right) + levels * len(wrong)))


def base_rate_euro(y: Floats, levels: Floats = RISK_LEVELS) -> Statistic:
    """The utility of always stating the accuracy, which no constant beats."""
    return euro(np.full(len(y), y.mean()), y, levels)


def risk_coverage(p: Floats, y: Floats) -> tuple[Floats, Codes, Floats]:
    """Each distinct confidence from the highest down, with how many rows are at or above it and how many are wrong."""
    values, value_of, counts = np.unique(-p, return_inverse=True, return_counts=True)
    return -values, np.cumsum(counts), np.cumsum(np.bincount(value_of, 1 - y))


def aurc(p: Floats, y: Floats) -> Statistic:
    """The area under the risk-coverage curve. Tied values enter together, so a constant scores the error rate."""
    values, kept, wrong = risk_coverage(p, y)
    step, risk, mass = np.searchsorted(-values, -p), wrong / kept, np.diff(kept, prepend=0)
    reach, offset = (np.cumsum((mass * factor / kept)[::-1])[::-1] for factor in (1, risk))
    influence = risk[step] + (1 - y) * reach[step] - offset[step]
    return Statistic(float(risk[step].mean()), Statistic.mean(influence).parts)
