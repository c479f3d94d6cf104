"""Metrics that are combined from counts, and are no mean of item scores."""

import json

import numpy as np
import polars as pl
import pytest
from scipy import stats
from statsmodels.api import WLS

import steelyard
from steelyard import InputError, Score
from support.data import codes, sums


def counted(hits, totals, **columns):
    """A scores table from {model: hits}, where NaN is a failed call."""
    rows = [
        {
            "model": model,
            "item": f"i{i}",
            "score": None if np.isnan(hit) else hit / total,
            "combine": "ratio",
            "combine_counts": None if np.isnan(hit) else json.dumps({"hits": float(hit), "total": float(total)}),
            **{name: values[i] for name, values in columns.items()},
        }
        for model, own in hits.items()
        for i, (hit, total) in enumerate(zip(own, totals, strict=True))
    ]
    return pl.DataFrame(rows)


def draw(rng, items, shift=0.0, clusters=None):
    """Long items are harder, so the ratio of sums is far from the mean of ratios."""
    totals = rng.choice([2, 30], items)
    effect = 0 if clusters is None else rng.uniform(-0.2, 0.2, clusters.max() + 1)[clusters]
    chance = np.where(totals == 2, 0.75, 0.4) + effect
    return {"a": rng.binomial(totals, chance + shift).astype(float), "b": rng.binomial(totals, chance) * 1.0}, totals


TRUTH = (2 * 0.75 + 30 * 0.4) / 32


@steelyard.scorer(bounds=(0, 1), combine="ratio")
def digits(episode):
    total = 1 + int(episode.item.id[1:])
    hits = min(len(episode.text), total)
    return Score(hits / total, counts={"hits": hits, "total": total})


def test_the_figure_and_its_error_match_independent_references():
    hits, totals = draw(np.random.default_rng(0), 400, 0.05)
    row = next(row for row in steelyard.rank(counted(hits, totals)).models if row.model == "a")
    fit = WLS(hits["a"] / totals, np.ones(400), weights=totals).fit(cov_type="HC3")
    assert row.mean == pytest.approx(fit.params[0]) and abs(row.mean - (hits["a"] / totals).mean()) > 0.1
    assert row.se == pytest.approx(fit.bse[0], rel=0.01)
    result = steelyard.compare(counted(hits, totals), "a", "b")
    gap = lambda a, b, total: (a.sum() - b.sum()) / total.sum()  # noqa: E731
    resampled = stats.bootstrap((*hits.values(), totals), gap, paired=True, vectorized=False, rng=0)
    assert result.diff == pytest.approx(gap(*hits.values(), totals)) == pytest.approx(result.mean_a - result.mean_b)
    assert result.se == pytest.approx(resampled.standard_error, rel=0.05)


@pytest.mark.parametrize("clustered", [False, True])
def test_intervals_cover_and_equal_models_are_seldom_told_apart(clustered):
    rng, trials, covered, false = np.random.default_rng(1), 400, 0, 0
    clusters = np.arange(120) // 4 if clustered else None
    for _ in range(trials):
        columns = {"cluster": [f"c{one}" for one in clusters]} if clustered else {}
        ranking = steelyard.rank(counted(*draw(rng, 120, clusters=clusters), **columns))
        row = next(row for row in ranking.models if row.model == "a")
        covered += row.low < TRUTH < row.high
        false += ranking.pairs[0].verdict != "unresolved"
    slack = 2.5 * np.sqrt(0.05 * 0.95 / trials)
    assert abs(covered / trials - 0.95) < slack and false / trials < 0.05 + slack


def test_a_failed_call_leaves_both_sides_and_no_gate_passes_over_it():
    hits, totals = draw(np.random.default_rng(2), 200, 0.2)
    assert steelyard.compare(counted(hits, totals), "a", "b", require="better")
    hits["a"][:20] = np.nan
    result = steelyard.compare(counted(hits, totals), "a", "b", require="better")
    assert result.diff == pytest.approx((hits["a"] - hits["b"])[20:].sum() / totals[20:].sum())
    assert (result.n, result.verdict, bool(result)) == (180, "better", False)
    means = [row.mean for row in steelyard.rank(counted(hits, totals)).models]
    assert means == pytest.approx([hits["a"][20:].sum() / totals[20:].sum(), hits["b"].sum() / totals.sum()])


