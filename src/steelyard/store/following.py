"""Keep up with a store that a run may be writing to, reading only what is new."""

import threading
from dataclasses import astuple, dataclass

from steelyard.records.errors import InputError
from steelyard.store.database import Store
from steelyard.store.runs import RunRecord, list_runs


@dataclass(frozen=True)
class Count:
    """One model's replies so far. `total` is the sum of the scores of those `scored`."""

    replies: int = 0
    scored: int = 0
    total: float = 0
    unusable: int = 0

    @property
    def mean(self) -> float | None:
        return self.total / self.scored if self.scored else None


class Follower:
    """Remembers runs and counts between requests. Replies are only ever added, so counts can go on from the last."""

    def __init__(self) -> None:
        self._runs: tuple[object, dict[int, RunRecord]] = (None, {})
        self._counts: dict[tuple[int, str], tuple[int, dict[str, Count]]] = {}
        self._counting = threading.Lock()

    def runs(self, store: Store) -> dict[int, RunRecord]:
        state = store.query("SELECT count(*), count(finished), max(started) FROM runs")
        if state != self._runs[0]:
            self._runs = state, {run.id: run for run in list_runs(store)}
        return self._runs[1]

    def run(self, store: Store, run: int) -> RunRecord:
        if (record := self.runs(store).get(run)) is None:
            raise InputError(f"There is no run {run} in these results.")
        return record

    def counts(self, store: Store, run: RunRecord, metric: str) -> dict[str, Count]:
        with self._counting:
            last, counts = self._counts.get((run.id, metric), (0, dict.fromkeys(run.models, Count())))
            newest = store.query("SELECT coalesce(max(id), 0) FROM episodes")[0][0]
            # The first count goes by the run's index, and later ones by the ids that are new.
            sql = f"""SELECT e.model, count(*), count(s.score), total(s.score),
                      count(CASE WHEN s.status IN ('unparsed', 'truncated', 'refused') THEN 1 END)
                      FROM episodes e {"NOT INDEXED" if last else "INDEXED BY episodes_by_item"}
                      LEFT JOIN scores s ON s.episode = e.id AND s.metric = ?
                      WHERE e.run = ? AND e.id > ? AND e.id <= ? GROUP BY e.model"""
            counts = dict(counts)
            for model, *more in store.query(sql, (metric, run.id, last, newest)):
                before = astuple(counts.get(model, Count()))
                counts[model] = Count(*(old + new for old, new in zip(before, more, strict=True)))
            self._counts[run.id, metric] = newest, counts
            return counts
