"""Score a reply by the lettered option that it picks."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from steelyard.records.episodes import Episode, Score
from steelyard.records.errors import InputError
from steelyard.records.items import LETTERS, Item
from steelyard.tasks.scorers.markers import first_sentence, sentences, standing, stated_answers, without_text_commands
from steelyard.tasks.scorers.text import normalized, phrase_spans
from steelyard.tasks.scoring import right_or_wrong

_OPEN = r"""[\s*_`$"'“‘(\[{（]{0,8}(?:\\\()?"""
_CLOSE = r"""[*_`$"'”’)\]}）\\]{0,8}"""
_NAMED = r"(?i:(?:the )?(?:option|choice|letter) )?"
_LEADING = re.compile(
    rf"{_OPEN}{_NAMED}{_OPEN}(?P<letter>[A-Za-z])(?![A-Za-z\d+#]|['’.-][A-Za-z])"
    rf"(?P<close>{_CLOSE})(?P<rest>.*)",
    re.S,
)
_ALSO = re.compile(
    rf"[.,]? ?(?:or maybe|or possibly|or|and|/|&|,) ?{_NAMED}{_OPEN}(?P<letter>[A-Z])\b"
    r"(?! ?\)? (?:is|are|was|would|think|believe)\b)"
)
# After these words, "A" or "I" is a letter and not an article or pronoun.
_AFTER_A_LETTER = re.compile(r" (?:because|since|as|is|and|or|which|for|but|seems|looks|given|due|based|with|not)\b")
_MENTION = re.compile(
    r"(?i:\b(?:option|choice) )\(?([A-Z])\b|\(([A-Za-z])\)|\*\*\(?([A-Z])(?:[).:]|\*\*)"
    r"|(?<![\w(])([A-Z])\)|(?<![\w'’.-])([A-Z])(?![\w'’-]|\.\w)"
)
_ENDORSED = re.compile(r"\)?\*{0,2} is (?:the )?(?:correct|right|best|answer|most)\b", re.I)
_RULED_OUT_BEFORE = re.compile(
    r"(?:\bnot|n't|\bnever|\bneither|\bnor|rather than|instead of|rules? out|eliminate|cannot be)"
    r"(?: be| an?| the)?[\s*(]*$",
    re.I,
)
_RULED_OUT_AFTER = re.compile(
    r"[)*]{0,3} (?:is|are|was|seems|looks|would be) (?:wrong|incorrect|false|not|too|tempting)"
    r"|[)*]{0,3} (?:isn't|can't|cannot|does not|doesn't)",
    re.I,
)
_OPTION_LINE = re.compile(r"^[ *(-]{0,4}([A-Z])[).:]", re.M)
_UNSURE = re.compile(
    r"\b(?:do not|don't|cannot|can't|unable to) (?:know|tell|say|decide|determine|answer|help)|\bnot sure|\bnone of",
    re.I,
)
_HEDGED = "?"


def _check(items: Sequence[Item], options: Mapping[str, Any]) -> None:
    for item in items:
        for target in item.targets:
            if _target_letter(target, item.choices) is None:
                raise InputError(
                    f"the target {target[:60]!r} of item {item.id} is not a letter. "
                    "Name the options' column in `choices`."
                )


@right_or_wrong(_check)
def choice(episode: Episode) -> Score:
    """Give 1 if the reply picks one option, by letter or by text, and it is a target."""
    item = episode.item
    letter = chosen_letter(episode.text, item.choices, complete=episode.reply.finish != "length")
    if letter is None:
        return Score(0, status="unparsed", reason="no single option is chosen")
    return Score(float(any(letter == _target_letter(target, item.choices) for target in item.targets)), answer=letter)


def chosen_letter(text: str, choices: Sequence[str] = (), *, complete: bool = True) -> str | None:
    """The last marked answer; or else a reply that opens with an option; or else the one option that it ends on."""
    letters = LETTERS[: len(choices) or len(LETTERS)]
    if len(text) == 1 and text in letters:
        return text
    text, picked = standing(text), None
    for stated in stated_answers(text, lettered=True):
        stated = without_text_commands(stated)
        if picked := _opening(stated, letters, choices, marked=True) or _mentioned(
            first_sentence(stated), letters, choices
        ):
            break
    picked = picked or _unmarked(without_text_commands(text), letters, choices, complete)
    return None if picked == _HEDGED else picked


def _target_letter(target: str, choices: Sequence[str]) -> str | None:
    bare = target.strip("(). ").upper()
    return (
        bare if len(bare) == 1 and bare in LETTERS[: len(choices) or len(LETTERS)] else _whole_option(target, choices)
    )


def _unmarked(text: str, letters: str, choices: Sequence[str], complete: bool) -> str | None:
    lines = [line for line in text.split("\n") if line.strip()]
    if not lines:
        return None
    listed = len(set(_OPTION_LINE.findall(text))) > 1
    if complete and len(lines) > 1 and (not listed or not _OPTION_LINE.match(lines[-2])) and len(lines[-1]) < 200:
        closing = _opening(lines[-1], letters, choices, marked=False)
        if closing and (not listed or _bare(lines[-1], closing, choices)):
            return closing
    recent = [sentence[:1000] for sentence in sentences(text)[-30:]]
    for sentence in reversed(recent):
        for found in _MENTION.finditer(sentence):
            if _ENDORSED.match(sentence, found.end()) and (letter := _mention_letter(found)) in letters:
                return (
                    _HEDGED
                    if re.search(r"\b(?:or|nor|if|whether) \W{0,3}$", sentence[: found.start()], re.I)
                    else letter
                )
    opens_with_list = listed and len(lines) > 1 and all(map(_OPTION_LINE.match, lines[:2]))
    if not opens_with_list and (opening := _opening(lines[0][:1000], letters, choices, marked=False)):
        return opening
    if not complete or (listed and _OPTION_LINE.match(lines[-1])) or _UNSURE.search(recent[-1] if recent else ""):
        return None
    for sentence in (*recent[-1:], *recent[:1]):
        if picked := _mentioned(sentence, letters, choices):
            return picked
    return None


def _bare(line: str, letter: str, choices: Sequence[str]) -> bool:
    found = _LEADING.match(line)
    rest = found["rest"].strip(" .:)") if found else line
    return not rest or _whole_option(rest, choices) == letter


def _opening(text: str, letters: str, choices: Sequence[str], *, marked: bool) -> str | None:
    """The option that a text starts with, as a letter or as its whole text."""
    found = _LEADING.match(text)
    by_text = _whole_option(text, choices)
    if not found or found["letter"].upper() not in letters:
        return by_text
    letter, rest = found["letter"], found["rest"]
    if by_text and rest.strip(" ."):
        return by_text
    if (also := _ALSO.match(rest)) and also["letter"] in letters.replace(letter.upper(), ""):
        return _HEDGED
    if _RULED_OUT_AFTER.match(rest):
        return None
    set_off = not re.match(r" ?\w", rest) or _whole_option(rest, choices) == letter.upper()
    if set_off or (marked and found["close"]) or (letter.isupper() and rest.startswith(" because")):
        return letter.upper()
    if found["close"] and not re.match(r" (?:is|was|has|and)\b", rest):
        return letter.upper()
    is_word = letter.islower() or (letter in "AI" and not _AFTER_A_LETTER.match(rest))
    return letter if marked and not is_word else None


def _whole_option(text: str, choices: Sequence[str]) -> str | None:
    for form in (str.strip, normalized):
        wanted = form(text)
        if matches := [
            letter for letter, option in zip(LETTERS, choices, strict=False) if wanted and form(option) == wanted
        ]:
            return matches[0]
    return None


def _mentioned(sentence: str, letters: str, choices: Sequence[str]) -> str | None:
    """The only option that a sentence names without ruling it out."""
    folded = normalized(sentence)
    spans = [
        (span, letter)
        for letter, option in zip(LETTERS, choices, strict=False)
        if len(phrase := normalized(option)) > 1 or phrase.isdigit()
        for span in phrase_spans(phrase, folded)
    ]
    longest = [
        (span, letter)
        for span, letter in spans
        if not any(a <= span[0] and span[1] <= b and (a, b) != span for (a, b), _ in spans)
    ]
    by_text = {letter for span, letter in longest if not _ruled_out(folded, *span)}
    by_letter = set()
    for found in _MENTION.finditer(sentence):
        # A lone capital is a choice only where a sentence ends on it or weighs it against another.
        lone = found[5] and not (
            re.search(
                r"(?:\b(?:is|be|it's|with|say|so|therefore|thus|hence|or|either|choose|pick)|[:,]) $",
                sentence[: found.start()][-12:],
                re.I,
            )
            and re.match(r"\W*$|,| or | because", sentence[found.end() :])
        )
        if not lone and (letter := _mention_letter(found)) in letters and not _ruled_out(sentence, *found.span()):
            by_letter.add(letter)
            if re.search(r"\bor \W{0,3}$", sentence[: found.start()]):
                return _HEDGED
    named = by_letter or by_text
    return named.pop() if len(named) == 1 else _HEDGED if named else None


def _mention_letter(found: re.Match[str]) -> str:
    return next(filter(None, found.groups())).upper()


def _ruled_out(sentence: str, start: int, end: int) -> bool:
    return bool(_RULED_OUT_BEFORE.search(sentence[max(start - 24, 0) : start]) or _RULED_OUT_AFTER.match(sentence, end))
