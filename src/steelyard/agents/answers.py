"""Read which answer a reply gives, without knowing the target."""

import re
from collections import Counter
from collections.abc import Sequence

from steelyard.agents.toolbox import arguments_of
from steelyard.records.jsonio import dumps
from steelyard.records.messages import Reply, ToolCall
from steelyard.records.reasoning import without_reasoning
from steelyard.tasks.scorers.markers import first_sentence, stated_answers

_LETTER = re.compile(r"\(?([A-Z])(?:[).:](?:\s|$)|$)")
_NUMBER = re.compile(r"(?<![\w.])-?\d[\d,]{0,40}(?:\.\d{1,40})?(?:/\d{1,40})?")


def named_option(text: str, options: Sequence[str]) -> str | None:
    """The option that a reply states as its answer, or else the only one that it names."""
    for part in (*map(first_sentence, stated_answers(text)), text):
        named = [option for option in options if re.search(rf"(?<!\w){re.escape(option)}(?!\w)", part, re.I)]
        if len(named) == 1:
            return named[0]
    return None


def answer_key(reply: Reply) -> str:
    """Equal for replies that make the same calls or give the same answer, and empty for one that gives none."""
    if reply.tool_calls:
        return "\n".join(map(_call_key, reply.tool_calls))
    text = without_reasoning(reply.text).strip()
    if "```" in text:
        return " ".join(text.split("```")[1].split())
    stated = next(stated_answers(text), None)
    answer = (stated or text).strip("*_`$ ")
    if letter := _LETTER.match(answer):
        return letter[1].lower()
    answer = first_sentence(answer) if stated else answer
    numbers = _NUMBER.findall(answer)
    if numbers and (len(numbers) == 1 or not stated):
        number = numbers[-1].replace(",", "")
        return str(number.rstrip("0").rstrip(".") if "." in number else number)
    if verdict := re.match(r"(yes|no|true|false)\b", answer, re.I):
        return verdict[1].lower()
    return " ".join(answer.casefold().split()).strip(".!*_\"' ")


def majority(replies: Sequence[Reply]) -> Reply:
    """The first reply with the commonest answer."""
    keys = [answer_key(reply) for reply in replies]
    for key, _ in Counter(filter(None, keys)).most_common(1):
        return replies[keys.index(key)]
    return replies[0]


def _call_key(call: ToolCall) -> str:
    try:
        return call.name + dumps(arguments_of(call), sort_keys=True).decode()
    except ValueError:
        return call.name + call.arguments
