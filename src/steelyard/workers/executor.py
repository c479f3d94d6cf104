"""Send models and heavy scorers to a cluster's workers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from steelyard.models.provider import Provider, ProviderSetup
from steelyard.records.episodes import Episode, Score
from steelyard.records.errors import CallError
from steelyard.records.options import RunOptions
from steelyard.tasks.scoring import Metric, score_episode
from steelyard.workers.cluster import Cluster, WorkerObject, raise_if_error
from steelyard.workers.remote_provider import RemoteProvider
from steelyard.workers.worker import NeedsCallPath, NoCaller

# These cost less than sending an episode would; the judge's work is in its calls, which go to the workers anyway.
_STAY_HERE = ("exact", "contains", "regex", "f1", "number", "choice", "json", "judge")


class DaskExecutor:
    def __init__(self, options: RunOptions, folders: Sequence[Path]) -> None:
        self._cluster = Cluster.shared(options, folders)
        # By id, with the metric itself to keep that id taken. None marks a scorer that has to run here.
        self._subjects: dict[int, tuple[Metric, WorkerObject | None]] = {}

    def make_provider(self, setup: ProviderSetup, make: Callable[[ProviderSetup], Provider]) -> Provider:
        return RemoteProvider(setup, make, self._cluster)

    def close(self) -> None:
        self._cluster.close()

    async def score(self, episode: Episode, metrics: Sequence[Metric]) -> dict[str, Score]:
        scores: dict[str, Score] = {}
        for metric in metrics:
            remote = await self._on_a_worker(episode, metric) if episode.error is None else None
            scores |= remote or await score_episode(episode, [metric])
        return scores

    async def _on_a_worker(self, episode: Episode, metric: Metric) -> dict[str, Score] | None:
        if id(metric) not in self._subjects:
            make = partial(replace, metric)
            sent = None if metric.scorer in _STAY_HERE else self._cluster.subject(make, f"The scorer {metric.scorer}")
            self._subjects[id(metric)] = (metric, sent)
        if (subject := self._subjects[id(metric)][1]) is None:
            return None
        try:
            (outcome,) = await self._cluster.perform(subject, _score, [replace(episode, caller=NoCaller())])
            scores: dict[str, Score] = raise_if_error(outcome)
        except NeedsCallPath:
            self._subjects[id(metric)] = (metric, None)
            return None
        except CallError as error:
            return {metric.name: Score.absent(str(error))}
        return scores


async def _score(metric: Metric, episode: Episode) -> dict[str, Score]:
    return await score_episode(episode, [metric])
