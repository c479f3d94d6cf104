"""The result of `diagnose`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from steelyard.analysis.inputs import item_label
from steelyard.analysis.noise import NoiseSource
from steelyard.records.display import Block, Paragraph, Series, Table, XYChart, counted, number, percent
from steelyard.records.results import Result
from steelyard.reports.diagnosis.shrinking import Subset
from steelyard.reports.diagnosis.suspects import Suspect

_SUSPECTS_SHOWN, _POINTS_DRAWN = 5, 400
_REASONS = {
    "wrong_label": "with a doubtful label",
    "duplicate": "duplicated",
    "all_fail": "failed by all",
    "all_pass": "passed by all",
}
_UNSEPARATED = {"items": "needs two items", "samples": "needs repeated samples", "prompts": "needs variants"}


@dataclass(frozen=True, kw_only=True)
class SubsetSize:
    """`mdad` is the gap from which random subsets of `items` keep a pair's order 80% of the time.

    It is `resampled`, or else equals `formula`. `detectable` is the gap that a test finds with 80% power.
    """

    items: int
    mdad: float | None
    resampled: bool
    formula: float | None
    detectable: float | None


@dataclass(frozen=True, kw_only=True)
class ItemStatistics:
    item: str
    task: str | None
    mean: float
    correlation: float | None
    difficulty: float | None
    discrimination: float | None


@dataclass(frozen=True, kw_only=True)
class Diagnosis(Result):
    """`items` are the suspect ones; `item_statistics` has them all. `detectable` is for typical neighbours.

    The models are `alike` if their differences are the same on every item, which leaves no noise to measure.
    """

    n_models: int
    n_items: int
    saturation: float | None
    saturation_band: str | None
    top_five_gap: float | None
    reliability: float | None
    detectable: float | None
    alike: bool
    mdad: Sequence[SubsetSize]
    noise: Sequence[NoiseSource]
    items: Sequence[Suspect]
    abilities: Mapping[str, float]
    item_statistics: Sequence[ItemStatistics]
    subset: Subset | None = None

    @property
    def conclusion(self) -> str:
        size = f"With {counted(self.n_items, 'item')}, this benchmark"
        if self.alike:
            sentences = [
                f"{size} cannot show what gap it can find: the scores are constant, or no item tells the models apart "
                "more than another."
            ]
        elif self.detectable is None:
            sentences = [f"{size} has too few models or independent items to show what gap it can find."]
        else:
            sentences = [f"{size} reliably finds a gap of {number(self.detectable)} between two close models."]
        if self.saturation is not None:
            sentences.append(
                f"Saturation is {self.saturation_band} ({self.saturation:.2f}): the best five of {self.n_models:,} "
                f"models lie within {number(self.top_five_gap)}."
            )
        counts = Counter(suspect.reason for suspect in self.items)
        found = ", ".join(f"{count:,} {_REASONS[reason]}" for reason, count in counts.items())
        sentences.append(f"Items to look at: {found}." if found else "No item stands out as suspect.")
        return " ".join(sentences + ([self.subset.sentence] if self.subset else []))

    def blocks(self) -> list[Block]:
        subset = [self.subset.table] if self.subset else []
        parts = (*self._sizes(), self._noise(), *self._suspects(), *self._items(), *subset)
        return [*parts, Paragraph(self.method, aside=True)]

    def _sizes(self) -> list[Block]:
        if not self.mdad:
            return []
        curves = {
            "order kept (MDAD)": [(size.items, size.mdad) for size in self.mdad if size.mdad is not None],
            "found by a test": [(size.items, size.detectable) for size in self.mdad if size.detectable is not None],
        }
        series = [Series(name, [x for x, _ in xy], [y for _, y in xy]) for name, xy in curves.items() if xy]
        rows = [(f"{size.items:,}", number(size.mdad), number(size.detectable)) for size in self.mdad]
        title = "The smallest gap that a subset resolves 80% of the time"
        return [XYChart(title, series, "items", "gap", log_x=True), Table(("items", *curves), rows, title)]

    def _noise(self) -> Table:
        rows = [
            (part.source, number(part.se), percent(part.share), _UNSEPARATED[part.source] if part.se is None else "")
            for part in self.noise
        ]
        return Table(("source", "standard error", "share of variance", ""), rows, "Noise in one model's score")

    def _suspects(self) -> list[Block]:
        shown = [
            suspect
            for reason in _REASONS
            for suspect in [one for one in self.items if one.reason == reason][:_SUSPECTS_SHOWN]
        ]
        rows = [(item_label(one.task, one.item), one.reason.replace("_", " "), one.detail) for one in shown]
        title = "Suspect items" + (f" ({len(shown)} of {len(self.items):,})" if len(shown) < len(self.items) else "")
        return [Table(("item", "suspicion", "why"), rows, title)] if rows else []

    def _items(self) -> list[Block]:
        fitted = sorted((one for one in self.item_statistics if one.difficulty is not None), key=lambda one: -one.mean)
        if not fitted:
            return []
        name = "correlation" if fitted[0].discrimination is None else "discrimination"
        rows = []
        for column in ("difficulty", name):
            values = sorted(value for one in fitted if (value := getattr(one, column)) is not None) or [None]
            rows.append((column, *(number(values[int(share * len(values))]) for share in (0.05, 0.5, 0.95))))
        drawn = [one for one in fitted[:: len(fitted) // _POINTS_DRAWN + 1] if getattr(one, name) is not None]
        x, y = ([getattr(one, column) for one in drawn] for column in ("difficulty", name))
        points = Series("items", x, y, labels=[item_label(one.task, one.item) for one in drawn], line=False)
        table = Table(
            ("", "5%", "median", "95%"), rows, "Items, on a scale where abilities have mean 0 and deviation 1"
        )
        return [XYChart(f"{len(drawn):,} of the items", [points], "difficulty", name), table] if drawn else [table]
