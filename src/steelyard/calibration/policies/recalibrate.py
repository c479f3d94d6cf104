"""Map a model's confidence to how often it is right."""

from typing import Any, Self

import numpy as np
import polars as pl
from pydantic import model_validator
from scipy import special

from steelyard.calibration.confidence.curves import reliability_bins
from steelyard.calibration.policies.base import FitJob, FittedPolicy, HeldOutCheck, Policy
from steelyard.calibration.policies.features import LinearModel, learn_features
from steelyard.calibration.rows import Rows
from steelyard.calibration.stats.calibration import calibration_error, monotone_bound
from steelyard.records.display import Series, XYChart, number
from steelyard.stats.logistic import fit_logistic
from steelyard.stats.means import Floats

_MIN_FOR_ISOTONIC = 500


class RecalibratePolicy(Policy):
    """Either `points`, to join with straight lines, or the log-odds as a `line`."""

    takes = ("model", "curve", "pass_at")

    points: list[tuple[float, float]] = []  # noqa: RUF012
    line: LinearModel | None = None

    @model_validator(mode="after")
    def _has_one_curve(self) -> Self:
        in_order = self.points == sorted(self.points) and all(0 <= x <= 1 for point in self.points for x in point)
        if bool(self.points) == bool(self.line) or not in_order:
            raise ValueError("give either `line`, or `points` that lie between 0 and 1 in rising order")
        return self

    @classmethod
    def fit(cls, job: FitJob) -> FittedPolicy:
        rows, model = job.load_answers()
        fitting, held = job.split(job.one_row_per_unit(rows))
        y = fitting.numbers("score")
        curve = job.options.curve or ("isotonic" if len(y) >= _MIN_FOR_ISOTONIC else "logistic")
        if curve == "isotonic":
            shape: dict[str, Any] = {"points": _isotonic_points(fitting.numbers("confidence"), y)}
        else:
            features, x = learn_features(fitting, rows, ["confidence"])
            shape = {"line": LinearModel.of(features, fit_logistic(x, y))}
        guarantee = "A recalibration has no guarantee of its own: its error is bounded on the held-out items."
        policy = cls(model=model, guarantee=guarantee, **shape)
        checks, series, y = [], [], held.numbers("score")
        versions = {"before": held.numbers("confidence"), "after": policy.decide(held)["calibrated"]}
        for when, p in versions.items() if len(y) else ():
            error, bins = calibration_error(p, y, alpha=job.alpha), reliability_bins(p, y, 1, job.alpha)
            checks.append(
                HeldOutCheck(f"ece_{when}", f"calibration error {when}", len(y), error.value, error.low, error.high)
            )
            checks.append(job.check_rate(f"brier_{when}", f"Brier score {when}", (p - y) ** 2))
            series.append(Series(when, [one.confidence for one in bins], [one.accuracy for one in bins]))
        outcome = ""
        if checks:
            bound = monotone_bound(versions["after"], y, len(y), job.alpha)
            checks.append(HeldOutCheck("ece_floor", "error from noise alone, after", len(y), error.floor))
            checks.append(HeldOutCheck("ece_upper", "certified upper bound, after", len(y), bound))
            outcome = f"the calibration error goes from {number(checks[0].value)} to {number(checks[2].value)}"
        return FittedPolicy(
            policy=policy,
            method=f"{curve.title()} regression of being right on the confidence.",
            fitted_on=fitting,
            checked_on=held,
            checks=checks,
            outcome=outcome,
            blocks=[XYChart("Reliability on held-out items", series, "confidence", "share right", diagonal=True)],
        )

    @property
    def inputs(self) -> list[str]:
        return ["confidence"]

    def decide(self, rows: Rows) -> dict[str, Any]:
        if self.line:
            return {"calibrated": special.expit(self.line.values(rows))}
        p, (stated, right) = rows.probabilities("confidence"), np.array(self.points).T
        return {"calibrated": np.where(np.isnan(p), np.nan, np.interp(p, stated, right))}

    def summary(self, decided: pl.DataFrame) -> str:
        return f"The mean calibrated confidence is {number(decided.select(pl.mean('calibrated')).item())}."


def _isotonic_points(p: Floats, y: Floats) -> list[tuple[float, float]]:
    """Isotonic regression, as one point at the centre of each flat step. Interpolating them keeps answers in order."""
    from scipy import optimize

    _, value_of, counts = np.unique(p, return_inverse=True, return_counts=True)
    steps = optimize.isotonic_regression(np.bincount(value_of, y) / counts, weights=counts).blocks
    stretch = np.searchsorted(steps, value_of, "right") - 1
    sizes = np.bincount(stretch)
    # One pseudo-answer at the base rate keeps a short step away from 0 and 1.
    shares = optimize.isotonic_regression((np.bincount(stretch, y) + y.mean()) / (sizes + 1), weights=sizes).x
    return sorted(zip((np.bincount(stretch, p) / sizes).tolist(), shares.tolist(), strict=True))
