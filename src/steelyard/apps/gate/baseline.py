"""The accepted draws of each case, in a file that is meant to be committed."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import polars as pl

from steelyard.apps.gate.rules import Tally
from steelyard.formats.reading import read_table
from steelyard.formats.writing import write_table
from steelyard.records.errors import InputError
from steelyard.records.source_options import SourceOptions

_COLUMNS = ("model", "task", "item", "sample", "metric", "score", "case_hash", "description")


class CaseKey(NamedTuple):
    model: str
    task: str
    item: str


@dataclass(frozen=True)
class Accepted:
    tally: Tally
    case_hash: str
    description: str | None = None


def write_baseline(path: Path, cases: Mapping[CaseKey, Accepted]) -> None:
    """A row for each draw. Passes come first, so that the file changes only where a case's count does."""
    rows = [
        (*key, draw, "pass", int(draw < case.tally.passes), case.case_hash, None if draw else case.description)
        for key, case in sorted(cases.items())
        for draw in range(case.tally.draws)
    ]
    table = pl.DataFrame(rows, _COLUMNS, orient="row", infer_schema_length=None)
    write_table(table if table["description"].count() else table.drop("description"), path)


def read_baseline(path: Path) -> dict[CaseKey, Accepted]:
    if not path.is_file():
        raise InputError(f"There is no baseline {path}. To make it, run the same command once with --accept.")
    if re.search(rb"^<{7} ", path.read_bytes(), re.M):
        raise InputError(f"{path} holds an unresolved merge. Take either side, and write it again with --accept.")
    table = read_table(path, "scores", SourceOptions()).table
    if "case_hash" not in table.columns or "task" not in table.columns:
        raise InputError(f"{path} is not a baseline that --accept wrote: it has no column case_hash.")
    usable = pl.all_horizontal(pl.col(*CaseKey._fields, "case_hash").is_not_null(), pl.col("score").is_in([0.0, 1.0]))
    torn = pl.col("case_hash").n_unique().over(CaseKey._fields) > 1
    for item in table.filter(~usable.fill_null(False) | torn)["item"]:
        raise InputError(f"{path}: the rows of {item} are damaged, perhaps by a merge. Write it again with --accept.")
    described = pl.col("description").cast(pl.String).max() if "description" in table.columns else pl.lit(None)
    counts = table.group_by(*CaseKey._fields, "case_hash").agg(pl.col("score").sum(), pl.len(), described)
    return {
        CaseKey(*key): Accepted(Tally(int(passes), draws), str(hashed), description)
        for *key, hashed, passes, draws, description in counts.rows()
    }
