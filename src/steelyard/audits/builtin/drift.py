"""Has the model behind a name changed since a stored run?"""

from collections.abc import Container, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import polars as pl

from steelyard.analysis.scores import Scores, load_scores
from steelyard.audits.definition import Audit, Condition, NotApplicable
from steelyard.audits.drift_comparison import QUESTION, measure_changes
from steelyard.audits.evidence import Evidence, Findings
from steelyard.audits.trial import Trial
from steelyard.engine.lineup import Lineup
from steelyard.records.errors import listing
from steelyard.records.results import Notice
from steelyard.records.source_options import SourceOptions
from steelyard.records.tables import Loaded
from steelyard.store.database import Store, is_store
from steelyard.store.runs import RANKED_KINDS, RunRecord, find_run, list_runs
from steelyard.store.scores import read_runs

_NOW = "now"
_SCHEMA = dict.fromkeys(("task", "item", "variant", "cluster", "answer", "status"), pl.String) | {"score": pl.Float64}


def drift(lineup: Lineup, *, before: int | None = None) -> Audit:
    """Draw new replies, and compare them with each model's latest run of the task, or with the run `before`."""
    folder = lineup.options.store
    if not is_store(folder):
        raise NotApplicable("it needs a stored run to compare with. Start with `steelyard run`.")
    with Store(folder) as store:
        baselines = {model: _baseline(store, lineup, model, before) for model in lineup.models}
        snapshot = _snapshot(store, lineup)
    runs = {model: run for model, (run, _) in baselines.items()}
    stored = {model: scores for model, (_, scores) in baselines.items()}
    if len(metrics := {scores.metric for scores in stored.values()}) > 1:
        raise NotApplicable(f"the stored runs differ in their metrics: {listing(map(str, metrics))}. Give --metric.")
    scored = {(model, *key) for model, scores in stored.items() for key in scores.table.select("task", "item").rows()}
    return Audit(
        "drift",
        [Condition(_NOW, act=partial(_draw, snapshot), when=partial(_was_scored, scored))],
        question=QUESTION,
        analyse=partial(_compare, stored, runs),
        first_turn=False,
        scored=True,
        metric=metrics.pop(),
        samples=max(run.samples for run in runs.values()),
    )


def _baseline(store: Store, lineup: Lineup, model: str, before: int | None) -> tuple[RunRecord, Scores]:
    """The latest run that scored any of these items. A race is skipped, since it chose items by their scores."""
    task = lineup.task
    named = list_runs(store)[::-1] if before is None else [find_run(store, before)]
    runs = [run for run in named if model in run.models and run.task == task.name and run.kind in RANKED_KINDS]
    if not runs:
        place = "the store has no run" if before is None else f"run {before} is not a run"
        raise NotApplicable(f"{place} of {model} on {task.name} to compare with. `steelyard run` makes one.")
    if not (full := [run for run in runs if run.kind != "race"]):
        raise NotApplicable(
            f"run {runs[0].id} is a race, so its scores for {model} are biased. `steelyard run` completes it."
        )
    for run in full:
        if (scores := _scores(store, run, model, lineup)) and not scores.raced:
            return run, scores
    name = _metric(lineup)
    raise NotApplicable(f"run {full[0].id} has no {name} for {model} on these items. Give the same --limit and --seed.")


def _metric(lineup: Lineup) -> str:
    return getattr(lineup.options, "metric", None) or lineup.task.metrics[0].name


def _was_scored(scored: Container[tuple[str, ...]], trial: Trial) -> bool:
    return (trial.model, trial.item.task, trial.item.id) in scored


def _scores(store: Store, run: RunRecord, model: str, lineup: Lineup) -> Scores | None:
    name = _metric(lineup)
    audited = (pl.col("metric") == name) | pl.col("metric").str.starts_with(f"{name}.")
    table = read_runs(store, [run.id]).table.filter(audited, model=model)
    chosen = pl.DataFrame([(item.task, item.id) for item in lineup.items], ["task", "item"], orient="row")
    if (table := table.join(chosen, on=["task", "item"], how="semi").drop_nulls("score")).is_empty():
        return None
    return load_scores(Loaded(table.with_columns(model=pl.lit(f"run {run.id}"))), SourceOptions(cluster="none"))


def _snapshot(store: Store, lineup: Lineup) -> str:
    """A label that keeps the cache from hiding a change. It changes each day, and after each complete check."""
    runs = (run for run in list_runs(store) if run.task == lineup.task.name and run.finished)
    checks = (run.summary for run in runs if run.definition.get("audit") == "drift")
    complete = sum(not (counts.get("failed") or counts.get("skipped")) for counts in checks)
    return f"{datetime.now(UTC):%Y-%m-%d}.{complete}"


async def _draw(snapshot: str, trial: Trial) -> None:
    trial.episode = trial.episode.fork(snapshot)
    await trial.attempt()


def _compare(stored: Mapping[str, Scores], runs: Mapping[str, RunRecord], evidence: Evidence) -> Findings:
    pairs, notices, lineup = [], list[Notice](), evidence.lineup
    for model, before in stored.items():
        rows = []
        for job, note in evidence.notes(model, _NOW).items():
            item = evidence.item(job)
            rows.append((item.task, item.id, item.variant, item.cluster, note["answer"], note["status"], note["score"]))
        now = pl.DataFrame(rows, _SCHEMA, orient="row").with_columns(model=pl.lit(model))
        if not now.join(before.table, on=["task", "item"], how="semi").is_empty():
            earlier = replace(before, table=before.table.drop("cluster", strict=False), cluster="cluster")
            clustered = evidence.design.clusters is not None
            pairs.append((model, earlier if clustered else before, replace(before, table=now)))
        run = runs[model]
        notices += before.notices
        if run.fingerprint != lineup.task.fingerprint or run.models[model].get("settings") != lineup.settings[model]:
            message = f"The task or settings differ from run {run.id}, so a change in {model} may be due to that."
            notices.append(Notice("mixed_fingerprints", message))
    findings = measure_changes(pairs, evidence.alpha)
    return replace(findings, notices=[*notices, *findings.notices])
