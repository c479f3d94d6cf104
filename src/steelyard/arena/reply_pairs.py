"""Draw two models' replies to one prompt, from stored replies or by live calls."""

import logging
import random
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from scipy import sparse

from steelyard.arena.replies import QUESTION, sample_shared_questions
from steelyard.arena.votes import MAX_MODELS
from steelyard.engine.blocking import gather_or_cancel
from steelyard.engine.calls import check_callable
from steelyard.engine.lineup import Lineup
from steelyard.engine.session import Session
from steelyard.models.catalog import Catalog
from steelyard.records.episodes import Episode
from steelyard.records.errors import CallError, InputError
from steelyard.records.items import Item
from steelyard.records.jsonio import digest
from steelyard.records.messages import Message
from steelyard.records.options import RunOptions
from steelyard.tasks.loading import TaskSpec

TYPED_TASK = "typed"
MAX_PROMPT_LENGTH = 20_000

# The columns task, item and prompt, and for each side output and via, as in output_a.
ReplyPair: TypeAlias = dict[str, Any]


class NoPairError(Exception):
    """There is nothing to show just now. The message is for voters, so it names no model."""


class StoredPairs:
    """`allowed` is a models-by-models matrix, with 0 for pairs that share no prompt."""

    typed = False

    def __init__(self, replies: pl.DataFrame, options: RunOptions) -> None:
        self._replies: dict[str, dict[int, list[dict[str, Any]]]] = defaultdict(lambda: defaultdict(list))
        questions: dict[tuple[str | None, ...], int] = {}
        for row in sample_shared_questions(replies, options.limit, options.seed).iter_rows(named=True):
            question = questions.setdefault(tuple(row[key] for key in QUESTION), len(questions))
            self._replies[row["model"]][question].append(row)
        self.models = sorted(self._replies)
        if not 2 <= len(self.models) <= MAX_MODELS:
            raise InputError(f"Voting needs replies to the same item from 2 to {MAX_MODELS:,} models. Or give -m.")
        self.tasks = {task for task, *_ in questions}
        cells = np.array([(who, one) for who, model in enumerate(self.models) for one in self._replies[model]])
        answered = sparse.csr_array((np.ones(len(cells)), tuple(cells.T)))
        self.allowed = (answered @ answered.T).toarray()

    def opened(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def draw(self, a: str, b: str, prompt: str | None, rng: random.Random) -> ReplyPair:
        question = rng.choice(list(self._replies[a].keys() & self._replies[b].keys()))
        first, second = (rng.choice(self._replies[model][question]) for model in (a, b))
        # Models may have their own wording of a prompt, so the one shown must not depend on the sides.
        wording = min(filter(None, (first["prompt"], second["prompt"])), key=lambda text: (len(text), text), default="")
        shared = {key: first[key] for key in (*QUESTION, "cluster")}
        sides = {f"{key}_{side}": row[key] for key in ("output", "via") for side, row in (("a", first), ("b", second))}
        return {**shared, "prompt": wording, **sides}


class LivePairs:
    """Calls are cached, retried and kept within the budget. With `typed`, voters write the prompts."""

    def __init__(self, models: Any, task: TaskSpec | None, options: RunOptions) -> None:
        self._options, self.typed = options, task is None
        self._lineup = None if task is None else Lineup.of(task, models, options)
        self._catalog = self._lineup.catalog if self._lineup else Catalog(options, Path.cwd())
        self.models = self._lineup.models if self._lineup else self._catalog.add_all(models)
        if len(self.models) < 2:
            raise InputError("Voting needs two or more models. Repeat -m.")
        for name in self.models:
            check_callable(self._catalog.get(name), options, self._settings(name))
        self.tasks = {item.task for item in self._lineup.items} if self._lineup else {TYPED_TASK}
        self.allowed = np.ones((len(self.models), len(self.models)))

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        scope = self._lineup.task.name if self._lineup else TYPED_TASK
        async with Session(self._catalog, self._options, scope) as self._session:
            yield

    async def draw(self, a: str, b: str, prompt: str | None, rng: random.Random) -> ReplyPair:
        calls, sample = self._session.calls, rng.randrange(self._options.samples)
        if self._lineup:
            position = rng.randrange(len(self._lineup.items))
            item = self._lineup.items[position]
            episodes = [self._lineup.episode(model, position, sample, calls) for model in (a, b)]
        else:
            item = _typed_item(prompt)
            episodes = [self._episode(item, model, sample) for model in (a, b)]
        answered = await gather_or_cancel(self._answer(episode) for episode in episodes)
        self._session.writer.flush()
        if not all(answered):
            raise NoPairError("A model did not reply. Try again; the server's terminal gives the cause.")
        replies = {"task": item.task, "item": item.id, "cluster": item.cluster, "prompt": item.prompt}
        for side, episode in zip("ab", episodes, strict=True):
            version = episode.reply.version
            named = version and version not in episode.model and not episode.model.startswith("hf/")
            replies |= {f"output_{side}": episode.text, f"via_{side}": version if named else None}
        return replies

    async def _answer(self, episode: Episode) -> bool:
        try:
            await episode.ask()
        except (CallError, InputError) as error:
            logging.getLogger("steelyard").warning("%s did not reply: %s", episode.model, error)
            return False
        return True

    def _episode(self, item: Item, model: str, sample: int) -> Episode:
        system = self._catalog.get(model).config.system or self._options.system
        opening = [Message("system", system)] if system else []
        messages = [*opening, *item.messages]
        return Episode(item, model, sample, messages, settings=self._settings(model), caller=self._session.calls)

    def _settings(self, model: str) -> dict[str, Any]:
        own = self._catalog.get(model).settings
        return dict(self._lineup.settings[model]) if self._lineup else {**self._options.settings, **own}


PairSource: TypeAlias = StoredPairs | LivePairs


def _typed_item(prompt: str | None) -> Item:
    text = (prompt or "").replace("\r\n", "\n").strip()
    if not 0 < len(text) <= MAX_PROMPT_LENGTH:
        raise InputError(f"Write a prompt of at most {MAX_PROMPT_LENGTH:,} characters.")
    return Item(digest(text).hex()[:16], text, task=TYPED_TASK)
