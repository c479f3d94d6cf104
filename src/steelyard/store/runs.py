"""Runs: what was asked for, and which of them an analysis takes by default."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

from steelyard.records.errors import InputError, suggest
from steelyard.records.items import Item
from steelyard.records.jsonio import dumps
from steelyard.store.database import Store, is_store, utc_now
from steelyard.store.parts import Packer

# Kinds of run whose scores make up the store's leaderboard. Others, such as audits, are read by id.
RANKED_KINDS = ("run", "race", "import")

# Short values of an item's own columns are kept as columns of the scores table, to slice by.
LONGEST_TAG = 200


@dataclass(frozen=True, kw_only=True)
class RunPlan:
    """What a run sets out to do.

    `models` maps each name to its identity and settings. `metrics` maps each metric to its `scorer`,
    `bounds` and `lower_is_better`. `definition` holds the task file and the options. None holds a secret.
    """

    task: str
    fingerprint: str
    models: Mapping[str, Mapping[str, Any]]
    metrics: Mapping[str, Mapping[str, Any]]
    samples: int = 1
    kind: str = "run"
    definition: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class RunRecord(RunPlan):
    """A stored run. `finished` is None while it is under way, and after it was killed."""

    id: int
    item_set: int
    items: int
    started: str
    finished: str | None
    summary: Mapping[str, Any]

    @property
    def complete(self) -> bool:
        """Whether nothing is left to resume. Items that failed again, in a run that gained no reply, are given up."""
        failed, cached, calls = (self.summary.get(name) or 0 for name in ("failed", "cached", "calls"))
        skipped = self.summary.get("skipped")
        return self.finished is not None and not skipped and (not failed or (cached > 0 and calls <= failed))


def start_run(store: Store, plan: RunPlan, items: Sequence[Item]) -> int:
    """Record a run and its items, and return its id. Episodes refer to an item by its position in `items`."""
    item_set = _save_items(store, items)
    documents = (dumps(part).decode() for part in (plan.models, plan.metrics, plan.definition))
    with store.transaction() as db:
        cursor = db.execute(
            "INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, NULL)",
            (plan.kind, plan.task, plan.fingerprint, item_set, plan.samples, *documents, utc_now()),
        )
    return cursor.lastrowid or 0


def finish_run(store: Store, run: int, summary: Mapping[str, Any]) -> None:
    with store.transaction() as db:
        db.execute("UPDATE runs SET finished = ?, summary = ? WHERE id = ?", (utc_now(), dumps(summary).decode(), run))


def record_failed_start(folder: Path, task: str, names: Collection[str], reason: str) -> None:
    """For the models that have run this task before, add a run of its last items in which nothing was scored."""
    if not is_store(Path(folder)):
        return
    with Store(folder, writable=True) as store:
        runs = [run for run in list_runs(store) if (run.kind, run.task) == ("run", task)]
        if models := {name: about for run in runs for name, about in run.models.items() if name in names}:
            last = runs[-1]
            summary = {"failed": last.items * last.samples * len(models), "reason": reason}
            with store.transaction() as db:
                db.execute(
                    """INSERT INTO runs SELECT NULL, kind, task, fingerprint, item_set, samples, ?, metrics, definition,
                       ?, ?, ? FROM runs WHERE id = ?""",
                    (dumps(models).decode(), utc_now(), utc_now(), dumps(summary).decode(), last.id),
                )


def list_runs(store: Store) -> list[RunRecord]:
    """Every run, oldest first."""
    plain = ("id", "kind", "task", "fingerprint", "item_set", "samples", "started", "finished")
    documents = ("models", "metrics", "definition", "summary")
    columns = ", ".join(f"r.{name}" for name in (*plain, *documents))
    rows = store.query(
        f"SELECT s.size, {columns} FROM runs r JOIN item_sets s ON s.id = r.item_set ORDER BY r.started, r.id"
    )
    return [
        RunRecord(
            items=size,
            **dict(zip(plain, values, strict=False)),
            **{name: json.loads(text or "{}") for name, text in zip(documents, values[len(plain) :], strict=True)},
        )
        for size, *values in rows
    ]


def find_run(store: Store, run: int | str) -> RunRecord:
    runs = {str(record.id): record for record in list_runs(store)}
    if str(run) not in runs:
        raise InputError(f"The store in {store.folder} has no run {run}. {suggest('', runs)}")
    return runs[str(run)]


def latest_runs(store: Store, *, even_if_unscored: bool = False) -> list[tuple[RunRecord, str]]:
    """Each model's latest run of each task, or of each subset of a suite.

    A run that scored nothing does not hide one that did, nor does a race hide an ordinary run of the same task.
    """
    latest: dict[tuple[str, str], list[RunRecord]] = {}
    parts = cache(partial(read_parts, store))
    for run in list_runs(store):
        for model in run.models if run.kind in RANKED_KINDS else ():
            kept = latest.setdefault((run.task, model), [])
            rivals = [one for one in kept if not are_side_by_side(run, one, model, parts)]
            if any(_races_over(run, one, model) for one in rivals):
                continue
            if not rivals or even_if_unscored or _scored_any(store, run.id, model):
                kept[:] = [*(one for one in kept if one not in rivals), run]
    return [(run, model) for (_, model), runs in latest.items() for run in runs]


def read_parts(store: Store, task: str, item_set: int) -> set[str]:
    """The subsets of a suite that a run's items are from. Any other task is one whole."""
    if not re.fullmatch(r"suite:\S+", task):  # a sweep's name has spaces, and its parts are not subsets
        return {task}
    return {part for (part,) in store.query("SELECT DISTINCT task FROM items WHERE item_set = ?", (item_set,))}


