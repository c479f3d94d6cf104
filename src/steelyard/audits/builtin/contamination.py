"""Does a model score above the cap of a capped benchmark, as only one that has seen its labels can?"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from steelyard.audits.capped_benchmark import read_key
from steelyard.audits.definition import Audit, Condition, NotApplicable
from steelyard.audits.evidence import Evidence, Findings, figures_table
from steelyard.audits.parsing import as_number
from steelyard.audits.results import AuditEffect
from steelyard.audits.stats.contrasts import excess_over_cap
from steelyard.audits.trial import Trial
from steelyard.engine.lineup import Lineup
from steelyard.records.errors import InputError
from steelyard.tasks.scoring import score_episode

_CAPPED = "capped"


def contamination(lineup: Lineup, *, key: Path | None = None) -> Audit:
    """With the `key`, only replies that give an allowed answer are tested, which also catches a weak model."""
    caps = {as_number(item.fields.get("cap")) for item in lineup.items}
    if len(caps) != 1 or (cap := caps.pop()) is None or not 0 < cap < 1:
        raise NotApplicable(
            "it needs a capped benchmark. `steelyard audit contamination TASK --export DIR` writes one."
        )
    allowed = read_key(key) if key else {}
    if key and (odd := next((one for one in lineup.items if one.target not in allowed.get(one.id, ())), None)):
        raise InputError(f"{key} is the key of another benchmark: it does not hold the label of item {odd.id}.")
    return Audit(
        "contamination",
        [Condition(_CAPPED, act=partial(_check, allowed), when=lambda trial: trial.first.sample == 0)],
        question="Does the model score above the best that is possible without the published labels?",
        analyse=partial(_test, cap, bool(key)),
    )


async def _check(allowed: Mapping[str, list[str]], trial: Trial) -> None:
    if pair := allowed.get(trial.item.id):
        either = replace(trial.episode, item=replace(trial.item, targets=tuple(pair)))
        scores = await score_episode(either, [trial.context.metric])
        trial.notes["allowed"] = trial.context.is_right(trial.context.pick(scores))


def _test(cap: float, keyed: bool, evidence: Evidence) -> Findings:
    effects, rows = [], []
    # A label is drawn once for an item, so its other samples and variants are no further evidence.
    once = np.unique(evidence.units, return_index=True)[1]
    for model in evidence.models:
        hits, allowed = (evidence.values(model, _CAPPED, name)[once] for name in ("right", "allowed"))
        gap = excess_over_cap(hits[allowed == 1 if keyed else ~np.isnan(hits)], cap, alpha=evidence.alpha)
        tested = "allowed answers" if keyed else "all answers"
        effects.append(AuditEffect.of(model, tested, "the cap", "label matched", gap))
        score, share = (evidence.mean(model, _CAPPED, name) for name in ("right", "allowed"))
        rows.append({"model": model, "capped_score": score, "allowed_answers": share})
    verdict = "Finding nothing does not show that a model is clean: this test cannot see a leak of the original answers"
    verdict += "." if keyed else ", nor, without --key, what a weak model remembers."
    return Findings(effects, [figures_table(rows)], {"cap": cap, "models": rows}, verdict=verdict)
