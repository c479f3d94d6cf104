"""The result of `arena groups`: a leaderboard for each group of voters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from steelyard.records import display
from steelyard.records.display import Block, Estimate, Heading, Heatmap, IntervalChart, Paragraph, Table, p_value
from steelyard.records.errors import listing
from steelyard.records.results import Result

_MAX_GROUPS_IN_A_TABLE = 6
_DISAGREEMENTS_SHOWN = 15


@dataclass(frozen=True, kw_only=True)
class GroupStanding:
    """`strength` is in log-odds among decisive votes. `score` is the expected result against a random opponent."""

    model: str
    strength: float
    low: float
    high: float
    rating: float
    score: float
    score_low: float
    score_high: float


@dataclass(frozen=True, kw_only=True)
class VoterGroup:
    """`share` is its part of the population, and `raters` how many of its members voted."""

    group: str
    share: float
    votes: int
    raters: int | None
    tie_rate: float
    models: Sequence[GroupStanding]


@dataclass(frozen=True, kw_only=True)
class Disagreement:
    """A group that likes a model more or less than the others do. `diff` is the pooled gap in strength."""

    group: str
    model: str
    diff: float
    p_adjusted: float


@dataclass(frozen=True, kw_only=True)
class GroupLeaderboards:
    """`models` is the population's leaderboard. `p` tests that the groups agree, and `differ` is its verdict.

    `tau` is the standard deviation of the groups' offsets.
    """

    models: Sequence[GroupStanding]
    groups: Sequence[VoterGroup]
    p: float
    differ: bool
    tau: float
    disagreements: Sequence[Disagreement]

    def drawn(self, alpha: float) -> list[Block]:
        names, level = [row.model for row in self.models], f"{display.level(alpha)} interval"
        scores = [{row.model: row.score for row in group.models} for group in self.groups]
        shown = list(zip(self.groups, scores, strict=True)) if len(scores) <= _MAX_GROUPS_IN_A_TABLE else []
        rows = [
            (
                *(row.model, display.number(row.score), display.interval(row.score_low, row.score_high)),
                *(display.number(own[row.model]) for _, own in shown),
            )
            for row in self.models
        ]
        groups = [
            (g.group, display.percent(g.share), f"{g.votes:,}", display.percent(g.tie_rate), g.models[0].model)
            for g in self.groups
        ]
        estimates = [Estimate(row.model, row.score, row.score_low, row.score_high) for row in self.models]
        grid = [[own[name] for own in scores] for name in names]
        axis = "expected score against a random opponent"
        blocks: list[Block] = [
            IntervalChart("The population", estimates, axis, 0.5),
            Heatmap("By group", names, [group.group for group in self.groups], grid, 0.5, axis),
            Table(("model", "population", level, *(group.group for group, _ in shown)), rows, axis.capitalize()),
            Table(("group", "share", "votes", "ties", "leader"), groups, "Groups"),
        ]
        if self.disagreements:
            found = [
                (one.group, one.model, display.number(one.diff, signed=True), p_value(one.p_adjusted))
                for one in self.disagreements[:_DISAGREEMENTS_SHOWN]
            ]
            blocks.append(Table(("group", "model", "against other groups", "p"), found, "Where groups disagree"))
        return blocks


@dataclass(frozen=True, kw_only=True)
class Groups(GroupLeaderboards, Result):
    """With several criteria, `criteria` holds each one's boards, and the other fields are those of `criterion`."""

    by: str
    criterion: str | None = None
    criteria: Mapping[str, GroupLeaderboards] = field(default_factory=dict)

    @property
    def conclusion(self) -> str:
        subject = f"The {len(self.groups)} groups"
        if self.criteria:
            differing = [name for name, boards in self.criteria.items() if boards.differ]
            found = (
                f"rank differently on {listing(differing)}" if differing else "are not shown to differ on any criterion"
            )
            return f"{subject} {found}. On {self.criterion}, {self.models[0].model} leads in the population."
        found = "rank the models differently" if self.differ else "are not shown to rank the models differently"
        models = list(dict.fromkeys(one.model for one in self.disagreements))
        where = f", most clearly {listing(models, 3)}" if models else ""
        return f"{subject} {found} (p {p_value(self.p)}){where}. {self.models[0].model} leads in the population."

    def blocks(self) -> list[Block]:
        blocks = [] if self.criteria else self.drawn(self.alpha)
        for name, boards in self.criteria.items():
            blocks += [Heading(f"{name} (groups agree: p {p_value(boards.p)})"), *boards.drawn(self.alpha)]
        return [*blocks, Paragraph(self.method, aside=True)]
