"""Find a table in a prompt, and write it in other forms that keep every cell."""

import csv
import io
import json
import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from steelyard.records.items import Item

Rows = Sequence[Sequence[str]]

_RULE = re.compile(r"[ |:-]*-[ |:-]*")
_CELL_EDGE = re.compile(r"(?<!\\)\|")


@dataclass(frozen=True)
class PromptTable:
    """A table's `text` as the prompt has it, and its rows, header first."""

    text: str
    rows: Rows


def find_table(item: Item) -> PromptTable | None:
    """The first Markdown table in the question, or the CSV in a `table` column that the question holds."""
    lines = item.question.split("\n")
    for index, line in enumerate(lines[1:], 1):
        if "|" in line and "|" in lines[index - 1] and _RULE.fullmatch(line):
            end = next((place for place in range(index, len(lines)) if "|" not in lines[place]), len(lines))
            rows = [_cells(row) for row in (lines[index - 1], *lines[index + 1 : end])]
            return _table_if_regular("\n".join(lines[index - 1 : end]), rows)
    text = item.fields.get("table")
    if not isinstance(text, str) or not text.strip() or text.strip() not in item.question:
        return None
    try:
        return _table_if_regular(text.strip(), list(csv.reader(io.StringIO(text.strip()))))
    except csv.Error:
        return None


def as_markdown(rows: Rows) -> str:
    header, *body = ([cell.replace("|", "\\|").replace("\n", "<br>") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body))


def as_csv(rows: Rows) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().rstrip("\n")


def as_json(rows: Rows) -> str:
    records = (json.dumps(dict(zip(rows[0], row, strict=True)), ensure_ascii=False) for row in rows[1:])
    return "[\n" + ",\n".join(records) + "\n]"


def as_prose(rows: Rows) -> str:
    """The first half of the columns stays; the others are folded into one column of sentences."""
    header, kept = rows[0], (len(rows[0]) + 1) // 2

    def folded(row: Sequence[str]) -> str:
        return " ".join(f"Its {name} is {cell}." for name, cell in zip(header[kept:], row[kept:], strict=True))

    return as_markdown([[*header[:kept], "description"], *([*row[:kept], folded(row)] for row in rows[1:])])


FORMS: dict[str, Callable[[Rows], str]] = {"Markdown": as_markdown, "CSV": as_csv, "JSON": as_json, "prose": as_prose}


def table_task(seed: int) -> dict[str, Any]:
    """Generated questions on small tables of stock."""
    rng, rows = random.Random(seed), []
    goods = ["bolts", "nuts", "hinges", "brackets", "washers", "rivets", "springs", "clamps", "hooks", "dowels"]
    for number in range(100):
        columns, names = ("aisle", "stock", "ordered"), rng.sample(goods, 6)
        values = [[rng.randint(1, 99) for _ in columns] for _ in names]
        body = [(name, *map(str, row)) for name, row in zip(names, values, strict=True)]
        table = as_markdown([("part", *columns), *body])
        (a, b), column = rng.sample(range(len(names)), 2), rng.randrange(len(columns))
        question, answer = f"What is the {columns[column]} figure for {names[a]}?", values[a][column]
        if number % 2:
            question = f"What is the sum of the {columns[column]} figures for {names[a]} and {names[b]}?"
            answer += values[b][column]
        rows.append({"question": f"{table}\n\n{question} Answer with a number.", "answer": answer})
    return {"data": rows, "prompt": "{{ question }}", "target": "{{ answer }}", "scorer": "number"}


def _cells(line: str) -> list[str]:
    inner = re.sub(r"^\||(?<!\\)\|$", "", line.strip())
    return [cell.strip().replace("\\|", "|") for cell in _CELL_EDGE.split(inner)]


def _table_if_regular(text: str, rows: Rows) -> PromptTable | None:
    """Only a rectangle with distinct headings can be written in every form."""
    width = len(set(rows[0]))
    return PromptTable(text, rows) if len(rows) > 1 and width > 1 and all(len(row) == width for row in rows) else None
