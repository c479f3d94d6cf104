"""Find the places where a reply says what its answer is."""

import re
from collections.abc import Iterator

# Answers are short. Looking no further keeps the time linear in a reply that repeats a marker without end.
_REACH = 400
_MOST_MARKERS = 20

_MARKER = re.compile(
    r"""(?P<box>\\(?:boxed|fbox)\s?\{)
    | <answer>
    | \b(?:answer|(?:correct|right|best|final)\ (?:option|choice|result|letter|value))
      (?:\ (?:to|for)\ (?:the|this|your)\ (?:question|problem))?(?:\ here)?[*_"']{0,3}
      (?:\ ?[:：=]|\ [-–—]\ |\ (?:is|would\ be|should\ be|must\ be|will\ be)\b(?:[*_]{0,3}\ ?:)?)
    | ^[\#*\ ]{0,8}(?:final\ )?answer[*\ ]{0,4}$
    | \bI(?:\ would|\ will|'d|'ll)?\ (?:choose|pick|select|go\ with)\b
    | \#\#\#\#(?=\ ?[^\s\#*]{1,40}\ ?$)
    | (?P<short>(?-i:^A:))
    | (?:答案|答え)(?:是|为|は)?[:：]?""",
    re.I | re.M | re.X,
)
_DOUBTED = re.compile(
    r"\b(?:wrong|incorrect|tempting|naive|previous|earlier|whether the|if the"
    r"|(?:to (?:find|get|reach|calculate|determine|compute)|work out|arrive at) the) $",
    re.I,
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
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF10, 0xFF5B) if chr(code).isalnum()}
_OTHER_BOX = re.compile(r"\\boxed\{([^\n]{1,80})\}(?:\$|\\\))?,? or (?:\$|\\\()?$")
_NEXT_QUESTION = re.compile(r"\n\s?(?:Q|Question|Problem): ")
_SENTENCE_END = re.compile(r"(?<=[.!?])[*_\"')]{0,3}\s|[。\n]|</answer>")
_TEXT_COMMAND = re.compile(r"\\(?:text|textbf|mathbf|mathrm|textrm|mbox)\{([^{}]*)\}")
_FILLER = re.compile(
    r"(?:[\s*_`:,]|(?:therefore|thus|then|clearly|indeed|actually|simply|definitely|probably|most likely)\b){0,30}",
    re.I,
)


def standing(text: str) -> str:
    """The part of a reply that still stands: what follows "Wait, that's wrong", if that comes after its last answer."""
    text = narrow(text)
    retractions = list(_RETRACTION.finditer(text))
    if retractions and _MARKER.search(text, 0, retractions[-1].start()):
        return text[retractions[-1].end() :].lstrip(" ,.!:;-\n")
    return text


def narrow(text: str) -> str:
    """Full-width letters and digits as ordinary ones."""
    return text if text.isascii() else text.translate(_FULL_WIDTH)


def stated_answers(text: str, *, lettered: bool = False, negated: bool = False) -> Iterator[str]:
    """What follows each answer marker, last first: a box's content, or else the rest of the line.

    With `lettered`, a line that starts 'A:' is an option and not a marker. With `negated`, "not ..." is an answer.
    """
    markers = [found for found in _MARKER.finditer(text) if not (lettered and found["short"])]
    # A base model often goes on to invent and answer a further question.
    if markers and (runaway := _NEXT_QUESTION.search(text, markers[0].end())):
        markers = [found for found in markers if found.start() < runaway.start()]
    for found in reversed(markers[-_MOST_MARKERS:]):
        if _DOUBTED.search(text[max(found.start() - 24, 0) : found.start()]):
            continue
        rest = text[found.end() : found.end() + (10 * _REACH if found["box"] else _REACH)]
        stated = _braced(rest) if found["box"] else _first_line(rest)
        other = _OTHER_BOX.search(text[max(found.start() - _REACH, 0) : found.start()]) if found["box"] else None
        if stated and _BARE_LABEL.fullmatch(found[0]) and _opens_working(text, found, stated):
            continue
        if other and other[1] != stated:
            stated = f"either {other[1]} or {stated}"
        if stated and (negated or not re.match(r"not\b", stated, re.I)):
            yield stated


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


def _first_line(rest: str) -> str:
    filler = _FILLER.match(rest)
    lines = rest[filler.end() if filler else 0 :].partition("</answer>")[0].split("\n")
    return next((line.strip() for line in lines if line.strip() not in ("\\[", "$$")), "")


def _braced(rest: str) -> str | None:
    depth = 1
    for brace in re.finditer(r"\\.|[{}]", rest):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return rest[: brace.start()].strip()
    return None
