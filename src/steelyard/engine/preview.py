"""What a run would send and cost, found without calling anything or changing the store."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from steelyard.engine.calls import CHARACTERS_PER_TOKEN, cache_key, effective_settings, key_prefix
from steelyard.engine.lineup import Lineup
from steelyard.records.display import Block, Heading, Paragraph, Table, Verbatim, counted, dollars
from steelyard.records.messages import Message, Request, Usage
from steelyard.records.results import Result
from steelyard.store.database import Store, is_store
from steelyard.tasks.solvers import generate

ASSUMED_OUTPUT_TOKENS = 256
_PROMPTS_SHOWN = 3
_TOKENS_PER_TURN = 4


@dataclass(frozen=True)
class Estimate:
    model: str
    calls: int
    cached: int
    input_tokens: int
    output_tokens: int
    cost: float | None


@dataclass(frozen=True)
class Prompt:
    item: str
    messages: Sequence[dict[str, str]]
    targets: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Preview(Result):
    """`calls` are those still to be made; `cost` is their estimate, or None if a price is unknown."""

    items: int
    calls: int
    cached: int
    cost: float | None
    models: Sequence[Estimate]
    prompts: Sequence[Prompt]

    @property
    def conclusion(self) -> str:
        stored = f" ({self.cached:,} more are already stored)" if self.cached else ""
        cost = (
            "The cost is unknown: --price gives one." if self.cost is None else f"Estimated cost: {dollars(self.cost)}."
        )
        return f"This would make {counted(self.calls, 'call')} on {counted(self.items, 'item')}{stored}. {cost}"

    def blocks(self) -> list[Block]:
        blocks: list[Block] = []
        for prompt in self.prompts:
            blocks.append(Heading(f"Item {prompt.item}"))
            blocks += [Verbatim(message["content"], message["role"]) for message in prompt.messages]
            blocks += [Verbatim(" | ".join(prompt.targets), "target")] if prompt.targets else []
        rows = [
            (
                row.model,
                f"{row.calls:,}",
                f"{row.cached:,}",
                f"{row.input_tokens:,}",
                f"{row.output_tokens:,}",
                dollars(row.cost),
            )
            for row in self.models
        ]
        header = ("model", "calls", "stored", "tokens in", "tokens out", "cost")
        return [*blocks, Table(header, rows), Paragraph(self.method, aside=True)]


def preview(lineup: Lineup) -> Preview:
    folder, options = Path(lineup.options.store), lineup.options
    with Store(folder) if is_store(folder) and not options.fresh else nullcontext() as store:
        estimates = [_estimate(lineup, model, store) for model in lineup.models]
    position_of = {id(item): position for position, item in enumerate(lineup.items)}
    first = [position_of[id(item)] for item in lineup.task.items if id(item) in position_of][:_PROMPTS_SHOWN]
    shown = [lineup.worded[lineup.models[0]][position] for position in first]
    costs = [estimate.cost for estimate in estimates]
    method = (
        f"Tokens are estimated at {CHARACTERS_PER_TOKEN} characters each, with replies as long as --max-tokens, or "
        f"else {ASSUMED_OUTPUT_TOKENS} tokens. Later turns, and calls made by scorers, are not counted."
    )
    return Preview(
        method=method,
        warnings=lineup.task.notices,
        items=len(lineup.items),
        calls=sum(estimate.calls for estimate in estimates),
        cached=sum(estimate.cached for estimate in estimates),
        cost=None if None in costs else sum(filter(None, costs), 0.0),
        models=estimates,
        prompts=[
            Prompt(item.id, [{"role": m.role, "content": m.content} for m in item.messages], item.targets)
            for item in shown
        ],
    )


def estimated_usage(messages: Sequence[Message], max_tokens: int | None) -> Usage:
    """A rough count for a call that has not been made."""
    tokens = sum(len(message.content) // CHARACTERS_PER_TOKEN + _TOKENS_PER_TURN for message in messages)
    return Usage(tokens, max_tokens or ASSUMED_OUTPUT_TOKENS)


def _estimate(lineup: Lineup, model: str, store: Store | None) -> Estimate:
    prefix, price = key_prefix(store, lineup.catalog, model, lineup.task.name), lineup.catalog.get(model).price
    settings, usage, cost, calls = lineup.settings[model], Usage(), 0.0, 0
    for item in lineup.worded[model]:
        messages = item.messages
        for sample in range(lineup.options.samples):
            if store and lineup.task.solver is generate:
                request = Request(messages, effective_settings({}, settings, sample), item=item.id, sample=sample)
                if store.query("SELECT 1 FROM calls WHERE key = ?", (cache_key(prefix, request)[0],)):
                    continue
            one = estimated_usage(messages, settings.get("max_tokens"))
            usage, calls, cost = usage + one, calls + 1, cost + ((price and price.cost(one)) or 0)
    cached = len(lineup.items) * lineup.options.samples - calls
    return Estimate(model, calls, cached, usage.input, usage.output, cost if price or not calls else None)
