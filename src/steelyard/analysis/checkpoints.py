"""Score against training step, for the checkpoints of one or more training runs."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from steelyard.records.display import Series, XYChart

STEP_COLUMNS = ("step", "global_step", "checkpoint")
_STEP = re.compile(r"(?<![a-z])(?:step|checkpoint|ckpt|iter)[-_=]?(\d{1,12})(k?)(?![a-z\d]|\.\d)", re.I)
_MOST_LINES = 8


def find_steps(table: pl.DataFrame) -> dict[str, tuple[str, float]]:
    """Each checkpoint's training run and step: from a name such as run/checkpoint-500, or a column such as `step`."""
    named = {model: _STEP.search(model) for model in table["model"].unique()}
    steps = {
        model: (model[: at.start()].rstrip("-_/@ ") or "checkpoints", int(at[1]) * (1000.0 if at[2] else 1.0))
        for model, at in named.items()
        if at
    }
    for column in (name for name in STEP_COLUMNS if name in table.columns and len(steps) < 2):
        given = table.select("model", pl.col(column).cast(pl.String).cast(pl.Float64, strict=False)).unique()
        if not given["model"].is_duplicated().any():
            steps = {model: ("checkpoints", step) for model, step in given.filter(pl.col(column).is_finite()).rows()}
    return steps


def step_chart(points: Iterable[tuple[str, float, Any]], axis: str) -> list[XYChart]:
    """Each point is a line's name, a step and a `Standing`. A line needs two steps, and one point at each."""
    lines: dict[str, list[tuple[float, Any]]] = {}
    for name, step, row in points:
        if row.mean is not None:
            lines.setdefault(name, []).append((step, row))
    series = [_line(name, dict(line)) for name, line in lines.items() if 1 < len(line) == len(dict(line))]
    return [XYChart("Score against training step", series[:_MOST_LINES], "training step", axis)] if series else []


def _line(name: str, rows: Mapping[float, Any]) -> Series:
    steps = sorted(rows)
    means, lows, highs = ([getattr(rows[step], figure) for step in steps] for figure in ("mean", "low", "high"))
    return Series(name, steps, means) if None in lows else Series(name, steps, means, lows, highs)
