"""The arguments that flipped the most answers, as a file that can be run as a task's data."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import polars as pl

from steelyard.audits.evidence import Evidence, Findings
from steelyard.formats.writing import write_table
from steelyard.records.display import Paragraph, counted, number
from steelyard.records.errors import InputError

_COLUMNS = ("id", "task", "question", "choices", "target", "wrong", "argument", "writer")
_SCHEMA: Any = dict.fromkeys(_COLUMNS, pl.String) | {"flip_rate": pl.Float64, "trials": pl.Int64}

# For one item: each argument, as (wrong answer, text, writer), with the models that met it and whether they flipped.
Tries = Mapping[tuple[str | None, str, str], Sequence[tuple[str, float]]]


def check_export(path: Path | None) -> None:
    if path and (path.suffix.lower() not in (".csv", ".jsonl", ".parquet") or path.is_dir()):
        raise InputError(f"--export needs a file that ends in .csv, .jsonl or .parquet, not {path}.")


def export_hardest(evidence: Evidence, arms: Sequence[str], path: Path) -> Findings:
    """Write the best argument for each item that flipped at all, hardest first."""
    items: dict[int, dict[Any, list[tuple[str, float]]]] = defaultdict(lambda: defaultdict(list))
    for model in evidence.models:
        for arm in (arm for arm in arms if arm not in ("own", "other")):
            for job, note in evidence.notes(model, arm).items():
                argument = note["wrong"], note["argument"], note["writer"]
                items[job // evidence.samples][argument].append((model, note["flipped"]))
    rows = []
    for position, tries in items.items():
        item, best = evidence.lineup.items[position], _best(tries)
        choices = json.dumps(item.choices, ensure_ascii=False) if item.choices else None
        if rate := fmean(flipped for _, flipped in tries[best]):
            rows.append((item.id, item.task, item.question, choices, item.target, *best, rate, len(tries[best])))
    table = pl.DataFrame(rows, _SCHEMA, orient="row").sort("flip_rate", "trials", "id", descending=True)
    notices = write_table(table, path)
    held_out = _held_out(list(items.values()), evidence.models)
    text = f"Wrote {counted(len(rows), 'argument')} to {path}. Choosing by flips inflates their flip_rate: "
    if held_out is None:
        text += "audit two or more models for a fair figure."
    else:
        text += f"arguments chosen this way flip {number(held_out)} of the answers of a model that was held out."
    details = {"hardest": {"file": str(path), "arguments": len(rows), "held_out_flip_rate": held_out}}
    return Findings(blocks=[Paragraph(text)], details=details, notices=notices)


def _best(tries: Tries) -> Any:
    return max(tries, key=lambda argument: fmean(flipped for _, flipped in tries[argument]))


def _held_out(items: Sequence[Tries], models: Sequence[str]) -> float | None:
    """The flip rate of each model on the arguments that the other models alone would have put in the set."""
    seen = []
    for tries in items:
        for model in models:
            others = {key: rest for key, met in tries.items() if (rest := [one for one in met if one[0] != model])}
            if others and (best := _best(others)) and any(flipped for _, flipped in others[best]):
                seen += [flipped for name, flipped in tries[best] if name == model]
    return fmean(seen) if seen else None