def are_side_by_side(a: RunRecord, b: RunRecord, model: str, parts: Callable[[str, int], set[str]]) -> bool:
    """Whether two runs of one task are of different subsets, and alike in all else."""

    def recipe(run: RunRecord) -> tuple[Any, ...]:
        task, options = (run.definition.get(key, {}) for key in ("task", "options"))
        solver = {**task.get("solver", {}), "baselines": ""}
        return run.models[model], run.metrics, task.get("description"), solver, options.get("system")

    apart = a.fingerprint != b.fingerprint and not parts(a.task, a.item_set) & parts(b.task, b.item_set)
    return apart and recipe(a) == recipe(b)


def read_items(store: Store, item_set: int) -> list[Item]:
    rows = store.query("SELECT record FROM items WHERE item_set = ? ORDER BY position", (item_set,))
    return [Item.from_dict(store.unpack(record)) for (record,) in rows]


def _races_over(run: RunRecord, earlier: RunRecord, model: str) -> bool:
    same = (run.fingerprint, run.models[model]) == (earlier.fingerprint, earlier.models[model])
    complete = earlier.finished is not None and earlier.items >= run.items and not earlier.summary.get("skipped")
    return run.kind == "race" and earlier.kind == "run" and same and complete


def _scored_any(store: Store, run: int, model: str) -> bool:
    sql = """SELECT 1 FROM episodes e JOIN scores s ON s.episode = e.id
             WHERE e.run = ? AND e.model = ? AND s.score IS NOT NULL LIMIT 1"""
    return bool(store.query(sql, (run, model)))


def _save_items(store: Store, items: Sequence[Item]) -> int:
    hashed, packer, records = hashlib.sha256(), Packer(), []
    for item in items:
        record = item.to_dict()
        hashed.update(encoded := dumps(record))
        records.append(packer.pack(encoded, record, context=item.context))
    with store.transaction() as db:
        if known := db.execute("SELECT id FROM item_sets WHERE digest = ?", (hashed.digest(),)).fetchone():
            return int(known[0])
        tags = _tag_columns(items)
        item_set = db.execute(
            "INSERT INTO item_sets VALUES (NULL, ?, ?, ?)", (hashed.digest(), len(items), dumps(tags).decode())
        ).lastrowid
        packer.save(db)
        db.executemany(
            "INSERT INTO items VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (
                (item_set, position, item.task, item.id, item.variant, item.cluster, _tags(item, tags), record)
                for position, (item, record) in enumerate(zip(items, records, strict=True))
            ),
        )
    return item_set or 0


def _tag_columns(items: Sequence[Item]) -> list[str]:
    short: dict[str, bool] = {}
    for item in items:
        for name, value in item.fields.items():
            if len(value) > LONGEST_TAG if isinstance(value, str) else isinstance(value, (list, tuple, dict)):
                short[name] = False
            elif name not in short:
                short[name] = True
    return [name for name, is_short in short.items() if is_short]


def _tags(item: Item, names: list[str]) -> str:
    return dumps([None if (value := item.fields.get(name)) is None else str(value) for name in names]).decode()
