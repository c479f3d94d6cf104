"""The seam for a gate that `run` keeps on each of a task's cases."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from steelyard.engine.lineup import Lineup
from steelyard.engine.outcome import Run
from steelyard.engine.session import Session
from steelyard.records.episodes import Episode, Score
from steelyard.records.plugins import Registry

GATES = Registry("gate", {})


class Gate(Protocol):
    """Made from the lineups, the baseline's path, `accept` and alpha. `lineups` are those to run in their place."""

    lineups: Sequence[Lineup]

    def note(self, lineup: Lineup, episode: Episode, scores: Mapping[str, Score]) -> None: ...

    async def draw_again(self, session: Session) -> None:
        """Make any further calls, once every case has been run."""

    def conclude(self, run: Run) -> Run: ...
