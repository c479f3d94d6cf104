"""Time limits for many requests on one timer. A timer for each costs a fortieth of a call's CPU."""

import asyncio
from typing import Any


class Deadlines:
    """Every request has the same `seconds`, so they fall due in the order in which they began."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._loop = seconds, asyncio.get_running_loop()
        self._due: dict[Any, float] = {}
        self._is_watching = False

    def start(self) -> Any:
        """Have the current task cancelled when its time is up, unless it calls `stop` first. Returns the task."""
        task = asyncio.current_task(self._loop)
        self._due[task] = self._loop.time() + self._seconds
        if not self._is_watching:
            self._watch()
        return task

    def stop(self, task: Any) -> None:
        """Raises TimeoutError if the task was cancelled for being late, and for nothing else."""
        if self._due.pop(task, None) is None and task.uncancel() == 0:
            raise TimeoutError

    def _watch(self) -> None:
        now = self._loop.time()
        while (first := next(iter(self._due), None)) and self._due[first] <= now:
            del self._due[first]
            first.cancel()
        self._is_watching = first is not None
        if first:
            self._loop.call_at(self._due[first], self._watch)
