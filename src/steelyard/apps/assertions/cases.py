"""Read a case's assertions, finding every mistake that can be found before a call."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from steelyard.apps.assertions import code, graded, plain
from steelyard.apps.assertions.delegated import OWN_KEYS, delegate
from steelyard.apps.assertions.model import TEST, Assertion, Subject, Test, Verdict
from steelyard.apps.assertions.nunjucks import environment_names, render
from steelyard.apps.assertions.scripted import run_code
from steelyard.apps.assertions.short_form import read_short_form
from steelyard.apps.assertions.values import FILE, SPACES, as_json, is_number, parse_json, read_value
from steelyard.records.errors import InputError, ScoringError, suggest
from steelyard.records.items import Item
from steelyard.records.jsonio import digest
from steelyard.records.options import as_list
from steelyard.tasks.rendering import read_turns
from steelyard.tasks.scoring import SCORERS

TYPES = {**plain.TYPES, **graded.TYPES, "python": run_code, "javascript": run_code}
_KEYS = (*OWN_KEYS, "config", "provider", "model", "rubricPrompt", "factuality", "contextTransform")
# promptfoo accepts `not-` on these, and ignores it.
_NOT_INVERTED = re.compile(r"assert-set|.*factuality|model-graded.*|answer-relevance|context-.*|is-valid-.*")
_MOST_KEPT = 5000
_READ: dict[tuple[Any, ...], tuple[Any, "Case"]] = {}


@dataclass(frozen=True)
class Case:
    """`assertions` pairs each with its turn, or with None for the last reply."""

    assertions: list[tuple[int | None, Assertion]]
    threshold: float | None
    transform: code.Code | None
    scoring: code.Code | None

    def __iter__(self) -> Iterator[Assertion]:
        return _with_members(one for _, one in self.assertions)


def _with_members(assertions: Iterable[Assertion]) -> Iterator[Assertion]:
    for one in assertions:
        yield from (one, *_with_members(one.members))


def variables(item: Item) -> Mapping[str, Any]:
    return dict(item.fields[TEST]["vars"] if TEST in item.fields else item.fields)


def read_case(item: Item, options: Mapping[str, Any], folder: Path) -> Case:
    """A run asks several times for each case, so it is kept until a task is next loaded."""
    given = item.fields, item.targets, options.get("all")
    if (key := (*map(id, given), str(options.get("threshold")), folder)) not in _READ:
        if len(_READ) >= _MOST_KEPT:
            forget_cases()
        _READ[key] = given, _read_case(item, options, folder)  # holding them keeps their ids taken
    return _READ[key][1]


def forget_cases() -> None:
    _READ.clear()


def _read_case(item: Item, options: Mapping[str, Any], folder: Path) -> Case:
    fields, test = item.fields, item.fields.get(TEST, {})
    try:
        listed = [(None, options.get("all")), (None, fields.get("assert"))]
        turns = () if test else read_turns(fields, "turns")
        written = [*listed, *((at, turn.get("assert")) for at, turn in enumerate(turns))]
        limit = next(
            (one for one in (fields.get("threshold"), options.get("threshold")) if one not in (None, "")), None
        )
        return Case(
            [(turn, _read(spec, item, folder)) for turn, cell in written for spec in _specs(cell)],
            None if limit is None else _number(limit, "threshold"),
            code.transform(test["transform"], folder) if test.get("transform") else None,
            code.from_file(source, folder, "func") if (source := test.get("assertScoringFunction")) else None,
        )
    except InputError as error:
        described = f" ({fields['description']!s:.50})" if fields.get("description") else ""
        raise InputError(f"item {item.id}{described}: {error}") from None


def case_version(item: Item, options: Mapping[str, Any], folder: Path) -> str:
    """A hash of what decides this case's verdict: its assertions, the files that they name, and its thresholds.

    It is the same on every machine. It covers neither the prompt's template nor values from the environment.
    """

    def describe(one: Assertion) -> Any:
        spec = {
            key: value for key, value in one.spec.items() if key not in ("value", "metric", "description", "assert")
        }
        return [spec, one.versions, [describe(member) for member in one.members]]

    case = read_case(item, options, Path(folder))
    described = [(turn, describe(one)) for turn, one in case.assertions]
    scripts = [one and one.version for one in (case.transform, case.scoring)]
    return digest([described, case.threshold, scripts]).hex()[:16]


def _specs(cell: Any) -> list[Any]:
    """A CSV file holds them as JSON, or one in the short form."""
    if isinstance(cell, str) and re.match(r"""\s*(\[\s*[{"\]]|\{\s*["']?type\b)""", cell):
        try:
            cell = parse_json(cell)
        except ValueError as error:
            raise InputError(f"`assert` starts as JSON, but is not valid: {error}.") from None
    specs = [spec for spec in as_list(cell) if spec == spec and str(spec).strip()]
    return [read_short_form(spec, TYPES, own=True) if isinstance(spec, str) else spec for spec in specs]


def _number(value: Any, key: str) -> float:
    if not is_number(value) and not (isinstance(value, str) and re.fullmatch(r" *-?(\d+\.?\d*|\.\d+) *", value)):
        raise InputError(f"`{key}` must be a number, not {value!r:.40}.")
    return float(value)


def _read(spec: Any, item: Item, folder: Path) -> Assertion:
    if not isinstance(spec, Mapping) or not isinstance(spec.get("type"), str):
        raise InputError(f"an assertion needs a `type`, as in {{type: contains, value: Paris}}, unlike {spec!r:.60}.")
    spec = {key: value for key, value in spec.items() if value is not None or key == "value"}
    kind = spec["type"].removeprefix("not-")
    one = Assertion(spec, kind, kind != spec["type"], folder, label=spec["type"])
    try:
        spec |= {key: _number(spec[key], key) for key in ("threshold", "weight") if key in spec}
        _complete(one, item)
    except InputError as error:
        raise InputError(f"the assertion {spec['type']}: {str(error).removeprefix(': ')}") from None
    return one


def _complete(one: Assertion, item: Item) -> None:
    spec, kind, values = one.spec, one.kind, variables(item)
    is_known = kind in TYPES and (kind != "similar" or "provider" in spec)
    if not (is_known or kind == "assert-set") and (kind == "assert" or not (kind in SCORERS or ":" in kind)):
        known = [f"{'not-' * one.inverse}{name}" for name in (*TYPES, *SCORERS.names())]
        raise InputError(f"there is no such type or scorer. {suggest(spec['type'], known)}")
    allowed = ("type", "assert", "threshold", "weight", "metric", "description") if kind == "assert-set" else _KEYS
    for key in sorted(spec.keys() - allowed, key=str) if is_known or kind == "assert-set" else ():
        raise InputError(f"unknown key {key!r}. {suggest(str(key), allowed)}")
    if one.inverse and _NOT_INVERTED.fullmatch(kind):
        raise InputError("this type cannot take `not-`.")
    one.metric = render(str(spec.get("metric", "")), values)
    if one.metric in ("pass", "score") or spec.get("weight", 1) < 0:
        raise InputError("its `weight` may not be negative, nor its `metric` be pass or score.")
    if kind == "assert-set":
        one.members = [_read(inner, item, one.folder) for inner in _specs(spec.get("assert"))]
        if not one.members:
            raise InputError("it needs a list under `assert`.")
        return
    one.transform = one.uses(code.transform(spec["transform"], one.folder)) if "transform" in spec else None
    value = spec.get("value")
    if isinstance(value, str | list):
        filled = [_fill(entry, one, values) for entry in as_list(value)]
        one.value = filled if isinstance(value, list) else filled[0]
    else:
        one.value = value
    if isinstance(value, str) and "{{" in value and one.value == "" and TEST not in item.fields:
        raise InputError(f"its `value`, {value!r:.60}, is empty for this case. Is the column's name right?")
    shown = value if environment_names(str(value)) else one.value  # a key must not reach a reason
    one.versions.append(as_json(shown).replace("\\r\\n", "\\n"))
    one.label += f" {_short(as_json(shown))}" * (shown is not None) + f" in {spec.get('field')}" * ("field" in spec)
    if not is_known:
        one.test = delegate(one, item)
    elif code.is_script(value) and TYPES[kind] is not run_code:
        one.test = _with_computed_value(one)
    else:
        one.test = TYPES[kind](one)


def _short(text: str) -> str:
    return text if len(text) <= 100 else f"{text[:97]}..."


def _fill(entry: Any, one: Assertion, values: Mapping[str, Any]) -> Any:
    if not isinstance(entry, str) or code.is_script(entry):
        return entry
    if not entry.startswith(FILE):
        return render(entry, values, stored=one.kind not in plain.TYPES)
    value = read_value(one.folder / entry.removeprefix(FILE))
    return value.strip(SPACES) if isinstance(value, str) else value


def _with_computed_value(one: Assertion) -> Test:
    """A script gives the value, so that it can be checked only after the call."""
    script = one.uses(code.from_file(one.value, one.folder, "get_assert"))
    if one.kind in graded.TYPES:
        TYPES[one.kind](one)

    async def test(subject: Subject) -> Verdict:
        value = await script.run(subject.output, subject.context(config=one.spec.get("config")))
        try:
            made = TYPES[one.kind](replace(one, value=value, models=[], versions=[]))
        except InputError as error:
            raise ScoringError(f"{one.label}: {error}") from None
        return await decide(made, subject)

    return test


async def decide(test: Test, subject: Subject) -> Verdict:
    found = test(subject)
    return Verdict(found, found) if isinstance(found, bool) else found if isinstance(found, Verdict) else await found
