"""Read-only SQLite queries. This file also runs alone in a child process, so it imports nothing of steelyard."""

import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Any

MAX_ROWS = 100_000

_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_SCHEMA_PRAGMAS = ("table_info", "table_xinfo", "index_list", "index_info", "foreign_key_list", "data_version")


def connect(database: dict[str, str]) -> sqlite3.Connection:
    """Open {"file": path} or {"script": SQL} so that it can only be read. `PRAGMA query_only` could be undone."""
    if "file" in database:
        connection = sqlite3.connect(f"{Path(database['file']).as_uri()}?mode=ro", uri=True)
    else:
        connection = sqlite3.connect(":memory:")
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        connection.executescript(database["script"])
    connection.text_factory = lambda data: data.decode(errors="replace")
    # The first use of a virtual table needs permission to write the schema, so use each before setting the authorizer.
    own = connection.execute("SELECT name FROM sqlite_master WHERE sql LIKE 'CREATE VIRTUAL %'").fetchall()
    for name in ("json_each", "json_tree", *(f"pragma_{name}" for name in _SCHEMA_PRAGMAS), *(row[0] for row in own)):
        with suppress(sqlite3.Error):
            connection.execute('SELECT 1 FROM "{}" LIMIT 0'.format(name.replace('"', '""')))
    connection.set_authorizer(_only_reading)
    return connection


def _only_reading(action: int, name: str | None, *_: str | None) -> int:
    reads = action in _READING or (action == sqlite3.SQLITE_PRAGMA and (name or "").lower() in _SCHEMA_PRAGMAS)
    return sqlite3.SQLITE_OK if reads else sqlite3.SQLITE_DENY


def rows_of(connection: sqlite3.Connection, query: str, most: int) -> dict[str, Any]:
    """The columns and up to `most` rows as JSON, or the error."""
    try:
        cursor = connection.execute(query)
        rows = [[_plain(value) for value in row] for row in cursor.fetchmany(most)]
    except (sqlite3.Error, ValueError) as error:
        return {"error": str(error)}
    if cursor.description is None:
        return {"error": "there is no query"}
    return {"columns": [column[0] for column in cursor.description], "rows": rows}


def _plain(value: Any) -> Any:
    if isinstance(value, float):  # sums in another order differ in their last digits
        return float(f"{value:.12g}") if abs(value) < float("inf") else str(value)
    return f"x'{value.hex()}'" if isinstance(value, bytes) else value
