"""Tell a regression from a flaky case, at a stated error rate."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb
from typing import Literal, TypeAlias

import numpy as np

DRAWS = 10

State: TypeAlias = Literal["passed", "fixed", "broken", "flaky", "failing", "missing", "removed"]
FAILS_THE_GATE: tuple[State, ...] = ("broken", "missing", "removed")


@dataclass(frozen=True)
class Tally:
    passes: int
    draws: int

    @property
    def failures(self) -> int:
        return self.draws - self.passes


def needs_more_draws(first: Tally, before: Tally | None, *, must_pass: bool) -> bool:
    return bool(first.failures and before and before.passes and not must_pass)


def judge_case(now: Tally, before: Tally | None, *, must_pass: bool, level: float) -> State:
    """`before` is None for a new or edited case. `level` is this case's share of the error rate."""
    if not now.failures:
        return "fixed" if before and not before.passes else "passed"
    if before is None or must_pass:
        return "broken"
    if not before.passes:
        return "failing"
    # With thousands of cases even this is not significant, but it would be perverse to call it flaky.
    always_to_never = before.passes == before.draws >= DRAWS and not now.passes
    return "broken" if always_to_never or fisher_p(now, before) <= level else "flaky"


def fisher_p(now: Tally, before: Tally) -> float:
    """Fisher's exact test that the case passes less often now."""
    passes = now.passes + before.passes
    ways = sum(comb(now.draws, few) * comb(before.draws, passes - few) for few in range(now.passes + 1))
    return ways / comb(now.draws + before.draws, passes)


def slip_p(cases: Sequence[tuple[bool, Tally]]) -> float:
    """The chance of so many failed first draws if nothing changed. Each case is (its first draw failed, its baseline).

    If nothing changed, the first draw is equally likely to be any of a case's draws, old and new. That gives each case
    its own chance of failing, with no estimate in it, so the tail of their sum is exact.
    """
    counts = np.ones(1)
    for failed, before in cases:
        if chance := (before.failures + failed) / (before.draws + 1):
            counts = np.convolve(counts, [1 - chance, chance])
    return float(counts[sum(failed for failed, _ in cases) :].sum())
