"""Score the tools that were called against the calls that were expected."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from scipy.optimize import linear_sum_assignment

from steelyard.apps.scorers.values import entries, most_in_order
from steelyard.records.episodes import Episode, Score
from steelyard.records.errors import InputError, listing
from steelyard.records.items import Item
from steelyard.tasks.scorers.structured import same_json
from steelyard.tasks.scoring import scorer

_ARGUMENTS = ("arguments", "args", "input", "parameters")


class Call(NamedTuple):
    """`arguments` is None if none were given, and text if it is not JSON."""

    name: str
    arguments: Any

    def __str__(self) -> str:
        shown = "" if self.arguments is None else f"({json.dumps(self.arguments, ensure_ascii=False, default=str)})"
        return self.name + shown


def _check(items: Sequence[Item], options: Mapping[str, Any]) -> None:
    for item in items:
        try:
            if not item.targets:
                raise ValueError('there is none. To expect no call, give the text "[]"')
            _calls(item.targets, expected=True)
        except ValueError as error:
            raise InputError(f"the target of item {item.id} is not a list of tool calls: {error}.") from error


@scorer(bounds=(0, 1), check=_check)
def tool_calls(
    episode: Episode, *, ordered: bool = False, extra_arguments: bool = True, field: str | None = None
) -> Score:
    """The share of the expected calls that were made, with the given arguments. One call meets one expectation.

    Further calls cost nothing, unless none is expected. `field` holds the calls, if the replies themselves do not.
    """
    wanted = _calls(episode.item.targets, expected=True)
    made = [_call(call.name, call.arguments) for reply in episode.replies for call in reply.tool_calls]
    try:
        made = _calls((episode.reply.fields or {})[field]) if field else made
    except (KeyError, ValueError) as error:
        cause = "the reply has no such field" if isinstance(error, KeyError) else error
        return Score.absent(f"cannot read the tool calls from {field!r}: {cause}")

    def meets(call: Call, one: Call) -> bool:
        return call.name == one.name and (
            one.arguments is None or same_json(call.arguments, one.arguments, extra_arguments)
        )

    answer = "; ".join(map(str, made))[:500] or "no call"
    if not wanted:
        return Score(float(not made), answer=answer, reason="no call was expected" if made else None)
    fits = [[meets(call, one) for call in made] for one in wanted]
    # Taking the first call that fits could use up the only one that meets a stricter expectation.
    met = {row for row, column in zip(*linear_sum_assignment(fits, maximize=True), strict=True) if fits[row][column]}
    masks = (sum(fit << place for place, fit in enumerate(row)) for row in fits)
    count = most_in_order(masks, len(made)) if ordered else len(met)
    missed = "; ".join(str(one) for row, one in enumerate(wanted) if row not in met)
    reason = f"not called: {missed}"[:400] if missed else "called in another order" if count < len(met) else None
    return Score(count / len(wanted), answer=answer, reason=reason)


def _calls(value: Any, *, expected: bool = False) -> list[Call]:
    """Each is a tool's name, or an object in the form of one of the usual APIs."""
    calls = []
    for entry in entries(value):
        entry = entry.get("function", entry) if isinstance(entry, Mapping) else entry
        entry = entry if isinstance(entry, Mapping) else {"name": entry}
        name = entry.get("name")
        if not isinstance(name, str) or not name or re.search(r"[(),;\n]", name):
            raise ValueError(f"{name or entry!r:.60} is neither a tool's name nor `name` with `arguments`")
        calls.append(_call(name, next((entry[key] for key in _ARGUMENTS if key in entry), None)))
        # Either mistake would leave the arguments unchecked, or never met.
        if expected and (unknown := entry.keys() - {"name", "id", "type", *_ARGUMENTS}):
            raise ValueError(f"{name} has {listing(sorted(unknown))}, which should go under `arguments`")
        if expected and not isinstance(calls[-1].arguments, Mapping | None):
            raise ValueError(f"the arguments of {name} are not an object")
    return calls


def _call(name: str, arguments: Any) -> Call:
    try:
        return Call(name, json.loads(arguments.strip() or "{}") if isinstance(arguments, str) else arguments)
    except ValueError:
        return Call(name, arguments)
