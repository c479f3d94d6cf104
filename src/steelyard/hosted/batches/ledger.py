"""The batches that were sent, or were about to be, and whose results are not yet in the store. One file each."""

import os
import time
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from steelyard.engine.running import BATCHES_FOLDER
from steelyard.records.errors import StoreError
from steelyard.records.jsonio import dumps, loads


@dataclass
class Batch:
    """`keys` are the cache keys, in hex, of those of its `size` calls that are still to be collected.

    `model` stands for the model's identity. `posted` is when it was last posted, and `id` is None until the service
    has named it. `not_ours` lists batches that were taken for it, and turned out to be others'.
    `fresh_run` stands for the command that sent it, if that had `--fresh`.
    """

    model: str
    wire: str
    keys: list[str]
    size: int
    file_id: str | None = None
    fresh_run: str | None = None
    posted: float = field(default_factory=time.time)
    id: str | None = None
    not_ours: list[str] = field(default_factory=list)
    name: str = field(default_factory=lambda: uuid.uuid4().hex)


class Ledger:
    def __init__(self, store_folder: Path) -> None:
        self._folder = store_folder / BATCHES_FOLDER

    def path(self, batch: Batch) -> Path:
        return self._folder / f"{batch.name}.json"

    def read(self) -> list[Batch]:
        batches = []
        for path in sorted(self._folder.glob("*.json")):
            try:
                with suppress(FileNotFoundError):  # another command has just collected it
                    batches.append(Batch(**loads(path.read_bytes())))
            except (OSError, ValueError, TypeError) as error:
                raise StoreError(f"Cannot read {path}, the record of a batch that was sent: {error}") from error
        return batches

    def save(self, batch: Batch) -> None:
        """It is on the disk when this returns. One with no keys left is removed."""
        path = self.path(batch)
        try:
            if not batch.keys:
                path.unlink(missing_ok=True)
                return
            self._folder.mkdir(exist_ok=True)
            with (draft := path.with_suffix(f".{os.getpid()}")).open("wb") as file:
                file.write(dumps(asdict(batch)))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        except OSError as error:
            raise StoreError(f"Cannot write {path}, the record of a batch: {error}") from error

    def strike(self, batch: Batch, keys: set[str]) -> None:
        """Take calls off a batch. Another command may have taken others."""
        current = next((one for one in self.read() if one.name == batch.name), None)
        batch.keys = [key for key in current.keys if key not in keys] if current else []
        self.save(batch)
