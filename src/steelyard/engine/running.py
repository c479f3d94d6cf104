"""Run models on a task."""

import gc
import uuid
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Unpack, overload

from steelyard.analysis.matrix import Weight, check_weight
from steelyard.engine.blocking import run_blocking
from steelyard.engine.gating import GATES, Gate
from steelyard.engine.lineup import Lineup
from steelyard.engine.outcome import Run, summarise_runs
from steelyard.engine.preview import Preview, preview
from steelyard.engine.progress import Progress
from steelyard.engine.recorders import RECORDERS, Recorder, ScoredEpisode
from steelyard.engine.session import ActiveRun, Session
from steelyard.records.episodes import Episode
from steelyard.records.errors import InputError
from steelyard.records.options import RunKeywords, RunOptions, build
from steelyard.records.plugins import Registry
from steelyard.records.results import Notice, check_alpha
from steelyard.records.source_options import SourceOptions
from steelyard.store.commits import current_commit
from steelyard.tasks.loading import TaskSpec
from steelyard.tasks.packed import Packed

ConfidenceMethod = Literal["stated", "logprobs", "agreement"]
BATCHERS = Registry("batcher", {})
# In the store, for the batches whose results are still to be collected.
BATCHES_FOLDER = "batches"
_MIN_REPEATS_TO_JUDGE = 10


@overload
def run(
    task: TaskSpec | Sequence[TaskSpec],
    models: Any = None,
    *,
    dry_run: Literal[False] = False,
    batch: bool = False,
    confidence: ConfidenceMethod | None = None,
    baseline: Path | str | None = None,
    accept: bool = False,
    weight: Weight = "items",
    alpha: float = 0.05,
    **options: Unpack[RunKeywords],
) -> Run: ...
@overload
def run(
    task: TaskSpec | Sequence[TaskSpec],
    models: Any = None,
    *,
    dry_run: bool,
    batch: bool = False,
    confidence: ConfidenceMethod | None = None,
    baseline: Path | str | None = None,
    accept: bool = False,
    weight: Weight = "items",
    alpha: float = 0.05,
    **options: Unpack[RunKeywords],
) -> Run | Preview: ...
def run(
    task: TaskSpec | Sequence[TaskSpec],
    models: Any = None,
    *,
    dry_run: bool = False,
    batch: bool = False,
    confidence: ConfidenceMethod | None = None,
    baseline: Path | str | None = None,
    accept: bool = False,
    weight: Weight = "items",
    alpha: float = 0.05,
    **options: Unpack[RunKeywords],
) -> Run | Preview:
    """Run `models` on `task`, store every reply, and rank them. Running again resumes.

    `task` is a task file, its keys as a mapping, FAMILY:NAME, or a list of those. `models` is a list of names and
    functions, or a mapping from names to those or to a model's settings. `dry_run` calls nothing, and returns the first
    prompts, the number of calls and the estimated cost. `batch` sends openai/ and anthropic/ calls through the batch
    APIs, at half price, and waits. `confidence` records how sure each answer is: as `stated` by the model, from
    `logprobs`, or from the `agreement` of samples. `baseline` names the file of accepted draws to test each case
    against, which `accept` writes. With it, or with assertions, the result is false if its gate fails. `weight="tasks"`
    averages over tasks instead of items. Other options are those of `RunOptions`.
    """
    job = _Job.of(
        task, models, build(RunOptions, options), _Asked(dry_run, batch, confidence, baseline, accept, weight, alpha)
    )
    if dry_run:
        if batch:
            BATCHERS.load("hosted").discount(job.lineups)
        return run_blocking(preview(job.lineups, job.recorder))
    return job.summarise(*run_blocking(_run(job)))


async def run_async(
    task: TaskSpec | Sequence[TaskSpec],
    models: Any = None,
    *,
    batch: bool = False,
    confidence: ConfidenceMethod | None = None,
    baseline: Path | str | None = None,
    accept: bool = False,
    weight: Weight = "items",
    alpha: float = 0.05,
    **options: Unpack[RunKeywords],
) -> Run:
    """`run`, on the caller's event loop, so that `async` models and scorers can use what was made on it."""
    job = _Job.of(
        task, models, build(RunOptions, options), _Asked(False, batch, confidence, baseline, accept, weight, alpha)
    )
    return job.summarise(*await _run(job))


@dataclass(frozen=True)
class _Asked:
    dry_run: bool
    batch: bool
    confidence: str | None
    baseline: Path | str | None
    accept: bool
    weight: Weight
    alpha: float


