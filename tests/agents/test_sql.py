import asyncio
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import steelyard
from steelyard.agents.scorers import sql
from steelyard.agents.sql_execution import asks_for_order
from steelyard.agents.sql_extraction import extract_query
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
        ("SELECT value FROM json_each('[3]')", "SELECT 3", 1),
        ("SELECT name FROM pragma_table_info('t')", "VALUES ('city'), ('n')", 1),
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
        extract_query("The query is: SELECT n FROM t WHERE city = 'c;'; That is all.")
        == "SELECT n FROM t WHERE city = 'c;'"
    )
    assert extract_query("Use `SELECT 1` here.") == "SELECT 1"
    assert extract_query("Here: ```sql SELECT 1``` or so") == extract_query("Here: ```sql\nSELECT 1\n```") == "SELECT 1"
    assert (
        extract_query("With these tables:\nwith a as (select 1) select * from a")
        == "with a as (select 1) select * from a"
    )
    assert not asks_for_order("SELECT 'order by', rank() OVER (ORDER BY n) FROM t")


QUERY = "SELECT n\nFROM t\n\nWHERE city = 'b'"


@pytest.mark.parametrize(
    "form",
    [
        "@\n\nThis returns the name.",
        "@\nIt's the name.",
        "@\n\nIn this query, we filter.",
        "@. That is all.",
        "Select the name with a SELECT statement:\n@",
        "<answer>@</answer>",
        "<answer><sql>@</sql></answer>",
        "```sql\n@\n```\nExplanation:\n```sql\nSELECT n\n```\npicks it, and\n```sql\nWHERE city = 'b'\n```",
        "```sql\n@\n```\nExplanation:\n```sql\nSELECT n\n```picks the column",
        "```sql\nSELECT 1 FROM t\n```\nOr rather:\n```sql\n@```",
        "```sql\n@ LIMIT 1\n```\nCorrected:\n```sql\n@\n```",
        "@\n\nResult:\n```\n3\n```",
    ],
)
def test_the_query_is_taken_whole_and_alone(form):
    assert extract_query(form.replace("@", QUERY)) == QUERY


def test_a_query_is_read_from_json_and_is_never_mended():
    assert (
        extract_query(json.dumps({"sql": QUERY}))
        == extract_query(f"```json\n{json.dumps({'query': QUERY})}\n```")
        == QUERY
    )
    for whole in ("SELECT n FROM t\nWHER n = 3", "SELECT\nName,\nAge\nFROM t"):
        assert extract_query(whole) == whole


@pytest.mark.parametrize("reply", ["I'm sorry, I can't help.", "I cannot write a SELECT for that."])
def test_a_reply_with_no_query_is_unparsed(reply):
    assert asyncio.run(sql(Episode.of(reply, target="SELECT 1"))).status == "unparsed"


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


def test_columns_must_agree_and_weak_checks_are_counted(database):
    empty = "SELECT city, n FROM t WHERE n > 9"
    rows = [
        {"question": "SELECT 1 WHERE 0", "answer": empty},
        {"question": "SELECT n, city FROM t WHERE n < 0", "answer": empty},
        {"question": "WITH c(x) AS (VALUES (4)) SELECT x FROM c", "answer": "SELECT count(*) FROM t"},
        {
            "question": "SELECT count(*) FROM t\n\nQ: And the cities?\n```sql\nSELECT city FROM t\n```",
            "answer": "SELECT 4",
        },
    ]
    task = write_task(rows, scorer={"name": "sql", "database": "shop.db"})
    result = steelyard.run(task, [lambda request: request.prompt])
    assert result.scores["score"].to_list() == [0, 1, 1, 1]
    (warning,) = (one.message for one in result.warnings if one.code == "weak_checks")
    assert "gives no rows (2 items" in warning and "without reading a table (1 item" in warning
