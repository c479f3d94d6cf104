"""Send items to the expensive model where that gains most, within a budget that holds under distribution shift."""

import bisect
from typing import Any

import numpy as np
import polars as pl
from scipy import special

from steelyard.analysis.scores import load_scores
from steelyard.analysis.sources import resolve_column
from steelyard.calibration.policies.base import FitJob, FittedPolicy, HeldOutCheck, Policy
from steelyard.calibration.policies.features import LinearModel, drop_missing_features, learn_features
from steelyard.calibration.rows import Rows
from steelyard.calibration.stats.thresholds import robust_mean
from steelyard.records.display import Series, XYChart, counted, level, number, percent
from steelyard.records.errors import InputError
from steelyard.records.results import Notice
from steelyard.stats.logistic import fit_logistic
from steelyard.stats.means import Floats

_MIN_ITEMS = 30
_TRAINING_SHARE = 0.5


class RoutePolicy(Policy):
    """Escalates from `model` where the predicted gain is above `threshold`. A `cascade` asks the cheap model first."""

    takes = ("cheap", "dear", "budget", "costs", "radius", "columns")

    dear: str
    cascade: bool
    cheap_score: LinearModel
    dear_score: LinearModel
    threshold: float | None

    @classmethod
    def fit(cls, job: FitJob) -> FittedPolicy:
        options, columns = job.options, job.options.names or ["confidence"]
        if not options.cheap or not options.dear or options.budget is None or options.cheap == options.dear:
            raise InputError("Routing needs two models and a mean cost for an item: --cheap, --dear and --budget.")
        rows, cascade = _load_both_models(job, columns)
        rows = job.one_row_per_unit(drop_missing_features(rows, columns))
        fitting, held = job.split(rows)
        training, setting = job.split(fitting, 1 - _TRAINING_SHARE)
        features, x = learn_features(training, rows, columns)
        cheap, dear = (
            LinearModel.of(features, fit_logistic(x, training.numbers(name))) for name in ("score", "dear_score")
        )
        draft = cls(
            model=options.cheap, dear=options.dear, cascade=cascade, cheap_score=cheap, dear_score=dear, threshold=None
        )
        changes, needed = draft._within_budget(
            setting, job, options.budget, float(draft._outcomes(fitting, True)[0].max())
        )
        policy = draft.model_copy(update=changes)
        checks = policy._checks(held, job)
        shown = {check.name: check.value for check in checks}
        paid = "The cheap model answers first, so an escalated item pays for both." if cascade else "One model is paid."
        return FittedPolicy(
            policy=policy,
            method=(
                "Logistic models of both scores predict the gain, and other items set the threshold at which the "
                f"worst-case cost fits the budget, after RACER. {paid}"
            ),
            fitted_on=fitting,
            checked_on=held,
            checks=checks,
            outcome=(
                f"it escalates {percent(shown['escalated'])} at a mean cost of {number(shown['cost'])}, and scores "
                f"{number(shown['score'])}, where random routing at that cost scores {number(shown['random_score'])}"
            ),
            needed=needed,
            blocks=[policy._chart(held)] if len(held) else [],
        )

    @property
    def inputs(self) -> list[str]:
        return self.cheap_score.columns

    def decide(self, rows: Rows) -> dict[str, Any]:
        gain = special.expit(self.dear_score.values(rows)) - special.expit(self.cheap_score.values(rows))
        escalated = gain > (np.inf if self.threshold is None else self.threshold)
        return {"gain": gain, "escalate": escalated, "route": np.where(escalated, self.dear, self.model or "")}

    def summary(self, decided: pl.DataFrame) -> str:
        return f"It sends {decided['escalate'].sum():,} to {self.dear}."

    def _outcomes(self, rows: Rows, escalated: Any) -> tuple[Floats, Floats]:
        """Each item's cost and score."""
        cheap, dear = rows.numbers("cost"), rows.numbers("dear_cost")
        scores = np.where(escalated, rows.numbers("dear_score"), rows.numbers("score"))
        return np.where(escalated, dear + cheap * self.cascade, cheap), scores

    def _within_budget(
        self, rows: Rows, job: FitJob, budget: float, dearest: float
    ) -> tuple[dict[str, Any], int | None]:
        if len(rows) < _MIN_ITEMS:
            text = f"Setting the threshold takes at least {_MIN_ITEMS} items, so nothing is escalated."
            return {"certified": False, "guarantee": text}, job.total_needed(_MIN_ITEMS, 1 - _TRAINING_SHARE)
        # A radius r adds about sqrt(2r) standard deviations to a mean, so the sample's own error widens the radius.
        radius = (np.sqrt(job.options.radius) + max(-special.ndtri(job.alpha), 0) / np.sqrt(2 * len(rows))) ** 2
        gain = self.decide(rows)["gain"]
        candidates, (kept, sent) = np.unique(np.append(gain[gain > 0], 0)), self._outcomes(rows, [[False], [True]])[0]

        def fits(threshold: float) -> bool:
            # The item at the threshold is paid for too, since new items will fall between it and the next.
            escalated = gain >= threshold
            # Costs are skewed, so a small sample may miss the expensive items. Add one pseudo-item with the highest
            # cost seen anywhere, escalated as often as the others.
            unseen = kept.mean() + escalated.mean() * (dearest - kept.mean())
            return robust_mean(np.append(np.where(escalated, sent, kept), unseen), radius) <= budget

        if not fits(np.inf):
            least = robust_mean(rows.numbers("cost"), radius)
            text = f"Even {self.model} alone may cost {number(least)} an item, which is over the budget."
            return {"certified": False, "guarantee": text}, None
        place = bisect.bisect_left(candidates, True, key=fits)
        text = (
            f"With about {level(job.alpha)} confidence, the mean cost is at most {budget:g} for every mix of items "
            f"within a KL divergence of {job.options.radius:g} of these."
        )
        return {"threshold": float(candidates[place]) if place < len(candidates) else None, "guarantee": text}, None

    def _checks(self, rows: Rows, job: FitJob) -> list[HeldOutCheck]:
        escalated, radius, n = self.decide(rows)["escalate"], job.options.radius, len(rows)
        (cost, score), (cheap_cost, cheap), (_, dear) = (self._outcomes(rows, to) for to in (escalated, False, True))
        # Routing at random reads no feature, so it never pays for both models.
        extra = rows.numbers("dear_cost").sum() - cheap_cost.sum()
        share = float(np.clip((cost.sum() - cheap_cost.sum()) / extra, 0, 1)) if extra > 0 else 1.0
        at_random = cheap + share * (dear - cheap)
        worst_cost, worst_score = (robust_mean(cost, radius), -robust_mean(-score, radius)) if n else (None, None)
        return [
            job.check_mean("cost", "mean cost", cost, job.options.budget),
            HeldOutCheck("worst_cost", "mean cost under the worst shift", n, worst_cost, limit=job.options.budget),
            job.check_rate("escalated", "share escalated", escalated),
            job.check_rate("score", "score", score),
            HeldOutCheck("worst_score", "score under the worst shift", n, worst_score),
            job.check_rate("random_score", "score of random routing at equal cost", at_random),
            job.check_mean("over_random", "lead over random routing", score - at_random),
            job.check_rate("cheap_score", f"score of {self.model} alone", cheap),
            job.check_rate("dear_score", f"score of {self.dear} alone", dear),
        ]

    def _chart(self, rows: Rows) -> XYChart:
        decided = self.decide(rows)
        cuts = np.append(np.inf, np.quantile(decided["gain"], np.linspace(0.95, 0, 20)))
        escalated = np.vstack([decided["gain"] >= cuts[:, None], decided["escalate"]])
        (*costs, cost), (*scores, score) = (values.mean(axis=1).tolist() for values in self._outcomes(rows, escalated))
        series = [
            Series("by predicted gain", costs, scores),
            Series("at random", [costs[0], float(rows.numbers("dear_cost").mean())], [scores[0], scores[-1]]),
            Series("this policy", [cost], [score], line=False),
        ]
        return XYChart("Score against cost on held-out items", series, "mean cost of an item", "score")


