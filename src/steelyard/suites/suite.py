"""The base of every suite. It turns knobs (its settings) into plain rows and the keys of a task file."""

from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from mimetypes import guess_type
from pathlib import Path
from typing import Any, TypeAlias

from steelyard.records.items import LETTERS, Item
from steelyard.records.jsonio import loads
from steelyard.records.messages import Image
from steelyard.records.validation import Section
from steelyard.tasks.loading import build_task
from steelyard.tasks.task import Task

# `id`, `prompt` and `target`, and perhaps `choices`, `candidates`, `task`, `cluster`, `variant` and `images`.
Row: TypeAlias = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class SuiteContent:
    """`files` holds what the rows refer to by name, such as their `images`."""

    rows: Sequence[Row]
    solver: Mapping[str, Any] = field(default_factory=dict)
    files: Mapping[str, bytes] = field(default_factory=dict)


def candidates(row: Row) -> Sequence[str]:
    """The answers among which a guess would choose. There are none if the answer is open."""
    return row.get("choices") or row.get("candidates") or ()


def is_answer(row: Row, guess: str) -> float:
    answer = row["choices"][LETTERS.index(row["target"])] if row.get("choices") else row["target"]
    return float(guess == answer)


def world_of(item: Item) -> Any:
    """The data behind a generated item. A CSV file holds it as JSON text."""
    world = item.fields["world"]
    return loads(world) if isinstance(world, str) else world


@dataclass(frozen=True, kw_only=True)
class Suite:
    """`shortcuts` pick a candidate without doing the task, and `credit` is what the first scorer gives a candidate.

    `sweep` is the knob that makes it harder, with values, as in 'hops=2,4,8'.
    """

    summary: str
    source: str
    knobs: type[Section]
    scorers: Sequence[Any]
    solver: str = "steelyard.suites.solving:answer"
    shortcuts: Mapping[str, Callable[[Row], str]] = field(default_factory=dict)
    credit: Callable[[Row, str], float] = is_answer
    sweep: str = ""

    def content(self, name: str, knobs: Any) -> SuiteContent:
        raise NotImplementedError

    def task_keys(self, name: str, content: SuiteContent, baselines: str) -> dict[str, Any]:
        """A task file for the rows, all but its `data` and `images`."""
        columns: dict[str, str] = {
            key: key for key in ("id", "choices", "task", "cluster", "variant") if key in content.rows[0]
        }
        return {
            "name": f"suite:{name}",
            "description": self.summary,
            **columns,
            "prompt": "{{ prompt }}",
            "target": "{{ target }}",
            "scorer": list(self.scorers),
            "solver": {"name": self.solver, **content.solver, "baselines": baselines},
        }

    def task(self, name: str, content: SuiteContent, baselines: str) -> Task:
        keys = self.task_keys(name, content, baselines) | {"data": list(content.rows)}
        return _with_images(build_task(keys, origin=f"suite:{name}", folder=Path()), content.files)


def _with_images(task: Task, files: Mapping[str, bytes]) -> Task:
    if not files:
        return task
    images = {name: Image(b64encode(data).decode(), guess_type(name)[0] or "") for name, data in files.items()}
    items = [replace(item, images=tuple(images[name] for name in item.fields["images"])) for item in task.items]
    return replace(task, items=items)
