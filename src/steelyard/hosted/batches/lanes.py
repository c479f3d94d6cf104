"""Play many episodes at once, so that all their calls can go in one batch, while only a few do any work."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass
class Lane:
    """`busy` counts the episodes that are neither finished nor waiting for a batch. `ready` has their unsent calls."""

    places: asyncio.Semaphore
    busy: int = 0
    players: int = 0
    ready: list[Any] = field(default_factory=list)

    async def play(self, jobs: Iterator[T], first: T, work: Callable[[T], Awaitable[Any]]) -> None:
        """Work through jobs. The caller has counted this player as busy."""
        self.players += 1
        PLAYER.set(Player(self, self.players))
        await self.places.acquire()
        try:
            for job in chain([first], jobs):
                await work(job)
        finally:
            self.places.release()
            self.busy -= 1


@dataclass
class Player:
    """One episode at a time, which may have several calls waiting."""

    lane: Lane
    number: int
    waiting: int = 0

    async def wait_for(self, result: "asyncio.Future[T]") -> T:
        self.waiting += 1
        if self.waiting == 1:
            self.lane.busy -= 1
            self.lane.places.release()
        try:
            return await asyncio.shield(result)  # others may wait for the same call
        finally:
            self.waiting -= 1
            if self.waiting == 0:
                self.lane.busy += 1
                await self.lane.places.acquire()


PLAYER: ContextVar[Player | None] = ContextVar("player", default=None)
