"""Find the places where a reply says what its answer is."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from steelyard.tasks.scorers.languages import EITHER, LANGUAGES, NOT_AFTER, NOT_BEFORE, any_language

# Answers are short. Looking no further keeps the time linear in a reply that repeats a marker without end.
_REACH = 400
_MAX_MARKERS = 20

_MARKER = re.compile(
    r"(?P<box>\\(?:boxed|fbox)\s?\{)|<(?:final_)?answer>|<\|begin_of_box\|>|final_answer[\"']:"
    rf"|{any_language('marker')}"
    r"|^[#* ]{0,8}(?:final )?answer[* ]{0,4}$"
    r"|####(?= ?[^\s#*]{1,40} ?$)"
    r"|(?P<short>(?-i:^A:))",
    re.I | re.M,
)
_STARTS = {"\\boxed", "\\fbox", "<", "final_", "####", "a:"}.union(
    *(one.starts.split("|") for one in LANGUAGES.values())
)
_ASCII_STARTS = tuple(filter(str.isascii, _STARTS))
_MARKER_CLOSES = re.compile(r"</(?:final_)?answer>|<eoa>|<\|end_of_box\|>")
_DOUBTED = re.compile(rf"{any_language('wrong')}$")
_DENIED = re.compile(rf"{NOT_BEFORE}(?![A-Za-zа-я'])|[^\s,，。.]{{1,20}}?{NOT_AFTER}")
# These describe an answer, but in "the answer is valid" they may also be one.
QUALITY = (
    rf"(?:{any_language('praise')}|(?:right|valid|plausible|consistent|clear|complete|final|unique|exact|fine|good"
    r"|sound|justified|supported|based|rounded|expressed|given|simplified|in (?:line|agreement|simplest|lowest))\b)"
)
_IS = r" answer (?:is|(?:would|should|must|will) be) (?:(?:indeed|also|thus|therefore|now|still|very|\w{2,12}ly) ){0,2}"
_QUALIFIER = "(?:with|on|by|to|in|for|and|as|because|since|given|form|terms)"
_REMARK = re.compile(
    r"\b(?:(?:so|thus|hence|therefore|and),? )?(?:(?:I )?hope )?"
    rf"(?:(?:this|that|our|my|your|(?:hope|sure|confident|confirms?) (?:that )?the)(?: final)?"
    rf"{_IS}{QUALITY}(?= ?[^\w\s]|\n|$| {_QUALIFIER}\b)"
    rf"|the(?: final)?{_IS}{QUALITY} (?:with|on|by|to the nearest|to \w+ (?:decimal|significant))\b"
    rf"|(?:this|hope (?:the|my|that)){_IS}(?!\w+ly )(?=[a-z]{{2}})(?!(?:about|option|choice|equal)\b))"
    r"(?:(?!\\boxed|[.!?](?!\d))[^\n:,;]){0,200}[.!?]?",
    re.I,
)
_MAY_REMARK = re.compile(r"(?:(?<=answer is)|(?<= be)) [a-z]{2}", re.I)
_PRAISE = re.compile(rf"(?:\w+ly )?{any_language('praise')}(?:,? (?:as|because|since)\b|(?! \w+\W*$)[^\d\\]*$)")
_EMPTY_BOX = re.compile(
    r"(\${0,2})(?:\\[(\[] ?)?\\(?:boxed|fbox)\s?\{"
    r"(?:[\s?~]|\.\.\.|\\[ ,;!]|\\(?:q?quad|[lc]?dots)|\\text\{\s?\}|\\phantom\{\w{0,9}\}){0,9}\}(?: ?\\[)\]])?\1"
)
_RETRACTION = re.compile(
    r"\b(?:wait|actually|oops|sorry|on reflection)[,.!]? "
    r"(?:no\b|that(?:'s| is| was) (?:wrong|incorrect|mistaken|not right)"
    r"|I (?:made a mistake|was wrong|miscounted)|(?=it(?:'s| is| should be) ))|\bcorrection:",
    re.I,
)
_BARE_LABEL = re.compile(r"[#* ]*(?:answer|A)[*_ ]*:?[* ]*", re.I)
_STEP = re.compile(r"[*# ]*(?:\d{1,2}[.)] +\S|step \d|[-•] \S.* \S.* \S)|.{12,}:\**$", re.I)
_OPENS_WITH_ANSWER = re.compile(r"[^\w=]*(?:\d[^=]*$|[A-Za-z][).:,]|[^\s=]+(?: [^\s=]+){0,2}$)")
_CONCLUSION = re.compile(r"\W*(?:so|therefore|thus|hence|in total|altogether|finally)\b", re.I)
_FULL_WIDTH = re.compile("[０-９Ａ-Ｚａ-ｚ]")
_OTHER_BOX = re.compile(rf"\\boxed\{{([^\n]{{1,80}})\}}(?:\$|\\\))?,? ?{EITHER} ?(?:\$|\\\()?(?:[a-z] ?= ?\$?)?$")
_SENTENCE_END = re.compile(r"(?<=[.!?])[*_\"')]{0,3}\s|[。\n]|</answer>")
_DISPLAY_OPENS = re.compile(r"\A(?:(?:\\\[|\$\$)[ \t]*\n[ \t]*)+")
_TEXT_COMMAND = re.compile(r"\\(?:text|textbf|mathbf|mathrm|textrm|mbox)\{([^{}]*)\}")
_FILLER = re.compile(
    r"(?:[\s*_`:,：]|(?:therefore|thus|then|clearly|indeed|actually|simply|definitely|probably|most likely)\b){0,30}",
    re.I,
)


class Statement(NamedTuple):
    """What follows an answer marker: a box's content, or else the rest of the line, with the lines `below` it."""

    text: str
    boxed: bool
    below: str


