"""Compare two models on the items that they share, and gate a change on the result."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Unpack

import numpy as np
import polars as pl

from steelyard.analysis.caveats import check_unseen_clusters, data_notices, describe_method
from steelyard.analysis.flips import Change, Flips, describe_flips, find_changes, find_flips
from steelyard.analysis.gates import GateResult, Requirement, describe_reuse, find_gate_blocker, refuse_one_run
from steelyard.analysis.matrix import ScoreMatrix, Weight
from steelyard.analysis.pairs import Pair, PairBuilder, describe_pair, difference_cells, difference_estimate
from steelyard.analysis.scores import Scores, load_scores, select_model
from steelyard.analysis.sources import Source, filter_table, load_table
from steelyard.analysis.summaries import ModelMeans, describe_unpaired
from steelyard.records.display import Block, IntervalChart, Paragraph, Table, counted, interval, level, number
from steelyard.records.errors import InputError, listing
from steelyard.records.options import build, check_at_least
from steelyard.records.results import Check, Result, check_alpha, finite
from steelyard.records.source_options import SourceKeywords, SourceOptions
from steelyard.records.tables import Loaded
from steelyard.stats.means import estimate_mean
from steelyard.stats.multiplicity import holm
from steelyard.stats.paired import Differences, margin_limits, paired_differences


@dataclass(frozen=True, kw_only=True)
class Comparison(Pair, Result):
    """`mean_a` and `mean_b` are on the shared items; `unpaired` counts items that only one model has.

    `worst_case` and `best_case` are `diff` with every failed call set against a, and for it. Under a gate, an item
    that only b has counts as a failed call of a. `kl` is the mean of KL(a || b) over each item's options, in nats.
    `changed` lists up to a thousand items whose scores differ, with those where a falls furthest behind first.
    """

    mean_a: float | None
    mean_b: float | None
    unpaired: int
    worst_case: float | None
    best_case: float | None
    margin: float | None = None
    gate: GateResult | None = None
    metric: str | None = None
    lower_is_better: bool = False
    paired: bool = True
    by_task: Mapping[str, Pair] = field(default_factory=dict)
    flips: Flips | None = None
    kl: float | None = None
    changed: Sequence[Change] = ()

    @property
    def conclusion(self) -> str:
        verdict = describe_pair(self, self.alpha, self.margin)
        if not self.paired and self.p is None and self.diff is not None:
            verdict = f"The difference is {number(self.diff, signed=True)}, but means alone cannot show if it is real."
        if self.gate is None:
            return verdict
        return f"The gate {'passed' if self.gate.passed else 'did not pass'}: {self.gate.reason}. {verdict}"

    @property
    def exit_status(self) -> int:
        return 1 if self.gate is not None and not self.gate.passed else 0

    def ci_tests(self) -> list[Check]:
        """With a gate, only the gate can fail, as with the exit status. Without one, being shown worse fails."""
        name, ungated = f"{self.a} against {self.b}", self.gate is None
        return [Check(name, "all items", self.conclusion, self.verdict == "worse" if ungated else not self.gate)] + [
            Check(
                name, f"task {task}", describe_pair(pair, self.alpha, self.margin), pair.verdict == "worse" and ungated
            )
            for task, pair in self.by_task.items()
        ]

    def blocks(self) -> list[Block]:
        means = [(self.a, number(self.mean_a)), (self.b, number(self.mean_b))]
        parts: dict[str, Pair] = {"all items": self, **self.by_task}
        rows = [(name, f"{pair.n:,}", *difference_cells(pair)) for name, pair in parts.items()]
        estimates = [difference_estimate(name, pair) for name, pair in parts.items()]
        blocks: list[Block] = [
            Table(("model", f"{self.metric or 'score'}{' on shared items' if self.paired else ''}"), means),
            IntervalChart("Difference", estimates, f"{self.a} minus {self.b}", reference=0),
            Table(("", "items", "difference", f"{level(self.alpha)} interval", "p", "verdict"), rows),
            *describe_flips(self.flips, self.kl, self.a, self.b),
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
    **options: Unpack[SourceKeywords],
) -> Comparison:
    """Test `a` minus `b` on their shared items. A source of None is the store; MODEL@RUN names an earlier run.

    With `margin`, an interval inside plus or minus the margin is `equivalent`. `require` adds a gate, which
    must hold for every metric, and with every failed call set against `a`. The result is false if it does not pass.
    Other options are those of `SourceOptions`.
    """
    check_alpha(alpha)
    check_at_least("margin", margin, 0)
    if require not in (None, "better", "no-worse"):
        raise InputError(f"--require is 'better' or 'no-worse', not {require!r}.")
    if a == b:
        raise InputError(f"Both models are {a!r}. To compare two runs of it, write {a}@RUN; `show` lists the runs.")
    chosen, test = build(SourceOptions, options), _CompareOptions(a, b, margin, require, weight, alpha)
    loaded = load_table(source, "scores", chosen, names=(a, b), gated=require is not None)
    scores = load_scores(loaded, chosen, names=(a, b), any_figure=True)
    if require:
        refuse_one_run(scores, a, b)
    result = _compare(scores, test)
    if not scores.summarised:
        flips, kl = find_flips(scores, a, b)
        result = replace(result, flips=flips, kl=kl, changed=find_changes(scores, a, b))
    if result.gate is None or chosen.metric is not None or find_gate_blocker(scores, a, b):
        return result
    return replace(result, gate=_gate_every_metric(result.gate, scores.metric, loaded, chosen, test))


@dataclass(frozen=True)
class _CompareOptions:
    a: str
    b: str
    margin: float | None
    require: Requirement | None
    weight: Weight
    alpha: float


def _compare(scores: Scores, test: _CompareOptions) -> Comparison:
    a, b, margin, require, weight, alpha = astuple(test)
    if scores.raced:
        raise InputError("These scores come from a race, so an ordinary test does not hold. `run` completes the table.")
    matrix = ScoreMatrix.of(scores, weight, shared=True)
    if len(matrix.models) < 2:
        why = [notice.message for notice in scores.notices if notice.code in ("several_metrics", "summaries_left_out")]
        raise InputError(" ".join([f"Only {matrix.models[0]} has item scores for {scores.metric or 'score'}.", *why]))
    first, second = matrix.models.index(a), matrix.models.index(b)
    if scores.summarised:
        return _compare_means(scores, ModelMeans.of(scores, weight), first, test)
    pair, tests = _test_pair(matrix, first, margin, alpha)
    whole = matrix.with_lacking_as_failed(first, second) if require else matrix
    worst, worst_tests = _test_pair(_with_failures(whole, first, best=False), first, margin, alpha)
    best, _ = _test_pair(_with_failures(whole, first, best=True), first, margin, alpha)
    shared = (matrix.scored[0] > 0) & (matrix.scored[1] > 0)
    means = [estimate_mean(row[shared], matrix.design.select(shared)).mean if pair.n else None for row in matrix.values]
    unknown = matrix.bounds is None and bool(whole.failed.any())
    unpaired = int((matrix.scored > 0).any(axis=0).sum()) - pair.n
    gap = "the failed calls could overturn the result; run again to retry them"
    if lacking := int((whole.failed - matrix.failed).sum()):
        gap = f"{a} lacks {counted(lacking, 'item')} that {b} has, which could overturn the result; run it on them all"
    gate = _check_gate(scores, test, pair, None if unknown else worst, gap)
    if gate and require == "no-worse" and not _holds_at_margin(worst_tests, matrix, first, test):
        reason = f"too few items were scored to rule out that {a} is {margin or 0:g} worse than {b} on a few rare ones"
        gate = GateResult(require, False, reason)
    notices = data_notices(scores, matrix)
    if gate and require == "no-worse" and all(notice.code != "few_clusters" for notice in notices):
        hidden = check_unseen_clusters(matrix, margin or 0, "more than the gate's margin")
        notices += (hidden,) if hidden else ()
    if gate and lacking:
        gate = replace(gate, reason=f"{gate.reason}, with the {counted(lacking, 'item')} that it lacks set against it")
    elif gate and unpaired:
        gate = replace(gate, reason=f"{gate.reason}, on the {counted(pair.n, 'shared item')} only")
    return Comparison(
        **vars(pair),
        method=describe_method(scores, matrix, exact=tests.exact, alpha=alpha),
        alpha=alpha,
        warnings=notices,
        mean_a=finite(means[first]),
        mean_b=finite(means[second]),
        unpaired=unpaired,
        worst_case=None if unknown else worst.diff,
        best_case=None if unknown else best.diff,
        margin=margin,
        gate=gate,
        metric=scores.metric,
        lower_is_better=scores.lower_is_better,
        by_task=_compare_by_task(scores, a, margin, alpha) if matrix.items["task"].n_unique() > 1 else {},
    )


def _compare_means(scores: Scores, summary: ModelMeans, first: int, test: _CompareOptions) -> Comparison:
    margin, alpha = test.margin, test.alpha
    tests = summary.differences(alpha)
    pair = PairBuilder(summary.matrix, tests, tests.p, alpha, 1).pair(first, 1 - first, margin)
    ours, theirs = (set(scores.table.filter(model=name).drop_nulls("score")["task"]) for name in (test.a, test.b))
    gap = f"{test.a} lacks the tasks {listing(sorted(theirs - ours))}, which {test.b} has; --task picks one"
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
        gate=_check_gate(scores, test, pair, None if theirs - ours else pair, gap),
        metric=scores.metric,
        lower_is_better=scores.lower_is_better,
        paired=False,
    )


def _test_pair(matrix: ScoreMatrix, first: int, margin: float | None, alpha: float) -> tuple[Pair, Differences]:
    tests = paired_differences(matrix.values, design=matrix.design, bounds=matrix.bounds, alpha=alpha)
    return PairBuilder(matrix, tests, tests.p, alpha, 1).pair(first, 1 - first, margin), tests


def _holds_at_margin(tests: Differences, matrix: ScoreMatrix, first: int, test: _CompareOptions) -> bool:
    low, high = margin_limits(tests, matrix.width, test.alpha)
    higher_favours_a = (first == 0) != matrix.lower_is_better
    return (low if higher_favours_a else -high) > -(test.margin or 0)


def _with_failures(matrix: ScoreMatrix, first: int, *, best: bool) -> ScoreMatrix:
    if not matrix.failed.any():
        return matrix
    return replace(matrix, values=np.array([matrix.filled(row, best=best == (row == first)) for row in range(2)]))


def _compare_by_task(scores: Scores, a: str, margin: float | None, alpha: float) -> dict[str, Pair]:
    matrices = {task: ScoreMatrix.of(part, shared=True) for task, part in scores.split("task").items()}
    tests = {task: _test_pair(one, 0, margin, alpha)[1] for task, one in matrices.items() if len(one.models) == 2}
    adjusted = holm(np.array([test.p[0] for test in tests.values()]))
    pairs = {}
    for (task, test), p in zip(tests.items(), adjusted, strict=True):
        first = matrices[task].models.index(a)
        pairs[task] = PairBuilder(matrices[task], test, np.array([p]), alpha, len(tests)).pair(first, 1 - first, margin)
    return pairs


def _check_gate(scores: Scores, test: _CompareOptions, pair: Pair, worst: Pair | None, gap: str) -> GateResult | None:
    """`worst` is the pair with every missing score counted against a. `gap` is the reason to give if that fails."""
    if (require := test.require) is None:
        return None
    sign, allowed = -1 if scores.lower_is_better else 1, test.margin or 0

    def holds(tested: Pair) -> bool:
        if require == "better":
            return tested.verdict == "better"
        edge = tested.low if sign > 0 else tested.high
        return edge is not None and sign * edge > -allowed

    claim = "better than" if require == "better" else f"no more than {allowed:g} worse than"
    if objection := find_gate_blocker(scores, pair.a, pair.b):
        return GateResult(require, False, objection)
    if not holds(pair):
        return GateResult(require, False, f"{pair.a} is not shown to be {claim} {pair.b}")
    if worst is None or not holds(worst):
        return GateResult(require, False, gap)
    return GateResult(require, True, f"{pair.a} is shown to be {claim} {pair.b}{describe_reuse(scores, pair.a)}")


def _gate_every_metric(
    gate: GateResult, first: str | None, loaded: Loaded, options: SourceOptions, test: _CompareOptions
) -> GateResult:
    """`no-worse` must hold on each metric that b has. `better` must hold on the first, with no other shown worse.

    A pass needs all of them, so their number takes no correction.
    """
    if "metric" not in loaded.table.columns:
        return gate
    table = pl.concat(select_model(filter_table(loaded.table, options), name) for name in (test.a, test.b))
    metrics = table.filter(model=test.b).drop_nulls("score")["metric"].unique(maintain_order=True).to_list()
    if not (others := [metric for metric in metrics if metric != first]):
        return gate
    failures = {} if gate else {first: gate.reason}
    for metric in others:
        rows = table.filter(pl.col("metric").eq_missing(metric))
        if not rows.filter(model=test.a)["score"].count():
            failures[metric] = f"{test.a} has no score"
            continue
        scores = load_scores(Loaded(rows), replace(options, task=None), names=(test.a, test.b), any_figure=True)
        result = _compare(scores, test)
        figures = f"(difference {number(result.diff, signed=True)}, {interval(result.low, result.high, signed=True)})"
        if result.gate is not None and test.require == "no-worse" and not result.gate.passed:
            failures[metric] = f"{result.gate.reason} {figures}"
        elif test.require == "better" and result.verdict == "worse":
            failures[metric] = f"{test.a} is worse than {test.b} {figures}"
    if failures:
        return GateResult(
            gate.require, False, "; ".join(f"on {name or 'score'}, {why}" for name, why in failures.items())
        )
    shown = [first, *others] if gate.require == "no-worse" else [first]
    return GateResult(gate.require, True, f"{gate.reason} ({listing((name or 'score' for name in shown), 10)})")
