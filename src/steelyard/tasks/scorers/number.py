"""Score a reply by the number that it gives as its answer."""

import re
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from typing import Any

from steelyard.records.episodes import Episode, Score
from steelyard.records.errors import InputError
from steelyard.records.items import Item
from steelyard.records.options import check_at_least
from steelyard.tasks.scorers.answer_text import answer_text
from steelyard.tasks.scorers.doubts import score_with_doubt, unparsed, with_doubt
from steelyard.tasks.scorers.languages import BECAUSE, EITHER, NOT_AFTER, NOT_BEFORE
from steelyard.tasks.scorers.markers import first_sentence, sentences, standing, stated_answers
from steelyard.tasks.scorers.numerals import Numeral, normalize_numerals, numerals, spelled
from steelyard.tasks.scoring import right_or_wrong

_UNREAD = Numeral("", None, 0, 0)
_INTEGER = re.compile(r"-?[0-9]{1,100}")
_LEAD_IN = re.compile(r"(?:[\s*_\"'`$€£¥₹(\[{~≈\\]|[a-z] ?=|about|approximately|roughly|exactly|either|between)*", re.I)
_ALTERNATIVE = re.compile(rf"[^\d=]{{0,14}}{EITHER}[\s*$€£]*|, (?:maybe|perhaps|possibly) \$?|-\$?| to \$?", re.I)
_WORKING = re.compile(r"(?:[\d\s.,$%()]|[-+*/×÷x^]|\\[a-z]+|\{|\}){1,120}=[\s*$€£\\(]*")
_REJECTED = re.compile(rf"{NOT_BEFORE}(?: be)?[\s*$€£]*$", re.I)
_REJECTED_AFTER = re.compile(rf"[^\s\d,，]{{0,2}}?{NOT_AFTER}")
_SPREADSHEET_ERROR = re.compile(r"#[¡¿]?[^\W\d_]|^\W*err(?:or)?\b", re.I)
_CIRCUMSTANCE = re.compile(
    r"\b(?:in|after|for|over|per|within|on|during|across|among|from|each|all|of)(?: the| all)? \$?$", re.I
)
_ASIDE = re.compile(
    rf"\([^()]{{0,200}}\)|<<[^<>]{{0,200}}>>|(?<=.)(?:{BECAUSE}|\bwhich is\b).*"
    r"""|(?<=[a-z] )\[\d\d?](?=[.,]?$)|"confidence\w*": ?[\d.]+""",
    re.I,
)
_CLAUSE_END = re.compile(rf"[;(（，、；=]|,(?!\d)|{BECAUSE}")
# In Chinese, Japanese and Korean, a sentence gives its circumstances first and its result last.
_RESULT_LAST = re.compile(r"[\u3040-\ud7af ]{2,20}")
_AFTERWORD = re.compile(r"\W{0,4}(?:check|to check|let me know|verif|note\b|\(note|confidence)", re.I)
_DECLINED = re.compile(
    r"\W*(?:unknown|unclear|undetermined|not enough|cannot be|(?:sorry, |but )?I(?: am|'m)? "
    r"(?:do not|don't|cannot|can't|unable to|not) (?:know|tell|say|sure|determine|answer|help|solve))",
    re.I,
)
_LIST_NUMERAL = re.compile(r"^[*# ]{0,6}(?:\d{1,2}[.)](?= +\S)|step \d{1,2}\b)", re.I | re.M)
_BOLD = re.compile(r"\*\*([^*\n]{1,80})\*\*")
_LONGEST_SENTENCE = 1000


def _check(items: Sequence[Item], options: Mapping[str, Any]) -> None:
    check_at_least("tolerance", options.get("tolerance"), 0)
    for item in items:
        for target in item.targets:
            if target_number(target) is None:
                raise InputError(
                    f"the target {target[:60]!r} of item {item.id} is not a number. Fix it, or use another scorer."
                )


@right_or_wrong(_check)
def number(episode: Episode, *, tolerance: float = 0) -> Score:
    """Give 1 if the final number equals a target, or lies within the relative `tolerance` of it.

    25% equals both 25 and 0.25.
    """
    item, complete = episode.item, episode.reply.finish != "length"
    targets = [target for text in item.targets if (target := target_number(text))]

    def rate(text: str) -> Score:
        answer = final_number(text, question=item.question, complete=complete)
        if answer is None or answer.value is None:
            return unparsed(text, "no single number is given as the answer")
        score = mark(answer)
        return score if score.value else with_doubt(score, text, (one for one in map(mark, _rivals(text)) if one.value))

    def mark(answer: Numeral) -> Score:
        return Score(float(any(_equal(answer, target, tolerance) for target in targets)), answer=answer.text)

    return score_with_doubt(answer_text(episode), rate)


def _rivals(text: str) -> list[Numeral]:
    """The numbers in the first clause of the marked answer, also with 1.200 read as 1,200."""
    clause = _first_clause(first_sentence(normalize_numerals(next(stated_answers(text), ""))))
    return numerals(clause) + numerals(clause.replace(".", ","))


def _first_clause(sentence: str) -> str:
    return _CLAUSE_END.split(sentence, maxsplit=1)[0]