def standing(text: str) -> str:
    """The part of a reply that still stands: what follows "Wait, that's wrong", if that comes after its last answer."""
    text = without_remarks(narrow(text))
    markers = find_markers(text)
    retractions = list(_RETRACTION.finditer(text, markers[0].end())) if markers else []
    return text[retractions[-1].end() :].lstrip(" ,.!:;-\n") if retractions else text


@lru_cache(maxsize=4)
def without_remarks(text: str) -> str:
    """Leave out what looks like a marker and states nothing: "I hope this answer is helpful", or an empty box."""
    if "box" in text:
        text = _EMPTY_BOX.sub("", text)
    for found in find_markers(text)[-_MAX_MARKERS:]:
        if _MAY_REMARK.match(text, found.end()):
            start = max(found.start() - 32, 0)
            return text[:start] + _REMARK.sub("", text[start:])
    return text


def remarked_words(text: str) -> list[str]:
    """The word that ends "Your answer is correct". It is the answer where the task asks for such a verdict."""
    return re.findall(r"answer is (\w+)(?! \w)\b", text)[-1:]


def narrow(text: str) -> str:
    """Full-width letters and digits as ordinary ones."""
    return text if text.isascii() else _FULL_WIDTH.sub(lambda wide: chr(ord(wide[0]) - 0xFEE0), text)


@lru_cache(maxsize=4)  # each step of reading one reply asks for them
def find_markers(text: str) -> tuple[re.Match[str], ...]:
    """The pattern is tried only where a marker can start, which is ten times quicker than a search."""
    lowered, starts = text.replace("İ", "I").lower(), []  # İ would become two characters
    for word in _ASCII_STARTS if text.isascii() else _STARTS:
        if word in lowered:
            start = -1
            while (start := lowered.find(word, start + 1)) >= 0:
                starts.append(start)
                if start and text[start - 1] in "#* " and not text[max(start - 2, 0)].isalnum():
                    starts.append(text.rfind("\n", max(start - 9, 0), start) + 1)  # as in "## Answer"
    markers, end = [], 0
    for start in sorted(starts):
        if start >= end and (found := _MARKER.match(text, start)):
            markers.append(found)
            end = found.end()
    return tuple(markers)


def stated_answers(text: str, *, negated: bool = False) -> Iterator[str]:
    return (statement.text for statement in statements(text, negated=negated))


def statements(text: str, *, lettered: bool = False, negated: bool = False) -> Iterator[Statement]:
    """What each marker states, last first.

    With `lettered`, a line that starts 'A:' is an option and not a marker. With `negated`, "not ..." is an answer.
    """
    text = without_remarks(text)
    markers = [found for found in find_markers(text) if not (lettered and found["short"])]
    for found in reversed(markers[-_MAX_MARKERS:]):
        if _DOUBTED.search(text[max(found.start() - 24, 0) : found.start()]):
            continue
        rest = text[found.end() : found.end() + (10 * _REACH if found["box"] else _REACH)]
        stated, below = (_braced(rest), "") if found["box"] else _first_line(rest)
        if not stated or stated == "." or (not negated and _DENIED.match(stated)):
            continue
        if _BARE_LABEL.fullmatch(found[0]) and _opens_working(text, found, stated):
            continue
        # "The answer is correct" is an answer only if there is no other.
        if found is not markers[0] and found[0][-1].isalpha() and _PRAISE.match(first_sentence(stated)):
            continue
        other = _OTHER_BOX.search(text[max(found.start() - _REACH, 0) : found.start()]) if found["box"] else None
        if other and other[1] != stated:
            stated = f"either {other[1]} or {stated}"
        yield Statement(stated, bool(found["box"]), below)


def first_sentence(text: str) -> str:
    return _SENTENCE_END.split(text, maxsplit=1)[0]


def sentences(text: str) -> list[str]:
    return [sentence for sentence in _SENTENCE_END.split(text) if sentence.strip()]


def without_text_commands(text: str) -> str:
    return _TEXT_COMMAND.sub(r"\1", text) if "\\" in text else text


def _opens_working(text: str, label: re.Match[str], stated: str) -> bool:
    """Whether "Answer:" heads a worked solution, whose result comes at its end."""
    later = sentences(text[label.end() : label.end() + 10 * _REACH].lstrip("*: \n"))[1:]
    if not later or text[: label.start()][-6:].lower() == "final ":
        return False
    if _STEP.match(stated):
        return "\n" in text[label.end() :].strip("*: \n")
    if _OPENS_WITH_ANSWER.match(first_sentence(stated)[:100]):
        return False
    with_figures = [sentence for sentence in later if re.search(r"\d", sentence)]
    return len(with_figures) >= 2 or any(map(_CONCLUSION.match, with_figures))


def _first_line(rest: str) -> tuple[str, str]:
    filler = _FILLER.match(rest)
    rest = _MARKER_CLOSES.split(rest[filler.end() if filler else 0 :])[0]
    line, _, below = _DISPLAY_OPENS.sub("", rest).partition("\n")
    return line.strip(), below


def _braced(rest: str) -> str | None:
    depth = 1
    for brace in re.finditer(r"\\.|[{}]", rest):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return rest[: brace.start()].strip()
    return None
