"""The math scorer's child process: one [answer, target] a line in, one outcome a line out."""

import json
import re
import sys
from dataclasses import replace
from typing import Any

import sympy
from math_verify import LatexExtractionConfig, parse, verify

_MEMORY_LIMIT = 2 * 2**30
_PLAIN_SPELLINGS = (
    (r"(?<!\\)sqrt\(([^()]*)\)|√\(([^()]*)\)|√(\w+)", r"\\sqrt{\1\2\3}"),
    (r"(?<![\\a-z])pi\b|π", r"\\pi "),
    (r"\*\*", "^"),
    (r"\^\(([^()]*)\)|\^(-?\d{2,})", r"^{\1\2}"),
    ("−", "-"),
    (r"(?<![\w.])\.(?=\d)", "0."),
    ("°", r"^\\circ"),
)
_WORDS = r"\\(?:text|mbox|mathrm)\{[^{}]*\}(?:\^\{?\d\}?)?"
# What has letters that are no variables: words, commands, the name in "x = 5", and a unit after a number.
_NO_VARIABLE = re.compile(
    rf"{_WORDS}|\\[a-zA-Z]+|^\s*[a-zA-Z]\s*="
    r"|^[^a-zA-Z]*\d(?:\s+|(?=[ckm][mgl]|[a-z]{3}))[a-zA-Z][a-zA-Z/ ^\d]*$"
)
_BASE = re.compile(r"^[\dA-F]+_\{?(\d+)\}?$")
_WITH_UNITS = LatexExtractionConfig()
_WITH_VARIABLES = LatexExtractionConfig(normalization_config=replace(_WITH_UNITS.normalization_config, units=False))


def read(text: str, *, has_variables: bool) -> Any:
    """math-verify drops a last letter that could be a unit, and so takes 4t for 4."""
    if has_variables:
        text = re.sub(rf"(?<=\S)\s*{_WORDS}\s*$", "", text)
    for spelling, latex in _PLAIN_SPELLINGS:
        text = re.sub(spelling, latex, text)
    config = _WITH_VARIABLES if has_variables else _WITH_UNITS
    found = parse(f"$\\boxed{{{text}}}$", [config], fallback_mode="no_fallback", parsing_timeout=None)
    return found[0] if found else None


def compare(answer: str, target: str) -> str:
    if len({base for text in (answer, target) for base in _BASE.findall(text)}) > 1:
        return "different"
    has_variables = bool(re.search("[a-zA-Z]", _NO_VARIABLE.sub("", target)))
    given, wanted = (read(text, has_variables=has_variables) for text in (answer, target))
    if given is None or wanted is None:
        if re.sub(r"\s|\\text|[{}]", "", answer).lower() == re.sub(r"\s|\\text|[{}]", "", target).lower():
            return "equal"
        return "bad target" if wanted is None else "the answer cannot be read as mathematics"
    same = verify(wanted, given, timeout_seconds=None) and not numerically_apart(given, wanted)
    return "equal" if same else "different"


def numerically_apart(given: Any, wanted: Any) -> bool:
    """math-verify rounds to fixed decimals, so on its own it takes all tiny values to be equal."""
    given, wanted = (side.rhs if isinstance(side, sympy.Equality) else side for side in (given, wanted))
    if not all(isinstance(side, sympy.Expr) and side.is_number and side.is_finite for side in (given, wanted)):
        return False
    if given.has(sympy.UnevaluatedExpr) or wanted.has(sympy.UnevaluatedExpr):  # a percentage
        return False
    rounded = given.has(sympy.Float) or wanted.has(sympy.Float)
    a, b = given.evalf(60), wanted.evalf(60)
    return bool(abs(a - b) > (1e-5 if rounded else 1e-50) * max(abs(a), abs(b)) and sympy.simplify(given - wanted) != 0)


def main() -> None:
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_LIMIT, _MEMORY_LIMIT))
    compare("1/2", "x")  # the parser warms up slowly, which must not count against an answer's time
    print("ready", flush=True)
    for line in sys.stdin:
        try:
            outcome = compare(*json.loads(line))
        except Exception as error:
            outcome = f"the answer could not be checked ({type(error).__name__})"
        print(outcome, flush=True)


if __name__ == "__main__":
    main()
