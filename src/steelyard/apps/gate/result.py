"""A gated run as a result. It leads with the cases that fail the gate."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from steelyard.apps.gate.rules import DRAWS, FAILS_THE_GATE, State
from steelyard.engine.outcome import Run
from steelyard.records.display import Block, Heading, Paragraph, Table, Verbatim, counted, interval, level, number
from steelyard.records.errors import listing
from steelyard.records.results import Check

_MOST_IN_FULL, _MOST_LISTED, _LONGEST_SHOWN = 20, 100, 600
_ORDER: tuple[State, ...] = (*FAILS_THE_GATE, "flaky", "failing", "fixed", "passed")


@dataclass(frozen=True)
class CaseGate:
    passed: bool
    reason: str

    def __bool__(self) -> bool:
        return self.passed


@dataclass(frozen=True)
class Case:
    """The baseline's counts are None for a new or edited case. `reason` and `reply` are those of a failed draw."""

    model: str
    task: str
    item: str
    description: str | None
    state: State
    passes: int
    draws: int
    baseline_passes: int | None
    baseline_draws: int | None
    reason: str | None
    reply: str | None

    @property
    def counts(self) -> str:
        before = f", and {self.baseline_passes} of {self.baseline_draws} in the baseline" if self.baseline_draws else ""
        if not self.draws:
            return f"has no scored draw{before.replace(', and', ', and passed')}"
        return f"passed {self.passes} of {counted(self.draws, 'draw')}{before}"


@dataclass(frozen=True, kw_only=True, repr=False)
class GatedRun(Run):
    """`cases` holds every case. The figures of `models` and `scorecard` leave out the draws that were made again."""

    gate: CaseGate
    cases: Sequence[Case]
    baseline: str | None
    accepting: bool

    @property
    def conclusion(self) -> str:
        counts = Counter(case.state for case in self.cases)
        rest = [f"{counts[state]:,} {state}" for state in _ORDER if counts[state] and state not in FAILS_THE_GATE]
        outcome = ("Not accepted", "Accepted") if self.accepting else ("The gate failed", "The gate passed")
        return f"{outcome[self.gate.passed]}: {self.gate.reason}." + (
            f" {'Cases' if self.gate else 'Other cases'}: {', '.join(rest)}." if rest else ""
        )

    @property
    def exit_status(self) -> int:
        return 0 if self.gate else 1

    def __repr__(self) -> str:
        """pytest shows this for `assert steelyard.run(...)`, and cuts out the middle of a long one."""
        failed = [f"{_title(case, self.cases)} {case.state}: {case.reason}" for case in self._in(*FAILS_THE_GATE)]
        return f"<{self.conclusion if len(failed) != 1 else 'The gate failed:'} {'; '.join(failed[:_MOST_IN_FULL])}>"

    def blocks(self) -> list[Block]:
        return [*self.leading_blocks(), *self.figures()]

    def leading_blocks(self) -> Iterator[Block]:
        """The cases that need a look."""
        shown = self._in("broken", "missing")[:_MOST_IN_FULL]
        for case in shown:
            yield Heading(f"{case.state.title()}: {_title(case, self.cases)}")
            why = [
                case.description,
                case.reason,
                f"It {case.counts}" if case.draws > 1 or case.baseline_draws else None,
            ]
            yield Paragraph(". ".join(part.rstrip(".") for part in why if part) + ".")
            if case.reply is not None:
                yield Verbatim(_shortened(case.reply) or "(empty)", "reply")
        if rest := [case for case in self._in(*_ORDER[:-1]) if case not in shown]:
            rows = [(_title(one, self.cases), one.state, one.counts, _shortened(one.reason or "", 80)) for one in rest]
            more = f" (the first {_MOST_LISTED}; --json has all)" if len(rest) > _MOST_LISTED else ""
            yield Table(("case", "state", "draws", "why"), rows[:_MOST_LISTED], f"Cases to know about{more}")
        if self._in("flaky"):
            yield Paragraph(
                "A flaky case does not fail the gate, and one that falls from always to half the time is seldom "
                "caught. Mark what may never fail with must_pass."
            )

    def figures(self) -> Iterator[Block]:
        rows = [
            (row.model, row.metric or "score", number(row.mean), interval(row.low, row.high)) for row in self.scorecard
        ]
        for model in (model for model in self.models if model.latency_p50 is not None):
            times = (("median", model.latency_p50), ("95th percentile", model.latency_p95))
            rows += [(model.model, f"latency, {name}", f"{number(seconds)} s", "") for name, seconds in times]
        yield Table(
            ("model", "metric", "value", f"{level(self.alpha)} interval"),
            sorted(rows, key=lambda row: row[0]),
            "Scorecard",
        )
        if len(self.models) > 1:
            yield Paragraph(f"On {self.metric}: {self._verdict()}")
        yield Paragraph(f"Run {self.run}: {self.spending}")
        drawn_again = (
            f"A case that fails against the baseline is drawn {DRAWS} times, and is broken if Fisher's test shows it "
            f"to be worse. With no change, that and the test of all cases fail at most {self.alpha:.1%} of runs. "
        )
        scope = "The gate is about these cases alone; the intervals are for the wider population of cases like them."
        yield Paragraph((drawn_again if any(case.baseline_draws for case in self.cases) else "") + scope, aside=True)

    def ci_tests(self) -> list[Check]:
        found = [
            Check(
                case.model if len({one.task for one in self.results}) < 2 else f"{case.model}: {case.task}",
                case.item,
                f"{case.state}: {case.reason or case.counts}" if case.state != "passed" else case.state,
                case.state in FAILS_THE_GATE,
                "\n".join(filter(None, [case.description, case.counts, case.reply and f"reply: {case.reply}"])),
            )
            for case in self._in(*_ORDER)
        ]
        together = not self.gate and not self._in(*FAILS_THE_GATE)
        return [Check("steelyard", "all cases together", self.gate.reason, True), *found] if together else found

    def _in(self, *states: State) -> list[Case]:
        return [case for state in states for case in self.cases if case.state == state]


def name_cases(chosen: Sequence[Case], cases: Sequence[Case]) -> str:
    return listing(_title(case, cases) for case in chosen)


def _title(case: Case, cases: Sequence[Case]) -> str:
    """`cases` are sorted, so their ends show whether there are several models or tasks."""
    name = case.item if cases[0].task == cases[-1].task else f"{case.task}/{case.item}"
    if case.description and re.fullmatch(r"[0-9a-f]{12}[-.\d]*", case.item):  # a hash tells a reader nothing
        name = f"{_shortened(case.description, 50)} [{name}]"
    return name if cases[0].model == cases[-1].model else f"{name} for {case.model}"


def _shortened(text: str, most: int = _LONGEST_SHOWN) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."
