"""Every model's figure on every task and metric."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from steelyard.analysis.leaderboard import Ranking, Standing
from steelyard.analysis.matrix import Weight
from steelyard.analysis.ranking import stand_alone
from steelyard.analysis.scores import load_scores, natural_sort_key
from steelyard.records.display import Table, interval, level, number
from steelyard.records.errors import InputError
from steelyard.records.results import Notice
from steelyard.records.source_options import SourceOptions
from steelyard.records.tables import Loaded

_MOST_MODELS, _MOST_MODELS_WITH_INTERVALS = 8, 3


@dataclass(frozen=True)
class TaskResult:
    """`mean` is over the `n` items that the model has scores for, and `missing` counts the task's others."""

    task: str
    metric: str | None
    model: str
    n: int
    missing: int
    mean: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class MetricResult:
    """A model's figure over all the tasks that have the metric."""

    model: str
    metric: str | None
    mean: float | None
    low: float | None
    high: float | None


def build_scorecard(
    table: pl.DataFrame, ranking: Ranking, results: Sequence[TaskResult], weight: Weight
) -> list[MetricResult]:
    card = []
    for metric in table["metric"].unique(maintain_order=True):
        rows: Sequence[Standing | TaskResult] = [row for row in results if row.metric == metric]
        if metric == ranking.metric:
            rows = ranking.models
        elif len({row.model for row in rows}) < len(rows):
            scores = load_scores(Loaded(table.filter(metric=metric)), SourceOptions(), any_figure=True)
            try:
                rows = stand_alone(scores, ranking.alpha, weight)
            except InputError:  # `tabulate` has said which task has no figure
                continue
        card += [MetricResult(row.model, metric, row.mean, row.low, row.high) for row in rows]
    return card


def tabulate(table: pl.DataFrame, ranking: Ranking, options: SourceOptions) -> tuple[list[TaskResult], list[Notice]]:
    """Each row is what `rank` gives for that task and metric. `ranking` is that of the whole table."""
    keys = [name for name in ("task", "metric") if name in table.columns]
    several = bool(keys) and table.n_unique(keys) > 1
    parts = table.partition_by(keys, maintain_order=True) if several else [table]
    results, notices = [], []
    for part in parts:
        task, metric = (part[name][0] if name in keys else None for name in ("task", "metric"))
        rows: Sequence[Standing] = ranking.models
        try:
            if several:
                scores = load_scores(Loaded(part), replace(options, task=None, metric=None), any_figure=True)
                rows = stand_alone(scores, ranking.alpha)
        except InputError as error:
            notices.append(Notice("no_figure", f"There is no figure for {metric or 'score'} on {task}. {error}"))
            continue
        results += [TaskResult(task or "", metric, r.model, r.n, r.missing, r.mean, r.low, r.high) for r in rows]
    return sorted(results, key=lambda row: natural_sort_key(row.task)), notices


def task_table(results: Sequence[TaskResult], ranking: Ranking) -> Table | None:
    """Tasks by models, if there is more to show than the leaderboard does."""
    lines: dict[tuple[str, str | None], dict[str, TaskResult]] = {}
    for row in results:
        lines.setdefault((row.task, row.metric), {})[row.model] = row
    if len(lines) < 2:
        return None
    every = list(dict.fromkeys([*(row.model for row in ranking.models), *(row.model for row in results)]))
    models, wide = every[:_MOST_MODELS], len(every) <= _MOST_MODELS_WITH_INTERVALS

    def cell(row: TaskResult | None) -> str:
        if row is None or row.mean is None:
            return "-"
        span = f" {interval(row.low, row.high)}" if wide and row.low is not None else ""
        return f"{number(row.mean)}{span}" + (f" ({row.missing:,} missing)" if row.missing else "")

    def best(task: str, metric: str | None) -> str:
        board = ranking.by_task.get(task) if metric == ranking.metric else None
        leaders = [row.model for row in board.models if row.rank_low == 1] if board and board.pairs else []
        return "" if not leaders else leaders[0] if len(leaders) == 1 else f"open among {len(leaders)}"

    columns = ["task", "metric", "items", *models]
    rows = [
        [
            task,
            metric or "score",
            f"{max(one.n + one.missing for one in line.values()):,}",
            *map(cell, map(line.get, models)),
        ]
        for (task, metric), line in lines.items()
    ]
    if any(leaders := [best(*key) for key in lines]):
        columns, rows = [*columns, "best"], [[*row, leader] for row, leader in zip(rows, leaders, strict=True)]
    title = "Every task and metric" + (f", with {level(ranking.alpha)} intervals" if wide else "")
    return Table(columns, rows, title + (f" (the first {len(models)} models)" if len(models) < len(every) else ""))
