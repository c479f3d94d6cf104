"""The types `python` and `javascript`."""

import math
import re
from contextlib import suppress
from typing import Any

from steelyard.apps.assertions import code
from steelyard.apps.assertions.model import Assertion, Subject, Test, Verdict
from steelyard.apps.assertions.node import CodeError
from steelyard.apps.assertions.values import FILE, is_number, parse_json

_QUOTED = r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`(?:\\.|[^`\\])*`|[^"'`])"""


def _body(source: str) -> str:
    """One line is an expression, which may follow declarations."""
    if "\n" in (source := source.rstrip()):
        return source
    source = source.strip().rstrip(";")
    if not re.match(r"(const|let|var)\s", source):
        return f"return {source}"
    found = re.match(f"{_QUOTED}*;", source)
    return f"{found[0]} return {source[found.end() :]}" if found else source


def run_code(one: Assertion) -> Test:
    source, is_python = one.text(), one.kind == "python"
    if source.startswith(FILE):
        script = one.uses(code.from_file(source, one.folder, "get_assert"))
    else:
        script = code.python(source) if is_python else code.javascript(_body(source), "output", "context")
    limit = one.spec.get("threshold")

    async def test(subject: Subject) -> Verdict:
        try:
            result = await script.run(subject.output, subject.context(config=one.spec.get("config")))
        except CodeError as error:
            return Verdict(False, 0, f"it threw {error}")
        result = _from_python(result) if is_python else result
        if isinstance(result, bool):
            return Verdict(result != one.inverse, result != one.inverse)
        if isinstance(result, int | float):
            passed = result > 0 if limit is None else result >= limit
            return Verdict(passed != one.inverse, result if math.isfinite(result) else 0, f"it gave {result:g}")
        if not is_grade(result):
            return Verdict(False, 0, f"it gave {result!r:.60}, not true, false, a number or {{pass, score, reason}}")
        passed = result["pass"] and not (is_python and limit is not None and result["score"] < limit)
        named = result.get("namedScores") or (is_python and result.get("named_scores")) or {}
        named = {name: (value, 1) for name, value in dict(named).items() if is_number(value)}
        return Verdict(passed != one.inverse, result["score"], result["reason"], named)

    return test


def is_grade(result: Any) -> bool:
    parts = [result.get(key) for key in ("pass", "score", "reason")] if isinstance(result, dict) else [None] * 3
    return isinstance(parts[0], bool) and is_number(parts[1]) and isinstance(parts[2], str)


def _from_python(result: Any) -> Any:
    """Python may give its answer as text."""
    if isinstance(result, str):
        with suppress(ValueError):
            result = parse_json(result.lower() if result.lower() in ("true", "false") else result)
    if isinstance(result, str) and (number := re.match(r"\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", result, re.I)):
        return float(number[0])
    return {"pass": result.get("pass_"), **result} if isinstance(result, dict) else result
