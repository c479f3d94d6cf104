"""Match a task's names for columns to the data's, which may differ in letter case, spaces or punctuation."""

import re
from collections.abc import Collection, Sequence

from steelyard.formats.headers import match_name
from steelyard.tasks.definition import TaskDefinition
from steelyard.tasks.packed import collect
from steelyard.tasks.rendering import Row
from steelyard.tasks.templates import find_variables

_BY_KEY = re.compile(r"""row\[(["'])(.+?)\1\]""")


def find_used_columns(definition: TaskDefinition) -> set[str]:
    """The columns that a task asks for."""
    named = (
        definition.id,
        definition.history,
        definition.images,
        definition.cluster,
        definition.task,
        definition.variant,
    )
    names = {part for name in (*named, *definition.choices) if name for part in (name, name.partition(".")[0])}
    reply = definition.examples.reply if definition.examples else None
    for source in filter(None, (definition.prompt, definition.system, reply, *definition.target)):
        names |= find_variables(source) - {"row"} | {found[2] for found in _BY_KEY.finditer(source)}
    return names


def respell_columns(rows: Sequence[Row], used: Collection[str]) -> Sequence[Row]:
    """The rows, with each column that the task asks for under the task's spelling."""
    columns = dict.fromkeys(name for _, row in rows for name in row)
    free = [name for name in columns if name not in used]
    spelling = {found: name for name in sorted(used) if name not in columns and (found := match_name(free, name))}
    if not spelling:
        return rows
    return collect((place, {spelling.get(name, name): value for name, value in row.items()}) for place, row in rows)
