import numpy as np
import polars as pl
import pytest
from statsmodels.stats.proportion import proportion_confint

import steelyard
from steelyard.stats.means import Design
from steelyard.stats.resampling import weighted_interval
from steelyard.studies.stats.competence import competence
from steelyard.studies.stats.deadlines import stream_utility
from support.data import codes, table
from support.planted import planted


def timed(**models):
    return pl.concat(table({name: scores}, latency=latency) for name, (scores, latency) in models.items())


def test_competence_is_the_walks_stationary_distribution():
    right = np.array([[1, 1, 0], [1, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0], [1, 1, 1], [0, 0, 0]], dtype=float).T
    assert competence(right, np.ones((1, 7)))[0] == pytest.approx([0.4143, 0.3054, 0.2803], abs=1e-4)


def test_solving_hard_items_outranks_solving_more_easy_ones(cli):
    item = np.arange(200)
    easy = {f"easy{k}": (item < 120) & (item % 5 != k) for k in range(4)}
    table({**easy, "hard": item >= 115}).write_csv("scores.csv")
    top = cli("rerank", "difficulty", "scores.csv", "--json").json["models"][0]
    assert (top["model"], top["plain_rank"], top["rank_high"]) == ("hard", 5, 1)


@pytest.mark.parametrize("wrong_labels", [0, 30])
def test_a_guesser_that_leads_on_wrong_labels_is_pointed_out(wrong_labels):
    right = planted(range(300, 380, 4), 400)
    right[:, :wrong_labels] = 1 - right[:, :wrong_labels] if wrong_labels else 0
    guesser = np.random.default_rng(4).random(400) < np.where(np.arange(400) < wrong_labels, 0.9, 0.25)
    result = steelyard.rerank("difficulty", table({"guesser": guesser, **{f"m{k}": x for k, x in enumerate(right)}}))
    assert (result.models[0].model == "guesser") == ("guessing" in codes(result)) == bool(wrong_labels)
    assert ("guesser falls from 1 to" in result.conclusion) == bool(wrong_labels)


def test_ties_are_neither_leads_nor_changes_of_place():
    scores = table({"a": [1, 0, 1, 0], "b": [0, 1, 0, 1]}, stake=[2, 1, 2, 1], flat=1)
    assert "plain ranking, apart from ties" in steelyard.rerank("cost", scores, item_cost="stake").conclusion
    assert "a ties with b" in steelyard.rerank("cost", scores, item_cost="flat").conclusion


def test_a_model_that_solved_nothing_may_yet_solve_an_unseen_item():
    rows = steelyard.rerank("difficulty", table({"a": np.arange(50) < 30, "b": np.arange(50) > 9, "c": np.zeros(50)}))
    last = rows.models[-1]
    assert last.model == "c" and 0 < last.low < last.value < last.high < rows.models[1].low


def test_copies_are_pointed_out_and_a_flawless_model_leads():
    result = steelyard.rerank("difficulty", table({"a": [1, 0, 1, 0], "b": [1, 0, 1, 0], "c": [1, 1, 1, 1]}))
    assert (codes(result), result.models[0].model) == (["near_copies"], "c")
    assert sum(row.value for row in result.models) == pytest.approx(3)


@pytest.mark.parametrize(
    ("method", "options"), [("difficulty", {}), ("deadline", {"utility": "budget", "seconds": 50})]
)
def test_resampled_intervals_cover_and_equal_models_stay_unsettled(method, options):
    rng, covered, settled = np.random.default_rng(1), [], []
    truth = 1 if method == "difficulty" else 0.6 * 50 / 80
    for _ in range(60):
        scores = timed(**{name: (rng.random(80) < 0.6, rng.exponential(1, 80)) for name in "abc"})
        rows = steelyard.rerank(method, scores, **options).models
        covered += [row.low < truth < row.high for row in rows]
        settled.append(any(row.rank_low > 1 for row in rows))
    assert np.mean(covered) > 0.91 and np.mean(settled) < 0.11


def test_equal_costs_give_the_error_rate():
    row = steelyard.rerank("cost", table({"a": np.arange(400) < 320}, stake=3), item_cost="stake").models[0]
    assert row.value == pytest.approx(0.2)
    assert (row.low, row.high) == pytest.approx(proportion_confint(80, 400, method="wilson"), abs=0.001)


def test_errors_on_ambiguous_items_cost_less():
    votes = [1.0] * 40 + [0.6] * 60
    scores = table({"careless": np.arange(100) >= 20, "unsure": np.arange(100) < 70}, votes=votes)
    ratings = pl.DataFrame(
        {"item": f"i{item}", "model": "gold", "rater": f"r{rater}", "rating": float(rater < 5 * share)}
        for item, share in enumerate(votes)
        for rater in range(5)
    )
    for options in ({"item_cost": "votes", "threshold": 0.5}, {"ratings": ratings}):
        rows = steelyard.rerank("cost", scores, **options).models
        assert {row.model: row.value for row in rows} == pytest.approx({"unsure": 3 / 26, "careless": 10 / 26})
        assert (rows[0].model, rows[0].plain_rank) == ("unsure", 2)


