"""Metrics whose figure is worked out from counts summed over items, and is no mean of the items' scores."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from steelyard.records.errors import InputError
from steelyard.records.plugins import Registry
from steelyard.stats.jackknife import Counts, pseudo_values
from steelyard.stats.means import Codes, Floats

COMBINERS = Registry(
    "combiner",
    {
        "ratio": "steelyard.stats.jackknife:ratio",
        **{
            name: f"steelyard.stats.corpus:{name.replace('-', '_').replace('++', '_plus_plus')}"
            for name in ("perplexity", "bits-per-byte", "bleu", "chrf", "chrf++", "ter", "macro-f1")
        },
    },
)


def load_combiner(name: str) -> Any:
    """Only by a registered name: it travels in tables, and a table must not choose what code is imported.

    A combiner is a `Combine`, or has its own `pseudo_values(items)`. It may have `limit`, as a `Figure` has. One
    that is `opaque` sees one task at a time, and no clusters. FAMILY/NAME is what FAMILY returns for NAME.
    """
    if ":" in name:
        raise InputError(f"`combine` cannot be {name!r}. Register it under a name, in the group steelyard.combiners.")
    family, _, member = name.partition("/")
    return COMBINERS.load(name) if name in COMBINERS or not member else COMBINERS.load(family)(member)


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

    `cells` gives each row of the table its place in the matrix. `groups` has one entry for each item, and `repeats`
    has the matrix's shape. An item's repeats are averaged, so that it counts once.
    """
    combine, values = load_combiner(combiner), np.full(repeats.shape, np.nan)
    for row, present in enumerate(repeats > 0):
        own = cells // repeats.shape[1] == row
        rows = table.filter(own)
        counts = _read_counts(rows, cells[own] % repeats.shape[1], repeats[row])
        for group in np.unique(groups[present]):
            kept = np.flatnonzero(present & (groups == group))
            items = [counts[item] for item in kept.tolist()]
            try:
                by_item = getattr(combine, "pseudo_values", None)
                values[row, kept] = by_item(items) if by_item else pseudo_values(_as_columns(items), combine)
            except InputError:
                raise
            except Exception as error:
                cause = f"{type(error).__name__}: {error}"
                raise InputError(f"The combiner {combiner} failed: {cause}. --metric picks another metric.") from error
            if not np.isfinite(values[row, kept]).all():
                about = f"{len(kept):,} items of {rows['model'][0]}"
                raise InputError(f"The combiner {combiner} gives no finite figure for {about}, or for those less one.")
    return values


def _read_counts(table: pl.DataFrame, items: Codes, repeats: Codes) -> dict[int, Counts]:
    found: dict[int, Any] = {}
    texts = table["combine_counts"] if "combine_counts" in table.columns else [""] * len(table)
    for row, (text, item, times) in enumerate(zip(texts, items.tolist(), repeats[items].tolist(), strict=True)):
        try:
            counts = {name: float(count) / max(times, 1) for name, count in json.loads(text).items()}
        except (AttributeError, TypeError, ValueError):
            place = f"Item {table['item'][row]} of {table['model'][row]}"
            raise InputError(
                f"{place} has {text!r:.60} as its `combine_counts`, not a JSON object of numbers."
            ) from None
        if times > 1:
            found.setdefault(item, Counter()).update(counts)
        else:
            found[item] = counts
    return found


def _as_columns(items: Sequence[Counts]) -> dict[str, Floats]:
    columns = {
        name: np.array([counts.get(name, 0.0 if ":" in name else np.nan) for counts in items])
        for name in dict.fromkeys(name for counts in items for name in counts)
    }
    for name in (name for name, column in columns.items() if np.isnan(column).any()):
        raise InputError(f"Some items lack the count {name!r}. Only a count named as in 'hits:cat' may be left out.")
    return columns
