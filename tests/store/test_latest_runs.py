import pytest

import steelyard
from support.data import codes, sums

MODELS = {"right": lambda request: str(int(request.item[1:]) + 1000), "wrong": lambda request: "0"}


@pytest.mark.needs("racing")
def test_a_race_does_not_hide_a_full_run_of_the_same_task():
    steelyard.run(sums(100), MODELS)
    steelyard.race("task.yaml", MODELS)
    assert [(row.n, row.low is None) for row in steelyard.rank().models] == [(100, False)] * 2
    steelyard.race(sums(100, prompt="Now: {{ question }}"), MODELS)
    assert "raced" in codes(steelyard.rank())


def test_a_run_that_scored_nothing_does_not_hide_one_that_did():
    steelyard.run(sums(5), {"m": MODELS["right"]})
    steelyard.run("task.yaml", {"m": lambda request: 1 / 0})
    assert steelyard.rank().models[0].mean == 1


@pytest.mark.needs("racing")
def test_racing_other_models_leaves_the_intervals_of_those_fully_run():
    steelyard.run(sums(100), {"full": MODELS["right"]})
    steelyard.race("task.yaml", MODELS)
    result = steelyard.rank()
    assert ([(row.model, row.low is None) for row in result.models], codes(result)) == ([("full", False)], ["raced"])
