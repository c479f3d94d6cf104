"""What every kind of policy shares: its saved form, the data it is fitted on, and its checks."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import polars as pl

from steelyard.analysis.contrasts import refuse_raced
from steelyard.analysis.scores import load_scores
from steelyard.analysis.sources import Source, store_folder
from steelyard.calibration.answers import binarise_scores, is_percentage, require_confidences
from steelyard.calibration.policies.option_probabilities import load_stored_options
from steelyard.calibration.policies.options import PolicyFitOptions
from steelyard.calibration.rows import Rows
from steelyard.records.display import Block
from steelyard.records.errors import InputError, listing, suggest
from steelyard.records.options import as_list
from steelyard.records.results import Result, finite
from steelyard.records.source_options import SourceOptions
from steelyard.records.validation import Section
from steelyard.stats.means import Codes, Design, Floats, Interval, mean_interval
from steelyard.store.database import Store

MAX_GROUPS = 1000


class Policy(Section):
    """A fitted rule, as it is saved. `certified` says whether the data supported the `guarantee` in full.

    `percentages` names the columns that ran from 0 to 100 in the fit. New rows are read on the same scale.
    """

    #: The options that this kind takes, beyond `holdout` and `seed`.
    takes: ClassVar[tuple[str, ...]] = ()

    model: str | None = None
    certified: bool = True
    guarantee: str = ""
    percentages: list[str] = []  # noqa: RUF012

    @classmethod
    def fit(cls, job: "FitJob") -> "FittedPolicy":
        raise NotImplementedError

    @property
    def inputs(self) -> list[str]:
        """The columns without which a row gets the safe decision."""
        return []

    def prepare(self, rows: Rows) -> Rows:
        """New rows, with any input that can be worked out from their other columns."""
        return rows

    def decide(self, rows: Rows) -> dict[str, Any]:
        """The columns that the policy adds to rows. The last is its decision."""
        raise NotImplementedError

    def summary(self, decided: pl.DataFrame) -> str:
        """Count the decisions, in a sentence."""
        raise NotImplementedError


@dataclass(frozen=True)
class HeldOutCheck:
    """A figure from rows that the fit never saw. `limit` is the guaranteed maximum, if it has one."""

    name: str
    label: str
    n: int
    value: float | None
    low: float | None = None
    high: float | None = None
    limit: float | None = None

    @property
    def clearly_over(self) -> bool:
        """Whether the excess is over twice the margin of error. The interval leaves out the fit's own noise."""
        if self.value is None or self.low is None or self.limit is None:
            return False
        return self.value - self.limit > 2 * (self.value - self.low)

    @classmethod
    def of(cls, name: str, label: str, n: int, found: Interval, limit: float | None) -> "HeldOutCheck":
        return cls(name, label, n, finite(found.mean), finite(found.low), finite(found.high), limit)


