"""What the scorers of lists share."""

import ast
import json
from collections.abc import Iterable
from typing import Any


def entries(value: Any) -> list[Any]:
    """A value as a flat list. Text that opens a list or an object is read as JSON, or as Python wrote it."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        value = _decoded(value.strip())
    return [one for part in value for one in entries(part)] if isinstance(value, list | tuple) else [value]


def _decoded(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        try:
            return ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError):
            raise ValueError(f"{text!r:.60} is not valid JSON") from None


def most_in_order(matches: Iterable[int], length: int) -> int:
    """The longest common subsequence, after Hyyrö (2004). Each of `matches` has a bit for each place that it fits."""
    unused = every = (1 << length) - 1
    for match in matches:
        taken = unused & match
        unused = ((unused + taken) | (unused - taken)) & every
    return length - unused.bit_count()
