"""Write replies and episodes as they arrive, many to a commit."""

import asyncio
import time
from collections.abc import Mapping
from typing import Any

from steelyard.records.episodes import Episode, Score
from steelyard.records.errors import StoreError
from steelyard.records.jsonio import dumps, loads, storable
from steelyard.records.messages import Reply
from steelyard.store.database import Store
from steelyard.store.episodes import episode_totals, transcript

_EPISODES_PER_COMMIT = 512


class Writer:
    """Commits on the event loop's next turn, and at once when `most_unsaved` replies are waiting.

    So a kill loses at most that many replies beyond those still in flight.
    """

    def __init__(self, store: Store, *, most_unsaved: int) -> None:
        self._store = store
        self._most_unsaved = most_unsaved
        self._calls: dict[bytes, tuple[bytes, str, str, str, float]] = {}
        self._episodes: list[tuple[tuple[Any, ...], list[tuple[Any, ...]]]] = []
        self._scheduled = False
        self._failure: StoreError | None = None

    def cached(self, key: bytes) -> Reply | None:
        """The stored reply for `key`. Raises if an earlier commit failed, so that no more calls are paid for."""
        if self._failure:
            raise self._failure
        if waiting := self._calls.get(key):
            return Reply.from_dict(loads(waiting[3]))
        rows = self._store.query("SELECT reply FROM calls WHERE key = ?", (key,))
        return Reply.from_dict(loads(rows[0][0])) if rows else None

    def add_call(self, key: bytes, model: str, request: bytes, reply: Reply) -> None:
        self._calls[key] = (key, model, request.decode(), dumps(reply.to_dict()).decode(), time.time())
        self._commit_soon(now=len(self._calls) >= self._most_unsaved)

    def add_episode(self, run: int, position: int, episode: Episode, scores: Mapping[str, Score]) -> None:
        row = (run, episode.model, position, episode.sample, *episode_totals(episode), transcript(episode))
        self._episodes.append((row, [_score_row(metric, score, episode) for metric, score in scores.items()]))
        self._commit_soon(now=len(self._episodes) >= _EPISODES_PER_COMMIT)

    def flush(self) -> None:
        """Commit what is waiting. If that fails it keeps waiting, for another try."""
        if not self._calls and not self._episodes:
            return
        with self._store.transaction() as db:
            db.executemany("INSERT OR IGNORE INTO calls VALUES (NULL, ?, ?, ?, ?, ?)", self._calls.values())
            first = db.execute("SELECT coalesce(max(id), 0) + 1 FROM episodes").fetchone()[0]
            numbered = list(enumerate(self._episodes, first))
            db.executemany(
                "INSERT INTO episodes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                [(number, *row) for number, (row, _) in numbered],
            )
            db.executemany(
                "INSERT INTO scores VALUES (?, ?, ?, ?, ?, ?, ?)",
                [(number, *score) for number, (_, scores) in numbered for score in scores],
            )
        self._calls.clear()
        self._episodes.clear()

    def _commit_soon(self, *, now: bool) -> None:
        if now:
            self.flush()
        elif not self._scheduled:
            self._scheduled = True
            asyncio.get_running_loop().call_soon(self._flush_from_loop)

    def _flush_from_loop(self) -> None:
        self._scheduled = False
        try:
            self.flush()
        except StoreError as error:
            self._failure = error


def generation(store: Store, scope: bytes) -> int:
    """How many times `--fresh` has been used in this scope."""
    rows = store.query("SELECT generation FROM generations WHERE scope = ?", (scope,))
    return int(rows[0][0]) if rows else 0


def start_generation(store: Store, scope: bytes) -> int:
    with store.transaction() as db:
        db.execute(
            "INSERT INTO generations VALUES (?, 1) ON CONFLICT (scope) DO UPDATE SET generation = generation + 1",
            (scope,),
        )
        return generation(store, scope)


def _score_row(metric: str, score: Score, episode: Episode) -> tuple[Any, ...]:
    extra = {**episode.extra, **score.extra} if score.extra else episode.extra
    return (
        metric,
        None if score.value is None else float(score.value),
        score.status,
        None if score.answer is None else storable(str(score.answer)),
        None if score.reason is None else storable(str(score.reason)),
        dumps(extra).decode() if extra else None,
    )
