"""Regular expressions in JavaScript's dialect. The common part is put into Python's, and node runs the rest."""

import re
from collections.abc import Callable
from functools import lru_cache

from steelyard.apps.assertions.node import NODE, CodeError
from steelyard.apps.assertions.values import SPACES, as_units
from steelyard.records.errors import InputError

_ESCAPE = r"\\(?:[dwtnrfv]|x[0-9a-fA-F]{2}|u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|[^\w])"
_MEMBER = rf"{_ESCAPE}|\\[DWs]|[^\\\]]"
_PART = re.compile(
    rf"(?P<set>\[(?!\^?\])\^?(?:{_MEMBER})+\])|(?P<named>\(\?<[A-Za-z_]\w*>)|(?P<repeat>(?:[*+?]|\{{[0-9]+,?[0-9]*\}})\??)"
    rf"|\(\?<?[=!]|\(\?:|\((?!\?)|{_ESCAPE}|\\[DWsSb]|[^\\\[(]",
    re.ASCII,
)
_CHANGED = {".": "[^\n\r\u2028\u2029]", "$": r"\Z", r"\s": f"[{SPACES}]", r"\S": f"[^{SPACES}]", "{": r"\{"}
_IN_A_SET = {r"\s": rf"\t{SPACES}\t", "[": r"\[", "&": r"\&", "|": r"\|", "~": r"\~"}
_CODE = {"names": ["pattern", "flags", "text"], "body": "return new RegExp(pattern, flags).test(text)"}


@lru_cache(maxsize=4096)
def searcher(pattern: str, flags: str = "") -> Callable[[str], bool]:
    """A function that says if the pattern is found. The flag `u` matches by character, as JSON schemas do."""
    prepare: Callable[[str], str] = str if flags else as_units
    try:
        compiled = re.compile(_translate(prepare(pattern)), re.ASCII)
        return lambda text: compiled.search(prepare(text)) is not None
    except (re.error, OverflowError) as error:
        cause = error
    try:
        NODE.ask(_CODE, [pattern, flags, ""])
    except CodeError as error:
        raise InputError(
            f"not a regular expression in JavaScript's dialect ({str(error).rpartition(': ')[2]})."
        ) from None
    except InputError as error:
        raise InputError(f"the regular expression is wrong or unusual ({cause}). {error}") from None
    return lambda text: bool(NODE.ask(_CODE, [pattern, flags, text]))


def _translate(pattern: str) -> str:
    parts, at, repeated = [], 0, False
    while at < len(pattern):
        part = _PART.match(pattern, at)
        if not part or (part["repeat"] and repeated) or re.search(r"-\\s|\\s-(?!\]$)|--", part[0]):
            raise re.error(f"at {pattern[at : at + 4]!r}")
        if part["set"]:
            parts.append("[" + re.sub(_MEMBER, lambda one: _IN_A_SET.get(one[0], one[0]), part[0][1:-1]) + "]")
        else:
            parts.append("(?:" if part["named"] else _CHANGED.get(part[0], part[0]))
        # Python would also repeat a repeat or a look behind.
        at, repeated = part.end(), bool(part["repeat"] or (part[0] == ")" and re.search(r"\(\?<[=!]", pattern)))
    return "".join(parts)
