"""How many calls one endpoint gets at a time, and how fast."""

import asyncio
import time
from collections import deque

_SHRINK = 0.7
_GROWTH = 0.25


class Gate:
    """Bounded concurrency that shrinks and pauses on a rate limit, and grows back as calls succeed."""

    def __init__(self, most: int) -> None:
        self.most = most
        self.requests_per_minute = self.tokens_per_minute = float("inf")
        self._limit = float(most)
        self._active = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._paused_until = self._next_start = 0.0

    @property
    def pause_left(self) -> float:
        return max(self._paused_until - time.monotonic(), 0)

    async def enter(self, tokens: int = 0) -> None:
        """Wait for a place. Per-minute limits space calls evenly, so that they hold over any window."""
        while self._active >= int(self._limit):
            turn = asyncio.get_running_loop().create_future()
            self._waiting.append(turn)
            await turn
        self._active += 1
        try:
            while (wait := max(self._paused_until, self._next_start) - time.monotonic()) > 0:
                await asyncio.sleep(wait)
        except BaseException:
            self.leave(succeeded=False)
            raise
        if spacing := 60 * max(1 / self.requests_per_minute, tokens / self.tokens_per_minute):
            self._next_start = time.monotonic() + spacing

    def leave(self, *, succeeded: bool) -> None:
        self._active -= 1
        if succeeded and self._limit < self.most:
            self._limit = min(self._limit + _GROWTH, self.most)
        free = int(self._limit) - self._active
        while free > 0 and self._waiting:
            if not (turn := self._waiting.popleft()).done():
                turn.set_result(None)
                free -= 1

    def slow_down(self, seconds: float) -> None:
        """Hold every call for `seconds`. Refusals that arrive in one pause shrink the limit once."""
        now = time.monotonic()
        if now >= self._paused_until:
            self._limit = max(self._limit * _SHRINK, 1)
        self._paused_until = max(self._paused_until, now + seconds)
