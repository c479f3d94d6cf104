"""Read the extra columns that the estimators take, and pair them with each model's items."""

import polars as pl

from steelyard.analysis.matrix import ScoreMatrix
from steelyard.analysis.scores import Scores, load_scores
from steelyard.analysis.sources import Source
from steelyard.formats.numbers import read_numbers
from steelyard.formats.sheet import Sheet
from steelyard.records.errors import InputError
from steelyard.records.source_options import SourceOptions


def load_sampled_scores(source: Source, options: SourceOptions) -> Scores:
    scores = load_scores(source, options)
    if scores.raced:
        raise InputError("These scores come from a race, so they are not a random sample. `run` completes the table.")
    return scores


def read_finite_numbers(table: pl.DataFrame, column: str) -> pl.Series:
    """A column that must hold a finite number in every row."""
    cells = table[column]
    values = (cells.str.strip_chars() if cells.dtype == pl.String else cells).cast(pl.Float64, strict=False)
    refuse_any(table, ~values.is_finite().fill_null(False), column, "a finite number")
    return values


def read_signal(table: pl.DataFrame, column: str) -> pl.Series:
    """A column read as scores are, so true and false count as 1 and 0. Blanks are null."""
    return read_numbers(_ItemRows(table, f"The column {column!r}"), column, label="signal")


class _ItemRows(Sheet):
    """Loaded rows have no line numbers, so an error names the model and item."""

    def place(self, index: int) -> str:
        return f"{self.name}, {self.frame['model'][index]} on item {self.frame['item'][index]}"


def refuse_any(table: pl.DataFrame, wrong: pl.Series, column: str, wanted: str) -> None:
    if wrong.any():
        row = table.filter(wrong).row(0, named=True)
        found = "nothing" if row[column] in (None, "") else repr(row[column])[:60]
        raise InputError(f"The column {column!r} needs {wanted}; {row['model']} has {found} on item {row['item']}.")


def split_by_model(scores: Scores) -> dict[str, pl.DataFrame]:
    """Each model's rows, with its items numbered in `__unit` and their clusters, if any, in `__cluster`."""
    matrix = ScoreMatrix.of(scores)
    items = matrix.items.with_row_index("__unit")
    if matrix.design.clusters is not None:
        items = items.with_columns(__cluster=matrix.design.clusters)
    table = scores.table.join(items, on=["task", "item"], maintain_order="left")
    return {key[0]: rows for key, rows in sorted(table.partition_by("model", as_dict=True).items())}
