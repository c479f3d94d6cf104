"""Run a model's SQL, and compare its rows with a reference query's."""

import asyncio
import re
import sqlite3
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from steelyard.agents import sql_guest
from steelyard.agents.sandbox.backends import Backend, Limits
from steelyard.agents.sandbox.running import SandboxJob, run_job
from steelyard.agents.sql_extraction import mask_quoted
from steelyard.records.display import counted
from steelyard.records.errors import ScoringError

# {"file": path} or {"script": SQL}
Database: TypeAlias = dict[str, str]

_SOURCE = Path(sql_guest.__file__).read_text()
_DRIVER = "result = [rows_of(connect(database), given['query'], given['most']) for database in given['databases']]"
_MEGABYTES_OF_ROWS, _REFERENCE_SECONDS = 64, 60


@dataclass(frozen=True)
class RowMatch:
    """`reason` says why a query does not give the reference's rows, and is empty if it does."""

    reason: str
    empty_reference: bool


def asks_for_order(query: str) -> bool:
    """Whether the outermost query has an ORDER BY."""
    depth = 0
    for token in re.findall(r"[()]|\border\s+by\b", mask_quoted(query), re.I):
        if token not in "()" and depth == 0:
            return True
        depth += {"(": 1, ")": -1}.get(token, 0)
    return False


async def run_query(query: str, databases: Sequence[Database], most: int, seconds: float = 10) -> list[dict[str, Any]]:
    """Each database's `columns` and `rows`, or `error`.

    SQLite's authorizer keeps the query from writing or opening anything, and a child process limits time and memory.
    """
    job = SandboxJob({"reader": _SOURCE, "query": _DRIVER}, {"query": query, "databases": databases, "most": most})
    outcome = await run_job(job, Limits(seconds=seconds, output=_MEGABYTES_OF_ROWS), Backend())
    return [{"error": outcome.error}] * len(databases) if outcome.error else list(outcome.result)


def reference_rows(query: str, database: Database) -> list[list[Any]]:
    return list(_reference(query, database)["rows"])


def reads_a_table(query: str, database: Database) -> bool:
    """For a query that is known to run. It is only planned here."""
    with suppress(sqlite3.Error), closing(sql_guest.connect(database)) as connection:
        return bool({"OpenRead", "VOpen"} & {step[1] for step in connection.execute(f"EXPLAIN {query}")})
    return True


def _reference(query: str, database: Database) -> dict[str, Any]:
    """The columns and rows of a query that the task's author wrote. If it fails, no reply can be scored."""
    deadline = time.monotonic() + _REFERENCE_SECONDS
    try:
        with closing(sql_guest.connect(database)) as connection:
            connection.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
            found = sql_guest.rows_of(connection, query, sql_guest.MAX_ROWS + 1)
    except sqlite3.Error as error:
        raise ScoringError(f"the database cannot be read: {error}") from error
    if "error" in found:
        raise ScoringError(f"the reference query failed: {found['error']}")
    if len(found["rows"]) > sql_guest.MAX_ROWS:
        raise ScoringError(f"the reference query gives more than {sql_guest.MAX_ROWS:,} rows")
    return found


async def match_rows(
    query: str, reference: str, databases: Sequence[Database], *, ordered: bool | None = None, seconds: float = 10
) -> RowMatch:
    """Compare `query` with the reference on every database. Repeated rows count."""
    expected = await asyncio.to_thread(lambda: [_reference(reference, database) for database in databases])
    in_order = asks_for_order(reference) if ordered is None else ordered
    most = max(len(wanted["rows"]) for wanted in expected)
    found = await run_query(query, databases, most + 1, seconds)
    reasons = (_difference(given, wanted, in_order) for given, wanted in zip(found, expected, strict=True))
    return RowMatch(next(filter(None, reasons), ""), empty_reference=not most)


def _difference(found: Mapping[str, Any], wanted: Mapping[str, Any], in_order: bool) -> str:
    if "error" in found:
        return f"the query failed: {found['error']}"
    if len(found["columns"]) != len(wanted["columns"]):
        return f"the query gives {counted(len(found['columns']), 'column')}, and the reference {len(wanted['columns'])}"
    if Counter(map(tuple, found["rows"])) != Counter(map(tuple, wanted["rows"])):
        return "the rows differ from the reference's"
    return "the rows are in another order" if in_order and found["rows"] != wanted["rows"] else ""
