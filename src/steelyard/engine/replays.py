"""Tell a run that resumes from one that replays an earlier, complete run against a server that may have changed."""

import math
from bisect import bisect_right
from collections import Counter
from datetime import datetime
from itertools import accumulate

from steelyard.records.display import counted
from steelyard.records.episodes import Episode
from steelyard.records.messages import Request
from steelyard.records.results import Notice
from steelyard.store.database import Store
from steelyard.store.runs import list_runs
from steelyard.store.writer import StoredCall


class ReplayTracker:
    def __init__(self, store: Store, task: str) -> None:
        self._store, self.task = store, task
        self._periods: dict[tuple[str, str, str], tuple[list[float], list[float]]] = {}
        self._draws: set[tuple[str, str, int]] = set()
        self._counts = Counter[str]()
        self._newest = store.query("SELECT coalesce(max(id), 0) FROM runs")[0][0]
        self.askers: set[str] = set()

    def note(self, model: str, asker: str, request: Request, call: StoredCall) -> None:
        """Count a stored reply of `model` if it is replayed. `asker` is that model, or a strategy built on it."""
        if (key := (self.task, asker, call.model)) not in self._periods:
            self._periods[key] = self._complete_runs((asker, call.model))
        starts, ends = self._periods[key]
        if (begun := bisect_right(starts, call.created)) and call.created <= ends[begun - 1]:
            self._counts[model] += 1
            self.askers.add(asker)
            self._draws.add((asker, request.item, request.sample))

    def mark(self, episode: Episode) -> None:
        """Give the scores of an episode with a replayed reply the column that a gate looks for."""
        if self._draws and (draw := (episode.model, episode.item.id, episode.sample)) in self._draws:
            self._draws.remove(draw)
            episode.extra["replayed"] = 1

    def notices(self) -> list[Notice]:
        return [
            Notice(
                "replayed",
                f"{counted(count, 'reply', 'replies')} of {model} came from an earlier, complete run, and its server "
                "may have changed since. --fresh calls it again. Or give the model a `revision` that changes with it.",
            )
            for model, count in self._counts.items()
        ]

    def _complete_runs(self, names: tuple[str, str]) -> tuple[list[float], list[float]]:
        """When they began, and the latest end so far. A run of this task also took in all of its older calls."""
        runs = [run for run in list_runs(self._store) if run.id <= self._newest]  # not those of this command
        done = Counter(run.definition.get("group") for run in runs if run.complete)
        periods = sorted(
            (-math.inf if run.task == self.task else _seconds(run.started), _seconds(run.finished))
            for run in runs
            if done[run.definition.get("group")] >= run.definition.get("group_size", 0)
            if run.finished and run.complete and "replies_from" not in run.definition and set(names) & set(run.models)
        )
        return [start for start, _ in periods], list(accumulate((end for _, end in periods), max))


def _seconds(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()
