"""Counts of a session's work, and a way to watch them. The library itself never prints."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, fields
from typing import Any

from steelyard.records.display import counted, dollars
from steelyard.records.errors import Fault
from steelyard.records.results import Result


@dataclass(frozen=True, kw_only=True)
class CallCounts(Result):
    """The base of any result that called models. It exits 3 when scores are missing.

    `calls` were sent, not counting `retries`; `cached` were answered from the store. Of the episodes with no score,
    `skipped` were never sent and the rest `failed`. `cost` is for the new calls, and None if any is unknown.
    `cache_saving` is how much more it would be without the services' prompt caching, and is negative if that cost more.
    """

    calls: int = 0
    cached: int = 0
    retries: int = 0
    failed: int = 0
    skipped: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0
    cache_saving: float = 0.0

    def call_counts(self) -> dict[str, Any]:
        """The counts as keyword arguments, for another result."""
        return {name: getattr(self, name) for name in _ZEROS}

    @property
    def exit_status(self) -> int:
        return 3 if self.failed or self.skipped else 0

    @property
    def spending(self) -> str:
        """The counts in a sentence."""
        extras = {
            "from the store": self.cached,
            "retried": self.retries,
            "failed": self.failed,
            "not run": self.skipped,
        }
        parts = [counted(self.calls, "call"), *(f"{count:,} {name}" for name, count in extras.items() if count)]
        tokens = f"{self.input_tokens:,} tokens in, {self.output_tokens:,} out; " if self.input_tokens else ""
        effect = f"{'saved' if self.cache_saving > 0 else 'added'} {dollars(abs(self.cache_saving))}"
        caching = f" (prompt caching {effect})" if self.cache_saving else ""
        return f"{', '.join(parts)}; {tokens}cost {dollars(self.cost)}{caching}."


_ZEROS = {one.name: one.default for one in fields(CallCounts)[len(fields(Result)) :]}


@dataclass
class Progress:
    """`done` of `total` episodes, and `counts`, which are the keyword arguments of a `CallCounts`.

    `waiting` says what holds the work up. Work that drops models as it goes sets `entrants` to their number and
    `still_in` to the names that remain, and its `total` is only an upper limit.
    """

    total: int = 0
    done: int = 0
    counts: dict[str, Any] = field(default_factory=_ZEROS.copy)
    waiting: str = ""
    entrants: int = 0
    still_in: tuple[str, ...] = ()

    def count_missing(self, fault: Fault | None) -> None:
        self.counts["skipped" if fault is Fault.STOPPED else "failed"] += 1


WATCHER: ContextVar[Callable[[Progress], None] | None] = ContextVar("watcher", default=None)


@contextmanager
def watching(watcher: Callable[[Progress], None]) -> Iterator[None]:
    """Have `watcher` called several times a second by any session started inside."""
    token = WATCHER.set(watcher)
    try:
        yield
    finally:
        WATCHER.reset(token)
