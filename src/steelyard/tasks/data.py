"""The files that a task names: its items, its examples and its templates."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from steelyard.formats import hub
from steelyard.formats.encodings import encoding_notices, to_utf8
from steelyard.formats.rows import iter_rows, open_table
from steelyard.records.errors import InputError, listing
from steelyard.records.inputs import note_input
from steelyard.records.items import Item
from steelyard.records.messages import Image
from steelyard.records.results import Notice
from steelyard.tasks.definition import TaskDefinition
from steelyard.tasks.packed import collect
from steelyard.tasks.rendering import Row

_FILE = "file://"


class TaskFiles:
    """Reads a task's files, relative to `folder`, and gathers their warnings in `notices`."""

    def __init__(self, definition: TaskDefinition, folder: Path, origin: str) -> None:
        self._definition, self._folder, self._origin = definition, folder, origin
        self.notices: list[Notice] = []

    def with_templates(self) -> TaskDefinition:
        """The definition, with each `file://` template replaced by its file's text."""
        written = {key: getattr(self._definition, key) or "" for key in ("prompt", "system")}
        texts = {key: self.template(key, text) for key, text in written.items() if text.startswith(_FILE)}
        return self._definition.model_copy(update=texts)

    def rows(self) -> Sequence[Row]:
        definition = self._definition
        if len(set(definition.columns)) < len(definition.columns):
            raise InputError(f"{self._origin}: columns: the names must differ.")
        rows = self._read("data", definition.data, definition.columns, definition.encoding)
        if definition.columns and list(rows[0][1]) != definition.columns:
            raise InputError(
                f"{self._origin}: `columns` is for a CSV file or a workbook with no header, and this data names its "
                f"own: {listing(rows[0][1])}."
            )
        return rows

    def examples(self) -> Sequence[Row]:
        definition, examples = self._definition, self._definition.examples
        if examples is None:
            return []
        if examples.data is not None and examples.data == definition.data:
            raise InputError(
                f"{self._origin}: examples drawn from the task's own data would give answers away. Use another file."
            )
        columns = definition.columns if examples.columns is None else examples.columns
        rows = self._read("examples", examples.data or examples.rows, columns, examples.encoding or definition.encoding)
        if examples.count and examples.count > len(rows):
            raise InputError(f"{self._origin}: examples.count is {examples.count}, but there are only {len(rows)}.")
        return rows[: examples.count]

    def _read(
        self, key: str, data: str | list[dict[str, Any]], columns: Sequence[str], encoding: str | None
    ) -> Sequence[Row]:
        label = f"{self._origin}: {key}"
        if isinstance(data, str) and data.startswith(hub.PREFIX):
            rows: Sequence[Row] = hub.read_dataset(data, self._folder)
        elif isinstance(data, str):
            content = open_table(self._folder / Path(data).expanduser(), encoding)
            self.notices += content.notices
            rows = collect(iter_rows(content, columns))
        else:
            rows = [(f"{label}, row {number}", row) for number, row in enumerate(data, 1)]
        if not rows:
            raise InputError(f"{label}{f' ({data})' if isinstance(data, str) else ''} has no items.")
        return rows

    def template(self, key: str, address: str) -> str:
        """A template as it is written, or the text of the file that it names."""
        if not address.startswith(_FILE):
            return address
        path = self._folder / Path(address.removeprefix(_FILE).strip()).expanduser()
        try:
            data = path.read_bytes()
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(
                f"{self._origin}: {key}: cannot read {path} ({cause}). The path is relative to the task file."
            ) from error
        note_input(path)
        if not data.strip():
            raise InputError(f"{self._origin}: {key}: {path} is empty.")
        text, encoding = to_utf8(data, str(path))
        if encoding_notices(str(path), encoding):
            raise InputError(f"{self._origin}: {key}: {path} is not Unicode text. Save it as UTF-8.")
        return text.decode().replace("\r\n", "\n")


def find_leaks(items: Sequence[Item], examples: int) -> list[Notice]:
    """Warn, at once, of items whose prompt is also that of one of the `examples` shown before them."""
    if not examples:
        return []
    shown = [turn for turn in items[0].context if turn.role == "user"][:examples]
    prompts = {_wording(turn.content, turn.images) for turn in shown}
    leaked = {  # an example may hide its options
        (item.task, item.id): None
        for item in items
        if any(_wording(text, item.images) in prompts for text in {item.prompt, item.question})
    }
    if not leaked:
        return []
    total = len({(item.task, item.id) for item in items})
    message = (
        f"The examples give away {len(leaked):,} of {total:,} items, which have the same prompt as an example: "
        f"{listing((name for _, name in leaked), 3)}. A model that copies gets those right. Use other examples."
    )
    logging.getLogger("steelyard").warning("warning: %s", message)
    return [Notice("leaked_examples", message)]


def _wording(prompt: str, images: Sequence[Image]) -> tuple[str, tuple[Image, ...]]:
    return " ".join(prompt.casefold().split()), tuple(images)
