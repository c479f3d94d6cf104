"""Note when a reply could be read in another way, so that a kind of reply which we do not know is not silent.

Only a doubtful reply's score gains columns: `doubt` quotes it, and `other_score` is what the other reading earns.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from steelyard.records.episodes import Score
from steelyard.tasks.scorers.answer_text import ORDER
from steelyard.tasks.scorers.markers import find_markers, first_sentence, standing

# A question in bold, or with no blank line or label before it, is more often a step of the working.
_NEW_QUESTION = re.compile(
    r"\n(?:(?:\n|\w{1,12}: )(?![*#])[^\n?？]{5,600}+(?<! )[?？](?!\w)|\n\W{0,4}(?:Example|Exercise|Task) \d"
    rf"|\W{{0,4}}+(?![Ss]tep)[^\W\d]{{2,12}}+(?: \d+)?\W{{1,4}}(?<=[:\]>] ){ORDER})"
)
_SELF_TALK = re.compile(
    r"\b(?:I|we|you|me|wait|so|but|now|hmm|maybe|let|step|goal|objective|question)\b|^\W*\d+[.)]|^\s*[-*] ", re.I
)
_MARKUP = re.compile(
    r"[<\[⟦◁«{](?:(?<=<)(?:[|｜/][^<>\s]{1,30}>|[^<>\s]{1,30}\|>)|(?<!<)[\[{]?(?:/|END_?|EOS)[\w:]{0,30}[\]⟧▷»}]{1,2})"
)
_LABELLED = re.compile(r"\W{0,4}[^\W\d]{1,20}(?: [^\W\d]{1,20}){0,3}\W{0,2}(?:[:：]|=>|->|→)\s*(\S.*)")
_ALONE = re.compile(r"[\s*(\[$]*(?:[A-Z]|-?\d[\d,]*(?:\.\d+)?)[*)\]$]*\.?\s*|\{.+:.+\}")
_ENGLISH = re.compile(r"\b(?:the|is|are|was|has|of|to|in|at|by|for|with|and|or|so|it|not)\b|=", re.I)
_CANDIDATE = re.compile(r"(?<![A-Za-z\d.,])(?:\d+(?:[.,]\d+)*|[A-J](?![A-Za-z]))")
_MAX_MARKERS_TRIED = 3
_QUOTED = 60


def unparsed(text: str, reason: str, answer: str | None = None) -> Score:
    """The score of a reply in which no answer was found."""
    return Score(0, status="unparsed", answer=answer, reason=reason, extra={"doubt": _quote(text)} if text else None)


def score_with_doubt(text: str, rate: Callable[[str], Score]) -> Score:
    """Score an answer's text, and each part of it that might be the real answer."""
    return with_doubt(rate(text), text, map(rate, other_readings(text)))


def with_doubt(score: Score, text: str, others: Iterable[Score]) -> Score:
    """Add the rival answer that would change the score most, if there is one."""
    if score.status != "ok":
        return score
    rivals = [other for other in others if other.status == "ok" and _differ(score, other)]
    if not rivals:
        return score
    rival = max(rivals, key=lambda other: abs((other.value or 0) - (score.value or 0)))
    doubt = f"{_quote(text)} was read as {_quote(score.answer or '')}, but may give {_quote(rival.answer or '')}"
    return replace(score, extra={"doubt": doubt, "other_score": rival.value})


def other_readings(text: str) -> Iterator[str]:
    """The parts of a reply that would be its answer, if the rest were run-on, reasoning or an aside."""
    if text.isalnum():
        return
    markers = find_markers(text)
    if len(markers) > 1 and (text := standing(text)):
        markers = find_markers(text)
    for marker in markers[:-1][:_MAX_MARKERS_TRIED]:
        rest = text[marker.end() :]
        stated = rest.lstrip("*: \n")
        end = len(text) - len(stated) + len(first_sentence(stated))
        if end <= markers[-1].start():
            yield text[:end]
    if ("<" in text or "/" in text or "END" in text or "EOS" in text) and (markup := _MARKUP.search(text)):
        yield from filter(str.strip, (text[: markup.start()], _MARKUP.split(text)[-1]))
    first, last = text.partition("\n")[0], text.rpartition("\n")[2]
    if first != text:
        yield from (line for line in (first, last) if len(line) < 40 and _ALONE.fullmatch(line))
        asked = None if "?" in first else _NEW_QUESTION.search(text)
        if asked and not _SELF_TALK.search(asked[0]):
            yield text[: asked.start()].strip()
    if not markers and len(last) < 200 and (labelled := _LABELLED.match(last)):
        yield f"Answer: {labelled[1]}"
    # In a language that we do not know, nothing says which of a sentence's numbers or letters is its answer.
    if not markers and first == text and len(text) < 200 and text.count(" ") >= 4 and not _ENGLISH.search(text):
        candidates = list(dict.fromkeys(_CANDIDATE.findall(text)))
        if len(candidates) > 1 and re.search(r"[^\W\d]{4}", text):
            yield from candidates[:_MAX_MARKERS_TRIED]


def _differ(score: Score, other: Score) -> bool:
    if score.value != other.value:
        return True
    return not score.value and _plain(score.answer) != _plain(other.answer)


def _plain(answer: str | None) -> str:
    return re.sub(r"\.0*\b|\\[a-z]+|\W", "", answer or "").casefold()


def _quote(text: str) -> str:
    return repr(text if len(text) <= 2 * _QUOTED else f"{text[:_QUOTED]} … {text[-_QUOTED:]}")
