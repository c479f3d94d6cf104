"""Ways to attempt an item. A solver takes an episode and carries its conversation to the end."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from steelyard.models.provider import add_counts
from steelyard.records.episodes import Episode
from steelyard.records.errors import CallError, Fault, InputError
from steelyard.records.items import LETTERS
from steelyard.records.messages import Message
from steelyard.records.options import bind
from steelyard.records.plugins import Registry
from steelyard.records.protocols import Solver

SOLVERS = Registry(
    "solver",
    {
        "generate": "steelyard.tasks.solvers:generate",
        "likelihood": "steelyard.tasks.solvers:likelihood",
    },
)
F = TypeVar("F", bound=Callable[..., Any])


def load_solver(part: Mapping[str, Any], folder: Path, origin: str) -> Solver:
    options = {key: value for key, value in part.items() if key not in ("name", "function")}
    try:
        function = part.get("function") or SOLVERS.load(part["name"], folder)
        if isinstance(function, type):  # made once from its options, which it checks before any call
            made: Solver = function(options, folder)
            return made
        return bind(function, options, f"solver {part['name']}")
    except InputError as error:
        raise InputError(f"{origin}: {error}") from error


def describe_solver(part: Mapping[str, Any], solver: Solver) -> dict[str, Any]:
    """What the store keeps of a solver: functions by their names, and the hashes of its `sources()` if it has any."""

    def named(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [named(inner) for inner in value]
        return getattr(value, "__name__", type(value).__name__) if callable(value) else value

    described = {key: named(value) for key, value in part.items() if key != "function"}
    return described | ({"sources": solver.sources()} if hasattr(solver, "sources") else {})


def one_call(solver: F) -> F:
    """Declare that a solver makes exactly one call, so that a dry run's count is complete."""
    vars(solver)["one_call"] = True
    return solver


def makes_one_call(solver: Solver) -> bool:
    """Whether it was declared so, before any options were bound to it."""
    return bool(getattr(getattr(solver, "func", solver), "one_call", False))


@one_call
async def generate(episode: Episode) -> None:
    """One reply to the item."""
    add_counts(episode, await episode.ask())


@one_call
async def likelihood(episode: Episode, *, of: str = "letter", normalize: bool = False) -> None:
    """Choose the likeliest option, without generating. With no options, score the target.

    `of="letter"` shows the options and scores their letters. `of="text"` hides them and scores their texts,
    for each character if `normalize` is set.
    """
    item = episode.item
    if of not in ("letter", "text"):
        raise InputError("The likelihood solver's `of` must be 'letter' or 'text'.")
    if not item.choices:
        if not item.question and all(turn.role == "system" for turn in item.context):
            episode.messages.clear()  # a whole text has nothing before it, not even a model's own system prompt
        await _score_texts(episode, [item.target])
        return
    if any(len(target) > 1 and target.isupper() and target not in item.choices for target in item.targets):
        raise InputError(f"The likelihood solver picks one option, but item {item.id} needs several. Use `generate`.")
    options = tuple(LETTERS[: len(item.choices)]) if of == "letter" else item.choices
    if of == "text":  # what an audit added around the question stays
        shown, _, after = episode.messages[-1].content.rpartition(item.prompt.removeprefix(item.question))
        episode.messages[-1] = Message("user", shown + after)
    values = await _score_texts(episode, options)
    episode.extra["loglikelihoods"] = json.dumps(values)
    scores = [
        value / max(len(option), 1) if normalize else value for value, option in zip(values, options, strict=True)
    ]
    best = max(range(len(scores)), key=scores.__getitem__)
    episode.replies[-1] = chosen = replace(episode.reply, text=LETTERS[best])
    episode.messages[-1] = chosen.message
    episode.extra["confidence"] = 1 / sum(math.exp(score - scores[best]) for score in scores)


async def _score_texts(episode: Episode, texts: Sequence[str]) -> list[float]:
    space = " " if episode.item.raw and episode.messages else ""
    reply = await episode.ask(continuations=tuple(space + text for text in texts))
    if reply.loglikelihoods is None or len(reply.loglikelihoods) != len(texts):
        raise CallError("the model did not return a log-likelihood for each option", Fault.SETUP)
    return [float(value) for value in reply.loglikelihoods]
