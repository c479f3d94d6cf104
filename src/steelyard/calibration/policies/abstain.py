"""Answer or abstain, at a guaranteed error rate among the answers."""

import math
from typing import Any

import numpy as np
import polars as pl

from steelyard.calibration.answers import unit_codes
from steelyard.calibration.confidence.curves import risk_points
from steelyard.calibration.policies.base import FitJob, FittedPolicy, Policy
from steelyard.calibration.policies.features import LinearModel, drop_missing_features, learn_features
from steelyard.calibration.rows import Rows
from steelyard.calibration.stats.learning import fit_margin_ranking
from steelyard.calibration.stats.thresholds import MIN_CLUSTERS, fewest_for_risk, nearest_miss, selective_threshold
from steelyard.records.display import Block, Series, XYChart, counted, level, percent
from steelyard.records.errors import InputError
from steelyard.stats.means import Codes, Floats

_TRAINING_SHARE = 0.4


class AbstainPolicy(Policy):
    """Answers at or above `threshold`, of the confidence, or of a learned `ranking` (not a probability)."""

    takes = ("error", "model", "columns", "pass_at")

    threshold: float | None
    ranking: LinearModel | None = None

    @classmethod
    def fit(cls, job: FitJob) -> FittedPolicy:
        columns, error = job.options.names, job.options.error
        rows, model = job.load_answers(confident=not columns)
        if "score" in map(rows.find, columns):
            raise InputError("--columns cannot hold the score, which is unknown when the policy is applied.")
        rows = drop_missing_features(rows, columns) if columns else rows
        items = unit_codes(rows.table, None)
        clustered = bool(rows.units().max() < items.max())
        fitting, held = job.split(job.one_row_per_unit(rows, items))
        ranking, setting = None, fitting
        if columns:
            training, setting = job.split(fitting, 1 - _TRAINING_SHARE)
            features, x = learn_features(training, rows, columns)
            ranking = LinearModel.of(features, fit_margin_ranking(x, training.numbers("score"), job.rng))
        p, y = _ranking_scores(setting, ranking), setting.numbers("score")
        clusters = setting.units() if clustered else None
        threshold = selective_threshold(p, y, error, job.alpha, clusters) if len(y) else None
        sure = f"{'about ' * clustered}{level(job.alpha)} confidence"
        guarantee, needed = f"With {sure}, at most {percent(error)} of answers are wrong.", None
        if threshold is None:
            guarantee, needed = _explain_no_threshold(job, p, y, clusters, 1 - _TRAINING_SHARE if columns else 1)
        elif clusters is not None:
            _warn_of_unseen_clusters(rows, int(clusters.max()) + 1, job)
        policy = cls(
            model=model, certified=threshold is not None, guarantee=guarantee, threshold=threshold, ranking=ranking
        )
        answered, wrong = policy.decide(held)["accept"], 1 - held.numbers("score")
        units = held.units() if clustered else None
        checks = [
            job.check_rate(
                "error", "error among the answers", wrong[answered], error, None if units is None else units[answered]
            ),
            job.check_rate("kept", "share answered", answered, units=units),
            job.check_rate("error_of_all", "error with no abstaining", wrong, units=units),
        ]
        tests = "Binomial tests at the clusters' effective size," if clustered else "Exact binomial tests"
        learnt = ", on a ranking learned from other items (after margin-adaptive confidence ranking)" * bool(columns)
        return FittedPolicy(
            policy=policy,
            method=f"{tests} down a fixed list of thresholds, from three starts{learnt}.",
            fitted_on=fitting,
            checked_on=held,
            checks=checks,
            outcome=f"it answers {percent(checks[1].value)}, and {percent(checks[0].value)} of those answers are wrong"
            if answered.any()
            else "it answers none",
            needed=needed,
            blocks=_chart(_ranking_scores(held, ranking), wrong, answered, job) if len(held) else [],
        )

    @property
    def inputs(self) -> list[str]:
        return self.ranking.columns if self.ranking else ["confidence"]

    def decide(self, rows: Rows) -> dict[str, Any]:
        scores = _ranking_scores(rows, self.ranking)
        accepted = scores >= (np.inf if self.threshold is None else self.threshold)
        return ({"ranking": scores} if self.ranking else {}) | {"accept": accepted}

    def summary(self, decided: pl.DataFrame) -> str:
        return f"It answers {decided['accept'].sum():,} and abstains on {(~decided['accept']).sum():,}."


def _ranking_scores(rows: Rows, ranking: LinearModel | None) -> Floats:
    return ranking.values(rows) if ranking else rows.probabilities("confidence")


def _warn_of_unseen_clusters(rows: Rows, count: int, job: FitJob) -> None:
    if (unseen := 1 - job.alpha ** (1 / count)) > job.options.error / 2:
        rows.warn(
            "few_clusters",
            f"The fit rests on {count} clusters. Up to {percent(unseen)} of clusters could be of a kind that is "
            "not among them, and the guarantee does not cover one on which the model is sure and wrong throughout.",
        )


def _explain_no_threshold(
    job: FitJob, p: Floats, y: Floats, clusters: Codes | None, share: float
) -> tuple[str, int | None]:
    error, fewest = job.options.error, fewest_for_risk(job.options.error, job.alpha)
    text = f"No threshold is shown to keep the error under {percent(error)}, so the policy abstains on everything. "
    miss = nearest_miss(p, y, error, job.alpha, clusters) if len(y) else None
    needed = miss.needed if miss else fewest
    if clusters is not None and (count := len(np.unique(clusters))) < MIN_CLUSTERS:
        wanted = job.total_needed(MIN_CLUSTERS, share)
        text += f"With {counted(count, 'cluster')} to fit on, each counts as one answer. It takes {wanted} in all."
        needed = math.ceil(len(y) * MIN_CLUSTERS / max(count, 1)) or MIN_CLUSTERS
    elif miss is None or len(y) < fewest:
        text += f"Even with no wrong answer it takes {fewest:,} items to set one from, and there are {len(y):,}."
    else:
        rate = percent(miss.wrong / miss.kept)
        text += f"At best, {miss.wrong:,} of the surest {miss.kept:,} answers were wrong ({rate})"
        near = f", which is too near the limit to show with {level(job.alpha)} confidence."
        text += near if needed else ": try a larger --error."
    return text, needed and job.total_needed(needed, share)


def _chart(p: Floats, wrong: Floats, answered: Any, job: FitJob) -> list[Block]:
    points = risk_points(p, 1 - wrong, 1, job.alpha)
    columns = ([getattr(point, name) for point in points] for name in ("coverage", "risk", "low", "high"))
    series = [Series("held-out items", *columns), Series("limit", [0, 1], [job.options.error] * 2)]  # type: ignore[arg-type]
    if answered.any():
        series.append(Series("this policy", [float(answered.mean())], [float(wrong[answered].mean())], line=False))
    return [XYChart("Risk against coverage", series, "share answered, surest first", "error rate")]
