"""Start a project from the bundled example."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from steelyard.records.display import Block, Verbatim
from steelyard.records.errors import InputError, listing
from steelyard.records.results import Notice, Result

_FILES = {
    "task.yaml": "task.yaml",
    "items.jsonl": "items.jsonl",
    "steelyard.toml": "steelyard.toml",
    ".gitignore": "gitignore",
}


@dataclass(frozen=True, kw_only=True)
class NewProject(Result):
    folder: str
    task: str
    files: Sequence[str]

    @property
    def conclusion(self) -> str:
        return f"Wrote {listing(self.files)}." if self.files else f"{self.folder} already holds the example."

    def blocks(self) -> list[Block]:
        return [Verbatim(f"steelyard run {self.task} -m smol-135m -m smol-360m", "Next, with the 'local' extra:")]


def init(folder: Path | str = ".") -> NewProject:
    """Write an example task, its items and a steelyard.toml into `folder`. Files that exist are left alone."""
    folder, written, kept = Path(folder), [], []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, bundled in _FILES.items():
            content, path = resources.files("steelyard.tasks").joinpath("starter", bundled).read_bytes(), folder / name
            if not path.exists():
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
        task=str(folder / "task.yaml"),
        files=written,
    )
