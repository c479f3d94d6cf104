"""One long-lived Inspect eval, which takes samples as episodes come."""

import asyncio
from contextvars import Context
from copy import copy
from itertools import count
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

from inspect_ai import SampleSource, eval_async
from inspect_ai._eval.task.sample_source import get_sample_enqueuer
from inspect_ai.dataset import MemoryDataset
from inspect_ai.model import ModelName
from inspect_ai.solver import solver
from inspect_ai.solver._chain import unroll
from inspect_ai.util._display import init_display_type

from steelyard.inspect_tasks.play import Play
from steelyard.inspect_tasks.routing import PLAYS, routed
from steelyard.records.errors import InputError

# The call path sets the limits.
_UNLIMITED = 1_000_000
_TICKETS = count()


@solver  # type: ignore[untyped-decorator]
def _restore() -> Any:
    """An eval takes an id once, so each play has a ticket for one. The task's code gets the real id back."""

    async def solve(state: Any, generate: Any) -> Any:
        play = PLAYS[state.sample_id]
        state._sample_id, state._model = play.sample.id, ModelName(f"steelyard/{play.episode.model}")
        state.messages = play.start or state.messages
        return state

    return solve


class Server(SampleSource):  # type: ignore[misc]
    """Inspect allows one eval in a process, so a task waits for the one before it to fall idle, and ends it."""

    _current: ClassVar["Server | None"] = None

    def __init__(self, owner: Any, task: Any, model: Any, roles: dict[str, Any]) -> None:
        self._task = task = copy(task)
        task.dataset, task.sample_source = MemoryDataset([], name=task.dataset.name), self
        task.setup = [_restore(), *unroll(task.setup or [])]
        self._owner, self._model, self._roles = owner, model, roles
        self._waiting: list[tuple[Any, int]] = []
        self._plays: dict[str, Play] = {}
        self._enqueuer: Any = None
        self._ending = False
        self._wake = asyncio.Event()
        self._eval = asyncio.create_task(self._run(), context=Context())

    @classmethod
    async def of(cls, owner: Any, task: Any, model: Any, roles: dict[str, Any]) -> "Server":
        while (current := cls._current) and not current._eval.done():
            if current._eval.get_loop() is not asyncio.get_running_loop():
                raise InputError("Inspect runs one task at a time in a process, and another thread has one running.")
            if current._owner is owner and not current._ending:
                return current
            await current.finish()
        cls._current = server = cls(owner, task, model, roles)
        return server

    async def play(self, play: Play) -> Any:
        """The sample as Inspect finished it."""
        ticket = f"steelyard-{next(_TICKETS)}"
        PLAYS[ticket] = self._plays[ticket] = play
        self._waiting.append((play.sample.model_copy(update={"id": ticket}), play.episode.sample + 1))
        self._hand_over()
        try:
            return await play.done
        except asyncio.CancelledError as error:
            play.failure = error
            for call in play.calls:
                call.cancel()
            raise

    async def finish(self) -> None:
        """End the eval once its samples are done, or now if nobody waits for them."""
        self._ending = True
        self._wake.set()
        if self._plays and all(play.done.cancelled() for play in self._plays.values()):
            self._eval.cancel()
        await asyncio.wait([self._eval])

    async def next_samples(self) -> list[Any] | None:
        self._enqueuer = get_sample_enqueuer()
        self._hand_over()
        while not self._plays and not self._ending:
            self._wake.clear()
            await self._wake.wait()
        return [] if self._plays else None

    async def sample_complete(self, sample: Any) -> None:
        del PLAYS[sample.id]
        if not (done := self._plays.pop(sample.id).done).done():
            done.set_result(sample)

    def _hand_over(self) -> None:
        while self._enqueuer and self._waiting:
            sample, epoch = self._waiting.pop(0)
            self._enqueuer.enqueue([sample], epoch)
        self._wake.set()

    async def _run(self) -> None:
        cause = "it was cancelled"
        try:
            with routed(set()), TemporaryDirectory(prefix="steelyard-inspect-") as logs:
                init_display_type("none")
                (log,) = await eval_async(
                    self._task,
                    model=self._model,
                    model_roles=self._roles,
                    log_dir=logs,
                    log_format="json",
                    log_samples=False,
                    log_realtime=False,
                    score_display=False,
                    ctl_server=False,
                    fail_on_error=False,
                    retry_on_error=0,
                    max_samples=self._task.max_samples or _UNLIMITED,
                    max_connections=_UNLIMITED,
                )
            cause = log.error.message if log.error else log.status
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
        finally:
            for ticket, play in self._plays.items():
                del PLAYS[ticket]
                if not play.done.done():
                    play.done.set_exception(InputError(f"Inspect could not run {self._task.name}: {cause}"[:600]))