@dataclass
class _Job:
    lineups: Sequence[Lineup]
    asked: _Asked
    recorder: Recorder | None
    gate: Gate | None

    @classmethod
    def of(cls, task: TaskSpec | Sequence[TaskSpec], models: Any, options: RunOptions, asked: _Asked) -> "_Job":
        check_alpha(asked.alpha)
        check_weight(asked.weight)
        lineups, gate = Lineup.for_each(task, models, options, dry_run=asked.dry_run), None
        if asked.baseline or asked.accept or any(m.scorer == "assert" for one in lineups for m in one.task.metrics):
            if asked.confidence:
                raise InputError("--confidence is for measuring, and cannot be used with assertions or --baseline.")
            gate = GATES.load("cases")(lineups, asked.baseline and Path(asked.baseline), asked.accept, asked.alpha)
            lineups = gate.lineups
        recorder = RECORDERS.load("confidence")(asked.confidence) if asked.confidence else None
        return cls([recorder.prepare(one) for one in lineups] if recorder else lineups, asked, recorder, gate)

    def summarise(self, runs: Sequence[int], progress: Progress, notices: Sequence[Notice]) -> Run:
        reading = SourceOptions(store=self.lineups[0].options.store)
        if any(isinstance(lineup.items, Packed) for lineup in self.lineups):
            self.lineups, self.recorder = [], None  # a large task's items and its scores need not be in memory together
            gc.collect()
        run = summarise_runs(runs, progress, notices, reading, self.asked.alpha, self.asked.weight)
        return self.gate.conclude(run) if self.gate else run


async def _run(job: _Job) -> tuple[list[int], Progress, list[Notice]]:
    lineups, recorder, runs, notices = job.lineups, job.recorder, [], []
    turns = _turns(lineups)
    details = current_commit(lineups[0].task.folder)
    details |= {"confidence": job.asked.confidence} if recorder else {}
    # MODEL@RUN names all of a group, which is complete only when all of it is.
    details |= {"group": uuid.uuid4().hex, "group_size": len(lineups) * len(turns)} if len(lineups) > 1 else {}
    async with Session.of(*lineups) as session:
        if job.asked.batch:
            session.calls.batcher = BATCHERS.load("hosted")(session, lineups)
        elif (session.store.folder / BATCHES_FOLDER).is_dir() and "hosted" in BATCHERS:
            notices += BATCHERS.load("hosted").warn_of_uncollected(session, lineups)
        session.progress.total = sum(len(one.items) * one.options.samples * len(one.models) for one in lineups)
        for models in turns:
            for lineup in (replace(one, models=models) for one in lineups):
                async with session.open_run(lineup.plan(**details), lineup.items) as active:
                    notices += [*lineup.task.notices, *await _play_all(active, lineup, recorder, job.gate)]
                notices += getattr(lineup.task.solver, "notices", list)()
                runs.append(active.id)
                session.refuse_if_nothing_could_run(lineups[0].models)
            if models != lineups[0].models:
                await lineups[0].catalog.get(models[-1]).provider.close()
        if job.gate:
            await job.gate.draw_again(session)
        notices = [*session.calls.notices(), *notices, *(recorder.notices() if recorder else ())]
        return runs, session.progress, list(dict.fromkeys(notices))


def _turns(lineups: Sequence[Lineup]) -> list[Sequence[str]]:
    """Each local model does every task before the next is loaded. Other models go along with the first."""
    models = lineups[0].models
    local = [name for name in models if lineups[0].catalog.get(name).provider.exclusive]
    if len(local) < 2 or len(lineups) < 2:
        return [models]
    return [[*(name for name in models if name not in local), local[0]], *([name] for name in local[1:])]


async def _play_all(active: ActiveRun, lineup: Lineup, recorder: Recorder | None, gate: Gate | None) -> list[Notice]:
    session, samples, task, repeats = active.session, lineup.options.samples, lineup.task, _Repeats()
    waiting: dict[tuple[str, int], list[ScoredEpisode]] = defaultdict(list)

    async def play(model: str, job: int) -> None:
        position, sample = divmod(job, samples)
        episode = lineup.episode(model, position, sample, session.calls)
        await session.attempt(episode, task.solver)
        if samples > 1:
            repeats.note(position, episode)
        if recorder is None:
            active.save(position, episode, scores := await session.score(episode, task.metrics))
            if gate:
                gate.note(lineup, episode, scores)
            return
        if not await recorder.before_scoring(episode):
            session.progress.counts["failed"] += 1
        scores = await session.score(episode, task.metrics)
        waiting[model, position].append((episode, scores))
        if len(waiting[model, position]) == samples:
            for scored in await recorder.after_item(lineup, waiting.pop((model, position))):
                active.save(position, *scored)

    await session.across(lineup.models, range(len(lineup.items) * samples), play)
    return repeats.notices()


class _Repeats:
    """Notices a model whose repeated samples never differ, as when a server ignores the temperature."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, int], int] = {}
        self._alike = Counter[str]()
        self._varied: set[str] = set()

    def note(self, position: int, episode: Episode) -> None:
        if episode.model in self._varied or episode.error or not episode.settings.get("temperature"):
            return
        key, text = (episode.model, position), hash((episode.reply.text, episode.reply.reasoning))
        if key not in self._first:
            self._first[key] = text
        elif self._first[key] == text:
            self._alike[episode.model] += 1
        else:
            self._varied.add(episode.model)

    def notices(self) -> list[Notice]:
        return [
            Notice(
                "identical_samples", f"Every repeat of {model} gave the same reply. Its server may ignore temperature."
            )
            for model, count in self._alike.items()
            if model not in self._varied and count >= _MIN_REPEATS_TO_JUDGE
        ]
