"""What readers of a run's scores must know, for commands that work out their result as the scores arrive."""

import polars as pl

from steelyard.analysis.scores import caveats_in
from steelyard.engine.session import Session
from steelyard.records.results import Notice
from steelyard.store.scores import read_runs


def run_caveats(session: Session, run: int, metric: str | None) -> list[Notice]:
    """The `caveat` of each of a finished run's scores, as any analysis of `metric` (or of every metric) gives it."""
    table = read_runs(session.store, [run]).table
    if metric is not None:
        table = table.filter((pl.col("metric") == metric) | pl.col("metric").str.starts_with(f"{metric}."))
    return caveats_in(table)
