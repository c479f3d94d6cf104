"""Scores as a models-by-items matrix, which is what the estimators take."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from steelyard.analysis.combining import combined_values, load_combiner
from steelyard.analysis.scores import Scores
from steelyard.records.errors import InputError
from steelyard.stats.means import Bounds, Codes, Design, Floats

Weight: TypeAlias = Literal["items", "tasks"]

MAX_CELLS = 200_000_000


@dataclass(frozen=True)
class ScoreMatrix:
    """`values[m, i]` is the mean of model m's scored rows for item i, or NaN. Models and items are sorted.

    `scored` and `failed` count the rows in each cell that have a score and that lack one. For a metric that is
    combined from counts, the values are jackknife pseudo-values, which have no bounds.
    """

    models: list[str]
    items: pl.DataFrame
    values: Floats
    scored: Codes
    failed: Codes
    design: Design
    bounds: Bounds | None
    lower_is_better: bool

    @classmethod
    def of(cls, scores: Scores, weight: Weight = "items", *, shared: bool = False) -> "ScoreMatrix":
        """With `shared`, a combined metric is worked out on the items that every model has."""
        check_weight(weight)
        table = scores.table
        models = table["model"].unique().sort().to_list()
        items = table.select("task", "item").unique().sort("task", "item")
        shape = (len(models), len(items))
        if shape[0] * shape[1] > MAX_CELLS:
            raise InputError(
                f"{shape[0]:,} models by {shape[1]:,} items is over the limit of {MAX_CELLS:,} cells. "
                "Check that an item has the same id for every model."
            )
        item_of = _item_codes(table, items)
        cells = table["model"].cast(pl.Enum(models)).to_physical().to_numpy().astype(np.int64) * shape[1] + item_of
        score = table["score"].to_numpy()
        present, size = ~np.isnan(score), shape[0] * shape[1]
        scored = np.bincount(cells[present], minlength=size).astype(np.int32).reshape(shape)
        failed = np.bincount(cells[~present], minlength=size).astype(np.int32).reshape(shape)
        with np.errstate(invalid="ignore"):
            values = np.bincount(cells[present], score[present], size).reshape(shape) / scored
        clusters = _cluster_codes(table, scores.cluster, item_of, items) if scores.cluster else None
        by_task = weight == "tasks" and items["task"].n_unique() > 1
        design = Design(clusters, items["task"].rle_id().to_numpy().astype(np.int64) if by_task else None)
        if scores.combiner is None:
            return cls(models, items, values, scored, failed, design, scores.bounds, scores.lower_is_better)
        if (opaque := getattr(load_combiner(scores.combiner), "opaque", False)) and clusters is not None:
            raise InputError(f"{scores.metric} is worked out by its task's own code, so it cannot take --cluster.")
        groups = items["task"].rle_id().to_numpy() * (by_task or opaque)
        in_all = np.broadcast_to((scored > 0).all(axis=0) | (not shared), shape)
        pseudo = combined_values(table.filter(present), scores.combiner, cells[present], groups, scored * in_all)
        pseudo[~in_all & (scored > 0)] = 0  # no pair uses these
        return cls(models, items, pseudo, scored, failed, design, None, scores.lower_is_better)

    @property
    def sign(self) -> int:
        """Multiply a score by this, and higher is better."""
        return -1 if self.lower_is_better else 1

    @property
    def weights(self) -> Floats:
        """Each item's share of a mean over all items."""
        strata = self.design.strata
        if strata is None:
            return np.full(len(self.items), 1 / len(self.items))
        sizes = np.bincount(strata)
        return 1.0 / (len(sizes) * sizes[strata])

    def filled(self, model: int, *, best: bool) -> Floats:
        """A model's item scores if each failed call had got the best score, or the worst. Needs `bounds`.

        Items for which the model has no row at all stay NaN.
        """
        scored, failed = self.scored[model], self.failed[model]
        with np.errstate(invalid="ignore"):
            total = np.nan_to_num(self.values[model]) * scored + self.extreme(best=best) * failed
            return np.asarray(total / (scored + failed))

    @property
    def width(self) -> float:
        return self.bounds[1] - self.bounds[0] if self.bounds else np.inf

    def differences(self, a: int, b: int) -> tuple[Floats, Design]:
        """Row a minus row b on the items that both have, and the design of those items."""
        shared = ~np.isnan(every := self.values[a] - self.values[b])
        return every[shared], self.design.select(shared)

    def with_lacking_as_failed(self, model: int, rival: int | None = None) -> "ScoreMatrix":
        """Count a failed call for each item that `rival` has and `model` has no row for.

        With no rival, those are all the items of the tasks that the model has.
        """
        rows, failed = self.scored + self.failed, self.failed.copy()
        if rival is None:
            tasks = self.items["task"]
            wanted = tasks.is_in(tasks.filter(rows[model] > 0).unique().implode()).to_numpy()
        else:
            wanted = rows[rival] > 0
        failed[model, (rows[model] == 0) & wanted] = 1
        return replace(self, failed=failed)

    def extreme(self, *, best: bool) -> float:
        """The best or worst possible score, or NaN if the scale is unknown."""
        return self.bounds[best != self.lower_is_better] if self.bounds else np.nan


def check_weight(weight: str) -> None:
    if weight not in ("items", "tasks"):
        raise InputError(f"--weight is 'items' or 'tasks', not {weight!r}.")


def _item_codes(table: pl.DataFrame, items: pl.DataFrame) -> Codes:
    keys = ["task", "item"] if items["task"].n_unique() > 1 else ["item"]
    numbered = items.select(keys).with_row_index("code")
    return table.select(keys).join(numbered, on=keys, how="left", maintain_order="left")["code"].to_numpy()


def _cluster_codes(table: pl.DataFrame, column: str, item_of: Codes, items: pl.DataFrame) -> Codes:
    labels = table[column].cast(pl.String).str.strip_chars().replace("", None)
    known = pl.DataFrame({"item": item_of, "cluster": labels}).drop_nulls().unique().sort("item", "cluster")
    if not (torn := known.filter(pl.col("item").is_duplicated())).is_empty():
        raise InputError(
            f"Item {items['item'][torn['item'][0]]} has both {torn['cluster'][0]!r} and {torn['cluster'][1]!r} in the "
            f"column {column!r}. An item belongs to one cluster: correct it, or give another --cluster."
        )
    codes = np.full(len(items), -1)
    codes[known["item"].to_numpy()] = known["cluster"].rank("dense").to_numpy().astype(np.int64) - 1
    blank = codes < 0  # an item with no cluster stands alone
    codes[blank] = codes.max() + 1 + np.arange(blank.sum())
    return codes
