import shlex
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

import steelyard
from steelyard.records.display import Heading, Heatmap, IntervalChart, Paragraph, Table, XYChart, unfolded
from support.data import sums, table


def ladder(models, items=300):
    rng = np.random.default_rng(0)
    return table({f"m{index}": rng.random(items) < 0.9 - 0.8 * index / models for index in range(models)})


def blocks(result, kind):
    return [block for block in unfolded(result.blocks()) if isinstance(block, kind)]


def prose(result):
    return " ".join(block.text for block in blocks(result, Paragraph))


@pytest.mark.parametrize("models", [6, 55])
def test_who_beats_whom_shows_exactly_the_pairs_that_rank_settles(models):
    scores = ladder(models)
    grid = blocks(steelyard.report(scores), Heatmap)[0]
    drawn = {
        (a, b): lead
        for a, row in zip(grid.rows, grid.values, strict=True)
        for b, lead in zip(grid.columns, row, strict=True)
        if lead and lead > 0
    }
    pairs = steelyard.rank(scores, all_pairs=True).pairs
    settled = {(pair.a, pair.b): pair.diff for pair in pairs if pair.verdict == "better" and pair.b in grid.rows}
    assert drawn and drawn == pytest.approx(settled)


def test_a_lead_is_a_lower_score_when_lower_is_better():
    grid = blocks(steelyard.report(ladder(6), lower_is_better=True), Heatmap)[0]
    assert grid.rows[0] == "m5" and grid.values[0][-1] > 0


def test_the_cost_frontier_drops_models_that_pay_more_for_less_and_those_of_unknown_cost():
    prices = {"m0": 0.01, "m1": 0.02, "m2": 0.001, "m3": 0.0001}
    cost = pl.col("model").replace_strict(prices)
    scores = ladder(4).with_columns(cost=pl.when((pl.col("model") != "m3") | (pl.col("item") != "i0")).then(cost))
    result = steelyard.report(scores)
    frontier, others = blocks(result, XYChart)[0].series
    assert (frontier.labels, others.labels) == (["m2", "m0"], ["m1"])
    assert frontier.x == pytest.approx([1, 10])
    assert "cost is unknown: m3" in prose(result)


def test_two_models_are_compared_in_each_slice_from_the_leaders_side():
    scores = table({"a": [1] * 40 + [0] * 20, "b": [0] * 40 + [1] * 20}, task=["x"] * 40 + ["y"] * 20)
    result = steelyard.report(scores)
    (chart,) = (one for one in blocks(result, IntervalChart) if one.title == "Difference by task")
    assert [(row.label, row.value, row.note) for row in chart.estimates] == [("x", 1, "better"), ("y", -1, "worse")]
    assert all(row.low <= row.value <= row.high for row in chart.estimates)
    assert "best mean in 1 of 2 slices, and is clearly beaten in 1" in prose(result)


def test_the_health_section_is_the_diagnosis():
    scores = ladder(6)
    assert steelyard.diagnose(scores, quick=True).conclusion in prose(steelyard.report(scores))


def test_failures_are_counted_with_their_reasons():
    scores = table({"a": [1, 0, np.nan, 1], "b": [1, 1, 0, 0]}).with_columns(
        status=pl.Series(["ok", "unparsed", "failed", *["ok"] * 5]), reason=pl.lit("timed out")
    )
    tables = {block.columns[-1]: block.rows for block in blocks(steelyard.report(scores), Table)}
    assert tables["worst to best mean"] == [("a", "33.3%", "0%", "0%", "1", "[0.500, 0.750]")]
    assert tables["rows"] == [("timed out", "1")]


@pytest.mark.parametrize(
    "scores",
    [
        table({"a": [1]}),
        table({"a": [1, 1], "b": [1, 1]}, task=["x", "y"], cost=[0.0, 0.0]),
        table({"a": [np.nan] * 2, "b": [np.nan] * 2}, task=["x", "y"], cost=[1.0, 1.0]),
        table({"a": [3, 90], "b": [np.nan] * 2}, task=["x", "y"], latency=[1.0, 2.0]),
        table({name: [0, 1] for name in "abcdef"}, design=["raced"] * 2),
    ],
)
def test_odd_tables_still_give_a_page(scores):
    result = steelyard.report(scores, "odd.html")
    assert result.conclusion in Path("odd.html").read_text()
    assert result.to_dict()["provenance"]["command"] is None


def test_the_printed_command_gives_the_same_page(cli):
    ladder(3).with_columns(topic=pl.col("item").str.tail(1)).write_csv("my scores.csv")
    first = cli(
        "report", "my scores.csv", "--by", "topic", "--alpha", "0.1", "--bounds", 0, 2, "-o", "a.html", "--json"
    )
    again = cli(*shlex.split(first.json["provenance"]["command"])[1:])
    assert again.out.strip() == first.json["conclusion"]
    assert Path("a.html").read_text() == Path("report.html").read_text()


def test_a_report_on_a_store_gives_the_command_of_its_run(cli, server):
    cli("run", sums(), "-m", "openai/a", "--base-url", server.url, "--limit", 5)
    cli("run", sums(), "-m", "openai/a", "--base-url", server.url, "--limit", 6)
    assert steelyard.report(run=1).provenance.origins[0].command == "steelyard run task.yaml -m openai/a --limit 5"
    assert [block.text for block in blocks(steelyard.report(), Heading)][-1] == "How to reproduce this"


def test_every_analysis_can_write_a_page_and_its_charts(cli):
    ladder(2).write_csv("scores.csv")
    outcome = cli("compare", "m0", "m1", "scores.csv", "--json", "--html", "out/page.html", "--svg", "charts")
    assert outcome.json["conclusion"] in Path("out/page.html").read_text()
    (chart,) = Path("charts").iterdir()
    assert chart.name == "01-difference.svg" and ElementTree.parse(chart).getroot().tag.endswith("svg")


@pytest.mark.parametrize("target", ["scores.csv", ".", "scores.csv/page.html"])
def test_a_page_never_replaces_data(cli, target):
    ladder(2).write_csv("scores.csv")
    before = Path("scores.csv").read_text()
    outcome = cli("rank", "scores.csv", "--html", target)
    assert outcome.status == 2 and target in outcome.err
    assert Path("scores.csv").read_text() == before


def test_a_notebook_gets_a_fragment_without_script():
    fragment = steelyard.rank(table({"<script>": [1, 0], "b": [0, 0]}))._repr_html_()
    assert "<svg" in fragment and "&lt;script&gt;" in fragment
    assert "<script" not in fragment and "<html" not in fragment


def test_a_sentence_says_when_it_allows_for_all_pairs():
    item = np.arange(100)
    scores = table({"a": item < 60, "b": item < 54, "c": (item < 54) ^ (item % 53 == 1), "d": item % 2})
    together, alone = steelyard.report(scores).conclusion, steelyard.compare(scores, "a", "b").conclusion
    assert "do not settle" in together and "allowing for all 6 pairs" in together
    assert "The interval leaves out 0, but it is for this pair alone." in together
    assert "a is better than b" in alone and "pairs" not in alone
