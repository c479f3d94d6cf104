"""What readers of a run's scores must know, for commands that work out their result as the scores arrive."""

import polars as pl

from steelyard.analysis.scores import load_scores
from steelyard.engine.session import Session
from steelyard.records.results import Notice
from steelyard.records.source_options import SourceOptions
from steelyard.records.tables import Loaded
from steelyard.store.scores import read_runs


def run_caveats(session: Session, run: int, metric: str | None) -> list[Notice]:
    """The `caveat` of each of a finished run's scores, as any analysis of `metric` (or of every metric) gives it."""
    table = read_runs(session.store, [run]).table
    if "caveat" not in table.columns:
        return []
    if metric is not None:
        table = table.filter((pl.col("metric") == metric) | pl.col("metric").str.starts_with(f"{metric}."))
    # One stand-in row for each, so that no other warning about the run's rows comes along.
    rows = table.select("caveat").drop_nulls().unique().with_columns(model=pl.lit(""), item="caveat", score=0.0)
    return list(load_scores(Loaded(rows), SourceOptions()).notices) if len(rows) else []
