"""A recorder adds to a run's episodes, such as a column of confidences, without being part of the run loop."""

from collections.abc import Mapping, Sequence
from typing import Protocol, TypeAlias

from steelyard.engine.lineup import Lineup
from steelyard.records.episodes import Episode, Score
from steelyard.records.plugins import Registry
from steelyard.records.results import Notice

# Each is a class that takes the value of the option of its name, as in `run(..., confidence="stated")`.
RECORDERS = Registry("recorder", {})

ScoredEpisode: TypeAlias = tuple[Episode, Mapping[str, Score]]


class Recorder(Protocol):
    def prepare(self, lineup: Lineup) -> Lineup:
        """Check the lineup before any call, and add the settings that this needs."""

    async def before_scoring(self, episode: Episode) -> bool:
        """See a finished episode, and perhaps ask the model more. False if such a call failed. Dry runs use it too."""

    async def after_item(self, lineup: Lineup, samples: Sequence[ScoredEpisode]) -> Sequence[ScoredEpisode]:
        """Take all of one model's samples of an item, and return them as they are to be stored."""

    def notices(self) -> list[Notice]:
        """Warnings for the finished run."""
