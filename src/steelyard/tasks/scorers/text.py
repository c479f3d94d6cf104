"""Scorers that compare text: exact, contains, regex and f1."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from steelyard.records.episodes import Episode, Score
from steelyard.records.errors import InputError
from steelyard.records.items import Item
from steelyard.tasks.scorers.markers import first_sentence, narrow, stated_answers, without_text_commands
from steelyard.tasks.scoring import right_or_wrong, scorer

_PAIRS = {"(": ")", "[": "]", '"': '"', "'": "'", "$": "$", "「": "」", "«": "»", "*": "*", "`": "`"}
_TYPOGRAPHY = str.maketrans({"“": '"', "”": '"', "‘": "'", "’": "'", "−": "-", "\u200b": None, "\ufeff": None})
_UNSPACED_SCRIPTS = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD_CHARACTER = rf"[^\W_{_UNSPACED_SCRIPTS}]"
_JOINED_BEFORE = re.compile(rf"(?<={_WORD_CHARACTER}){_WORD_CHARACTER}|(?:(?<=\d[.,])|(?<=^-)|(?<=\W-))\d")
_JOINED_AFTER = re.compile(rf"(?<={_WORD_CHARACTER})(?:{_WORD_CHARACTER}|\+\+|#)|(?<=\d)[.,]\d")
_TOKEN = re.compile(
    rf"[{_UNSPACED_SCRIPTS}]|(?:(?<!\w)-)?\d+(?:[.,]\d+)*(?!\w)|[^\s!-/:-@\[-`{{-~、。，{_UNSPACED_SCRIPTS}]+[+#]*"
)
_BRACKETED_WORD = re.compile(r"\[([^\W\d]{2,20})\](?!\()")
_JUSTIFICATION = re.compile(r",? (?:because|since)\b|, (?:as|not|which)\b| \(")
_LONGEST_ANSWER = 500


@right_or_wrong()
def exact(episode: Episode, *, case_sensitive: bool = False) -> Score:
    """Give 1 if the reply, or its marked answer, is a target, apart from case, spacing, quotes and a full stop."""
    text = episode.text
    if text and text in episode.item.targets:
        return Score(1.0, answer=text[:_LONGEST_ANSWER])
    answer = final_text(text)
    sentence = first_sentence(answer) if answer != text else answer
    readings = {text, answer, sentence, _JUSTIFICATION.split(sentence)[0] if answer != text else answer}
    wanted = {normalized(target, fold=not case_sensitive) for target in episode.item.targets} - {""}
    right = any(normalized(reading, fold=not case_sensitive) in wanted for reading in readings)
    return Score(float(right), answer=answer[:_LONGEST_ANSWER])


@right_or_wrong()
def contains(episode: Episode, *, case_sensitive: bool = False) -> Score:
    """Give 1 if a target occurs in the reply as whole words: 'correct' is not in 'incorrect', nor 26 in 326."""
    text = _tidy(episode.text, fold=not case_sensitive)
    for target in episode.item.targets:
        if (phrase := normalized(target, fold=not case_sensitive)) and any(phrase_spans(phrase, text)):
            return Score(1.0, answer=target[:_LONGEST_ANSWER])
    return Score(0.0)


def _check_patterns(items: Sequence[Item], options: Mapping[str, Any]) -> None:
    if "pattern" not in options and not all(item.targets for item in items):
        raise InputError("the scorer regex needs a `pattern`, or targets that are patterns.")
    for pattern in (
        [options["pattern"]] if "pattern" in options else {target for item in items for target in item.targets}
    ):
        try:
            re.compile(pattern)
        except (re.error, TypeError) as error:
            raise InputError(f"the pattern {pattern!r} is not a regular expression: {error}.") from error


@right_or_wrong(_check_patterns, needs_target=False)
def regex(episode: Episode, *, pattern: str | None = None) -> Score:
    """With a `pattern`, its last match (or that match's first group) is the answer, and must be a target if there
    are any. Without one, the targets are patterns, and one must match."""
    targets = episode.item.targets
    if pattern is None:
        hits = (found for target in targets if episode.text and (found := re.search(target, episode.text)))
        hit = next(hits, None)
        return Score(float(bool(hit)), answer=hit[0][:_LONGEST_ANSWER] if hit else None)
    matches = [found for found in re.finditer(pattern, episode.text) if found[0]]
    if not matches:
        return Score(0, status="unparsed" if targets else "ok", reason="the pattern does not match")
    answer = next((group for group in matches[-1].groups() if group is not None), matches[-1][0])
    return Score(float(not targets or normalized(answer) in map(normalized, targets)), answer=answer[:_LONGEST_ANSWER])


@scorer(bounds=(0, 1), needs_target=True)
def f1(episode: Episode) -> Score:
    """The overlap of words between the answer and the nearest target, as the harmonic mean of precision and recall."""
    answer = final_text(episode.text)
    given, best = _tokens(answer), 0.0
    for wanted in map(_tokens, episode.item.targets):
        if shared := (given & wanted).total():
            best = max(best, 2 * shared / (given.total() + wanted.total()))
    return Score(best, answer=answer[:_LONGEST_ANSWER])


def final_text(text: str) -> str:
    """The last marked answer; or else the last word in square brackets, as in [Yes]; or else the whole text."""
    stated = next(stated_answers(text, negated=True), None)
    bracketed = _BRACKETED_WORD.findall(stated or text)
    return bracketed[-1] if bracketed else without_text_commands(stated) if stated else text


def normalized(text: str, *, fold: bool = True) -> str:
    """Drop what never carries meaning. Signs, points, inner punctuation and every script are kept."""
    text = _tidy(text, fold=fold)
    for _ in range(8):
        shorter = text.rstrip(".,!。！ ").removeprefix("**").removesuffix("**").strip()
        inner = shorter[1:-1]
        if (
            inner
            and _PAIRS.get(shorter[0]) == shorter[-1]
            and not (shorter[0] in "([" and re.search(r"[,()\[\]]", inner))
        ):
            shorter = inner.strip()
        if shorter == text or not shorter:
            break
        text = shorter
    return text


def phrase_spans(phrase: str, text: str) -> Iterator[tuple[int, int]]:
    """Where the phrase occurs in the text, other than as part of a longer word or number."""
    start = text.find(phrase) if phrase else -1
    while start >= 0:
        end = start + len(phrase)
        if not (_JOINED_BEFORE.match(text, start) or _JOINED_AFTER.match(text, end)):
            yield start, end
            start = end - 1
        start = text.find(phrase, start + 1)


def _tidy(text: str, *, fold: bool) -> str:
    text = " ".join(unicodedata.normalize("NFC", narrow(text)).translate(_TYPOGRAPHY).split())
    return text.casefold() if fold else text


def _tokens(text: str) -> Counter[str]:
    tokens = _TOKEN.findall(normalized(text).replace("'", ""))
    return Counter([token for token in tokens if token not in ("a", "an", "the")] or tokens)
