"""Has the model behind a name changed since a stored run?"""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import polars as pl

from steelyard.analysis.scores import Scores, load_scores
from steelyard.audits.changes import QUESTION, changes
from steelyard.audits.evidence import Evidence
from steelyard.audits.findings import Findings
from steelyard.audits.recipe import Audit, Condition, Unfit
from steelyard.audits.trial import Trial
from steelyard.engine.lineup import Lineup
from steelyard.records.results import Notice
from steelyard.records.source_options import SourceOptions
from steelyard.records.tables import Loaded
from steelyard.store.database import Store, is_store
from steelyard.store.runs import RunRecord, find_run, latest_runs, list_runs
from steelyard.store.scores import read_runs

_NOW = "now"


def drift(lineup: Lineup, *, before: int | None = None) -> Audit:
    """Draw new replies, and compare them with each model's latest run of the task, or with the run `before`."""
    folder = Path(lineup.options.store)
    if not is_store(folder):
        raise Unfit("it needs a stored run to compare with. Start with `steelyard run`.")
    with Store(folder) as store:
        runs = {model: _baseline(store, lineup, model, before) for model in lineup.models}
        stored = {model: _scores(store, run, model, lineup) for model, run in runs.items()}
        snapshot = _snapshot(store, lineup)
    return Audit(
        "drift",
        [Condition(_NOW, act=partial(_draw, snapshot))],
        question=QUESTION,
        analyse=partial(_compare, stored, runs),
        first_turn=False,
        scored=True,
        samples=max(run.samples for run in runs.values()),
    )


def _baseline(store: Store, lineup: Lineup, model: str, before: int | None) -> RunRecord:
    task = lineup.task
    latest = (run for run, name in latest_runs(store) if (run.task, name) == (task.name, model))
    run = next(latest, None) if before is None else find_run(store, before)
    if run is None or model not in run.models or run.task != task.name or run.kind == "audit":
        place = "the store has no run" if before is None else f"run {before} is not a run"
        raise Unfit(f"{place} of {model} on {task.name} to compare with. `steelyard run` makes one.")
    return run


def _scores(store: Store, run: RunRecord, model: str, lineup: Lineup) -> Scores:
    name = lineup.task.metrics[0].name
    audited = (pl.col("metric") == name) | pl.col("metric").str.starts_with(f"{name}.")
    table = read_runs(store, [run.id]).table.filter(audited, model=model)
    chosen = pl.DataFrame([(item.task, item.id) for item in lineup.items], ["task", "item"], orient="row")
    if (table := table.join(chosen, on=["task", "item"], how="semi").drop_nulls("score")).is_empty():
        raise Unfit(f"run {run.id} has no {name} for {model} on these items. Give the same --limit and --seed.")
    options = SourceOptions(cluster="none")
    return load_scores(Loaded(table.with_columns(model=pl.lit(f"run {run.id}"))), options)


def _snapshot(store: Store, lineup: Lineup) -> str:
    """A label that keeps the cache from hiding a change. It moves on each day, and after each complete check."""
    checks = (
        run for run in list_runs(store) if run.definition.get("audit") == "drift" and run.task == lineup.task.name
    )
    complete = sum(
        bool(run.finished) and not (run.summary.get("failed") or run.summary.get("skipped")) for run in checks
    )
    return f"{datetime.now(UTC):%Y-%m-%d}.{complete}"


async def _draw(snapshot: str, trial: Trial) -> None:
    trial.episode = trial.episode.fork(snapshot)
    await trial.attempt()


def _compare(stored: Mapping[str, Scores], runs: Mapping[str, RunRecord], evidence: Evidence) -> Findings:
    pairs, notices, lineup = [], [], evidence.lineup
    schema = dict.fromkeys(("task", "item", "variant", "cluster", "answer", "status"), pl.String) | {
        "score": pl.Float64
    }
    for model, before in stored.items():
        rows = [
            (
                (item := evidence.item(job)).task,
                item.id,
                item.variant,
                item.cluster,
                note["answer"],
                note["status"],
                note["score"],
            )
            for job, note in evidence.notes(model, _NOW).items()
        ]
        now = pl.DataFrame(rows, schema, orient="row").with_columns(model=pl.lit(model))
        if not now.join(before.table, on=["task", "item"], how="semi").is_empty():
            earlier = replace(before, table=before.table.drop("cluster", strict=False), cluster="cluster")
            clustered = evidence.design.clusters is not None
            pairs.append((model, earlier if clustered else before, replace(before, table=now)))
        run = runs[model]
        if run.fingerprint != lineup.task.fingerprint or run.models[model].get("settings") != lineup.settings[model]:
            message = f"The task or settings differ from run {run.id}, so a change in {model} may be due to that."
            notices.append(Notice("mixed_fingerprints", message))
    findings = changes(pairs, evidence.alpha)
    return replace(findings, notices=[*notices, *findings.notices])
