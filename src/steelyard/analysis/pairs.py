"""One model against another: the figures, the verdict and the sentence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from steelyard.analysis.matrix import ScoreMatrix
from steelyard.records.display import Estimate, Table, counted, interval, level, number, p_value
from steelyard.records.results import finite
from steelyard.stats.means import Floats
from steelyard.stats.paired import Differences
from steelyard.stats.power import items_to_settle

Verdict: TypeAlias = Literal["better", "worse", "equivalent", "unresolved"]


@dataclass(frozen=True, kw_only=True)
class Pair:
    """`diff` is a minus b on the `n` items that both have. The verdict is about a, and rests on `p_adjusted`.

    That and `items_needed` allow for a `family` of so many pairs. The interval is for this pair alone.
    """

    a: str
    b: str
    n: int
    diff: float | None
    low: float | None
    high: float | None
    se: float | None
    p: float | None
    p_adjusted: float | None
    verdict: Verdict
    items_needed: int | None
    resolution: float | None
    family: int = 1


class PairBuilder:
    """Builds the `Pair` for two rows of a matrix, from tests that were corrected for `family_size` pairs."""

    def __init__(
        self, matrix: ScoreMatrix, tests: Differences, adjusted: Floats, alpha: float, family_size: int
    ) -> None:
        self._matrix, self._tests, self._adjusted, self._alpha = matrix, tests, adjusted, alpha
        self._family = max(family_size, 1)
        self._needed = items_to_settle(tests, alpha=alpha / self._family)

    def pair(self, a: int, b: int, margin: float | None = None) -> Pair:
        tests, first, second = self._tests, min(a, b), max(a, b)
        start, end = tests.a.searchsorted([first, first + 1])
        index = start + tests.b[start:end].searchsorted(second)
        turn = 1 if a < b else -1
        n, diff = int(tests.n[index]), turn * float(tests.diff[index]) + 0.0
        low, high = (turn * float(end[index]) for end in (tests.low, tests.high)[::turn])
        verdict: Verdict = "unresolved"
        if self._adjusted[index] <= self._alpha:
            verdict = "better" if diff * self._matrix.sign > 0 else "worse"
        elif margin is not None and -margin < low and high < margin:
            verdict = "equivalent"
        needed = finite(self._needed[index])
        if needed is not None and verdict == "unresolved":
            needed = max(needed, n + 1)
        return Pair(
            a=self._matrix.models[a],
            b=self._matrix.models[b],
            n=n,
            diff=finite(diff),
            low=finite(low),
            high=finite(high),
            se=finite(tests.se[index]),
            p=finite(tests.p[index]),
            p_adjusted=finite(self._adjusted[index]),
            verdict=verdict,
            items_needed=None if needed is None else int(needed),
            resolution=n / needed if needed else 0.0 if n else None,
            family=self._family,
        )


def describe_pair(pair: Pair, alpha: float, margin: float | None = None) -> str:
    """What the evidence says about a pair, and what would settle it if it is open."""
    if pair.diff is None:
        return f"{pair.a} and {pair.b} have no scored item in common, so they cannot be compared."
    figures = f"difference {number(pair.diff, signed=True)}"
    if pair.low is not None:
        figures += f", {level(alpha)} interval {interval(pair.low, pair.high, signed=True)}"
    figures += f", {counted(pair.n, 'item')}"
    allowing = f", allowing for all {pair.family:,} pairs" if pair.family > 1 and pair.p is not None else ""
    if pair.verdict in ("better", "worse"):
        within = margin and pair.low is not None and pair.high is not None and max(-pair.low, pair.high) < margin
        size = f", though by less than the margin of {margin:g}" if within else ""
        return f"{pair.a} is {pair.verdict} than {pair.b}{size} ({figures}){allowing}."
    if pair.verdict == "equivalent":
        return f"{pair.a} and {pair.b} are within {margin:g} of each other ({figures})."
    text = f"The data do not settle whether {pair.a} or {pair.b} is better ({figures}){allowing}."
    if pair.p is not None and pair.low is not None and pair.high is not None and not pair.low <= 0 <= pair.high:
        why = "is for this pair alone" if allowing else f"is approximate, and the test decides (p {p_value(pair.p)})"
        text += f" The interval leaves out 0, but it {why}."
    return f"{text} {_next_step(pair)}"


def pair_table(pairs: Sequence[Pair], alpha: float, title: str = "") -> Table:
    def more_items(pair: Pair) -> str:
        return f"{pair.items_needed - pair.n:,}" if pair.verdict == "unresolved" and pair.items_needed else ""

    rows = [(pair.a, pair.b, *difference_cells(pair), more_items(pair)) for pair in pairs]
    return Table(("A", "B", "A - B", f"{level(alpha)} interval", "adj. p", "A is", "more items"), rows, title)


def difference_cells(row: Any) -> tuple[str, ...]:
    """The difference, interval, p value and verdict of a `Pair` or a `Contrast`, formatted for a table."""
    span = interval(row.low, row.high, signed=True)
    return number(row.diff, signed=True), span, p_value(row.p_adjusted), row.verdict


def difference_estimate(label: str, pair: Pair, first: str | None = None) -> Estimate:
    """A pair as a row of a chart, turned round if need be so that it is about the model `first`."""
    figures, verdict = [pair.diff, pair.low, pair.high], str(pair.verdict)
    if first == pair.b:
        figures = [None if figure is None else -figure for figure in (pair.diff, pair.high, pair.low)]
        verdict = {"better": "worse", "worse": "better"}.get(verdict, verdict)
    return Estimate(label, figures[0], figures[1], figures[2], verdict, verdict in ("better", "worse"))


def _next_step(pair: Pair) -> str:
    if pair.p is None:
        return "It takes at least two independent items or clusters to judge a difference."
    if pair.items_needed is None or pair.items_needed > 1e9:
        return "With no gap to go on, choose the smallest difference that matters and test for it with --margin."
    more = pair.items_needed - pair.n
    among = " among all those pairs" if pair.family > 1 else ""
    return f"If the gap is this size, about {more:,} more {'item' if more == 1 else 'items'} would settle it{among}."
