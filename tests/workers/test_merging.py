import pytest

import steelyard
from steelyard.store.database import Store
from steelyard.store.judgements import add_judgements
from support.data import sums


def right(request):
    return str(int(request.item[1:]) + 1000)


def wrong(request):
    return "0"


def test_merged_stores_rank_together_share_their_cache_and_add_nothing_twice(cli):
    steelyard.run(sums(10), right, store="a")
    steelyard.run(sums(10), wrong, store="b")
    with Store("b", writable=True) as store:
        add_judgements(
            store, "ratings", {"k": {"item": "q1", "model": "python/wrong", "rater": "me", "rating": 1, "run": "1"}}
        )
    first, second = cli("merge", "a", "b", "--json").json, cli("merge", "b", "a", "--json").json
    assert [(part["calls"], part["episodes"], part["runs"]) for part in first["sources"]] == [
        (10, 10, {"1": "1"}),
        (10, 10, {"1": "2"}),
    ]
    assert [(part["calls"], part["episodes"], part["judgements"]) for part in second["sources"]] == [(0, 0, 0)] * 2
    assert [(row.model, row.n, row.mean) for row in steelyard.rank().models] == [
        ("python/right", 10, 1),
        ("python/wrong", 10, 0),
    ]
    assert steelyard.read(table="ratings")["run"].to_list() == ["2"]
    assert steelyard.run("task.yaml", [right, wrong]).calls == 0


def test_the_latest_run_is_the_latest_in_time_whatever_the_order_of_merging():
    steelyard.run(sums(3), {"m": wrong}, store="old")
    steelyard.run(sums(3), {"m": right}, store="new")
    steelyard.merge(["new", "old"])
    assert steelyard.rank().models[0].mean == 1


def test_a_bad_source_is_refused_before_anything_is_copied():
    steelyard.run(sums(3), right, store="a")
    for sources, message in [(["a", "gone"], "no store in gone"), ([".steelyard"], "store to merge into")]:
        with pytest.raises(steelyard.SteelyardError, match=message):
            steelyard.merge(sources)
    with pytest.raises(steelyard.SteelyardError, match="no store"):
        steelyard.rank()
