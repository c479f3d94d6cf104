"""Read-only SQLite queries. This file also runs alone in a child process, so it imports nothing of steelyard."""

import sqlite3
from pathlib import Path
from typing import Any

MOST_ROWS = 100_000

_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}


def connect(database: dict[str, str]) -> sqlite3.Connection:
    """Open {"file": path} or {"script": SQL} so that it can only be read. `PRAGMA query_only` could be undone."""
    if "file" in database:
        connection = sqlite3.connect(f"{Path(database['file']).as_uri()}?mode=ro", uri=True)
    else:
        connection = sqlite3.connect(":memory:")
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        connection.executescript(database["script"])
    connection.text_factory = lambda data: data.decode(errors="replace")
    connection.set_authorizer(lambda action, *_: sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY)
    return connection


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
