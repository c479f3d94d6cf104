"""An ordinary solver, whose episodes Inspect plays and scores."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from inspect_ai.scorer import SampleScore

from steelyard.engine.calls import check_callable
from steelyard.inspect_tasks.messages import from_message
from steelyard.inspect_tasks.play import Play
from steelyard.inspect_tasks.scores import headline_notice, keep, scorer_names
from steelyard.inspect_tasks.serving import Server
from steelyard.models.catalog import Catalog
from steelyard.records.episodes import Episode
from steelyard.records.errors import InputError, ScoringError
from steelyard.records.items import Item
from steelyard.records.options import RunOptions
from steelyard.records.results import Notice


@dataclass(eq=False)
class InspectSolver:
    """`samples` holds each item with its sample, by id. `graders` are the other models that the task names."""

    task: Any
    model: Any
    roles: dict[str, Any]
    samples: Mapping[str, tuple[Item, Any]]
    defaults: dict[str, Any]
    graders: list[str]
    _server: Server | None = None
    _notices: dict[Notice, None] = field(default_factory=dict)
    _scored: dict[str, list[dict[str, Any]]] = field(default_factory=lambda: defaultdict(list))

    def prepare(self, catalog: Catalog, options: RunOptions) -> None:
        self._catalog, self._options = catalog, options
        self._notices, self._scored = {}, defaultdict(list)
        for name in self.graders:
            catalog.get(name)

    async def __call__(self, episode: Episode) -> None:
        sample, start, changes = self._sample_for(episode)
        if not getattr(episode.caller, "dry", False):
            for grader in map(self._catalog.get, self.graders if self._server is None else ()):
                check_callable(grader, self._options, grader.settings)
        elif self.task.sandbox or sample.sandbox:  # a dry run must not start one
            await episode.ask()
            return
        play = Play(episode, sample, start, self.defaults, self._catalog, self._notices)
        self._server = await Server.of(self, self.task, self.model, self.roles)
        result = await self._server.play(play)
        if play.failure:
            raise play.failure
        error = result.error and f"the task failed: {result.error.message}"[:400]
        if error and not (result.scores and self.task.score_on_error):
            raise ScoringError(error)
        if play.sent and not all(map(play.was_sent, changes)):
            raise self._cannot_change(episode, "its solver does not pass the change on to the model")
        if result.limit and result.limit.type in ("time", "working"):
            message = "Some samples hit the task's time limit, which counts waits for rate limits and retries too."
            play.note(Notice("time_limit", message))
        keep(episode, result.scores or {}, error)
        names = scorer_names(self.task)
        about = {"sample_id": sample.id, "sample_metadata": result.metadata}
        self._scored[episode.model].append(
            {
                name: SampleScore(score=score, scorer=name if name in names else None, **about)
                for name, score in (result.scores or {}).items()
            }
        )

    async def close(self) -> None:
        if server := self._server:
            self._server = None
            await server.finish()

    def notices(self) -> list[Notice]:
        headlines = (headline_notice(self.task, model, scored) for model, scored in self._scored.items())
        return [*self._notices, *(notice for found in headlines for notice in found)]

    def _sample_for(self, episode: Episode) -> tuple[Any, list[Any] | None, list[list[str]]]:
        """The sample as the episode has it, the turns to start from, and the texts that must then reach the model."""
        item = episode.item
        if item.id not in self.samples:
            raise self._cannot_change(episode, "it is not one of the task's samples")
        original, sample = self.samples[item.id]
        if item == original and episode.messages == item.messages:
            return sample, None, []
        if episode.messages != item.messages and item.choices:
            raise self._cannot_change(episode, "the task lays out its own options")
        before = replace(original, choices=()).messages
        turns = replace(item, choices=()).messages if item.choices else episode.messages
        own = {} if isinstance(sample.input, str) else dict(zip(map(repr, before), sample.input, strict=True))
        start = [own[repr(turn)].model_copy(deep=True) if repr(turn) in own else from_message(turn) for turn in turns]
        update = {"input": start[-1].text if not own and isinstance(start[-1].content, str) else start}
        changes = [[turn.content] for turn in turns if turn not in before]
        if item.choices != original.choices:
            update["choices"] = list(item.choices) or None
            changes.append(list(item.choices))
        if item.targets != original.targets:
            update["target"] = list(item.targets)
        return sample.model_copy(update=update), start, changes

    def _cannot_change(self, episode: Episode, cause: str) -> InputError:
        return InputError(f"The Inspect task {self.task.name} cannot take a changed item {episode.item.id}: {cause}.")
