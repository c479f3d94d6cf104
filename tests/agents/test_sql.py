import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import steelyard
from steelyard.agents.queries import asks_for_order, query_in
from steelyard.agents.scorers import sql
from steelyard.records.episodes import Episode
from support.data import write_task

SCRIPT = "CREATE TABLE t (city TEXT, n REAL); INSERT INTO t VALUES ('a', 0.1), ('a', 0.2), ('b', 3), ('c;', NULL);"


@pytest.fixture
def database():
    with closing(sqlite3.connect("shop.db")) as connection:
        connection.executescript(SCRIPT)
    return Path("shop.db")


@pytest.mark.parametrize(
    ("reply", "target", "value"),
    [
        ("```sql\nSELECT city AS c FROM t ORDER BY 1 DESC;\n```", "SELECT city FROM t", 1),
        ("SELECT 0.3", "SELECT sum(n) FROM t WHERE city = 'a'", 1),
        ("SELECT city FROM t", "SELECT DISTINCT city FROM t", 0),
        ("SELECT city FROM t ORDER BY 1 DESC", "SELECT city FROM t ORDER BY 1", 0),
        ("DELETE FROM t", "SELECT city FROM t WHERE 0", 0),
        ("```sql\n-- nothing\n```", "SELECT city FROM t WHERE 0", 0),
        ("ATTACH 'other.db' AS other", "SELECT 1", 0),
        ("VACUUM INTO 'other.db'", "SELECT 1", 0),
        (
            "WITH RECURSIVE r(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM r LIMIT 1e8) SELECT max(x) FROM r",
            "SELECT 1",
            0,
        ),
    ],
)
def test_rows_decide_and_nothing_is_written(database, reply, target, value):
    before, reply = database.read_bytes(), reply.replace("other.db", str(Path("other.db").resolve()))
    timeout = 0.3 if "RECURSIVE" in reply else 10
    assert asyncio.run(sql(Episode.of(reply, target=target), database="shop.db", timeout=timeout)).value == value
    assert database.read_bytes() == before and not Path("other.db").exists()


def test_the_query_is_found_in_prose():
    assert (
        query_in("The query is: SELECT n FROM t WHERE city = 'c;'; That is all.") == "SELECT n FROM t WHERE city = 'c;'"
    )
    assert query_in("Use `SELECT 1` here.") == "SELECT 1"
    assert query_in("Here: ```sql SELECT 1``` or so") == query_in("Here: ```sql\nSELECT 1\n```") == "SELECT 1"
    assert (
        query_in("With these tables:\nwith a as (select 1) select * from a") == "with a as (select 1) select * from a"
    )
    assert not asks_for_order("SELECT 'order by', rank() OVER (ORDER BY n) FROM t")


def test_a_database_is_found_beside_its_task():
    Path("tasks").mkdir()
    Path("tasks/shop.sql").write_text(SCRIPT)
    rows, scorer = (
        [{"question": "SELECT 4", "answer": "SELECT count(*) FROM t"}],
        {"name": "sql", "database": "shop.sql"},
    )
    assert steelyard.run(write_task(rows, "tasks/t.yaml", scorer=scorer), [lambda r: r.prompt]).models[0].mean == 1


def test_a_broken_reference_is_a_missing_score():
    rows = [{"question": "SELECT 4", "answer": f"SELECT count(*) FROM {name}", "database": SCRIPT} for name in "tu"]
    result = steelyard.run(write_task(rows, scorer="sql"), [lambda request: request.prompt])
    assert (result.models[0].mean, result.models[0].missing) == (1, 1)
    assert "reference query failed" in result.failures[0].reason


def test_a_missing_database_is_found_before_any_call(cli):
    task = write_task([{"question": "q", "answer": "SELECT 1"}], scorer={"name": "sql", "database": "none.db"})
    outcome = cli("run", task, "-m", "python/absent:f")
    assert outcome.status == 2 and "none.db" in outcome.err
