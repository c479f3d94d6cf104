"""Tell a model's reasoning from its answer."""

import re
from functools import cache

REASONING_TAGS = ("think", "thinking", "thought", "reasoning")


def without_reasoning(text: str, tags: tuple[str, ...] = REASONING_TAGS) -> str:
    """Keep what follows the last closing tag. A block that never closes is all reasoning.

    The opening tag may be absent, since some chat templates put it in the prompt.
    """
    if not tags or ("<" not in text and "[" not in text):
        return text
    opening, closing = _patterns(tags)
    return opening.split(closing.split(text)[-1], maxsplit=1)[0]


def before_stop(text: str, stops: list[str]) -> str:
    """Cut `text` at the first stop string that lies in its answer part."""
    answer = without_reasoning(text)
    start = text.rfind(answer)
    if start > 0:
        start += len(answer) - len(answer.lstrip())
    found = [position for stop in stops if (position := text.find(stop, start)) >= 0]
    return text[: min(found)] if found and answer else text


@cache
def _patterns(tags: tuple[str, ...]) -> tuple[re.Pattern[str], re.Pattern[str]]:
    names = "|".join(map(re.escape, tags))
    # A tag with a quote on both sides is being talked about, as in a program that handles such tags.
    tag = rf"""(?:(?<!["'`])<{{0}}(?:{names})>|<{{0}}(?:{names})>(?!["'`])|\[{{0}}THINK])"""
    return re.compile(tag.replace("{0}", ""), re.I), re.compile(tag.replace("{0}", "/"), re.I)
