"""The report as a result: a ranking, and the sections that a reader wants after it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from steelyard.analysis.caveats import UNUSABLE
from steelyard.analysis.leaderboard import Ranking
from steelyard.analysis.pairs import Pair, difference_estimate, pair_table
from steelyard.analysis.task_table import TaskResult, task_table
from steelyard.records.display import (
    Block,
    Chart,
    Folded,
    Heading,
    Heatmap,
    IntervalChart,
    Paragraph,
    Table,
    counted,
    interval,
    level,
    percent,
)
from steelyard.records.results import NOT_IN_JSON
from steelyard.reports.diagnosis.result import Diagnosis
from steelyard.reports.provenance import Provenance
from steelyard.reports.slices import slice_blocks
from steelyard.reports.spending import Spending, spending_blocks

# The most models in a grid that can still be read.
LEADERS = 30
_MAX_PAIRS_AS_INTERVALS = 6
_MAX_ROWS_UNFOLDED = 30


@dataclass(frozen=True, kw_only=True)
class Report(Ranking):
    """`spending` has each model's mean `cost` and `latency` for a reply. `reasons` counts why scores are missing."""

    leading_pairs: Sequence[Pair] = field(metadata=NOT_IN_JSON)
    has_status: bool = field(metadata=NOT_IN_JSON)
    reasons: Mapping[str, int]
    spending: Spending
    health: Diagnosis | None
    provenance: Provenance
    results: Sequence[TaskResult] = ()
    combined: bool = field(default=False, metadata=NOT_IN_JSON)

    def blocks(self) -> list[Block]:
        spent = "Cost" if "cost" in self.spending else "Time"
        sections = {
            "Leaderboard": self._leaderboard(),
            "Who beats whom": self._head_to_head(),
            f"{spent} against quality": spending_blocks(self, self.spending, self._axis),
            f"By {self.by or 'task'}": self._by_slice(),
            "Missing and unparsed replies": self._failures(),
            "The benchmark's health": self._health(),
            "How to reproduce this": self.provenance.blocks(),
        }
        filled = ((title, list(blocks)) for title, blocks in sections.items())
        return [block for title, blocks in filled if blocks for block in (Heading(title), *blocks)]

    def _leaderboard(self) -> Iterator[Block]:
        items = max(row.n + row.missing for row in self.models)
        bars = f" and bars are {level(self.alpha)} intervals" if any(row.low is not None for row in self.models) else ""
        text = f"{counted(len(self.models), 'model')} on {counted(items, 'item')}. Dots are means{bars}."
        if self.pairs:
            text += " A rank is a range where the data cannot order the models. Those in bold could be the best."
        yield Paragraph(text)
        yield IntervalChart(
            self._axis[:1].upper() + self._axis[1:] if self.combined else f"Mean {self._axis}",
            self._estimates(mark_leaders=bool(self.pairs)),
        )
        yield Folded("The figures", [self._standings()])
        yield from self._training_curves()
        no_cost = "" if "cost" in self.spending else " These results record no cost to set against quality."
        yield Paragraph(self.method + no_cost, aside=True)

    def _head_to_head(self) -> Iterator[Block]:
        pairs = self.leading_pairs
        if not pairs:
            return
        names = [row.model for row in self.models[:LEADERS]]
        settled = [pair for pair in pairs if pair.verdict in ("better", "worse")]
        among = f" among the first {len(names)} models" if len(names) < len(self.models) else ""
        text = f"The data settle {len(settled):,} of {counted(len(pairs), 'pair')}{among}."
        if len(pairs) <= _MAX_PAIRS_AS_INTERVALS:
            if len(pairs) > 1:
                yield Paragraph(f"{text} Each bar is for its pair alone; the verdicts allow for all of them.")
            estimates = [difference_estimate(f"{pair.a} − {pair.b}", pair) for pair in pairs]
            yield IntervalChart("Difference on the same items", estimates, reference=0)
            yield Folded("The figures", [pair_table(pairs, self.alpha)])
            return
        sign = -1 if self.lower_is_better else 1
        leads = {(pair.a, pair.b): sign * (pair.diff or 0) for pair in settled}
        leads |= {(b, a): -lead for (a, b), lead in leads.items()}
        grid = [[None if a == b else leads.get((a, b), 0) for b in names] for a in names]
        if settled:
            yield Paragraph(f"{text} Read across: blue is a model that the row beats, and orange one that beats it.")
            legend = "The row's lead. Grey: not settled."
            yield Heatmap("Settled differences", names, names, grid, centre=0, legend=legend)
        else:
            yield Paragraph(text)
        neighbours = [pair for pair in pairs if names.index(pair.b) == names.index(pair.a) + 1]
        yield Folded("Each model against the next", [pair_table(neighbours, self.alpha)])

    def _by_slice(self) -> Iterator[Block]:
        if parts := self.slices or self.by_task:
            yield from slice_blocks(self, parts, self._axis, LEADERS)
            yield Folded("The leader of each slice", [self._slice_leaders(parts)])
        if table := task_table(self.results, self):
            yield table if len(table.rows) <= _MAX_ROWS_UNFOLDED else Folded("The table of tasks by models", [table])

    def _failures(self) -> Iterator[Block]:
        affected = [
            row
            for row in self.models
            if row.missing or row.worst_case != row.best_case or any(getattr(row, name) for name in UNUSABLE)
        ]
        if not affected:
            unknown = " These results have no status column, so an unreadable reply looks like a wrong one."
            yield Paragraph(
                "Every model has a score for every item."
                + (" No reply was unparsed, truncated or refused." if self.has_status else unknown)
            )
            return
        yield Paragraph(
            f"This affects {len(affected):,} of {counted(len(self.models), 'model')}. A missing score is left out, and "
            "the last column says how far that could move a mean. A reply with no usable answer counts as wrong."
        )
        cells = [
            (
                row.model,
                *(percent(getattr(row, name) / max(row.replies, 1)) for name in UNUSABLE),
                f"{row.missing:,}",
                interval(row.worst_case, row.best_case) if row.worst_case != row.best_case else "-",
            )
            for row in affected
        ]
        yield Table(("model", *UNUSABLE, "items missing", "worst to best mean"), cells)
        if self.reasons:
            yield Table(("why a score is missing", "rows"), [(why, f"{n:,}") for why, n in self.reasons.items()])

    def _health(self) -> Iterator[Block]:
        if self.health is None:
            return
        yield Paragraph(self.health.conclusion)
        yield from (Paragraph(one.message, aside=True) for one in self.health.warnings if one not in self.warnings)
        blocks = self.health.blocks()
        yield from (block for block in blocks if isinstance(block, Chart))
        yield Folded("Figures and suspect items", [block for block in blocks if not isinstance(block, Chart)])
