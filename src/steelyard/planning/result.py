"""The result of `plan`."""

from collections.abc import Sequence
from dataclasses import dataclass

from steelyard.records.display import Block, Paragraph, Series, Table, XYChart, counted, dollars, number, percent
from steelyard.records.results import Result

_PAIRS_SHOWN = 10


@dataclass(frozen=True, kw_only=True)
class PlannedPair:
    """`resolution` is the pair's `n` shared items over those that the declared gap needs in the family of all pairs."""

    a: str
    b: str
    n: int
    items_needed: int | None
    resolution: float | None


@dataclass(frozen=True, kw_only=True)
class SampleOption:
    """One way to reach the power. `calls` and `cost` are for both models together."""

    samples: int
    items: int
    calls: int
    cost: float | None


@dataclass(frozen=True)
class PowerPoint:
    items: int
    power: float


@dataclass(frozen=True, kw_only=True)
class Plan(Result):
    """`items_needed` is the total for a true gap of `detect`; `items_low` and `items_high` allow for the pilot's size.

    `detectable` is the smallest gap that `items` can find: the stated count, what the budget buys, or the pilot's.
    It is None if that is beyond `largest_gap`, all that the scale or the assumptions allow. A plan is `cautious` if
    its pilot had too few differences to go by.
    """

    detect: float | None
    power: float
    comparisons: int
    a: str | None
    b: str | None
    sd: float
    samples: int
    items_needed: int | None
    items_low: int | None
    items_high: int | None
    clusters_needed: int | None
    calls: int | None
    cost: float | None
    budget: float | None
    largest_gap: float | None
    cautious: bool
    items: int | None
    detectable: float | None
    resolution: float | None
    options: Sequence[SampleOption]
    curve: Sequence[PowerPoint]
    pairs: Sequence[PlannedPair]

    @property
    def conclusion(self) -> str:
        caution = "The pilot has too few differences to go by, so these figures are cautious." * self.cautious
        return " ".join(filter(None, (self._needed(), self._at_hand(), caution)))

    def blocks(self) -> list[Block]:
        blocks: list[Block] = []
        if self.curve:
            curve = Series("power", [point.items for point in self.curve], [point.power for point in self.curve])
            blocks.append(XYChart(f"Power to find a gap of {self.detect:g}", [curve], "items", "power", log_x=True))
            blocks.append(Table(("items", "power"), [(f"{one.items:,}", percent(one.power)) for one in self.curve]))
        if len(self.options) > 1:
            rows = [(str(one.samples), f"{one.items:,}", f"{one.calls:,}", dollars(one.cost)) for one in self.options]
            blocks.append(Table(("samples", "items", "calls", "cost"), rows, "More samples, or more items"))
        if len(self.pairs) > 1:
            blocks.append(self._pairs())
        return [*blocks, Paragraph(self.method, aside=True)]

    def _needed(self) -> str:
        if self.items_needed is None:
            return ""
        between = f" between {self.a} and {self.b}" if self.a else ""
        size = counted(self.items_needed, "item")
        size += f" in {counted(self.clusters_needed, 'cluster')}" if self.clusters_needed else ""
        size += f" with {self.samples} samples each" if self.samples > 1 else ""
        if self.items_low and self.items_high:
            size += f" ({self.items_low:,} to {self.items_high:,}, given the pilot's size)"
        cost = "" if self.cost is None else f", about {dollars(self.cost)}"
        return (
            f"To find a true gap of {self.detect:g}{between} {100 * self.power:g}% of the time takes {size}: "
            f"{self.calls:,} calls for the two models{cost}."
        )

    def _at_hand(self) -> str:
        if self.items is None:
            return ""
        size = counted(self.items, "item")
        start = f"With {size}" if self.budget is None else f"{dollars(self.budget)} buys {size}; with those"
        if self.detectable is None:
            limit = "" if self.largest_gap is None else f", not even {self.largest_gap:g}, the largest possible"
            return f"{start}, no gap can be found reliably{limit}."
        return f"{start}, the smallest gap found {100 * self.power:g}% of the time is {number(self.detectable)}."

    def _pairs(self) -> Table:
        resolved = sum((pair.resolution or 0) >= 1 for pair in self.pairs)
        rows = [
            (one.a, one.b, f"{one.n:,}", f"{one.items_needed:,}" if one.items_needed else "-", number(one.resolution))
            for one in self.pairs[:_PAIRS_SHOWN]
        ]
        title = f"In a ranking that corrects for all pairs, {resolved:,} of these {len(self.pairs):,} have enough items"
        shown = f" (the first {_PAIRS_SHOWN} shown)" if len(self.pairs) > _PAIRS_SHOWN else ""
        return Table(("A", "B", "items", "needed", "resolution"), rows, title + shown)
