"""One task and one metric, for a command that samples items and takes means, as a race and an audit do."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from steelyard.analysis.combining import require_mean
from steelyard.records.episodes import Episode
from steelyard.records.errors import InputError, listing, suggest
from steelyard.records.jsonio import digest
from steelyard.records.results import Notice
from steelyard.tasks.loading import TaskSpec, load_tasks
from steelyard.tasks.packed import collect
from steelyard.tasks.scoring import Metric
from steelyard.tasks.task import Task


def find_metric(task: Task, name: str | None) -> Metric:
    """The scorer that gives the metric `name`, or SCORER.KEY. The default is the first that is a mean."""
    if name is None:
        return min(task.metrics, key=lambda one: one.declaration.combine is not None)
    if owners := [one for one in task.metrics if name == one.name or name.startswith(f"{one.name}.")]:
        return max(owners, key=lambda one: len(one.name))
    raise InputError(f"{task.name} has no metric named {name!r}. {suggest(name, [one.name for one in task.metrics])}")


def check_is_mean(task: Task, metric: Metric) -> None:
    means = [one.name for one in task.metrics if not one.declaration.combine]
    try:
        require_mean(metric.name, metric.declaration.combine)
    except InputError as error:
        raise InputError(f"{error} --metric picks a mean: {listing(means)}." if means else str(error)) from None


def load_pooled(spec: TaskSpec, part: str | None, metric: str | None) -> Task:
    """All that `spec` stands for as one task, whose items keep their own tasks' names; or the one named `part`."""
    tasks = load_tasks(spec)
    first, *others = tasks = [one for one in tasks if one.name == part] or tasks
    if not others:
        return first
    wanted, owners = find_metric(first, metric), {item.task: one for one in tasks for item in one.items}
    shared = [one for one in first.metrics if all(_like(one, other) for other in others)]
    obstacles = {
        f"they do not all have the metric {wanted.name}": wanted not in shared,
        "their settings differ": any(_manner(one) != _manner(first) for one in others),
        "their items share names": any(owners[item.task] is not one for one in tasks for item in one.items),
        "each must be run by itself": any(hasattr(one.solver, hook) for one in tasks for hook in ("prepare", "close")),
    }
    if cause := next((cause for cause, holds in obstacles.items() if holds), None):
        names = listing(one.name for one in tasks)
        raise InputError(f"{spec} holds several tasks ({names}), and {cause}. Pick one, as in --task {first.name}.")
    metrics = [
        replace(one, function=partial(_by_task, {name: _like(one, task)[0].function for name, task in owners.items()}))
        for one in shared
    ]
    is_one_solver = all(one.reword and one.definition.get("solver") == first.definition.get("solver") for one in tasks)
    return replace(
        first,
        name=",".join(word for word in str(spec).split(",") if "=" not in word),
        items=collect(
            replace(item, cluster=item.cluster and f"{one.name}/{item.cluster}") for one in tasks for item in one.items
        ),
        metrics=[replace(one, version=digest([task.fingerprint for task in tasks]).hex()[:12]) for one in metrics],
        solver=first.solver if is_one_solver else _Solvers({name: task.solver for name, task in owners.items()}),
        notices=tuple(dict.fromkeys(notice for one in tasks for notice in one.notices)),
        reword=None,
        as_turns=first.as_turns and (lambda item: (owners[item.task].as_turns or replace)(item)),
    )


def _manner(task: Task) -> tuple[Any, ...]:
    return task.settings, task.reasoning_tags, task.samples, task.needs_likelihood, task.as_turns is None


def _like(metric: Metric, task: Task) -> list[Metric]:
    return [one for one in task.metrics if replace(one, function=metric.function, version=metric.version) == metric]


def _by_task(functions: Mapping[str, Callable[[Episode], Any]], episode: Episode) -> Any:
    return functions[episode.item.task](episode)


@dataclass(frozen=True)
class _Solvers:
    by_task: Mapping[str, Any]

    async def __call__(self, episode: Episode) -> None:
        await _by_task(self.by_task, episode)

    @property
    def one_call(self) -> bool:
        return all(getattr(solver, "one_call", False) for solver in self.by_task.values())

    def notices(self) -> Sequence[Notice]:
        return [notice for solver in self.by_task.values() for notice in getattr(solver, "notices", list)()]
