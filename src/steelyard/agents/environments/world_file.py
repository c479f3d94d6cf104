"""The file that defines a database world, and the guarded SQLite database in which its SQL runs."""

import random
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BeforeValidator, Field, model_validator

from steelyard.formats.yaml_file import read_yaml
from steelyard.records.options import as_list
from steelyard.records.validation import Section, validate

Reason: TypeAlias = Literal["not_found", "not_allowed"]
Rows: TypeAlias = Mapping[str, Sequence[Sequence[Any]]]

# Few names of each kind, so that people are easy to mix up.
_NAMES = [
    " ".join(name)
    for name in product(
        ("Ana", "Anna", "Ben", "Chen", "Dara", "Eli", "Femi", "Gita"), ("Berg", "Burg", "Diaz", "Ito", "Khan", "Okoye")
    )
]
# A world's SQL may be model-written. These bound one statement's time and memory, and the database's size.
_MAX_STEPS, _LONGEST_VALUE, _MAX_PAGES = 200_000, 4096, 500
_STEPS_PER_POLL = 1000
_DENIED = {sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_PRAGMA, sqlite3.SQLITE_CREATE_VTABLE, sqlite3.SQLITE_CREATE_TRIGGER}
_UNSEEDED = {"random", "randomblob", "current_timestamp", "current_time", "current_date", "load_extension"}


class WorldTool(Section):
    """`refuse` maps a message to the SQL condition under which a call gets it."""

    name: str
    description: str
    parameters: dict[str, Literal["integer", "number", "text"]] = Field(default_factory=dict)
    refuse: dict[str, str] = Field(default_factory=dict)
    sql: Annotated[list[str], BeforeValidator(as_list), Field(min_length=1, max_length=20)]


class Step(Section):
    # This name is in validation errors, which `agent draft` sends to a model: renaming it changes cache keys.
    tool: str
    arguments: dict[str, str | int | float] = Field(default_factory=dict)


class Impossible(Section):
    draw: str
    reason: Reason


class WorldTask(Section):
    """A non-expert user starts with `opening`, and gives `facts` when asked."""

    name: str
    draw: str
    request: str
    opening: str = "I need some help."
    facts: list[str] = Field(default_factory=list)
    plan: list[Step] = Field(min_length=1, max_length=20)
    checks: dict[str, str] = Field(min_length=1, max_length=20)
    impossible: Impossible | None = None


class WorldFile(Section):
    summary: str = ""
    policy: str
    tables: str
    rows: str
    tools: list[WorldTool] = Field(min_length=1, max_length=50)
    tasks: list[WorldTask] = Field(min_length=1, max_length=50)

    @model_validator(mode="after")
    def _plans_use_known_tools(self) -> Self:
        names = {tool.name for tool in self.tools}
        for task in self.tasks:
            for step in task.plan:
                if step.tool not in names:
                    raise ValueError(f"the plan of {task.name} uses {step.tool!r}, which is not among the tools")
        return self


def read_world(path: Path) -> WorldFile:
    return validate(WorldFile, read_yaml(path), str(path))


class Database:
    """In memory, with no way to a file, and a limit on each statement's work. Errors are sqlite3's."""

    def __init__(self, tables: str, rows: Rows | None = None) -> None:
        self._polls = 0
        self.connection = connection = sqlite3.connect(":memory:", isolation_level=None)
        connection.executescript(f"PRAGMA temp_store = MEMORY; PRAGMA max_page_count = {_MAX_PAGES};")
        connection.execute(f"PRAGMA temp.max_page_count = {_MAX_PAGES}")
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LONGEST_VALUE)
        connection.set_authorizer(_authorize)
        connection.set_progress_handler(self._out_of_steps, _STEPS_PER_POLL)
        connection.executescript(tables)
        for table, values in (rows or {}).items():
            for row in values:
                self.query(f"INSERT INTO {_quoted(table)} VALUES ({', '.join('?' * len(row))})", row)

    def query(self, sql: str, values: Any = ()) -> list[dict[str, Any]]:
        self._polls = 0
        cursor = self.connection.execute(sql, values)
        return [dict(zip((column[0] for column in cursor.description), row, strict=True)) for row in cursor]

    def holds(self, condition: str, values: Mapping[str, Any]) -> bool:
        return bool(self.query(f"SELECT 1 WHERE ({condition.strip().rstrip(';')})", values))

    def dump(self, since: Rows | None = None) -> dict[str, list[list[Any]]]:
        """Each table's rows. With `since`, a row that is new loses its generated `id`."""
        tables = self.query("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
        dumped = {}
        for table in (row["name"] for row in tables):
            rows = self.query(f"SELECT * FROM {_quoted(table)}")
            if since is not None and rows and "id" in rows[0]:
                old = {row[list(rows[0]).index("id")] for row in since.get(table, ())}
                rows = [row if row["id"] in old else {**row, "id": None} for row in rows]
            dumped[table] = [list(row.values()) for row in rows]
        return dumped

    def close(self) -> None:
        self.connection.close()

    def _out_of_steps(self) -> bool:
        self._polls += 1
        return self._polls * _STEPS_PER_POLL > _MAX_STEPS


def draw_rows(spec: WorldFile, rng: random.Random) -> dict[str, list[list[Any]]]:
    names = rng.sample(_NAMES, len(_NAMES))
    with closing(Database(spec.tables)) as database:
        connection = database.connection
        connection.create_function("number", 2, rng.randint)
        connection.create_function("pick", -1, lambda *values: rng.choice(values))
        connection.create_function("person", 0, names.pop)
        numbers = ", ".join(f"({n})" for n in range(1, 101))
        connection.executescript(f"CREATE TEMP TABLE numbers (n); INSERT INTO numbers VALUES {numbers}; {spec.rows}")
        return database.dump()


def _authorize(action: int, _: str | None, name: str | None, *place: str | None) -> int:
    denied = action in _DENIED or (action == sqlite3.SQLITE_FUNCTION and name in _UNSEEDED)
    return sqlite3.SQLITE_DENY if denied else sqlite3.SQLITE_OK


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
