"""Prepare the inputs of a benchmark analysis: usable scores, and other columns aligned with their matrix."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median_low
from typing import Any

import numpy as np
import polars as pl

from steelyard.analysis.matrix import ScoreMatrix
from steelyard.analysis.scores import Scores, load_scores
from steelyard.analysis.sources import Source, resolve_column
from steelyard.records.display import counted
from steelyard.records.errors import InputError, listing
from steelyard.records.options import build, check_at_least
from steelyard.records.results import Notice
from steelyard.records.source_options import SourceOptions
from steelyard.stats.adjustment import adjusted_means
from steelyard.stats.means import Bounds, Floats

ITEM_KEY = ("task", "item")


def load_usable_scores(
    source: Source, options: Mapping[str, Any], *, names: Sequence[str] = (), texts: bool = False
) -> Scores:
    return drop_unscored(load_scores(source, build(SourceOptions, options), names=names, texts=texts))


def drop_unscored(scores: Scores) -> Scores:
    """Refuse raced scores, and drop the models and items that have no score at all."""
    if scores.raced:
        raise InputError("These scores come from a race, which stops models early. `run` completes the table.")
    table = scores.table
    if not table["score"].has_nulls():
        return scores
    if table["score"].null_count() == len(table):
        raise InputError("No item has a score, so there is nothing to analyse.")
    scored = pl.col("score").is_not_null().any()
    kept = table.filter(scored.over("model") & scored.over(ITEM_KEY))
    if len(kept) == len(table):
        return scores
    message = f"Left out {counted(len(table) - len(kept), 'row')} of models or items that have no score at all."
    return replace(scores, table=kept, notices=(*scores.notices, Notice("never_scored", message)))


def drop_sparse_models(scores: Scores) -> Scores:
    """Drop the models that have a score on under half as many items as the median model."""
    table = scores.table
    counts = dict(table.drop_nulls("score").group_by("model").agg(pl.struct(ITEM_KEY).n_unique()).rows())
    usual = median_low(counts.values())
    thin = {model: counts.get(model, 0) for model in table["model"].unique().sort() if counts.get(model, 0) < usual / 2}
    if not thin:
        return scores
    names = listing(f"{model} ({count:,})" for model, count in thin.items())
    notice = Notice("set_aside", f"Set aside for having under half of the usual {usual:,} items: {names}.")
    kept = table.filter(~pl.col("model").is_in(list(thin))).filter(pl.col("score").is_not_null().any().over(ITEM_KEY))
    return replace(scores, table=kept, notices=(*scores.notices, notice))


def model_means(matrix: ScoreMatrix) -> Floats:
    """The means that `rank` orders by, which allow for the items that a model lacks."""
    values = matrix.values
    return adjusted_means(values, matrix.weights) if np.isnan(values).any() else values @ matrix.weights


def order_models(matrix: ScoreMatrix) -> list[int]:
    """The rows in the order that `rank` gives."""
    means = model_means(matrix)
    return sorted(range(len(means)), key=lambda row: float(f"{-matrix.sign * means[row]:.12g}"))


def to_unit_scale(matrix: ScoreMatrix, purpose: str) -> Floats:
    """Rescale the scores so that 0 is the worst possible and 1 is the best."""
    if matrix.bounds is None:
        raise InputError(f"{purpose} needs the scores' scale. Declare it with --bounds LOW HIGH.")
    low, high = matrix.bounds
    return (high - matrix.values if matrix.lower_is_better else matrix.values - low) / (high - low)


def right_or_wrong(scores: Scores) -> bool:
    return scores.bounds is not None and bool(scores.table["score"].drop_nulls().is_in(scores.bounds).all())


def numeric_column(table: pl.DataFrame, name: str, flag: str, within: Bounds = (-np.inf, np.inf)) -> pl.Series:
    """A column as finite numbers `within` a range. Blanks are null."""
    column = table[resolve_column(table, name, flag)]
    text = column.cast(pl.String).str.strip_chars().replace("", None) if not column.dtype.is_numeric() else column
    values = text.cast(pl.Float64, strict=False)
    fit = (values.is_finite() & values.is_between(*within)).fill_null(False) | values.is_nan().fill_null(False)
    if (wrong := text.is_not_null() & ~fit).any():
        row = wrong.arg_true()[0]
        place = f"Item {table['item'][row]}" if "item" in table.columns else f"Row {row + 1}"
        span = f" from {within[0]:g}" + (f" to {within[1]:g}" if within[1] < np.inf else " up")
        raise InputError(
            f"{place}: the {column.name} {column[row]!r} is not a finite number{span if within[0] > -np.inf else ''}."
        )
    return values.fill_nan(None)


def item_column_values(table: pl.DataFrame, values: pl.Series, matrix: ScoreMatrix) -> pl.Series:
    """A column that describes items, in the matrix's order. It is null for an item with no value."""
    known = table.select(ITEM_KEY).with_columns(value=values).drop_nulls().unique(maintain_order=True)
    if not (torn := known.filter(pl.struct(ITEM_KEY).is_duplicated()).sort(ITEM_KEY)).is_empty():
        raise InputError(
            f"Item {torn['item'][0]} has both {torn['value'][0]!r} and {torn['value'][1]!r} in the column "
            f"{values.name!r}, which must hold one value for each item."
        )
    return matrix.items.join(known, on=ITEM_KEY, how="left", maintain_order="left")["value"].alias(values.name)


def first_per_item(table: pl.DataFrame, columns: Sequence[str], matrix: ScoreMatrix) -> pl.DataFrame:
    """The matrix's items with the first value of each of these columns that the table has."""
    firsts = (pl.col(name).drop_nulls().first() for name in columns if name in table.columns)
    return matrix.items.join(table.group_by(ITEM_KEY).agg(*firsts), on=ITEM_KEY, how="left", maintain_order="left")


def column_matrix(scores: Scores, column: str) -> Floats:
    """Another numeric column as a models-by-items matrix."""
    return ScoreMatrix.of(replace(scores, table=scores.table.with_columns(score=pl.col(column)))).values


def check_range(name: str, value: float | None, low: float = 0, high: float = 1) -> None:
    if value is not None and not low <= value <= high:
        raise InputError(f"--{name.replace('_', '-')} must lie from {low:g} to {high:g}, not {value!r}.")


def item_label(task: str | None, item: str) -> str:
    return f"{task}: {item}" if task and not item.startswith(task) else item


def make_rng(seed: int) -> np.random.Generator:
    check_at_least("seed", seed, 0, whole=True)
    return np.random.default_rng(seed)
