"""An earlier leaderboard, lined up with the items of a race."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from steelyard.analysis.matrix import ScoreMatrix
from steelyard.analysis.sources import Source
from steelyard.racing.score_source import ScoreSource, load_full_run
from steelyard.records.errors import InputError, listing
from steelyard.records.results import Notice
from steelyard.stats.means import Floats


@dataclass(frozen=True)
class History:
    """Scores from 0 (worst) to 1 (best). `values` has NaN for absent ones, so each mean lies from `low` to `high`."""

    models: list[str]
    values: Floats
    low: Floats
    high: Floats

    @classmethod
    def of(cls, history: Source, source: ScoreSource) -> "History | None":
        """Load a history, if there is one. The measured models' own rows are left out, so that no answer leaks."""
        if history is None:
            return None
        scores = load_full_run(history, replace(source.options, bounds=source.bounds))
        others = scores.table.filter(~pl.col("model").is_in(source.models))
        if others.is_empty() and len(source.models) == 1:
            raise InputError(f"--history holds only {source.models[0]} itself. It needs other models' scores.")
        if own := sorted(set(scores.table["model"].unique()) & set(source.models)):
            message = f"--history also holds {listing(own)}. A model's own rows there are not used."
            source.notices.append(Notice("own_history", message))
        matrix = ScoreMatrix.of(scores if others.is_empty() else replace(scores, table=others))
        # Files often name their one task differently, or not at all.
        ids_suffice = matrix.items["item"].is_unique().all() and source.items["item"].is_unique().all()
        keys = ["item"] if ids_suffice else ["task", "item"]
        found = source.items.join(matrix.items.with_row_index("at"), on=keys, how="left", maintain_order="left")["at"]
        if found.null_count() == len(found):
            raise InputError(
                f"--history has none of these items: its ids look like {matrix.items['item'][0]!r}, and these like "
                f"{source.items['item'][0]!r}. It must be a leaderboard on the same items."
            )
        if others.is_empty():
            return None
        source.notices += scores.notices
        if found.null_count():
            message = f"--history lacks {found.null_count():,} of the {len(found):,} items, so its means are uncertain."
            source.notices.append(Notice("history_incomplete", message))
        at, shared = found.fill_null(0).cast(pl.Int64).to_numpy(), found.is_not_null().to_numpy()
        means = np.where(shared, matrix.values[:, at], np.nan)
        low, high = source.score_ranges(means, matrix.scored[:, at] * shared, matrix.failed[:, at])
        return cls(matrix.models, source.to_unit(means), low.mean(axis=1), high.mean(axis=1))
