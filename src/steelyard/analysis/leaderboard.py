"""The result of `rank`: its rows, its conclusion and its tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from steelyard.analysis.checkpoints import STEP_COLUMNS, step_chart
from steelyard.analysis.pairs import Pair, describe_pair, pair_table
from steelyard.records import display
from steelyard.records.display import Block, Estimate, IntervalChart, Paragraph, Table, counted, interval, number
from steelyard.records.errors import listing
from steelyard.records.results import NOT_IN_JSON, Result

MAX_MODELS_WITH_ALL_PAIRS_SHOWN = 4


@dataclass(frozen=True, kw_only=True)
class Standing:
    """One model's row.

    `mean` is over its own `n` scored items, and `missing` counts the table's other items. `adjusted_mean` allows
    for which items it lacks, and sets the order. `worst_case` and `best_case` give every absent score the
    scale's extremes. `unparsed`, `truncated` and `refused` count among its `replies`. Latencies are in seconds.
    """

    model: str
    n: int
    missing: int
    mean: float | None
    low: float | None
    high: float | None
    se: float | None
    rank_low: int
    rank_high: int
    adjusted_mean: float | None
    worst_case: float | None
    best_case: float | None
    replies: int
    unparsed: int
    truncated: int
    refused: int
    latency_p50: float | None = None
    latency_p95: float | None = None

    @property
    def ranks(self) -> str:
        return str(self.rank_low) if self.rank_low == self.rank_high else f"{self.rank_low}-{self.rank_high}"


@dataclass(frozen=True, kw_only=True)
class Leaderboard:
    """Models, best first, and their pairs."""

    models: Sequence[Standing]
    pairs: Sequence[Pair]


@dataclass(frozen=True, kw_only=True)
class Ranking(Leaderboard, Result):
    """`by_task` and `slices` each correct for all of their pairs together, as one family."""

    metric: str | None = None
    lower_is_better: bool = False
    paired: bool = True
    by_task: Mapping[str, Leaderboard] = field(default_factory=dict)
    by: str | None = None
    slices: Mapping[str, Leaderboard] = field(default_factory=dict)
    steps: Mapping[str, tuple[str, float]] = field(default_factory=dict, metadata=NOT_IN_JSON)

    @property
    def conclusion(self) -> str:
        has_others = any(notice.code == "several_metrics" for notice in self.warnings)
        return self._verdict() + (f" That is on {self.metric or 'score'} alone." if has_others else "")

    def _verdict(self) -> str:
        scored = [row for row in self.models if row.mean is not None]
        if not scored:
            return "No item has a score, so there is nothing to rank."
        top = scored[0]
        if len(scored) == 1 or not self.pairs:
            span = "" if top.low is None else f" ({display.level(self.alpha)} interval {interval(top.low, top.high)})"
            return f"{top.model} scores {number(top.mean)}{span}" + (f" on {counted(top.n, 'item')}." if top.n else ".")
        if not self.paired and self.pairs[0].diff is None:
            return "No task has a mean from every model, so there is no overall ranking."
        if not self.paired and self.pairs[0].p is None:
            return f"{top.model} leads with {number(top.mean)}, but means alone cannot show whether the gaps are real."
        first = describe_pair(self.pairs[0], self.alpha)
        rivals = [row.model for row in scored if row.rank_low == 1]
        if len(scored) == 2:
            return first
        if rivals == [top.model]:
            return f"{top.model} is the best of the {len(scored)} models. {first}"
        return f"{len(rivals)} of the {len(scored)} models could be the best: {listing(rivals, 4)}. {first}"

    def blocks(self) -> list[Block]:
        chart = IntervalChart("Leaderboard", self._estimates(mark_leaders=True), self._axis)
        blocks: list[Block] = [chart, self._standings(), *self._training_curves()]
        if len(self.models) > 2 and self.pairs:
            blocks.append(self._pairs())
        return [*blocks, *filter(None, [self._breakdown()]), Paragraph(self.method, aside=True)]

    def _breakdown(self) -> Table | None:
        parts = self.slices or self.by_task
        return self._slice_leaders(parts) if parts else None

    def _training_curves(self) -> Sequence[Block]:
        points = [(*self.steps[row.model], row) for row in self.models if row.model in self.steps]
        if self.by in STEP_COLUMNS:
            boards = ((step, board) for step, board in self.slices.items() if step.removesuffix(".0").isdecimal())
            points = [(row.model, float(step), row) for step, board in boards for row in board.models]
        return step_chart(points, self._axis)

    @property
    def _axis(self) -> str:
        return f"{self.metric or 'score'}{' (lower is better)' if self.lower_is_better else ''}"

    def _estimates(self, *, mark_leaders: bool) -> list[Estimate]:
        return [
            Estimate(row.model, row.mean, row.low, row.high, f"rank {row.ranks}", mark_leaders and row.rank_low == 1)
            for row in self.models
        ]

    def _standings(self) -> Table:
        rows, span = self.models, f"{display.level(self.alpha)} interval{'' if self.paired else ' (unpaired)'}"
        columns = {
            "rank": [row.ranks for row in rows],
            "model": [row.model for row in rows],
            self._axis: [number(row.mean) for row in rows],
            span: [interval(row.low, row.high) for row in rows],
            "items": [f"{row.n:,}" if row.n or self.paired else "-" for row in rows],
        }
        if any(row.missing or row.worst_case != row.best_case for row in rows):
            columns["missing"] = [f"{row.missing:,}" for row in rows]
            columns["worst to best"] = [interval(row.worst_case, row.best_case) for row in rows]
        if any(number(row.adjusted_mean) != number(row.mean) for row in rows):
            columns["adjusted"] = [number(row.adjusted_mean) for row in rows]
        for status in ("unparsed", "truncated", "refused"):
            if any(getattr(row, status) for row in rows):
                columns[status] = [display.percent(getattr(row, status) / max(row.replies, 1)) for row in rows]
        return Table.from_columns(columns)

    def _pairs(self) -> Table:
        if len(self.models) <= MAX_MODELS_WITH_ALL_PAIRS_SHOWN:
            return pair_table(self.pairs, self.alpha, "Pairs")
        neighbours = set(pairwise(row.model for row in self.models[:6]))
        shown = [pair for pair in self.pairs if (pair.a, pair.b) in neighbours]
        return pair_table(shown, self.alpha, "The leaders, each against the next")

    def _slice_leaders(self, parts: Mapping[str, Leaderboard]) -> Table:
        rows, column = [], self.by or "task"
        for name, board in parts.items():
            top, rivals = board.models[0], sum(row.rank_low == 1 for row in board.models)
            lead = "-" if len(board.models) == 1 else "settled" if rivals == 1 else f"open among {rivals}"
            rows.append((name, f"{top.n:,}", top.model, number(top.mean), interval(top.low, top.high), lead))
        header = (column, "items", "leader", "mean", f"{display.level(self.alpha)} interval", "lead")
        return Table(header, rows, f"By {column}")