def _load_both_models(job: FitJob, columns: list[str]) -> tuple[Rows, bool]:
    """The cheap model's rows with the expensive one's score and cost, and whether a feature comes from its reply."""
    options = job.options
    scores = load_scores(job.source, options, names=[options.cheap or "", options.dear or ""])
    if scores.bounds is None:
        raise InputError("Routing needs the scale of the scores. Give it with --bounds LOW HIGH.")
    (low, high), table, notices = scores.bounds, scores.table, list(scores.notices)
    names = [resolve_column(table, name, "--columns") for name in columns]
    if "score" in names:
        raise InputError("--columns cannot hold the score, which is unknown when the policy is applied.")
    unit = (pl.col("score") - low) / (high - low)
    table = table.with_columns(score=1 - unit if scores.lower_is_better else unit)
    if options.costs:
        table = table.with_columns(
            cost=pl.when(pl.col("model") == options.cheap).then(options.costs[0]).otherwise(options.costs[1])
        )
    elif "cost" not in table.columns or table.drop_nulls("cost")["model"].n_unique() < 2:
        raise InputError("These results do not give both models' costs. Give each one's with --costs CHEAP DEAR.")
    table = table.drop_nulls(["score", "cost"])
    cheap, dear = (table.filter(model=name) for name in (options.cheap, options.dear))
    theirs = dear.group_by("task", "item").agg(dear_score=pl.mean("score"), dear_cost=pl.mean("cost"))
    paired = cheap.join(theirs, on=["task", "item"]).sort("task", "item", maintain_order=True)
    if paired.is_empty():
        raise InputError(f"No item has a score and a cost for both {options.cheap} and {options.dear}.")
    if lacking := scores.table.n_unique(["task", "item"]) - paired.n_unique(["task", "item"]):
        notices.append(Notice("missing_scores", f"Left out {counted(lacking, 'item')} without both models' results."))
    per_item = table.n_unique(["task", "item", *set(names) - {"task", "item"}]) == table.n_unique(["task", "item"])
    return Rows.of(paired, options, notices), "confidence" in names or not per_item
