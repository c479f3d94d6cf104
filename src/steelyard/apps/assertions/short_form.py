"""An assertion in one cell: `type: value`, `type(threshold): value`, or text to equal."""

import re
from collections.abc import Container
from typing import Any

from steelyard.apps.assertions.code import is_script
from steelyard.apps.assertions.plain import split_commas

_FORM = re.compile(r"(not-)?([a-z][a-z0-9_-]*)(?:\((\d+(?:\.\d+)?)\))?(?::(.*))?", re.S)
_OTHER_NAMES = {"fn": "javascript", "eval": "javascript", "grade": "llm-rubric"}
_LEVELLED = re.compile(r"answer-relevance|context-.*|cost|latency|levenshtein|rouge-n|similar")


def read_short_form(text: str, types: Container[str], *, own: bool) -> dict[str, Any]:
    """In our `own` tasks, any word before a colon is taken for a type, so that a misspelt one is refused."""
    found = _FORM.fullmatch(text := text.strip())
    if is_script(text):
        return {"type": "python" if ".py" in text else "javascript", "value": text}
    kind = found and (_OTHER_NAMES.get(found[2], found[2]) if found[4] is not None else found[2])
    if not (found and kind and (kind in types or (own and (found[4] or "")[:1] == " "))):
        return {"type": "equals", "value": text}
    spec: dict[str, Any] = {"type": (found[1] or "") + kind}
    if found[4] is not None:
        spec["value"] = split_commas(found[4]) if re.fullmatch("i?contains-a..", kind) else found[4].strip()
    if found[3] and (own or _LEVELLED.fullmatch(kind)):
        spec["threshold"] = float(found[3])
    elif _LEVELLED.fullmatch(kind) and not own:
        spec["threshold"] = 0.8 if kind == "similar" else 0.75
    return spec
