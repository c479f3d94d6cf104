"""Metrics whose figure is worked out from counts summed over items, and is no mean of the items' scores."""

import json

import numpy as np
import polars as pl

from steelyard.records.errors import InputError
from steelyard.records.plugins import Registry
from steelyard.stats.jackknife import Combine, pseudo_values
from steelyard.stats.means import Codes, Floats

COMBINERS = Registry("combiner", {"ratio": "steelyard.stats.jackknife:ratio"})


def load_combiner(name: str) -> Combine:
    """Only by a registered name: it travels in tables, and a table must not choose what code is imported."""
    if ":" in name:
        raise InputError(f"`combine` cannot be {name!r}. Register it under a name, in the group steelyard.combiners.")
    combine: Combine = COMBINERS.load(name)
    return combine


def find_combiner(table: pl.DataFrame) -> str | None:
    """A table's own column named `combine` means nothing, unless it has the counts or a combiner's name."""
    if "combine" not in table.columns:
        return None
    names = table.drop_nulls("score")["combine"].cast(pl.String).replace("", None).unique().to_list()
    if "combine_counts" not in table.columns and not any(name in COMBINERS for name in names if name):
        return None
    if len(names) > 1:
        raise InputError("The rows of this metric differ in their column `combine`, so they have no one figure.")
    return names[0] if names else None


def require_mean(metric: str | None, combiner: str | None) -> None:
    if combiner is not None:
        raise InputError(
            f"The metric {metric or 'score'} is combined from counts over all items ({combiner}), and this needs a "
            "mean of item scores. `rank` and `compare` can use it."
        )


def combined_values(table: pl.DataFrame, combiner: str, cells: Codes, groups: Codes, repeats: Codes) -> Floats:
    """A models-by-items matrix of pseudo-values, whose mean over a group of a model's items is that group's figure.

    `cells` gives each row of the table its place in the matrix. `groups` and `repeats` have the matrix's shape.
    An item's repeats are averaged, so that it counts once.
    """
    combine, values = load_combiner(combiner), np.full(repeats.shape, np.nan)
    counts = {
        name: np.bincount(cells, column, repeats.size).reshape(repeats.shape) / np.maximum(repeats, 1)
        for name, column in _read_counts(table).items()
    }
    for row, present in enumerate(repeats > 0):
        for group in np.unique(groups[row, present]):
            kept = present & (groups[row] == group)
            try:
                values[row, kept] = pseudo_values({name: x[row, kept] for name, x in counts.items()}, combine)
            except Exception as error:
                raise InputError(f"The combiner {combiner} failed: {type(error).__name__}: {error}") from error
            if not np.isfinite(values[row, kept]).all():
                items = f"{kept.sum():,} items of {table['model'][int(np.argmax(cells // repeats.shape[1] == row))]}"
                raise InputError(f"The combiner {combiner} gives no finite figure for {items}, or for those less one.")
    return values


def _read_counts(table: pl.DataFrame) -> dict[str, Floats]:
    columns: dict[str, Floats] = {}
    texts = table["combine_counts"] if "combine_counts" in table.columns else [""] * len(table)
    for row, text in enumerate(texts):
        try:
            for name, count in json.loads(text).items():
                if name not in columns:
                    columns[name] = np.full(len(table), 0.0 if ":" in name else np.nan)
                columns[name][row] = float(count)
        except (AttributeError, TypeError, ValueError):
            place = f"Item {table['item'][row]} of {table['model'][row]}"
            raise InputError(
                f"{place} has {text!r:.60} as its `combine_counts`, not a JSON object of numbers."
            ) from None
    for name in (name for name, column in columns.items() if np.isnan(column).any()):
        raise InputError(f"Some items lack the count {name!r}. Only a count named as in 'hits:cat' may be left out.")
    return columns
