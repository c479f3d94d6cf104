"""One question over the same records, shown as a table, as a table with some columns in sentences, and as prose."""

import json
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any, Literal

from pydantic import Field

from steelyard.models.config import Whole
from steelyard.suites.generated import Generated, World
from steelyard.suites.generators.words import proper_names, shuffled
from steelyard.suites.suite import Row
from steelyard.tasks.generated import Knobs

Records = Sequence[Mapping[str, Any]]

_VALUES = {
    "region": ("north", "south", "east", "west"),
    "product": ("bicycles", "cameras", "lamps"),
    "shift": ("day", "evening", "night"),
}
# Each column's two wordings. The first also states a question's condition.
_PHRASES = {
    "region": ("is in the {}", "is based in the {}"),
    "product": ("sells {}", "deals in {}"),
    "shift": ("works the {} shift", "is on the {} shift"),
    "office": ("works at the {} office", "belongs to the {} office"),
    "sales": ("made {} sales", "closed {} sales"),
}


class TableKnobs(Knobs):
    """With `joins=1`, a person's region is that of their office, in a second table.

    `prose` is how many columns the `semi` view turns into sentences.
    """

    rows: Whole = Field(default=12, ge=6, le=2000)
    filters: Whole = Field(default=2, ge=1, le=3)
    joins: Whole = Field(default=0, ge=0, le=1)
    prose: Whole = Field(default=2, ge=1, le=3)
    question: Literal["all", "top", "total"] = "all"
    views: str = "table+semi+prose"


def _staff(rng: Random, knobs: TableKnobs, wanted: Mapping[str, str]) -> list[dict[str, Any]]:
    """The best sellers each fail one condition, so none can be ignored. At least two people meet them all."""
    sales = sorted(rng.sample(range(100, 100 + max(900, 2 * knobs.rows)), knobs.rows), reverse=True)
    staff: list[dict[str, Any]] = [
        {"name": name, **{column: rng.choice(values) for column, values in _VALUES.items()}, "sales": amount}
        for name, amount in zip(proper_names(rng, knobs.rows), sales, strict=True)
    ]
    for person, column in zip(staff, wanted, strict=False):
        person |= {**wanted, column: rng.choice([value for value in _VALUES[column] if value != wanted[column]])}
    for person in rng.sample(staff[len(wanted) :], 2):
        person |= wanted
    return shuffled(rng, staff)


def draw(rng: Random, knobs: TableKnobs) -> list[World]:
    drawn = rng.choice(("top", "total"))
    question = drawn if knobs.question == "all" else knobs.question
    wanted = {column: rng.choice(_VALUES[column]) for column in list(_VALUES)[: knobs.filters]}
    staff = _staff(rng, knobs, wanted)
    matches = [person for person in staff if wanted.items() <= person.items()]
    best = max(matches, key=lambda person: person["sales"])["name"]
    answer = best if question == "top" else str(sum(person["sales"] for person in matches))
    tables = {"staff": staff}
    if knobs.joins:
        regions = shuffled(rng, list(_VALUES["region"] * 2))
        offices = {f"{name}ford": region for name, region in zip(proper_names(rng, 8), regions, strict=True)}
        tables["offices"] = [{"office": office, "region": region} for office, region in offices.items()]
        for person in staff:
            own = person.pop("region")
            person["office"] = rng.choice([office for office, region in offices.items() if region == own])
    source = f"{' NATURAL JOIN '.join(tables)} WHERE " + " AND ".join(f"{c} = '{v}'" for c, v in wanted.items())
    sql = f"name FROM {source} ORDER BY sales DESC LIMIT 1" if question == "top" else f"sum(sales) FROM {source}"
    asked = {"question": question, "where": wanted, "sql": f"SELECT {sql}", "answer": answer, "prose": knobs.prose}
    return [{"tables": tables, **asked}]


def _sentences(rng: Random, record: Mapping[str, Any], columns: Sequence[str]) -> str:
    subject = record.get("name") or f"The {record['office']} office"
    phrases = [rng.choice(_PHRASES[column]).format(record[column]) for column in shuffled(rng, list(columns))]
    return f"{subject} {' and '.join(filter(None, [', '.join(phrases[:-1]), phrases[-1]]))}."


def _written(rng: Random, records: Records, view: str, prose: int) -> str:
    key, *columns = records[0]
    if view == "json":
        return "\n".join(map(json.dumps, records))
    if view == "prose":
        return " ".join(_sentences(rng, record, columns) for record in records)
    if view == "semi":
        worded = rng.sample(columns, min(prose, len(columns)))
        kept = [key, *(column for column in columns if column not in worded)]
        records = [{**{name: one[name] for name in kept}, "notes": _sentences(rng, one, worded)} for one in records]
    lines = [list(records[0]), *([str(cell) for cell in record.values()] for record in records)]
    if view == "csv":
        return "\n".join(map(",".join, lines))
    lines.insert(1, ["---"] * len(lines[0]))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def show(world: World, view: str, rng: Random) -> Row:
    tables, top = world["tables"], world["question"] == "top"
    parts = [f"{name.title()}:\n{_written(rng, records, view, world['prose'])}" for name, records in tables.items()]
    if len(tables) > 1:
        parts.append("A person is in the region of their office.")
    who = " and ".join(_PHRASES[column][0].format(value) for column, value in world["where"].items())
    question = "Which of them made the most sales?" if top else "How many sales did they make in all?"
    ending = f'End with a line "Answer: <{"name" if top else "number"}>".'
    return {
        "prompt": "\n\n".join([*parts, f"Consider everyone who {who}. {question} {ending}"]),
        "target": world["answer"],
        "candidates": [person["name"] for person in tables["staff"]] if top else [],
        "question": world["question"],
    }


SUITE = Generated(
    summary="The same records as a table, semi-structured and as prose",
    source="RePairTQA",
    knobs=TableKnobs,
    draw=draw,
    show=show,
    views=("table", "semi", "prose", "csv", "json"),
    scorers=["steelyard.suites.generators.answers:value"],
    example_reply="Answer: {}",
    sweep="rows=6,12,24,48,96",
)
