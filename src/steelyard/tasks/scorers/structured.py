"""Score a reply by the JSON value in it."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from steelyard.records.episodes import Episode, Score
from steelyard.records.errors import InputError
from steelyard.records.items import Item
from steelyard.records.options import as_list
from steelyard.tasks.scorers.answer_text import before_run_on
from steelyard.tasks.scorers.doubts import score_with_doubt, unparsed
from steelyard.tasks.scoring import Declaration

_FENCED = re.compile(r"```(?:json)?[ \t]*\n?(.*?)```", re.S | re.I)
_PIECE = re.compile(r'"(?:[^"\\\n]|\\.){0,100000}+"|[\[\]{}]')
_NOTHING = object()


def _check(items: Sequence[Item], options: Mapping[str, Any]) -> None:
    for item in items:
        if any(_parsed(target) is _NOTHING for target in item.targets):
            raise InputError(f"the target of item {item.id} is not valid JSON.")
        for wanted in map(_parsed, item.targets if (fields := options.get("fields")) else ()):
            if not (isinstance(wanted, dict) and wanted and (fields is True or wanted.keys() >= {*as_list(fields)})):
                raise InputError(f"the target of item {item.id} is not an object with the `fields` to compare.")


def json_value(episode: Episode, *, extra_keys: bool = False, fields: bool | Sequence[str] = False) -> Score:
    """Give 1 if the reply's last JSON value equals a target; with no target, if there is one at all.

    The order of keys never matters. With `extra_keys`, objects may hold keys that the target lacks.
    With `fields`, give the share of the target's fields that match: of all, or of those listed.
    """
    targets = episode.item.targets

    def rate(text: str) -> Score:
        found = last_json(text)
        if found is None:
            return unparsed(text, "the reply holds no valid JSON")
        if fields:
            shares = (_share(found, _parsed(target), fields, extra_keys) for target in targets)
            return max(shares, key=lambda share: share.value or 0)
        right = not targets or any(same_json(_parsed(found), _parsed(target), extra_keys) for target in targets)
        return Score(float(right), answer=found[:2000])

    return score_with_doubt(before_run_on(episode.text, episode.item, last_json), rate)


json_value.declaration = Declaration((0, 1), metric="accuracy", check=_check, graded_by="fields")  # type: ignore[attr-defined]


def _share(found: str, wanted: dict[str, Any], fields: bool | Sequence[str], extra_keys: bool) -> Score:
    given, names = (
        value if isinstance(value := _parsed(found), dict) else {},
        wanted if fields is True else as_list(fields),
    )
    wrong = [name for name in names if not same_json(given.get(name, _NOTHING), wanted[name], extra_keys)]
    reason = f"wrong or absent: {', '.join(wrong)}" if wrong else None
    return Score((len(names) - len(wrong)) / len(names), answer=found[:2000], reason=reason)


def last_json(text: str) -> str | None:
    """The text of the last whole JSON value, preferring a code fence. A part of a broken value does not count."""
    for candidate in (text, *reversed(_FENCED.findall(text))):
        if _parsed(candidate) is not _NOTHING:
            return candidate.strip()
    depth = start = 0
    values = []
    for piece in _PIECE.finditer(text):
        if piece[0] in ("{", "["):
            start, depth = start if depth else piece.start(), depth + 1
        elif piece[0] in ("}", "]") and depth:
            depth -= 1
            if depth == 0 and _parsed(value := text[start : piece.end()]) is not _NOTHING:
                values.append(value)
    # "[1]" in prose is more often a citation than the answer.
    return next(
        (value for value in reversed(values) if not re.fullmatch(r"\[\d+]", value)), values[-1] if values else None
    )


def _parsed(text: str) -> Any:
    try:
        return json.loads(text, parse_constant=int)  # int() refuses NaN and Infinity, which are not JSON
    except (ValueError, RecursionError):
        return _NOTHING


def same_json(given: Any, wanted: Any, extra_keys: bool) -> bool:
    if isinstance(given, dict) and isinstance(wanted, dict):
        keys_fit = given.keys() >= wanted.keys() if extra_keys else given.keys() == wanted.keys()
        return keys_fit and all(same_json(given[key], value, extra_keys) for key, value in wanted.items())
    if isinstance(given, list) and isinstance(wanted, list):
        return len(given) == len(wanted) and all(
            same_json(a, b, extra_keys) for a, b in zip(given, wanted, strict=True)
        )
    return bool(given == wanted) and isinstance(given, bool) == isinstance(wanted, bool)
