"""Read a confidence from what a model said, or from its tokens' probabilities."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

Span: TypeAlias = tuple[int, int]

QUESTION = (
    "How likely is it that your answer is correct? Reply with only your confidence, as a percentage from 0% to 100%."
)

_VALUE = (
    r"(?P<number>\d{1,3}(?:[.,]\d{1,12})?|\.\d{1,12})(?!\d)"
    r"(?:\s?(?P<percent>\\?%|percent\b)|\s?(?:/|out of)\s?(?P<whole>\d{1,3})\b)?"
)
_LABEL = r"\bconfidence(?: level| score)?[*_\"]{0,2}\s?(?:[:=]|is\b)[\s*_]{0,6}"
_LABELLED = re.compile(rf"{_LABEL}{_VALUE}(?!\s?(?:[-–]|to)\s?\d)", re.I)
_OWN_STATEMENT = re.compile(rf"(?:(?<=[\s(])|^)[(*_]{{0,3}}{_LABEL}{_VALUE}[)*_.]{{0,4}}[ \t]{{0,9}}$", re.I | re.M)
_ANY = re.compile(rf"(?<![\w.,-]){_VALUE}", re.I)
_NUMBER = re.compile(r"[-+]?\$?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?")
_LONGEST_ANSWER = 200


def parse_stated_confidence(text: str) -> float | None:
    """The confidence in a reply to `QUESTION`. None unless the reply gives exactly one."""
    if labelled := list(_LABELLED.finditer(text)):
        return _to_probability(labelled[-1])
    if re.search(r"\d\s?%?\s?(?:[-–]|to)\s?\d", text):
        return None
    found = list(_ANY.finditer(text))
    # A bare number among words may as well be the answer again.
    marked = [one for one in found if one["percent"] or one["whole"] or re.fullmatch(r"0?\.\d+", one["number"])]
    alone = [one for one in found[:1] if one[0] == text.strip(" \n*_").removesuffix(".")]
    chances = {_to_probability(one) for one in marked or alone}
    return chances.pop() if len(chances) == 1 else None


def split_confidence(text: str) -> tuple[str, float | None]:
    """A reply without a 'Confidence: 80%' that ends one of its lines, and that confidence."""
    found = list(_OWN_STATEMENT.finditer(text))
    if not found or (chance := _to_probability(found[-1])) is None:
        return text, None
    return (text[: found[-1].start()].rstrip(" ,;") + text[found[-1].end() :]).strip(), chance


def normalise_answer(answer: str) -> str:
    """A form in which 'Paris.' equals 'paris', and '1,000.0' equals '1000'."""
    plain = " ".join(answer.casefold().split()).removesuffix(".")
    if not _NUMBER.fullmatch(plain):
        return plain
    digits = plain.lstrip("+").replace("$", "").replace(",", "")
    return digits.rstrip("0").removesuffix(".") if "." in digits else digits


def find_mentions(text: str, answer: str) -> list[Span]:
    """Each place where `answer` is written."""
    if not 0 < len(answer) <= _LONGEST_ANSWER:
        return []
    pattern = ",?".join(map(re.escape, answer)) if answer[-1].isdigit() else re.escape(answer)
    # As an option, 'A' is not the article.
    flags = re.NOFLAG if len(answer) == 1 and answer.isupper() else re.I
    return [found.span() for found in re.finditer(rf"(?<!\w)(?<!\d\.){pattern}(?!\w|\.\d)", text, flags)]


def alter_answer(text: str, span: Span) -> str:
    """The text with another answer of the same form at `span`: 41 for 42, or B for A."""
    start, end = span
    place = next((at for at in reversed(range(start, end)) if text[at].isalnum()), start)
    old = text[place]
    first, second = "12" if old.isdigit() else "AB" if old.isupper() else "ab"
    return text[:place] + (second if old == first else first) + text[place + 1 :]


def span_probability(tokens: Sequence[Mapping[str, Any]], span: Span) -> float | None:
    """The joint probability of the tokens that spell a `span` of their text."""
    (start, end), place, spelling = span, 0, []
    for token in tokens:
        if place < end and place + len(token["token"]) > start:
            spelling.append(token["logprob"])
        place += len(token["token"])
    return None if None in spelling else math.exp(min(sum(spelling), 0))


def token_probability(tokens: Sequence[Mapping[str, Any]]) -> float | None:
    """The geometric mean of the tokens' probabilities."""
    logprobs = [token["logprob"] for token in tokens]
    return math.exp(min(sum(logprobs) / len(logprobs), 0)) if logprobs and None not in logprobs else None


def _to_probability(found: re.Match[str]) -> float | None:
    written = found["number"].replace(",", ".")
    value = float(written)
    if found["whole"]:
        value = value / int(found["whole"]) if int(found["whole"]) else math.inf
    elif found["percent"] or value > 10:
        value = float(f"{written}e-2")
    elif written == "1":  # certain, or 1%; and a bare 2 to 10 may be out of ten
        return None
    return value if value <= 1 else None
