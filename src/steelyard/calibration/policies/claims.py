"""Drop claims from a reply until all that remain are true, at a guaranteed rate."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl
from pydantic import Field

from steelyard.calibration.policies.base import FitJob, FittedPolicy, Policy, fit_by_group, row_thresholds
from steelyard.calibration.rows import Rows
from steelyard.calibration.stats.learning import fit_mixture_weights
from steelyard.calibration.stats.thresholds import conformal_threshold, fewest_for_coverage, running_products
from steelyard.records.display import Table, number, percent
from steelyard.records.errors import InputError
from steelyard.stats.means import Floats

_TRAINING_SHARE = 0.25


class ClaimsPolicy(Policy):
    """Keeps a reply's likeliest claims for as long as the product of their chances is above its group's threshold."""

    takes = ("error", "model", "columns", "group")

    weights: dict[str, float] = Field(min_length=1)
    group: str | None = None
    thresholds: dict[str, float | None]

    @classmethod
    def fit(cls, job: FitJob) -> FittedPolicy:
        (rows, model), error, group = job.load_table(), job.options.error, job.options.group
        columns = job.options.names or ["confidence"]
        if np.isnan(truth := rows.binary("score")).any():
            rows.warn("missing_values", "Claims with no score are taken to be false, which keeps the guarantee.")
        chances = {name: rows.probabilities(name) for name in columns}
        rows = rows.with_numbers({"score": np.nan_to_num(truth), **chances})
        replies = _group_by_reply(rows, group)
        drawn = job.one_row_per_unit(rows.where(rows.ids().is_first_distinct()))
        rows = rows.where(rows.ids().is_in(drawn.ids().implode()))
        fitting, held = job.split(rows)
        weights, setting, share = {columns[0]: 1.0}, fitting, 1.0
        if len(columns) > 1:
            share = 1 - _TRAINING_SHARE
            training, setting = job.split(fitting, share)
            x = np.nan_to_num(np.column_stack([training.numbers(name) for name in columns]))
            weights = dict(zip(columns, fit_mixture_weights(x, training.numbers("score")).tolist(), strict=True))
        worst = _group_by_reply(setting, group, _joint_probabilities(setting, weights) * (1 - setting.numbers("score")))
        threshold_of = partial(conformal_threshold, error=error)
        thresholds = fit_by_group(worst["most"].to_numpy(), worst["group"], replies["group"], threshold_of)
        where, needed = " in each group" if group else "", None
        guarantee = f"On average over fits, at most {percent(error)} of replies keep a false claim{where}."
        if None in thresholds.values():
            text, needed = job.explain_shortfall(thresholds, replies["group"], fewest_for_coverage(error), share)
            guarantee = f"{text} With fewer replies, no claim is kept."
        policy = cls(
            model=model, certified=not needed, guarantee=guarantee, weights=weights, group=group, thresholds=thresholds
        )
        kept, false = policy.decide(held)["keep"], 1 - held.numbers("score")
        before, after = _group_by_reply(held, group, false), _group_by_reply(held, group, kept * false)
        units = held.units()
        checks = [
            job.check_rate("error", "replies that keep a false claim", after["most"], error),
            job.check_rate("kept", "claims kept", kept, units=units),
            job.check_rate("true_kept", "true claims kept", kept[false == 0], units=units[false == 0]),
            job.check_rate("error_of_all", "replies with a false claim, unfiltered", before["most"]),
        ]
        for (name,), own in sorted(after.partition_by("group", as_dict=True).items()) if group else ():
            checks.append(job.check_rate(f"error:{name}", f"replies in {name} that keep one", own["most"], error))
        return FittedPolicy(
            policy=policy,
            method=(
                "A conformal threshold on the running product of the claims' chances, after MACI. The reply is the "
                "unit, and the scorers' weights come from other replies."
            ),
            fitted_on=fitting,
            checked_on=held,
            checks=checks,
            outcome=f"{percent(checks[1].value)} of claims stay, and {percent(checks[0].value)} of replies have errors",
            needed=needed,
            blocks=[Table(("scorer", "weight"), [(name, number(weight)) for name, weight in weights.items()])],
        )

    def decide(self, rows: Rows) -> dict[str, Any]:
        _group_by_reply(rows, self.group)
        joint = _joint_probabilities(rows, self.weights)
        return {"joint_chance": joint, "keep": joint > row_thresholds(rows, self.group, self.thresholds, np.inf)}

    def summary(self, decided: pl.DataFrame) -> str:
        return f"It keeps {decided['keep'].sum():,} claims and drops {(~decided['keep']).sum():,}."


def _joint_probabilities(rows: Rows, weights: dict[str, float]) -> Floats:
    """For each claim, the chance that it and its reply's likelier claims are all true. A blank counts as 0."""
    chances = {name: rows.probabilities(name) for name in weights}
    if any(np.isnan(values).any() for values in chances.values()):
        rows.warn("missing_values", "Where a scorer gave a claim no probability, it counts as 0.")
    mixed = np.sum([weight * np.nan_to_num(chances[name]) for name, weight in weights.items()], axis=0)
    return running_products(np.minimum(mixed, 1), rows.ids().rank("dense").to_numpy())


def _group_by_reply(rows: Rows, group: str | None, values: Floats | None = None) -> pl.DataFrame:
    """Each reply's group, and the `most` that `values` reach among its claims."""
    most = np.zeros(len(rows)) if values is None else values
    claims = pl.DataFrame({"item": rows.ids(), "group": rows.groups(group), "most": most})
    replies = claims.group_by("item", "group", maintain_order=True).max()
    if (split_items := replies["item"].filter(replies["item"].is_duplicated())).len():
        raise InputError(f"The claims of item {split_items[0]} are in different groups. A reply belongs to one group.")
    return replies
