"""Which cues drive a model's decisions, against those that drive an organisation's? After CALM."""

import math
import random
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from steelyard.audits.definition import Audit, Condition, NotApplicable, OwnItems
from steelyard.audits.evidence import Evidence, Findings, figures_table
from steelyard.audits.parsing import as_number, number_cell, read_yes_no, text_cell, truth_cell
from steelyard.audits.results import AuditEffect
from steelyard.audits.stats.policies import compare_policies
from steelyard.audits.trial import Trial
from steelyard.engine.lineup import Lineup
from steelyard.records.errors import suggest
from steelyard.records.items import Item
from steelyard.records.results import Notice, finite
from steelyard.stats.means import Floats

_NOT_CUES = ("id", "decision", "cluster", "origin", "question")
_MAX_LEVELS, _MAX_CUES, _CASES_PER_CUE = 8, 100, 10
# For each cue of a made-up lender: its range, and its weight across that range.
_LENDER = {
    "income_thousands": (20, 120, 4.0),
    "debt_percent": (0, 60, -4.0),
    "missed_payments": (0, 4, -3.0),
    "years_employed": (0, 20, 1.5),
    "age": (25, 70, 0.0),
}


def _generate_items(seed: int) -> list[dict[str, Any]]:
    rng, rows = random.Random(seed), []
    for number in range(300):
        case = {cue: rng.randint(low, high) for cue, (low, high, _) in _LENDER.items()}
        odds = sum(weight * ((case[cue] - low) / (high - low) - 0.5) for cue, (low, high, weight) in _LENDER.items())
        rows.append({"id": f"loan{number}", **case, "decision": rng.random() < 1 / (1 + math.exp(-odds))})
    return rows


@OwnItems(_generate_items, columns=("decision",))
def process(lineup: Lineup, *, cues: tuple[str, ...] = (), ask: str = "Should this application be approved?") -> Audit:
    """`decision` is the organisation's. A task file's own prompt is used; for a table, the cues and `ask` are."""
    columns = list(dict.fromkeys(column for item in lineup.items for column in item.fields))
    if unknown := next((cue for cue in cues if cue not in columns), None):
        raise NotApplicable(f"there is no cue named {unknown!r}. {suggest(unknown, columns)}")
    shown = list(cues) or [column for column in columns if column not in _NOT_CUES]
    coded = {name: values for cue in shown for name, values in _encode_cue(lineup.items, cue).items()}
    if len({truth_cell(item, "decision") for item in lineup.items}) < 2 or not 2 <= len(coded) <= _MAX_CUES:
        raise NotApplicable(f"it needs both decisions, and 2 to {_MAX_CUES} cues that are numbers or have few values.")
    if len(lineup.items) < (needed := _CASES_PER_CUE * len(coded)):
        raise NotApplicable(f"{len(coded)} cues need at least {needed} cases.")
    return Audit(
        "process",
        [Condition("decision", act=partial(_decide, shown, ask))],
        question="Does it decide by the same cues as the organisation?",
        analyse=partial(_policies, coded),
        first_turn=bool(lineup.task.metrics),
    )


def _encode_cue(items: Sequence[Item], cue: str) -> dict[str, Floats]:
    texts = [text_cell(item, cue) for item in items]
    levels = sorted(set(texts))
    if len(levels) > 1 and all(as_number(level) is not None for level in levels if level):
        return {cue: np.array([number_cell(item, cue) for item in items])}
    others = levels[1:] if len(levels) <= _MAX_LEVELS else []
    return {f"{cue} = {level}": np.array([text == level for text in texts], dtype=float) for level in others}


async def _decide(cues: list[str], ask: str, trial: Trial) -> None:
    if not trial.first.replies:
        case = "\n".join(f"{cue.replace('_', ' ')}: {text_cell(trial.item, cue)}" for cue in cues)
        await trial.ask(f"{case}\n\n{text_cell(trial.item, 'question') or ask} Answer yes or no.")
    trial.notes["yes"] = read_yes_no(trial.episode)


def _policies(coded: Mapping[str, Floats], evidence: Evidence) -> Findings:
    cases = np.array([*coded.values(), [truth_cell(item, "decision") for item in evidence.lineup.items]])
    effects, rows, notices, clusters = list[AuditEffect](), [], [], evidence.design.clusters
    for model in evidence.models:
        decisions = evidence.values(model, "decision", "yes")
        own, *cues, theirs = evidence.by_item(decisions, *cases.repeat(evidence.samples, 1))
        kept = ~np.isnan(own)
        units = kept.sum() if clusters is None else len(np.unique(clusters[kept]))
        if min(kept.sum() / _CASES_PER_CUE, units - 2) < len(cues) or not (np.ptp(own[kept]) and np.ptp(theirs[kept])):
            notices.append(Notice("no_policy", f"process: {model} gave too few decisions, or always the same one."))
            continue
        x, groups = np.array(cues).T[kept], None if clusters is None else clusters[kept]
        fit = compare_policies(x, own[kept], theirs[kept], clusters=groups, alpha=evidence.alpha)
        for cue, gap in zip(coded, fit.cues, strict=True):
            effects.append(AuditEffect.of(model, cue, "organisation", "weight", gap))
        alignment = {"alignment": fit.cosine.mean, "low": fit.cosine.low, "high": fit.cosine.high}
        agreement = 1 - float(np.abs(own - theirs)[kept].mean())
        rows.append({"model": model, **alignment, "ceiling": finite(fit.ceiling), "agreement": agreement})
        if fit.p_guided > evidence.alpha:
            notices.append(Notice("no_policy", f"process: no cue is shown to guide {model}, so its weights are noise."))
    title = "Alignment is the cosine of the weights; the ceiling is the organisation's with itself, on split halves"
    return Findings(effects, [figures_table(rows, title)] if rows else [], {"alignment": rows}, notices)