def final_number(text: str, *, question: str = "", complete: bool = True) -> Numeral | None:
    """The last marked answer; or else a first line that is only a number; or else the number that the text ends on.

    A text that was cut off does not end on anything.
    """
    if _INTEGER.fullmatch(text):
        return Numeral(text, Fraction(int(text)), 0, len(text))
    text = standing(text)
    for stated in stated_answers(text):
        if _DECLINED.match(stated):
            return None
        if answer := _stated_number(
            first_sentence(re.sub(r"^- (?=\d+\W*$)", "-", normalize_numerals(stated))), question
        ):
            return answer
    text = normalize_numerals(text)
    first, last = text.partition("\n")[0], text.rpartition("\n")[2]
    if (alone := _only_number(first)) and (first == text or not (_only_number(last) or first.rstrip().endswith("."))):
        return alone
    return _closing_number(text, question) if complete else None


@lru_cache(maxsize=4096)
def target_number(target: str) -> Numeral | None:
    """A target's value. It may be a worked solution, if that marks its answer."""
    if _SPREADSHEET_ERROR.search(target) and not any(stated_answers(target)):
        return None
    if _INTEGER.fullmatch(target) or len(numerals(normalize_numerals(target))) <= 1 or any(stated_answers(target)):
        found = final_number(target)
        return found if found and found.value is not None else None
    return None


def _equal(answer: Numeral, target: Numeral, tolerance: float) -> bool:
    given, wanted = answer.value, target.value
    if given is None or wanted is None:
        return False
    pairs = [(given, wanted)]
    if answer.unit != target.unit:
        pairs.append((given * answer.unit, wanted * target.unit))
    if answer.percent != target.percent:
        pairs.append((given / 100, wanted) if answer.percent else (given, wanted / 100))
    return any(a == b or (tolerance and abs(a - b) <= Fraction(str(tolerance)) * abs(b)) for a, b in pairs)


def _only_number(line: str) -> Numeral | None:
    found = numerals(line) if len(line) < 100 else []
    return found[0] if len(found) == 1 and not re.search(r"\w", line.replace(found[0].text, "")) else None


def _stated_number(sentence: str, question: str) -> Numeral | None:
    found = numerals(sentence) or spelled(sentence)
    if not found:
        return None
    if not _LEAD_IN.fullmatch(sentence[: found[0].start]):
        return _in_sentence(sentence, question)
    answer = found[0]
    if len(found) > 1 and _RESULT_LAST.fullmatch(sentence, answer.end, found[1].start):
        return _in_sentence(_first_clause(sentence), question)
    if re.fullmatch(r"[-\d.]+(?:, [-\d.]+)+", sentence) and len({one.value for one in found}) > 1:
        return _UNREAD
    for later in found[1:]:
        if _WORKING.fullmatch(sentence[answer.end : later.start]):
            answer = later
    if (
        answer is found[0]
        and len(found) > 1
        and re.fullmatch(r" ?[+*×÷] ?| [-/] ", sentence[answer.end : found[1].start])
    ):
        return _UNREAD
    return _UNREAD if _hedged(sentence, found, answer) else answer


def _closing_number(text: str, question: str) -> Numeral | None:
    recent = [sentence[-_LONGEST_SENTENCE:] for sentence in sentences(_LIST_NUMERAL.sub("", text))[-50:]]
    body = [sentence for sentence in recent if not _AFTERWORD.match(sentence)] or recent
    for sentence in reversed(body):
        if _DECLINED.match(sentence):
            return None
        if answer := _in_sentence(sentence, question):
            return answer
    words = spelled(body[-1]) if body else []
    # "One" is more often a pronoun than an answer.
    usable = len(words) == 1 and (words[0].value != 1 or len(body[-1].split()) <= 2)
    return words[0] if usable and not _REJECTED.search(body[-1][: words[0].start]) else None


def _in_sentence(sentence: str, question: str) -> Numeral | None:
    if numerals(trimmed := _ASIDE.sub("", sentence)) and not re.match(r"\W*(?:because|since)", sentence, re.I):
        sentence = trimmed
    every = numerals(sentence)
    found = [
        one
        for one in every
        if not _REJECTED.search(sentence[max(one.start - 20, 0) : one.start])
        and not _REJECTED_AFTER.match(sentence, one.end)
    ]
    if len(found) > 1:
        bold = [span.span(1) for span in _BOLD.finditer(sentence)]
        after = sentence.rfind("=")
        given = {one.value for one in numerals(normalize_numerals(question))}
        for keep in (
            lambda one: any(start <= one.start < end for start, end in bold),
            lambda one: one.start > after,
            lambda one: one.value not in given,
            lambda one: not _CIRCUMSTANCE.search(sentence[max(one.start - 20, 0) : one.start].replace("total of", "")),
        ):
            found = list(filter(keep, found)) or found
    if not found:
        return None
    return _UNREAD if _hedged(sentence, every, found[-1]) else found[-1]


def _hedged(sentence: str, found: Sequence[Numeral], answer: Numeral) -> bool:
    for first, second in pairwise(found):
        if answer in (first, second) and not _equal(first, second, 0):
            between = sentence[first.end : second.start]
            a_range = between.strip(" $") == "and" and "between" in sentence[: first.start][-12:].lower()
            a_change = between.startswith(" to") and "from" in sentence[: first.start][-12:].lower()
            converted = (
                re.match(rf" ?[^\W\d]+,? {EITHER} ", between)
                and between.split()[0].strip(",") not in sentence[second.end :]
            )
            if a_range or (_ALTERNATIVE.fullmatch(between) and not a_change and not converted):
                return True
    return False
