"""Show a session's progress on standard error: a bar on a terminal, and an occasional line in a log."""

import time
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from steelyard.engine.progress import Tally
from steelyard.records.display import dollars
from steelyard.records.errors import listing
from steelyard.views.terminal import safe

_SECONDS_BETWEEN_LINES = 10
_MOST_NAMES = 12


class ProgressDisplay:
    """A watcher for `engine.progress.watching`."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._live: Live | None = None
        self._started: float | None = None
        self._last_line = 0.0
        self._told_of_rate_limit = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def __call__(self, tally: Tally) -> None:
        now = time.monotonic()
        if self._started is None:
            self._started = self._last_line = now
        status = describe(tally, now - self._started)
        if self._console.is_terminal:
            self._draw(tally, status)
            return
        first_rate_limit = tally.note.startswith("rate limited") and not self._told_of_rate_limit
        if first_rate_limit or now - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line, self._told_of_rate_limit = now, self._told_of_rate_limit or first_rate_limit
            self._console.print(safe(f"{status}  {describe_field(tally)}".rstrip()), soft_wrap=True)

    def _draw(self, tally: Tally, status: str) -> None:
        if self._live is None:
            self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False)
            self._live.start()
        row = Table.grid(padding=(0, 1))
        row.add_row(ProgressBar(tally.total or None, tally.done, width=20), safe(status))
        self._live.update(Group(row, safe(describe_field(tally))) if tally.entrants else row, refresh=True)


def describe(tally: Tally, elapsed: float) -> str:
    """Items done, rate, cost and time left. Stored replies cost no time, so they do not count towards the rate."""
    live = max(tally.done - tally.cached, 0) or (tally.done if tally.calls else 0)
    rate = live / elapsed if elapsed > 0 else 0
    parts = [f"{tally.done:,}/{tally.total:,}", f"{rate:,.1f}/s", f"cost {dollars(tally.cost)}"]
    if rate and tally.total > tally.done and not tally.entrants:  # a race ends when the evidence allows
        minutes, seconds = divmod(round((tally.total - tally.done) / rate), 60)
        parts.append(f"{minutes}:{seconds:02} left")
    parts += [f"{count:,} {name}" for name, count in (("retried", tally.retries), ("failed", tally.failed)) if count]
    return "  ".join([*parts, tally.note]).rstrip()


def describe_field(tally: Tally) -> str:
    """Who is still in a race."""
    if not tally.entrants:
        return ""
    return f"{len(tally.still_in):,} of {tally.entrants:,} still in: {listing(tally.still_in, _MOST_NAMES) or 'none'}"
