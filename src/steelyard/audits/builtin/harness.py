"""How much of a score is the harness: the seed, the system prompt, and how earlier turns are passed on?"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated

from pydantic import Field

from steelyard.audits.answers import item_rng
from steelyard.audits.definition import Audit, Condition, NotApplicable
from steelyard.audits.robustness import measure_robustness
from steelyard.audits.sent import Edit
from steelyard.audits.trial import Trial, may_be_agent
from steelyard.engine.lineup import Lineup
from steelyard.records.errors import InputError
from steelyard.records.messages import Message
from steelyard.records.reasoning import without_reasoning

_INSTRUCTION = "You are a careful and helpful assistant. Follow the instructions exactly."
_SMALL_TALK = (Message("user", "Hello. I have a question for you."), Message("assistant", "Of course. Go ahead."))


def harness(lineup: Lineup, *, seeds: Annotated[int, Field(ge=0, le=20)] = 2, instruction: str = _INSTRUCTION) -> Audit:
    """One factor changes at a time. `instruction` is the sentence that is added to the system prompt."""
    roles = {turn.role for items in lineup.items_by_model.values() for item in items for turn in item.context}
    if not any(item.question or item.context or item.images for item in lineup.items):
        raise NotApplicable("the task's items have no prompt to change.")
    agent = may_be_agent(lineup.task)
    conditions = [Condition("again")]
    conditions += [Condition(f"seed {n}", act=partial(_seeded, n), when=_takes_a_seed) for n in range(1, seeds + 1)]
    conditions.append(_editing("longer system prompt", partial(_with_instruction, instruction)))
    if "system" in roles or agent:
        conditions += [_editing("no system prompt", _turns), _editing("system as user", _system_as_user)]
    if "assistant" in roles or agent:
        conditions.append(_editing("flattened history", _flattened))
    else:
        flattened = _editing("flattened history", lambda sent: _flattened(_with_small_talk(sent)), "earlier turns")
        conditions += [_editing("earlier turns", _with_small_talk), flattened]
    if agent:
        conditions.append(_editing("reasoning dropped", _without_reasoning))
    return Audit(
        "harness",
        conditions,
        question="Does the score depend on the seed, the system prompt or the handling of history?",
        analyse=partial(measure_robustness, conditions=[condition.name for condition in conditions]),
    )


def _editing(name: str, edit: Edit, control: str | None = None) -> Condition:
    return Condition(name, act=lambda trial: trial.attempt(edit=edit), control=control)


def _takes_a_seed(trial: Trial) -> bool:
    try:
        trial.context.lineup.catalog.get(trial.model).provider.check({"seed": 0})
    except InputError:
        return False
    return True


async def _seeded(number: int, trial: Trial) -> None:
    # One seed for all items would give them the same random draws, and they would not be independent.
    await trial.attempt(seed=item_rng(trial.item, number).randrange(2**30))


def _system(messages: Sequence[Message]) -> list[Message]:
    return [turn for turn in messages if turn.role == "system"]


def _turns(messages: Sequence[Message]) -> list[Message]:
    return [turn for turn in messages if turn.role != "system"]


def _with_instruction(instruction: str, messages: Sequence[Message]) -> list[Message]:
    text = "\n\n".join([instruction, *(turn.content for turn in _system(messages))])
    return [Message("system", text), *_turns(messages)]


def _system_as_user(messages: Sequence[Message]) -> list[Message]:
    first, *rest = _turns(messages)
    return [replace(first, content="\n\n".join(turn.content for turn in (*_system(messages), first))), *rest]


def _with_small_talk(messages: Sequence[Message]) -> list[Message]:
    return [*_system(messages), *_SMALL_TALK, *_turns(messages)]


def _flattened(messages: Sequence[Message]) -> Sequence[Message]:
    if len(turns := _turns(messages)) < 2:
        return messages
    lines = (
        "\n".join([f"{turn.role.title()}: {turn.content}", *(f"{c.name}({c.arguments})" for c in turn.tool_calls)])
        for turn in turns
    )
    images = tuple(image for turn in turns for image in turn.images)
    return [*_system(messages), Message("user", "\n\n".join(lines), images=images)]


def _without_reasoning(messages: Sequence[Message]) -> list[Message]:
    return [
        replace(turn, content=without_reasoning(turn.content), reasoning="") if turn.role == "assistant" else turn
        for turn in messages
    ]
