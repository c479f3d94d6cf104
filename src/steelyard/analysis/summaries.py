"""Rank and compare models for which only a mean and an item count are known."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from steelyard.analysis.leaderboard import Standing
from steelyard.analysis.matrix import ScoreMatrix, Weight
from steelyard.analysis.scores import Scores
from steelyard.records.display import level
from steelyard.records.errors import listing
from steelyard.records.results import Notice, finite
from steelyard.stats.paired import Differences
from steelyard.stats.unpaired import UnpairedMeans, unpaired_differences, unpaired_intervals


@dataclass(frozen=True)
class ModelMeans:
    """Each model's mean and item count, in the order of the matrix's models. The `unshared` tasks are left out."""

    matrix: ScoreMatrix
    means: UnpairedMeans
    items: list[int]
    unshared: tuple[str, ...] = ()
    comparable: bool = True

    @classmethod
    def of(cls, scores: Scores, weight: Weight = "items") -> "ModelMeans":
        """Pool the tasks that every model has, by their item counts, or equally where a count is unknown."""
        matrix = ScoreMatrix.of(replace(scores, cluster=None), weight)
        known = [
            pl.col(name).cast(pl.Float64) if name in scores.table.columns else pl.lit(None, pl.Float64).alias(name)
            for name in ("n", "se")
        ]
        rows = scores.table.select("model", "task", "score", *known).drop_nulls("score")
        # Repeats of a task are the same items again.
        rows = rows.group_by("model", "task").agg(pl.col("score").mean(), pl.col("n").min(), pl.col("se").max())
        is_shared = pl.len().over("task") == pl.col("model").n_unique()
        unshared, shared = tuple(rows.filter(~is_shared)["task"].unique().sort()), rows.filter(is_shared)
        comparable = len(shared) > 0 or not unshared
        rows = shared if comparable else rows
        figures = np.full((4, len(matrix.models)), np.nan)
        for (model,), part in rows.sort("task").partition_by("model", as_dict=True).items():
            score, n, se = (part[name].to_numpy() for name in ("score", "n", "se"))
            shares = n / n.sum() if weight == "items" and np.isfinite(n).all() else np.full(len(n), 1 / len(n))
            effective = np.round(1 / np.sum(shares**2 / n), 6)
            figures[:, matrix.models.index(model)] = shares @ score, effective, np.linalg.norm(shares * se), n.sum()
        mean, n, se, items = figures
        counts = [int(count) for count in np.nan_to_num(items)]
        return cls(matrix, UnpairedMeans(mean, n, se, scores.bounds), counts, unshared, comparable)

    def differences(self, alpha: float) -> Differences:
        """Test every pair. The figures are NaN if the means are of different tasks."""
        tests = unpaired_differences(self.means, alpha)
        if self.comparable:
            return tests
        blank = np.full(len(tests.p), np.nan)
        return replace(tests, diff=blank, se=blank, low=blank, high=blank, p=blank)

    def standings(self, alpha: float) -> list[Standing]:
        """Leaderboard rows in the matrix's order. Each has the widest rank range, until the pairs are tested."""
        ends = zip(self.matrix.models, self.items, self.means.mean, *unpaired_intervals(self.means, alpha), strict=True)
        return [
            Standing(
                model=model,
                n=n,
                **dict.fromkeys(("missing", "replies", "unparsed", "truncated", "refused"), 0),
                mean=finite(mean),
                low=finite(low),
                high=finite(high),
                se=finite(se),
                rank_low=1,
                rank_high=len(self.items),
                adjusted_mean=finite(mean),
                worst_case=finite(mean),
                best_case=finite(mean),
            )
            for model, n, mean, low, high, se in ends
        ]

    @property
    def notices(self) -> tuple[Notice, ...]:
        message = (
            "These results hold only a mean for each model, so intervals and tests are unpaired. They take the items "
            "to be independent, and are usually wider than each item's score would allow."
        )
        notices = [Notice("unpaired", message)]
        if not (self.means.counted | (self.means.se > 0) | np.isnan(self.means.mean)).all():
            lacks = "--bounds LOW HIGH" if np.isfinite(self.means.n).all() else "an item count (see --count-column)"
            notices.append(Notice("no_intervals", f"A mean gets no interval without {lacks} or a column `se`."))
        if not self.comparable:
            message = "No task has a mean from every model, so the means are not comparable. Use --task, or by_task."
            notices.append(Notice("different_items", message))
        elif self.unshared:
            message = f"The means cover only the tasks that every model has. Left out: {listing(self.unshared)}."
            notices.append(Notice("different_items", message))
        return tuple(notices)


def describe_unpaired(alpha: float) -> str:
    return (
        f"Unpaired {level(alpha)} intervals from each model's mean and item count (Wilson's, and Newcombe's for "
        "differences), or from its stated standard error; differences by unpaired z tests."
    )