def test_the_weighted_interval_covers():
    rng = np.random.default_rng(2)
    costs = rng.exponential(size=(1500, 100))
    wrong = (rng.random(costs.shape) < 0.3 * np.exp(-costs)).astype(float)
    found = [weighted_interval(x, w, Design(), (0, 1), 0.05) for x, w in zip(wrong, costs, strict=True)]
    assert np.mean([one.low < 0.3 / 4 < one.high for one in found]) > 0.935


@pytest.mark.parametrize(("utility", "crossing"), [("stream", 4), ("decay", 9.5), ("budget", 400 * 7 / 9)])
def test_a_fast_model_leads_until_the_computed_point(utility, crossing):
    scores = timed(fast=(np.arange(100) < 70, 1.0), slow=(np.arange(100) < 90, 4.0))
    result = steelyard.rerank("deadline", scores, utility=utility, seconds=1e9)
    assert [row.value for row in result.models] == pytest.approx([0.9, 0.7])
    (change,) = result.changes
    assert (change.before, change.after, change.seconds) == ("fast", "slow", pytest.approx(crossing, rel=0.02))


def test_a_busy_model_misses_arrivals():
    latency = np.array([[2.5], [1], [1], [1], [0.5]])
    assert stream_utility(np.ones((5, 1)), latency, np.array([1.0]), np.array([1.0])) == pytest.approx([0.4])
    assert stream_utility(np.ones((5, 1)), latency, np.array([1.0]), np.array([3.0])) == pytest.approx([0.6])


def test_the_frontier_separates_beaten_from_merely_behind(cli):
    item = np.arange(300)
    models = {
        "small": (item < 150, 1),
        "twin": ((item > 5) & (item < 155), 2),
        "big": (item < 270, 9),
        "bad": (item < 90, 5),
    }
    pl.concat(table({name: right}, cost=float(cost)) for name, (right, cost) in models.items()).write_csv("s.csv")
    rows = cli("rerank", "frontier", "s.csv", "--json").json["models"]
    assert [(row["model"], row["on_frontier"], row["dominated_by"]) for row in rows] == [
        ("small", True, []),
        ("twin", False, []),
        ("bad", False, ["small", "twin"]),
        ("big", True, []),
    ]
    assert 0.1 < rows[1]["frontier_share"] < 0.6


def test_slices_share_one_error_rate():
    rng = np.random.default_rng(3)

    def settled(lead):
        topic = np.arange(1200) // 100
        scores = table({"a": rng.normal(size=1200) + lead * (topic == 7), "b": rng.normal(size=1200)}, topic=topic)
        slices = steelyard.rank(scores, by="topic").slices
        return [name for name, board in slices.items() if board.pairs[0].verdict != "unresolved"]

    assert settled(1) == ["7"]
    assert np.mean([bool(settled(0)) for _ in range(30)]) <= 0.17  # 0.46 without the correction


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("cost", "--item-cost COLUMN"),
        ("cost --item-cost zero", "cost is 0"),
        ("cost --item-cost word", "Item i0: the word 'x' is not a finite number"),
        ("cost --item-cost score", "one value for each item"),
        ("deadline", "no column named 'latency'"),
        ("deadline --seconds -1", "--seconds"),
        ("frontier --against price", "no column named 'price'"),
    ],
)
def test_mistakes_get_one_message(cli, arguments, message):
    table({"a": [0, 1], "b": [1, 1]}, zero=0, word=["x", "x"]).write_csv("s.csv")
    outcome = cli("rerank", *arguments.split(), "s.csv")
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err


def test_a_misspelt_method_or_option_is_named():
    with pytest.raises(steelyard.SteelyardError, match="Choose from: difficulty"):
        steelyard.rerank("scores.csv")
    with pytest.raises(steelyard.SteelyardError, match="Did you mean 'seconds'"):
        steelyard.rerank("deadline", second=1)


def test_competence_is_covered_where_weak_models_seldom_solve_what_strong_ones_fail():
    rng = np.random.default_rng(0)
    pool = 1.0 * (rng.logistic(size=(5, 50_000)) < np.linspace(4, 0.5, 5)[:, None] + rng.normal(0, 1.5, 50_000))
    truths, rows = 5 * competence(pool, np.ones((1, 50_000)))[0], []
    for items in rng.integers(50_000, size=(100, 200)):
        result = steelyard.rerank("difficulty", table(dict(zip("abcde", pool[:, items], strict=True))))
        rows.append([(row.value, row.low, row.high) for row in sorted(result.models, key=lambda row: row.model)])
    values, low, high = np.moveaxis(rows, 2, 0)
    assert ((low <= truths) & (truths <= high)).mean(axis=0).min() >= 0.92
    assert np.median((high - low) / (2 * 1.96 * values.std(axis=0))) < 1.4
