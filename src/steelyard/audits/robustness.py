"""Does the ranking of models survive a change that should not matter?"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from steelyard.audits.evidence import Evidence, Findings
from steelyard.audits.results import AuditEffect
from steelyard.audits.stats.contrasts import spread_gap
from steelyard.records.display import Block, Heatmap, Table, number
from steelyard.records.errors import listing
from steelyard.stats.paired import paired_differences


@dataclass(frozen=True)
class Reversal:
    """`a` is ahead of `b` under one condition and behind it under another, both beyond chance."""

    a: str
    b: str
    ahead_under: str
    behind_under: str


def measure_robustness(evidence: Evidence, conditions: Sequence[str]) -> Findings:
    """Each model's spread of scores over equivalent conditions, and what they do to the ranking."""
    models = evidence.models
    names = [name for name in conditions if any(evidence.notes(model, name) for model in models)]
    if not names:
        return Findings()
    scores = np.array([[evidence.by_item(evidence.values(m, name, "score"))[0] for m in models] for name in names])
    means = [[evidence.mean(model, name, "score") for model in models] for name in names]
    verdict, ranking = _ranking(evidence, names, scores)
    rows = [(name, *map(number, row)) for name, row in zip(names, means, strict=True)]
    blocks: list[Block] = [Table(("condition", *models), rows, "Score under each condition")]
    if len(models) > 1:
        blocks.append(Heatmap("Score under each condition", names, models, means))
    spreads = [_spread(evidence, model, scores[:, index]) for index, model in enumerate(models)]
    return Findings(spreads, blocks, {"ranking": ranking}, verdict=verdict)


def _spread(evidence: Evidence, model: str, arms: np.ndarray) -> AuditEffect:
    # A condition that applies to few items would leave only those to compare.
    counts = (~np.isnan(arms)).sum(axis=1)
    arms = arms[counts >= counts.max() / 2]
    gap = spread_gap(arms, design=evidence.design, bounds=evidence.bounds("score", arms), alpha=evidence.alpha)
    return AuditEffect.of(model, "best minus worst", "shuffled conditions", "spread", gap)


def _ranking(evidence: Evidence, names: Sequence[str], scores: np.ndarray) -> tuple[str, dict[str, object]]:
    """A reversal needs two significant gaps, corrected over all tests. A firm order needs one in every condition."""
    models = evidence.models
    if len(models) < 2:
        return "Name two or more models to see whether their ranking survives.", {"survives": None, "reversals": []}
    sign = -1 if evidence.lineup.task.metrics[0].declaration.lower_is_better else 1
    bounds = evidence.bounds("score", scores)
    tests = [paired_differences(arm, design=evidence.design, bounds=bounds, alpha=evidence.alpha) for arm in scores]
    gaps, p = np.array([sign * test.diff for test in tests]), np.array([test.p for test in tests])
    settled = np.sign(np.nan_to_num(gaps)) * (p <= evidence.alpha / p.size)
    reversals = [
        Reversal(models[a], models[b], names[column.argmax()], names[column.argmin()])
        for a, b, column in zip(tests[0].a, tests[0].b, settled.T, strict=True)
        if column.max() > 0 > column.min()
    ]
    one_way = (gaps > 0).all(axis=0) | (gaps < 0).all(axis=0)
    holds = one_way & (p <= evidence.alpha / p.shape[1]).all(axis=0)
    if reversals:
        first = reversals[0]
        verdict = (
            f"The ranking does not survive: {first.a} beats {first.b} under {first.ahead_under}, "
            f"and loses under {first.behind_under}."
        )
    elif holds.all():
        verdict = "The ranking survives: every pair keeps its order, beyond chance, under every condition."
    else:
        pairs = (f"{models[a]} and {models[b]}" for a, b in zip(tests[0].a[~holds], tests[0].b[~holds], strict=True))
        verdict = f"The ranking is unresolved: no reversal is shown, nor a firm order for {listing(pairs, 2)}."
    return verdict, {"survives": False if reversals else True if holds.all() else None, "reversals": reversals}
