"""What a run would send and cost, found without calling anything or changing the store."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, product

from steelyard.engine.dry_run import (
    COST_COLUMNS,
    STAND_IN,
    TOKEN_METHOD,
    CostEstimate,
    DryCaller,
    DryRun,
    open_dry_caller,
)
from steelyard.engine.lineup import Lineup
from steelyard.engine.recorders import Recorder
from steelyard.records.display import Block, Heading, Paragraph, Table, Verbatim, counted
from steelyard.records.episodes import Episode
from steelyard.records.errors import InputError, StoreError
from steelyard.records.messages import Reply, Request
from steelyard.records.results import Notice
from steelyard.tasks.solvers import makes_one_call

_PROMPTS_SHOWN = 3


@dataclass(frozen=True)
class Prompt:
    item: str
    messages: Sequence[dict[str, str]]
    targets: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Preview(DryRun):
    """A run's calls and their cost, with its first prompts."""

    items: int
    prompts: Sequence[Prompt]

    @property
    def conclusion(self) -> str:
        return self.conclude(f"{counted(self.calls, 'call')} on {counted(self.items, 'item')}")

    def blocks(self) -> list[Block]:
        blocks: list[Block] = []
        for prompt in self.prompts:
            blocks.append(Heading(f"Item {prompt.item}"))
            blocks += [Verbatim(message["content"], message["role"]) for message in prompt.messages]
            blocks += [Verbatim(" | ".join(prompt.targets), "target")] if prompt.targets else []
        table = Table(COST_COLUMNS, [row.cells() for row in self.models])
        return [*blocks, table, Paragraph(self.method, aside=True)]


async def preview(lineups: Sequence[Lineup], recorder: Recorder | None) -> Preview:
    """Play each episode against the store, up to its first call that is not there or its first tool call."""
    first = lineups[0]
    with open_dry_caller(first.catalog, first.options) as caller:
        caller.estimates = {model: CostEstimate(model) for model in first.models}
        for lineup in lineups:
            caller.scope = lineup.task.name
            for model, position, sample in product(
                lineup.models, range(len(lineup.items)), range(lineup.options.samples)
            ):
                await _play(lineup, lineup.episode(model, position, sample, _UntilUnknown(caller)), caller, recorder)
            if hasattr(lineup.task.solver, "close"):
                await lineup.task.solver.close()
    notices = (notice for lineup in lineups for notice in (*lineup.task.notices, *_undercounted(lineup)))
    return Preview(
        method=f"{TOKEN_METHOD} Turns after a new reply or a tool call, and calls made by scorers, are not counted.",
        warnings=tuple(dict.fromkeys(notices)),
        items=sum(len({(item.task, item.id) for item in lineup.items}) for lineup in lineups),
        models=list(caller.estimates.values()),
        prompts=_first_prompts(first),
    )


@dataclass
class _Stop(BaseException):
    """Ends a solver at this reply. A solver that catches its own errors must not catch this."""

    reply: Reply


@dataclass(frozen=True)
class _UntilUnknown:
    caller: DryCaller
    dry = True

    async def call(self, model: str, request: Request) -> Reply:
        reply = await self.caller.call(model, request)
        if reply.version == STAND_IN or reply.tool_calls:
            raise _Stop(reply)
        return reply


async def _play(lineup: Lineup, episode: Episode, caller: DryCaller, recorder: Recorder | None) -> None:
    try:
        await lineup.task.solver(episode)
    except _Stop as stop:
        episode.messages.append(stop.reply.message)
        episode.replies.append(stop.reply)
    except (InputError, StoreError):
        raise
    except (Exception, BaseExceptionGroup):  # a run would record it against this one item
        return
    if recorder:
        episode.caller = caller
        await recorder.before_scoring(episode)


def _first_prompts(lineup: Lineup) -> list[Prompt]:
    position_of = {(item.task, item.id, item.variant): position for position, item in enumerate(lineup.items)}
    in_file_order = (position_of.get((item.task, item.id, item.variant)) for item in lineup.task.items)
    first = islice((position for position in in_file_order if position is not None), _PROMPTS_SHOWN)
    return [
        Prompt(item.id, [{"role": turn.role, "content": turn.content} for turn in item.messages], item.targets)
        for item in (lineup.items_by_model[lineup.models[0]][position] for position in first)
    ]


def _undercounted(lineup: Lineup) -> list[Notice]:
    has_team = any(lineup.catalog.get(model).provider.composite for model in lineup.models)
    if makes_one_call(lineup.task.solver) and not has_team:
        return []
    message = (
        "An episode is counted only up to its first new call, and an agent, a strategy or a team makes several. "
        "Run with a small --limit to learn the real number and cost."
    )
    return [Notice("calls_undercounted", message)]
