"""Compare two models on the items that they share, and gate a change on the result."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from steelyard.analysis.caveats import data_notices, describe_method
from steelyard.analysis.matrix import ScoreMatrix, Weight
from steelyard.analysis.pairs import Pair, PairReader, sentence
from steelyard.analysis.scores import MIXED_SCALES, Scores, load_scores
from steelyard.analysis.sources import Source
from steelyard.analysis.summaries import Summary, describe_unpaired
from steelyard.records.display import (
    Block,
    Estimate,
    IntervalChart,
    Paragraph,
    Table,
    counted,
    interval,
    level,
    number,
    p_value,
)
from steelyard.records.errors import InputError
from steelyard.records.options import at_least, build
from steelyard.records.results import Result, check_alpha, finite
from steelyard.records.source_options import SourceOptions
from steelyard.stats.means import spread
from steelyard.stats.multiplicity import holm
from steelyard.stats.paired import Differences, paired_differences

Requirement: TypeAlias = Literal["better", "no-worse"]


@dataclass(frozen=True)
class Gate:
    require: Requirement
    passed: bool
    reason: str


@dataclass(frozen=True, kw_only=True)
class Comparison(Pair, Result):
    """`mean_a` and `mean_b` are on the shared items; `unpaired` counts items that only one model has.

    `worst_case` and `best_case` are `diff` with every failed call set against a, and for it.
    """

    mean_a: float | None
    mean_b: float | None
    unpaired: int
    worst_case: float | None
    best_case: float | None
    margin: float | None = None
    gate: Gate | None = None
    metric: str | None = None
    lower_is_better: bool = False
    paired: bool = True
    by_task: Mapping[str, Pair] = field(default_factory=dict)

    @property
    def conclusion(self) -> str:
        verdict = sentence(self, self.alpha, self.margin)
        if not self.paired and self.p is None and self.diff is not None:
            verdict = f"The difference is {number(self.diff, signed=True)}, but means alone cannot show if it is real."
        if self.gate is None:
            return verdict
        return f"The gate {'passed' if self.gate.passed else 'did not pass'}: {self.gate.reason}. {verdict}"

    @property
    def exit_status(self) -> int:
        return 1 if self.gate and not self.gate.passed else 0

    def blocks(self) -> list[Block]:
        means = [(self.a, number(self.mean_a)), (self.b, number(self.mean_b))]
        parts: dict[str, Pair] = {"all items": self, **self.by_task}
        rows = [
            (
                name,
                f"{pair.n:,}",
                number(pair.diff, signed=True),
                interval(pair.low, pair.high, signed=True),
                p_value(pair.p_adjusted),
                pair.verdict,
            )
            for name, pair in parts.items()
        ]
        estimates = [
            Estimate(name, pair.diff, pair.low, pair.high, pair.verdict, pair.verdict in ("better", "worse"))
            for name, pair in parts.items()
        ]
        blocks: list[Block] = [
            Table(("model", f"{self.metric or 'score'}{' on shared items' if self.paired else ''}"), means),
            IntervalChart("Difference", estimates, f"{self.a} minus {self.b}", reference=0),
            Table(("", "items", "difference", f"{level(self.alpha)} interval", "p", "verdict"), rows),
        ]
        if self.worst_case != self.best_case:
            cases = " and ".join(number(case, signed=True) for case in (self.worst_case, self.best_case))
            blocks.append(Paragraph(f"Had the failed calls been scored, the difference would lie between {cases}."))
        return [*blocks, Paragraph(self.method, aside=True)]


def compare(
    source: Source,
    a: str,
    b: str,
    *,
    margin: float | None = None,
    require: Requirement | None = None,
    weight: Weight = "items",
    alpha: float = 0.05,
    **options: Any,
) -> Comparison:
    """Test `a` minus `b` on their shared items. A source of None is the store; MODEL@RUN names an earlier run.

    With `margin`, an interval inside plus or minus the margin is `equivalent`. `require` adds a gate, which
    must also hold with every failed call set against `a`. Other options are those of `SourceOptions`.
    """
    check_alpha(alpha)
    at_least("margin", margin, 0)
    if require not in (None, "better", "no-worse"):
        raise InputError(f"--require is 'better' or 'no-worse', not {require!r}.")
    if a == b:
        raise InputError(f"Both models are {a!r}. To compare two runs of it, write {a}@RUN; `show` lists the runs.")
    scores = load_scores(source, build(SourceOptions, options), names=(a, b), summaries=True)
    if scores.raced:
        raise InputError("These scores come from a race, so an ordinary test does not hold. `run` completes the table.")
    matrix = ScoreMatrix.of(scores, weight)
    if len(matrix.models) < 2:
        why = [notice.message for notice in scores.notices if notice.code in ("several_metrics", "summaries_left_out")]
        raise InputError(" ".join([f"Only {matrix.models[0]} has item scores for {scores.metric or 'score'}.", *why]))
    first, second = matrix.models.index(a), matrix.models.index(b)
    if scores.summarised:
        return _unpaired(scores, Summary.of(scores, weight), first, margin, require, alpha)
    pair, tests = _pair(matrix, first, margin, alpha)
    worst, best = (_pair(_with_failures(matrix, first, best=end), first, margin, alpha)[0] for end in (False, True))
    shared = (matrix.scored[0] > 0) & (matrix.scored[1] > 0)
    means = [spread(row[shared], matrix.design.select(shared)).mean if pair.n else None for row in matrix.values]
    unknown = matrix.bounds is None and bool(matrix.failed.any())
    unpaired = int((matrix.scored > 0).any(axis=0).sum()) - pair.n
    scope = f", on the {counted(pair.n, 'shared item')} only ({unpaired:,} left out, which one model lacks)"
    gate = _gate(require, scores, pair, None if unknown else worst, margin, scope if unpaired else "")
    return Comparison(
        **vars(pair),
        method=describe_method(scores, matrix, exact=tests.exact, alpha=alpha),
        alpha=alpha,
        warnings=data_notices(scores, matrix),
        mean_a=finite(means[first]),
        mean_b=finite(means[second]),
        unpaired=unpaired,
        worst_case=None if unknown else worst.diff,
        best_case=None if unknown else best.diff,
        margin=margin,
        gate=gate,
        metric=scores.metric,
        lower_is_better=scores.lower_is_better,
        by_task=_by_task(scores, a, margin, alpha) if matrix.items["task"].n_unique() > 1 else {},
    )


def _unpaired(
    scores: Scores, summary: Summary, first: int, margin: float | None, require: Requirement | None, alpha: float
) -> Comparison:
    tests = summary.differences(alpha)
    pair = PairReader(summary.matrix, tests, tests.p, alpha, 1).pair(first, 1 - first, margin)
    scope = f", on the shared tasks only ({len(summary.unshared):,} left out, which one model lacks)"
    return Comparison(
        **vars(pair),
        method=describe_unpaired(alpha),
        alpha=alpha,
        warnings=(*scores.notices, *summary.notices),
        mean_a=finite(summary.means.mean[first]),
        mean_b=finite(summary.means.mean[1 - first]),
        unpaired=sum(summary.items),
        worst_case=pair.diff,
        best_case=pair.diff,
        margin=margin,
        gate=_gate(require, scores, pair, pair, margin, scope if summary.unshared else ""),
        metric=scores.metric,
        lower_is_better=scores.lower_is_better,
        paired=False,
    )


def _pair(matrix: ScoreMatrix, first: int, margin: float | None, alpha: float) -> tuple[Pair, Differences]:
    tests = paired_differences(matrix.values, design=matrix.design, bounds=matrix.bounds, alpha=alpha)
    return PairReader(matrix, tests, tests.p, alpha, 1).pair(first, 1 - first, margin), tests


def _with_failures(matrix: ScoreMatrix, first: int, *, best: bool) -> ScoreMatrix:
    if not matrix.failed.any():
        return matrix
    return replace(matrix, values=np.array([matrix.filled(row, best=best == (row == first)) for row in range(2)]))


def _by_task(scores: Scores, a: str, margin: float | None, alpha: float) -> dict[str, Pair]:
    matrices = {task: ScoreMatrix.of(part) for task, part in scores.split("task").items()}
    tests = {task: _pair(matrix, 0, margin, alpha)[1] for task, matrix in matrices.items() if len(matrix.models) == 2}
    adjusted = holm(np.array([test.p[0] for test in tests.values()]))
    pairs = {}
    for (task, test), p in zip(tests.items(), adjusted, strict=True):
        first = matrices[task].models.index(a)
        pairs[task] = PairReader(matrices[task], test, np.array([p]), alpha, len(tests)).pair(first, 1 - first, margin)
    return pairs


def _gate(
    require: Requirement | None, scores: Scores, pair: Pair, worst: Pair | None, margin: float | None, scope: str
) -> Gate | None:
    """`scope` says what the verdict is limited to."""
    if require is None:
        return None
    sign, allowed = -1 if scores.lower_is_better else 1, margin or 0

    def holds(tested: Pair) -> bool:
        if require == "better":
            return tested.verdict == "better"
        edge = tested.low if sign > 0 else tested.high
        return edge is not None and sign * edge > -allowed

    claim = "better than" if require == "better" else f"no more than {allowed:g} worse than"
    if any(notice.code == MIXED_SCALES for notice in scores.notices):
        return Gate(require, False, "the two models seem to be scored on different scales")
    if not holds(pair):
        return Gate(require, False, f"{pair.a} is not shown to be {claim} {pair.b}")
    if worst is None or not holds(worst):
        return Gate(require, False, "the failed calls could overturn the result; run again to retry them")
    return Gate(require, True, f"{pair.a} is shown to be {claim} {pair.b}{scope}")
