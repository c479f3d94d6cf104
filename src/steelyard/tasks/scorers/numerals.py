"""Find the numbers in a text, as exact fractions."""

import re
from dataclasses import dataclass
from fractions import Fraction

from steelyard.tasks.scorers.languages import WORD_CHARACTER
from steelyard.tasks.scorers.markers import without_text_commands

_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
    seventeen eighteen nineteen""".split()  # noqa: SIM905
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()  # noqa: SIM905
_WORDS = {word: value for value, word in enumerate(_SMALL)} | {word: 20 + 10 * i for i, word in enumerate(_TENS)}
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_UNITS = dict.fromkeys("万萬만", 10**4) | dict.fromkeys("亿億억", 10**8)
_WORD = "|".join(sorted([*_WORDS, *_SCALES], key=len, reverse=True))
_SPELLED = re.compile(rf"\b(?:{'|'.join(_WORDS)})\b(?:(?:[ -]|(?<=[dn]) and )(?:{_WORD})\b){{0,12}}", re.I)

_NUMERAL = re.compile(
    rf"""(?:(?P<sign>(?<!{WORD_CHARACTER}|[)%])(?<![\d)]\ )-|\b(?:negative|(?<!\d\ )minus)\ )[$€£¥₹]?
    |(?<![A-Za-z\d_^.])(?<!\^\{{))
    (?:(?P<whole>\d{{1,9}})\ (?=\d{{1,3}}/\d))?
    (?P<digits>\d{{1,3}}(?:,\d{{3}}){{1,40}}(?!\d)(?:\.\d+)? | \d{{1,3}}(?:\ \d{{3}}){{1,40}}(?![\d,])(?:\.\d+)?
        | \d+,\d{{1,2}}(?![\d,]) | \d+(?:\.\d+)? | \.\d+)
    (?:/(?P<below>\d+(?:\.\d+)?))?
    (?:(?:e|\ ?[x×*]\ ?10\^\{{?)(?P<power>[-+]?\d{{1,3}})(?!\d)\}}?)?
    (?:\ (?P<scale>{"|".join(_SCALES)})\b)?
    (?P<unit>[{"".join(_UNITS)}](?!\d))?
    (?P<percent>\ ?%|\ per\ ?cent\b)?
    (?P<more>\ ?(?:\\sqrt|\\pi|√|π|\^(?!\{{?\\circ))|[²³]|[kxy]\b|(?:_\d+){{1,9}}
        |(?:[:./]\d+){{1,9}}|(?:,\d+){{1,40}})?""",
    re.I | re.X,
)
_UNDER_A_FUNCTION = re.compile(r"(?:sqrt|√|\\log|\\ln|\\sin|\\cos|\\tan) ?[({]?$")
_LATEX_FRACTION = re.compile(r"(\d?)\\[dt]?frac\{(-?[\d.]+)\}\{([\d.]+)\}")
_SPELLINGS = {
    "−": "-",
    "–": "-",
    "{,}": ",",
    "\\,": "",
    "\\!": "",
    "\\$": "$",
    "\\%": "%",
    "\\times": "×",
    "\\cdot": "×",
    "\u202f": " ",
    "\u2009": " ",
    "\xa0": " ",
    "½": " 1/2",
    "¼": " 1/4",
    "¾": " 3/4",
}
_MAX_DIGITS = 1000


@dataclass(frozen=True)
class Numeral:
    """`value` is None for a part of something that is not a plain number, such as the 6 of 6√5.

    `unit` is the 10,000 of 3万, which may be part of the number or the unit that was asked for.
    """

    text: str
    value: Fraction | None
    start: int
    end: int
    percent: bool = False
    unit: int = 1


def normalize_numerals(text: str) -> str:
    """The text with LaTeX and typographic spellings of numbers made ordinary."""
    if text.isascii() and "\\" not in text and "{" not in text:
        return text
    for spelling, ordinary in _SPELLINGS.items():
        text = text.replace(spelling, ordinary)
    return _LATEX_FRACTION.sub(r"\1 \2/\3", without_text_commands(text)).replace("- ", "-", "\\frac" in text)


def numerals(text: str) -> list[Numeral]:
    """The numbers written with digits in a `normalize_numerals` text."""
    return [
        Numeral(found[0], _value(found), *found.span(), bool(found["percent"]), _UNITS.get(found["unit"], 1))
        for found in _NUMERAL.finditer(text)
    ]


def spelled(text: str) -> list[Numeral]:
    """The whole numbers written in English words."""
    return [
        Numeral(found[0], _spelled_value(found[0]), found.start(), found.end()) for found in _SPELLED.finditer(text)
    ]


def _value(found: re.Match[str]) -> Fraction | None:
    before = found.string[max(found.start() - 8, 0) : found.start()]
    if found["more"] or len(found[0]) > _MAX_DIGITS or _UNDER_A_FUNCTION.search(before):
        return None
    if found[0].isdecimal():
        return Fraction(int(found[0]))
    digits = found["digits"].replace(" ", "")
    decimal_comma = "," in digits[-3:]
    value, below = Fraction(digits.replace(",", "." if decimal_comma else "")), Fraction(found["below"] or 1)
    if below == 0:
        return None
    value = (int(found["whole"] or 0) + value / below) * Fraction(10) ** int(found["power"] or 0)
    return value * _SCALES.get((found["scale"] or "").lower(), 1) * (-1 if found["sign"] else 1)


def _spelled_value(words: str) -> Fraction:
    total = group = 0
    for word in re.findall(_WORD, words.lower()):
        if word in _WORDS:
            group += _WORDS[word]
        elif word == "hundred":
            group *= 100
        else:
            total, group = total + group * _SCALES[word], 0
    return Fraction(total + group)
