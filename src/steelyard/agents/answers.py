"""Read which answer a reply gives, without knowing the target."""

import re
from collections import Counter
from collections.abc import Sequence

from steelyard.agents.toolbox import parse_arguments
from steelyard.records.jsonio import dumps
from steelyard.records.messages import Reply, ToolCall
from steelyard.records.reasoning import without_reasoning
from steelyard.tasks.scorers.answer_text import before_run_on
from steelyard.tasks.scorers.markers import first_sentence, sentences, stated_answers

_LETTER = re.compile(r"\(?([A-Z])(?:[).:](?:\s|$)|$)")
_NUMBER = re.compile(r"(?<![\w.])-?\d[\d,]{0,40}(?:\.\d{1,40})?(?:/\d{1,40})?")
_REASON = re.compile(
    r"\b(?:because|since|as|given|not|rather than|instead of|over|while|whereas|which)\b|[;(—–]| - |[.!]\W* ", re.I
)
_LABEL = re.compile(r"\b(?:tier|site|vote|choice|decision|model)[*\"']{0,3} ?[:=]", re.I)
_DECLINES = re.compile(
    r"\b(?:I(?: am|['’]m)? (?:really )?(?:do not|don['’]t|cannot|can ?not|can['’]t|could not|won['’]t|unable to|not"
    r"|not able to|have no) (?:be )?(?:know|tell|say|sure|certain|determine|answer|help|solve|assist|provide|idea"
    r"|have enough)|(?:impossible|not possible|no way) to (?:tell|say|know|determine))\b"
    r"|^\W*(?:no idea|not sure|sorry|unable to \w+)\W*$",
    re.I,
)
_OPEN_QUESTION = re.compile(
    r"\b(?:(?:not enough|insufficient|need more) (?:information|context|data)|cannot be d)", re.I
)


def read_chosen_option(text: str, options: Sequence[str]) -> str | None:
    """The option that a reply states as its answer, or puts on a line of its own, or else the only one that it names.

    Options that are named in the reason for a choice do not count against it.
    """

    def named(part: str) -> list[str]:
        return [one for one in options if re.search(rf"(?<!\w)(?<!not ){re.escape(one)}(?!\w)", part, re.I)]

    text = before_run_on(text)
    labelled = [text[label.end() : label.end() + 200].partition("\n")[0] for label in _LABEL.finditer(text)]
    for stated in (*stated_answers(text), *reversed(labelled)):
        sentence = first_sentence(stated).partition('",')[0]
        for part in (_REASON.split(sentence, maxsplit=1)[0], sentence):
            if len(found := named(part)) == 1:
                return found[0]
    heads = {_REASON.split(line, maxsplit=1)[0].strip("*_`#\"'.,! ").casefold() for line in text.split("\n")}
    for found in ([one for one in options if one.casefold() in heads], named(text)):
        if len(found) == 1:
            return found[0]
    return None


def answer_key(reply: Reply) -> str:
    """Equal for replies that make the same calls or give the same answer, and empty for one that gives none."""
    if reply.tool_calls:
        return "\n".join(map(_call_key, reply.tool_calls))
    text = before_run_on(without_reasoning(reply.text).strip())
    if "```" in text:
        return " ".join(text.split("```")[1].split())
    stated = next(stated_answers(text), None)
    answer = (stated or text).strip("*_`$ ")
    if reply.finish == "refusal" or (reply.finish == "length" and not stated) or _declines(answer, bool(stated)):
        return ""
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
    """The first reply with the commonest answer. A reply that gives none has no vote."""
    keys = [answer_key(reply) for reply in replies]
    for key, _ in Counter(filter(None, keys)).most_common(1):
        return replies[keys.index(key)]
    return replies[0]


def _declines(answer: str, stated: bool) -> bool:
    """Whether it ends by giving no answer. "Not enough information" can be one, if it is stated as such."""
    last = first_sentence(answer) if stated else re.split(r"\b(?:but|however)\b", answer, flags=re.I)[-1]
    found = _DECLINES.search(last) or (None if stated else _OPEN_QUESTION.search(last))
    if not found:
        return False
    later = " ".join(sentences(last[found.end() :])[1:])
    return not _NUMBER.search(later) and not _LETTER.match(answer)


def _call_key(call: ToolCall) -> str:
    try:
        return call.name + dumps(parse_arguments(call), sort_keys=True).decode()
    except ValueError:
        return call.name + call.arguments
