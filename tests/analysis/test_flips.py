"""What changes between a model and its copy, and between checkpoints."""

import json

import numpy as np
import polars as pl
import pytest
from scipy import special, stats

import steelyard
from steelyard import Reply
from steelyard.records.display import XYChart
from support.data import table


def test_equal_means_can_hide_flips_and_the_divergence_is_scipys():
    rng = np.random.default_rng(0)
    full = rng.normal(size=(50, 3)) - 5
    small = full + rng.normal(size=(50, 3))
    rows = [{"id": n, "options": ["x", "y", "z"]} for n in range(50)]
    task = {"data": rows, "id": "id", "prompt": "{{ id }}", "choices": "options", "target": "A", "solver": "likelihood"}

    def scoring(values):
        return lambda request: Reply(loglikelihoods=values[int(request.item)].tolist())

    steelyard.run(task, {"full": scoring(full), "small": scoring(small)})
    steelyard.export(None, "all.csv")
    first, second = full.argmax(1), small.argmax(1)
    expected = ((first == 0) & (second != 0)).sum(), ((first != 0) & (second == 0)).sum(), (first != second).sum()
    for source in (None, "all.csv"):
        result = steelyard.compare(source, "full", "small")
        assert (result.flips.a_only, result.flips.b_only, result.flips.changed) == expected
        assert result.kl == pytest.approx(
            stats.entropy(special.softmax(full, 1), special.softmax(small, 1), axis=1).mean()
        )
    assert f"They differ in {expected[2]} of 50 answers" in str(result)


def test_what_is_not_known_is_not_counted():
    bare = steelyard.compare(table({"a": [1, 1, 0, np.nan], "b": [0, 1, 1, 1]}), "a", "b")
    assert bare.to_dict()["flips"] == {"n": 3, "a_only": 1, "b_only": 1, "changed": None} and bare.kl is None
    assert steelyard.compare(table({"a": [0.5, 1], "b": [0, 1]}), "a", "b").flips is None
    odd = table({"a": [1, 0, 1], "b": [0, 0, 1]}).with_columns(
        loglikelihoods=pl.Series(["[-1, -2]", "no", "[-1, -2]", "[-1, -2, -3]", "[-1, -2]", json.dumps([-1, None])])
    )
    assert steelyard.compare(odd, "a", "b").kl is None
    faults = steelyard.compare(table({"a": [0, 0, 0], "b": [1, 1, 0]}), "a", "b", lower_is_better=True)
    assert (faults.flips.a_only, faults.flips.b_only) == (2, 0)


def lines(result):
    charts = [block for block in result.blocks() if isinstance(block, XYChart)]
    return {line.name: list(zip(line.x, line.y, strict=True)) for chart in charts for line in chart.series}


def test_checkpoints_are_drawn_against_their_steps():
    scores = {"hf/run/checkpoint-1000": [1, 1], "hf/run/checkpoint-500": [0, 1], "base": [0, 0]}
    scores |= {"pythia@step2k": [1, 0], "pythia@step0": [0, 0], "step-3.5-flash": [1, 1], "step-2.5-flash": [1, 0]}
    expected = {"hf/run": [(500, 0.5), (1000, 1)], "pythia": [(0, 0), (2000, 0.5)]}
    assert lines(steelyard.rank(table(scores))) == lines(steelyard.report(table(scores))) == expected
    two = table({"early": [0, 1], "late": [1, 1]})
    assert lines(steelyard.rank(two)) == {}
    two = two.with_columns(step=pl.Series([10, 10, 200, 200]))
    assert lines(steelyard.rank(two)) == {"checkpoints": [(10, 0.5), (200, 1)]}
    assert lines(steelyard.rank(two.with_columns(model=pl.lit("m")), by="step")) == {"m": [(10, 0.5), (200, 1)]}