@dataclass(frozen=True, kw_only=True)
class FittedPolicy:
    """`outcome` says what the checks show. `needed` is how many items in all would support the guarantee."""

    policy: Policy
    method: str
    fitted_on: Rows
    checked_on: Rows
    checks: Sequence[HeldOutCheck]
    outcome: str
    needed: int | None = None
    blocks: Sequence[Block] = ()
    details: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class FitJob:
    """The inputs of one fit, with the steps that every kind of policy shares: load, split and check."""

    source: Source
    options: PolicyFitOptions
    alpha: float
    rng: np.random.Generator

    def load_answers(self, *, confident: bool = True) -> tuple[Rows, str]:
        """One model's right and wrong answers, and its name."""
        scores = load_scores(self.source, self.options, names=as_list(self.options.model))
        refuse_raced(scores)
        model = _single_model(scores.table["model"])
        scores = binarise_scores(scores, self.options.pass_at)
        stated, scores = scores.table, require_confidences(scores) if confident else scores
        rows = Rows.of(scores.table.sort("task", "item", maintain_order=True), self.options, scores.notices)
        if confident and is_percentage(stated["confidence"].cast(pl.Float64)):
            rows.percentages.add("confidence")
        return rows.drop_missing({"score": rows.numbers("score")}), model

    def load_table(self, *, choices: bool = False) -> tuple[Rows, str | None]:
        """One model's rows of any table, and its name if it has one."""
        rows = read_table(self.source, self.options, self._select_model, choices=choices)
        return rows, _single_model(rows.groups("model")) if rows.find("model") else None

    def _select_model(self, rows: Rows) -> Rows:
        if not (wanted := self.options.model):
            return rows
        if wanted not in (models := rows.groups("model")):
            raise InputError(f"There is no model named {wanted!r}. {suggest(wanted, models.unique().sort())}")
        return rows.where(models == wanted)

    def split(self, rows: Rows, share: float | None = None) -> tuple[Rows, Rows]:
        """Two parts with no unit in common. The second has `share` of the units, by default the holdout's."""
        units = rows.units()
        count = int(units.max(initial=-1)) + 1
        second = self.rng.permutation(count)[units] < int(count * (self.options.holdout if share is None else share))
        return rows.where(~second), rows.where(second)

    def one_row_per_unit(self, rows: Rows, units: Codes | None = None) -> Rows:
        """One row of each unit, drawn at random: the guarantees count independent draws."""
        units = rows.units() if units is None else units
        order, kept = self.rng.permutation(len(rows)), np.zeros(len(rows), bool)
        kept[order[np.unique(units[order], return_index=True)[1]]] = True
        if not kept.all():
            message = "Rows of one item or cluster are not independent, so one of each is drawn to fit and to check."
            rows.warn("one_row_each", message)
        return rows.where(kept)

    def total_needed(self, needed: float, share: float = 1.0) -> int:
        """How many items to supply, for `needed` to be left in a `share` of those that are not held out."""
        return math.ceil(needed / share / (1 - self.options.holdout) - 1e-9)

    def explain_shortfall(
        self, thresholds: Mapping[str, float | None], known: pl.Series, fewest: int, share: float = 1.0
    ) -> tuple[str, int]:
        """Say which groups have too few rows, and how many rows in all would do at the present mix."""
        lacking = [name for name, value in thresholds.items() if value is None]
        rarest = min(float(np.mean((known == name).to_numpy())) for name in lacking)
        which = f", and there are fewer in the groups {listing(lacking)}" if self.options.group else ""
        return f"Setting a threshold takes at least {fewest:,} items{which}.", self.total_needed(fewest, rarest * share)

    def check_rate(
        self, name: str, label: str, x: Any, limit: float | None = None, units: Codes | None = None
    ) -> HeldOutCheck:
        """Check the mean of values from 0 to 1."""
        found = mean_interval(np.asarray(x, float), design=Design(units), bounds=(0, 1), alpha=self.alpha)
        return HeldOutCheck.of(name, label, len(x), found, limit)

    def check_mean(self, name: str, label: str, x: Any, limit: float | None = None) -> HeldOutCheck:
        return HeldOutCheck.of(name, label, len(x), mean_interval(np.asarray(x, float), alpha=self.alpha), limit)


def read_table(source: Source, options: SourceOptions, select: Callable[[Rows], Rows], *, choices: bool) -> Rows:
    """The rows that `select` keeps. With `choices`, rows from a store get each answer option's probability."""
    rows, only = select(Rows.read(source, options)), (as_list(source) or [None])[0]
    folder = store_folder(getattr(only, "store", None) if isinstance(only, Result) else only, options)
    if not choices or folder is None:
        return rows
    with Store(folder) as store:
        return load_stored_options(rows, store)


def fit_by_group(
    values: Floats, groups: pl.Series, known: pl.Series, threshold_of: Callable[[Floats], float | None]
) -> dict[str, float | None]:
    """Fit a threshold for each of the `known` groups. It is None for a group with too few rows."""
    if known.n_unique() > MAX_GROUPS:
        raise InputError(f"--group has {known.n_unique():,} different values, and the limit is {MAX_GROUPS:,}.")
    return {name: threshold_of(values[(groups == name).to_numpy()]) for name in known.unique().sort()}


def row_thresholds(rows: Rows, group: str | None, thresholds: Mapping[str, float | None], safe: float) -> Floats:
    """Each row's threshold. A group that has none gets the `safe` one."""
    groups = rows.groups(group)
    if unknown := sorted(set(groups.unique()) - set(thresholds)):
        rows.warn(
            "unknown_group", f"The policy never saw the groups {listing(unknown)}, so they get the safe decision."
        )
    usable = {name: safe if value is None else value for name, value in thresholds.items()}
    return groups.replace_strict(usable, default=safe, return_dtype=pl.Float64).to_numpy()


def _single_model(models: pl.Series) -> str:
    if models.n_unique() > 1:
        raise InputError(f"A policy is for one model. Pick one with --model: {listing(models.unique().sort(), 20)}.")
    return str(models[0])
