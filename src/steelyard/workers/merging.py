"""Join stores that were made apart."""

import json
import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from steelyard.records.display import Block, Table, counted
from steelyard.records.errors import InputError
from steelyard.records.jsonio import dumps
from steelyard.records.options import as_list
from steelyard.records.results import Result
from steelyard.records.source_options import DEFAULT_STORE
from steelyard.store.database import Store
from steelyard.store.schema import INSERT_EPISODE, INSERT_SCORE

_RUN_IDENTITY = "kind, task, fingerprint, samples, models, metrics, definition, started"


@dataclass(frozen=True)
class MergedStore:
    """What one source added. `runs` maps each of its run numbers to the number in the joined store."""

    source: str
    calls: int
    episodes: int
    judgements: int
    runs: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class Merge(Result):
    store: str
    sources: Sequence[MergedStore]

    @property
    def conclusion(self) -> str:
        calls, episodes = (sum(getattr(source, name) for source in self.sources) for name in ("calls", "episodes"))
        return f"Added {counted(calls, 'call')} and {counted(episodes, 'episode')} to {self.store}."

    def blocks(self) -> list[Block]:
        rows = [
            (
                source.source,
                *(f"{count:,}" for count in (source.calls, source.episodes, source.judgements)),
                ", ".join(f"{old} is now {new}" for old, new in source.runs.items()),
            )
            for source in self.sources
        ]
        return [Table(("from", "calls", "episodes", "votes and ratings", "runs"), rows)]


def merge(sources: Any, *, store: Path | str = DEFAULT_STORE) -> Merge:
    """Copy the calls, runs, votes and ratings of other stores into `store`. Doing it again adds only what is new."""
    folders = [Path(source) for source in as_list(sources)]
    if not folders:
        raise InputError("Name at least one store to merge.")
    for folder in folders:
        if folder.resolve() == Path(store).resolve():
            raise InputError(f"{folder} is the store to merge into. Name the others, or give another --store.")
        Store(folder).close()  # refuse a bad source before anything is copied
    merged = []
    with Store(store, writable=True) as target:
        for folder in folders:
            with Store(folder) as source, target.transaction() as db:
                source.query("BEGIN")  # one snapshot, though a run may be writing
                merged.append(_merge(source, db))
    return Merge(method="Where two stores hold the same draw, the first is cached.", store=str(store), sources=merged)


def _merge(source: Store, db: sqlite3.Connection) -> MergedStore:
    calls = _copy(source, db, "calls")
    for table in ("parts", "slots", "files") if source.version > 1 else ():
        _copy(source, db, table)
    for scope, generation in source.query("SELECT scope, generation FROM generations"):
        db.execute("INSERT OR IGNORE INTO generations VALUES (?, 0)", (scope,))
        db.execute("UPDATE generations SET generation = max(generation, ?) WHERE scope = ?", (generation, scope))
    digests = source.query("SELECT id, digest FROM item_sets")
    item_sets = {old: _merge_item_set(source, db, old, digest) for old, digest in digests}
    runs: dict[str, str] = {}
    episodes = 0
    for old, item_set in source.query("SELECT id, item_set FROM runs ORDER BY id"):
        new = _merge_run(source, db, old, item_sets[item_set], taken=set(runs.values()))
        runs[str(old)] = str(new)
        episodes += _merge_episodes(source, db, old, new)
    return MergedStore(str(source.folder), calls, episodes, _merge_judgements(source, db, runs), runs)


def _copy(source: Store, db: sqlite3.Connection, table: str, where: str = "1", **replaced: Any) -> int:
    """Copy matching rows under new ids, with some columns replaced, skipping those that are there already."""
    columns = [row[1] for row in source.query(f"PRAGMA table_info({table})") if row[1] not in ("id", *replaced)]
    names = [*columns, *replaced]
    insert = f"INSERT OR IGNORE INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
    batches = source.batches(f"SELECT {', '.join(columns)} FROM {table} WHERE {where}", size=1000)
    return sum(db.executemany(insert, [(*row, *replaced.values()) for row in rows]).rowcount for rows in batches)


def _merge_item_set(source: Store, db: sqlite3.Connection, old: int, digest: bytes) -> int:
    is_new = _copy(source, db, "item_sets", f"id = {old}")
    new: int = db.execute("SELECT id FROM item_sets WHERE digest = ?", (digest,)).fetchone()[0]
    if is_new:
        _copy(source, db, "items", f"item_set = {old}", item_set=new)
    return new


def _merge_run(source: Store, db: sqlite3.Connection, old: int, item_set: int, taken: set[str]) -> int:
    *identity, finished, summary = source.query(
        f"SELECT {_RUN_IDENTITY}, finished, summary FROM runs WHERE id = ?", (old,)
    )[0]
    sql = f"SELECT id FROM runs WHERE ({_RUN_IDENTITY}) = ({', '.join('?' * len(identity))})"
    new: int | None = next((run for (run,) in db.execute(sql, identity) if str(run) not in taken), None)
    if new is None:
        _copy(source, db, "runs", f"id = {old}", item_set=item_set)
        return int(db.execute("SELECT max(id) FROM runs").fetchone()[0])
    db.execute("UPDATE runs SET finished = ?, summary = ? WHERE id = ? AND finished IS NULL", (finished, summary, new))
    return new


def _merge_episodes(source: Store, db: sqlite3.Connection, old: int, new: int) -> int:
    """A run that was merged while under way has its first episodes here already."""
    held = db.execute("SELECT count(*) FROM episodes WHERE run = ?", (new,)).fetchone()[0]
    first = source.query("SELECT id FROM episodes WHERE run = ? ORDER BY id LIMIT 1 OFFSET ?", (old, held))
    if not first:
        return 0
    shift = db.execute("SELECT coalesce(max(id), 0) + 1 FROM episodes").fetchone()[0] - first[0][0]
    added = 0
    for rows in source.batches("SELECT * FROM episodes WHERE run = ? AND id >= ?", (old, first[0][0])):
        added += db.executemany(INSERT_EPISODE, [(row[0] + shift, new, *row[2:]) for row in rows]).rowcount
    sql = "SELECT s.* FROM episodes e JOIN scores s ON s.episode = e.id WHERE e.run = ? AND e.id >= ?"
    for rows in source.batches(sql, (old, first[0][0])):
        db.executemany(INSERT_SCORE, [(row[0] + shift, *row[1:]) for row in rows])
    return added


def _merge_judgements(source: Store, db: sqlite3.Connection, runs: Mapping[str, str]) -> int:
    added = 0
    for kind, key, text, created in source.query("SELECT kind, key, record, created FROM judgements ORDER BY id"):
        record = json.loads(text)
        if (run := runs.get(str(record.get("run")))) and run != str(record["run"]):
            # A key may hold the old run's number, which here is another run's.
            record["run"], key = run, f"{key}@{run}"
        sql = "INSERT OR IGNORE INTO judgements (kind, key, record, created) VALUES (?, ?, ?, ?)"
        added += db.execute(sql, (kind, key, dumps(record).decode(), created)).rowcount
    return added
