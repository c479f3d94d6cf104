"""A file as the readers of other tools' results see it, whatever its format."""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from steelyard.formats.content import STANDARD_INPUT, Content, stem
from steelyard.formats.json_text import JsonFile
from steelyard.formats.rows import read_sheets
from steelyard.formats.sheet import ROW, Sheet
from steelyard.records.jsonio import storable
from steelyard.records.source_options import SourceOptions

# File names that say nothing of the model, which the folder then names.
_GENERIC = {"results", "result", "scores", "output", "outputs", "predictions", "samples", "eval", "data", "replies"}


class ResultFile:
    """Parses the content once, and only as far as it is asked to. `model` names rows that name none."""

    def __init__(self, content: Content, options: SourceOptions, model: str) -> None:
        self.content, self.options, self.model = content, options, model
        self.json = JsonFile(content, options.rows_key) if content.form == "json" else None

    @cached_property
    def sheets(self) -> list[Sheet]:
        return [self.json.sheet()] if self.json else read_sheets(self.content, self.options.sheet)

    @cached_property
    def first(self) -> dict[str, Any]:
        """A JSON document's top object, or a table's first row. Several sheets are no tool's output."""
        if self.json:
            return self.json.first
        return next(self.rows(), ("", {}))[1] if len(self.sheets) == 1 else {}

    def has(self, *fields: str) -> bool:
        return all(field in self.first for field in fields)

    def has_rows_with(self, *fields: str) -> bool:
        """`has`, for a list of rows and not an object of columns."""
        return self.has(*fields) and not isinstance(self.first[fields[0]], dict | list)

    def rows(self) -> Iterator[tuple[str, Any]]:
        """Each row after its place. Cells of CSV files and workbooks are text."""
        if self.json:
            return ((f"{self.json.unit} {number}", row) for number, row in enumerate(self.json.objects(), 1))
        sheet = self.sheets[0]
        return ((f"{sheet.unit} {row.pop(ROW)}", row) for row in sheet.frame.iter_rows(named=True))

    def model_without(self, pattern: str) -> str:
        """The model's name without what a tool adds to the names of its files."""
        folder, _, name = self.model.rpartition("/")
        name = re.sub(pattern, "", name)
        if name and name.lower() not in _GENERIC:
            return f"{folder}/{name}" if folder else name
        return folder or storable(self.content.path.resolve().parent.name)


def name_model(path: Path) -> str:
    if str(path) in STANDARD_INPUT:
        return "model"
    name = stem(path)
    return storable(path.parent.name if name.lower() in _GENERIC and path.parent.name not in ("", "..") else name)
