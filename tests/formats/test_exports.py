from pathlib import Path
from xml.etree import ElementTree

import openpyxl
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import steelyard
from support.data import codes, sums, table

REPLIES = ["=1+1", "'=1+1", "- a list", "-5", "", None, ' a, "b"\r\nc ', "@x", "NaN"]


def replies(outputs=REPLIES):
    scores = table({"007": [number / 7 for number in range(len(outputs) - 1)] + [float("nan")]})
    return scores.with_columns(output=pl.Series(outputs, dtype=pl.String))


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.csv.gz", "out.json", "out.jsonl", "out.parquet"])
def test_exports_read_back_equal(name):
    assert codes(steelyard.export(replies(), name)) == []
    assert_frame_equal(steelyard.read(name), replies(), check_exact=True)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(st.lists(st.none() | st.text("ab1 ,;\t\"'\r\n=-é{["), min_size=1, max_size=5))
def test_any_reply_survives_csv(outputs):
    steelyard.export(replies(outputs), "out.csv")
    assert steelyard.read("out.csv")["output"].to_list() == outputs


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.parquet"])
def test_a_stored_run_reads_back_equal(name):
    steelyard.run(sums(4), {"m": lambda request: "1001"}, samples=2)
    steelyard.export(None, name)
    assert_frame_equal(steelyard.read(name), steelyard.read())


def test_a_formula_stays_text_in_a_spreadsheet():
    assert codes(steelyard.export(replies(), "out.xlsx")) == ["lossy_format"]
    cell = openpyxl.load_workbook("out.xlsx").active["D2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")
    assert_frame_equal(steelyard.read("out.xlsx").drop("output"), replies().drop("output"), abs_tol=1e-14, rel_tol=0)
    steelyard.export(replies(), "out.csv")
    assert Path("out.csv").read_text().splitlines()[1].endswith(",'=1+1")


@pytest.mark.needs("harnesses")
def test_every_eval_ever_records_give_the_same_leaderboard(cli):
    scores = table({"org/a": [1, 0, 1, float("nan")], "../b": [0, 0.5, 1, 1]}, topic=["x", "x", "y", "z"])
    scores.write_csv("scores.csv")
    assert "warning: Every Eval Ever has no field" in cli("export", "scores.csv", "-o", "eee", "--format", "eee").err
    assert len(list(Path("eee/data/eee").glob("*/*/*.json*"))) == 4
    assert steelyard.rank("eee", cluster="topic").models == steelyard.rank(scores, cluster="topic").models
    assert "summary_mismatch" not in codes(steelyard.rank("eee"))


def test_markdown_and_latex_keep_names_as_text(cli):
    table({"a|b_ <i> @all": [1, 1], "50% & \\x": [0, 1]}).write_csv("scores.csv")
    markdown = cli("rank", "scores.csv", "--format", "markdown").out
    assert "| 1-2 | a\\|b\\_ &lt;i> `@all` | 1.000 | [0.342, 1.000] | 2 |" in markdown
    latex = cli("rank", "scores.csv", "--format", "latex").out
    assert r"1-2 & 50\% \& \textbackslash{}x & 0.500 & {[}0.095, 0.905{]} & 2 \\" in latex


@pytest.mark.parametrize(("a", "b", "status"), [("<new>", "old\x01", 0), ("old\x01", "<new>", 1)])
def test_junit_and_the_comment_follow_the_gate(cli, a, b, status):
    table({"<new>": [1] * 20, "old\x01": [0] * 20}, task=["x", "y"] * 10).write_parquet("scores.parquet")
    command = ("compare", a, b, "scores.parquet", "--require", "better", "--format")
    outcome = cli(*command, "junit")
    suite = ElementTree.fromstring(outcome.out)[0]
    assert (outcome.status, len(suite.findall("testcase/failure")), suite.get("tests")) == (status, status, "3")
    assert f": gate {'not ' * status}passed" in cli(*command, "comment").out