def test_tasks_are_combined_apart_and_repeats_count_once():
    hits, totals = draw(np.random.default_rng(3), 60)
    scores = counted({"a": hits["a"]}, totals, task=["x"] * 10 + ["y"] * 50)
    own = [hits["a"][part].sum() / totals[part].sum() for part in (slice(10), slice(10, 60))]
    assert [board.models[0].mean for board in steelyard.rank(scores).by_task.values()] == pytest.approx(own)
    assert steelyard.rank(scores, weight="tasks").models[0].mean == pytest.approx(np.mean(own))
    again = pl.concat([scores.with_columns(sample=0), scores.head(30).with_columns(sample=1)])
    once, twice = (steelyard.rank(one).models[0] for one in (scores, again))
    assert (twice.mean, twice.low, twice.n) == pytest.approx((once.mean, once.low, 60))


@pytest.mark.parametrize("ending", ["csv", "jsonl", "json", "parquet", "xlsx"])
def test_counts_survive_the_store_and_an_export(ending):
    task = {"data": [{"id": f"q{i}", "q": "?"} for i in range(20)], "id": "id", "prompt": "{{ q }}", "scorer": digits}
    run = steelyard.run(task, {"short": lambda request: "1", "long": lambda request: "123"})
    assert [row.mean for row in run.models] == pytest.approx([57 / 210, 20 / 210])
    assert "jackknife" in run.method and "unknown_scale" not in codes(run)
    steelyard.export(None, f"out.{ending}")
    assert steelyard.rank(f"out.{ending}").models == steelyard.rank().models == run.models


@pytest.mark.needs("planning", "reports")
def test_what_needs_a_mean_refuses():
    scores = counted(*draw(np.random.default_rng(4), 30))
    for analyse in (steelyard.diagnose, lambda source: steelyard.plan(source, detect=0.1)):
        with pytest.raises(InputError, match="combined from counts"):
            analyse(scores)


@pytest.mark.needs("racing", "audits")
def test_a_race_and_an_audit_refuse_before_any_call():
    task = {"data": [{"id": "q1", "q": "?", "a": 1}], "prompt": "{{ q }}", "target": "{{ a }}", "scorer": digits}
    models = {name: lambda request: pytest.fail("called") for name in "ab"}
    for call in (lambda: steelyard.race(task, models), lambda: steelyard.audit("flip", task, models)):
        with pytest.raises(InputError, match="combined from counts"):
            call()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.drop("combine_counts"), "not a JSON object of numbers"),
        (lambda rows: rows.with_columns(combine_counts=pl.lit("[1]")), "not a JSON object of numbers"),
        (lambda rows: rows.with_columns(combine_counts=pl.lit('{"hits": 1}')), "ratio failed: KeyError"),
        (
            lambda rows: rows.with_columns(combine_counts=pl.lit('{"hits": 0, "total": 0}')),
            "no finite figure for 10 items of a",
        ),
        (
            lambda rows: rows.with_columns(pl.col("combine_counts").str.replace('"total": 2.0', '"totl": 2')),
            "lack the count",
        ),
        (lambda rows: rows.with_columns(combine=pl.lit("ration")), "Did you mean 'ratio'"),
        (lambda rows: rows.with_columns(combine=pl.lit("os:getcwd")), "Register it"),
        (lambda rows: rows.with_columns(combine=pl.when(model="a").then("combine")), "differ in their column"),
    ],
)
def test_damaged_counts_get_one_message(change, message):
    with pytest.raises(InputError, match=message):
        steelyard.rank(change(counted(*draw(np.random.default_rng(5), 10))))


def test_a_score_without_its_counts_is_missing_and_a_users_own_column_is_left_alone():
    sums(4)
    bare = steelyard.scorer(combine="ratio")(lambda episode: 1)
    run = steelyard.run({"data": "task.jsonl", "prompt": "{{ question }}", "scorer": bare}, lambda request: "1")
    assert run.failed == 4 and "`counts`" in run.failures[0].reason
    own = pl.DataFrame({"model": "a", "item": ["1", "2"], "score": [0, 1], "combine": ["yes", "no"]})
    assert steelyard.rank(own).models[0].mean == 0.5


def test_the_items_scale_does_not_cut_the_interval_and_another_column_is_a_mean():
    hits = np.arange(40.0) % 5
    scores = counted({"a": hits}, np.ones(40), latency=hits / 100).with_columns(score=pl.Series(hits > 2, dtype=float))
    row = steelyard.rank(scores).models[0]
    assert 1.5 < row.low < row.mean == pytest.approx(2) and row.high > 2
    assert steelyard.rank(scores, score_column="latency").models[0].mean == pytest.approx(0.02)
