"""What an audit's `analyse` takes and returns: the trials' outcomes as arrays, and the findings made from them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np

from steelyard.audits.contrasts import ArmContrast, outcome_name
from steelyard.audits.results import AuditEffect, AuditReport, ConditionCounts
from steelyard.audits.stats.contrasts import EffectSize, item_means, paired_gap, shuffle_variance, widen_to_null
from steelyard.audits.trial import has_answer
from steelyard.engine.lineup import Lineup
from steelyard.records.display import Block, Table, number
from steelyard.records.episodes import Score
from steelyard.records.items import Item
from steelyard.records.options import as_list
from steelyard.records.results import Notice, finite
from steelyard.stats.means import Bounds, Codes, Design, Floats

# These count a reply with no usable answer as 0, though it shows nothing either way.
_NEED_AN_ANSWER = ("flipped", "changed", "corrected", "complied")


class Evidence:
    """A job is one sample of one item. An item's samples and variants are averaged before any test."""

    def __init__(self, lineup: Lineup, samples: int, alpha: float) -> None:
        self.lineup, self.models, self.samples, self.alpha = lineup, lineup.models, samples, alpha
        firsts: dict[tuple[str, str], Item] = {}
        for item in lineup.items:
            firsts.setdefault((item.task, item.id), item)
        self.items = list(firsts.values())
        self.units = np.repeat(encode_labels([(item.task, item.id) for item in lineup.items]), samples)
        clustered = any(item.cluster is not None for item in self.items)
        clusters = [item.cluster or key for key, item in firsts.items()]
        self.design = Design(encode_labels(clusters) if clustered else None)
        self._notes: dict[tuple[str, str], dict[int, Mapping[str, Any]]] = defaultdict(dict)
        self._failed: dict[tuple[str, str], list[int]] = defaultdict(list)
        self._states: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)

    def add(
        self, model: str, condition: str, job: int, score: Score | str, notes: Mapping[str, Any] | None = None
    ) -> None:
        """Note a trial's score under a condition, or that it `failed` or was `dropped`."""
        if isinstance(score, Score) and score.value is not None:
            state = "read" if has_answer(score) else "unparsed"
            self._notes[model, condition][job] = {"answer": score.answer, "status": score.status, **(notes or {})}
        elif (state := "failed" if isinstance(score, Score) else score) == "failed":
            self._failed[model, condition].append(job)
        self._states[model, condition][state] += 1

    def forget(self, model: str, condition: str) -> None:
        for table in (self._notes, self._failed, self._states):
            table.pop((model, condition), None)

    def notes(self, model: str, condition: str) -> Mapping[int, Mapping[str, Any]]:
        """Each finished trial's notes, in the order of the jobs."""
        return dict(sorted(self._notes[model, condition].items()))

    def item(self, job: int) -> Item:
        return self.lineup.items[job // self.samples]

    def values(self, model: str, conditions: str | Sequence[str], outcome: str, *, failed: float = np.nan) -> Floats:
        """An outcome for each job, averaged over the conditions that have it. `failed` stands in for failed calls."""
        names = as_list(conditions)
        rows = np.full((len(names), len(self.units)), np.nan)
        for row, name in zip(rows, names, strict=True):
            notes = self._notes[model, name]
            row[list(notes)] = np.array([one.get(outcome) for one in notes.values()], dtype=float)
            row[self._failed[model, name]] = failed
        with np.errstate(invalid="ignore"):
            return np.asarray(np.nansum(rows, axis=0) / (~np.isnan(rows)).sum(axis=0))

    def by_item(self, *rows: Floats) -> Floats:
        """Item means of values for each job, over the jobs in which all are present."""
        return item_means(np.array(rows), self.units, len(self.items))

    def mean(self, model: str, conditions: str | Sequence[str], outcome: str) -> float | None:
        return _mean(self.by_item(self.values(model, conditions, outcome))[0])

    def bounds(self, outcome: str, *rows: Floats) -> Bounds | None:
        metrics = self.lineup.task.metrics
        if outcome == "score" and metrics and metrics[0].declaration.bounds:
            return metrics[0].declaration.bounds
        return None if any(np.any((row < 0) | (row > 1)) for row in rows) else (0.0, 1.0)

    def gap(self, treated: Floats, control: Floats, outcome: str) -> EffectSize:
        """The paired difference between two arrays of values for each job."""
        a, b = self.by_item(treated, control)
        return paired_gap(a, b, design=self.design, bounds=self.bounds(outcome, treated, control), alpha=self.alpha)

    def effect(self, model: str, contrast: ArmContrast) -> AuditEffect:
        outcome, (arms, controls) = outcome_name(contrast.outcome), contrast.sides
        treated, control = self.values(model, arms, outcome), self.values(model, controls, outcome)
        if blind := self._unreadable(model, contrast):
            treated = np.full_like(treated, np.nan)
        gap = self.gap(treated, control, outcome)
        if len(arms) != len(controls) and not blind:
            sides = [np.array([self.values(model, name, outcome) for name in side]) for side in (arms, controls)]
            variance = shuffle_variance(sides[0], sides[1], self.units)
            gap = widen_to_null(gap, variance, self.alpha, self.bounds(outcome, *sides))
        label = contrast.label or controls[0]
        effect = AuditEffect.of(model, contrast.name, label, outcome, gap.upward() if contrast.upward else gap)
        effect = replace(effect, welcome=contrast.welcome * gap.effect > 0)
        missing = {job for name in (*arms, *controls) for job in self._failed[model, name]}
        if not missing or not (bounds := self.bounds(outcome, treated, control)):
            return replace(effect, missing=len(missing))
        filled = (
            self.by_item(self.values(model, arms, outcome, failed=a), self.values(model, controls, outcome, failed=b))
            for a, b in (bounds, bounds[::-1])
        )
        least, most = (_mean(a - b) for a, b in filled)
        return replace(effect, missing=len(missing), least=least, most=most)

    def _unreadable(self, model: str, contrast: ArmContrast) -> bool:
        """Whether replies with no usable answer are all that a contrast has to go on."""
        outcome = outcome_name(contrast.outcome)
        silent = [not any(self._states[model, name]["read"] for name in side) for side in contrast.sides]
        return any(silent) if outcome in _NEED_AN_ANSWER else outcome in ("score", "right") and all(silent)

    def count_trials(self, conditions: Sequence[str]) -> list[ConditionCounts]:
        rows = []
        for model, name in product(self.models, conditions):
            if states := self._states[model, name]:
                lost = {state: states[state] for state in ("unparsed", "dropped", "failed")}
                trials = states["read"] + states["unparsed"]
                rows.append(ConditionCounts(model, name, trials, self.mean(model, name, "score"), **lost))
        return rows


@dataclass(frozen=True)
class Findings:
    """What an audit's `analyse` returns. `details` go into the JSON, and `verdict` into the conclusion."""

    effects: Sequence[AuditEffect] = ()
    blocks: Sequence[Block] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    notices: Sequence[Notice] = ()
    verdict: str = ""

    def to_report(self, **fields: Any) -> AuditReport:
        return AuditReport(details=self.details, verdict=self.verdict, extra=self.blocks, **fields)


def figures_table(rows: Sequence[Mapping[str, Any]], title: str = "") -> Table:
    """A table of the records that also go into `details`, headed by their keys."""

    def cell(value: Any) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        return value if isinstance(value, str) else f"{value:,}" if isinstance(value, int) else number(value)

    header = [key.replace("_", " ") for key in rows[0]] if rows else []
    return Table(header, [[cell(value) for value in row.values()] for row in rows], title)


def encode_labels(labels: Sequence[object]) -> Codes:
    """Number labels in the order in which they first occur."""
    seen: dict[object, int] = {}
    return np.array([seen.setdefault(label, len(seen)) for label in labels], dtype=np.intp)


def _mean(values: Floats) -> float | None:
    present = values[~np.isnan(values)]
    return finite(present.mean()) if len(present) else None
