"""Start a project from the bundled example."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path

from steelyard.records.display import Block, Verbatim
from steelyard.records.errors import InputError, listing, suggest
from steelyard.records.plugins import Registry
from steelyard.records.results import NOT_IN_JSON, Notice, Result

EXAMPLES = Registry("example", {"task": "steelyard.tasks.scaffold:TASK"})


@dataclass(frozen=True)
class Example:
    """`files` maps each file to write, the task first, to its name in the package's `starter` folder."""

    package: str
    files: Mapping[str, str]
    command: str
    lead: str


TASK = Example(
    "steelyard.tasks",
    {**{name: name for name in ("task.yaml", "items.jsonl", "steelyard.toml")}, ".gitignore": "gitignore"},
    "steelyard run {task} -m smol-135m -m smol-360m",
    "Next, with the 'local' extra:",
)


@dataclass(frozen=True, kw_only=True)
class NewProject(Result):
    folder: str
    task: str
    files: Sequence[str]
    example: Example = field(default=TASK, metadata=NOT_IN_JSON)

    @property
    def conclusion(self) -> str:
        return f"Wrote {listing(self.files)}." if self.files else f"{self.folder} already holds the example."

    def blocks(self) -> list[Block]:
        return [Verbatim(self.example.command.format(task=self.task), self.example.lead)]


def init(folder: Path | str = ".", *, example: str = "task") -> NewProject:
    """Write an example into `folder`: a `task` with its items, or an `app` with its cases and a GitHub workflow.

    Files that exist are left alone.
    """
    if example not in EXAMPLES:
        raise InputError(f"There is no example named {example!r}. {suggest(example, EXAMPLES.names())}")
    chosen: Example = EXAMPLES.load(example)
    folder, written, kept = Path(folder), [], []
    try:
        for name, bundled in chosen.files.items():
            content, path = resources.files(chosen.package).joinpath("starter", bundled).read_bytes(), folder / name
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
                written.append(str(path))
            elif path.read_bytes() != content:
                kept.append(str(path))
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
    warnings = (Notice("files_kept", f"Left as they were: {listing(kept)}."),) if kept else ()
    return NewProject(
        method="The bundled example.",
        warnings=warnings,
        folder=str(folder),
        task=str(folder / next(iter(chosen.files))),
        example=chosen,
        files=written,
    )
