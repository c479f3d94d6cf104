"""Show a session's progress on standard error: a bar on a terminal, and an occasional line in a log."""

import time
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from steelyard.engine.progress import Progress
from steelyard.records.display import dollars
from steelyard.records.errors import listing
from steelyard.views.terminal import literal_text

_SECONDS_BETWEEN_LINES = 10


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

    def __call__(self, progress: Progress) -> None:
        now = time.monotonic()
        if self._started is None:
            self._started = self._last_line = now
        status = describe_progress(progress, now - self._started)
        if self._console.is_terminal:
            self._draw(progress, status)
            return
        first_rate_limit = progress.waiting.startswith("rate limited") and not self._told_of_rate_limit
        if first_rate_limit or now - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line, self._told_of_rate_limit = now, self._told_of_rate_limit or first_rate_limit
            self._console.print(literal_text(f"{status}  {_still_in(progress)}".rstrip()), soft_wrap=True)

    def _draw(self, progress: Progress, status: str) -> None:
        if self._live is None:
            self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False)
            self._live.start()
        row = Table.grid(padding=(0, 1))
        row.add_row(ProgressBar(progress.total or None, progress.done, width=20), literal_text(status))
        self._live.update(Group(row, literal_text(_still_in(progress))) if progress.entrants else row, refresh=True)


def describe_progress(progress: Progress, elapsed: float) -> str:
    """Items done, rate, cost and time left. Stored replies cost no time, so they do not count towards the rate."""
    counts, done, total = progress.counts, progress.done, progress.total
    live = max(done - counts["cached"], 0) or (done if counts["calls"] else 0)
    rate = live / elapsed if elapsed > 0 else 0
    parts = [f"{done:,}/{total:,}", f"{rate:,.1f}/s", f"cost {dollars(counts['cost'])}"]
    if rate and total > done and not progress.entrants:
        minutes, seconds = divmod(round((total - done) / rate), 60)
        parts.append(f"{minutes}:{seconds:02} left")
    parts += [f"{counts[key]:,} {word}" for key, word in (("retries", "retried"), ("failed", "failed")) if counts[key]]
    return "  ".join([*parts, progress.waiting]).rstrip()


def _still_in(progress: Progress) -> str:
    names = listing(progress.still_in, 12) or "none"
    return f"{len(progress.still_in):,} of {progress.entrants:,} still in: {names}" if progress.entrants else ""
