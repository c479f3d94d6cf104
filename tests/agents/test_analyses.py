from itertools import combinations, product
from math import comb

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import steelyard
from steelyard.agents.stats.reliability import best_of_k
from steelyard.analysis.equal_cost import equal_cost
from steelyard.analysis.routing import _saving, score_routers
from steelyard.records.errors import InputError
from steelyard.stats.means import Design, mean_interval
from support.data import codes, table


def samples(scores, model="m"):
    items, tries = np.indices(np.shape(scores)).reshape(2, -1)
    frame = {"model": model, "item": items.astype(str), "sample": tries, "score": np.ravel(scores).astype(float)}
    return pl.DataFrame(frame).with_columns(pl.col("score").fill_nan(None))


@given(st.lists(st.floats(-5, 5), min_size=1, max_size=7), st.integers(1, 7))
def test_best_of_k_is_the_mean_over_all_subsets(values, k):
    found = best_of_k(np.array([*values, np.nan]), np.zeros(len(values) + 1, int), 1, k)[0]
    subsets = [max(subset) for subset in combinations(values, k)]
    assert found == pytest.approx(np.mean(subsets), abs=1e-9) if subsets else np.isnan(found)


def test_pass_at_k_and_pass_hat_k_match_their_formulas(cli):
    successes = [0, 1, 4, 9, 10]
    samples([[try_ < count for try_ in range(10)] for count in successes]).write_csv("tries.csv")
    (row,) = cli("agent", "reliability", "tries.csv", "--k", 4, "--json").json["models"]
    assert row["pass_at_k"] == pytest.approx(np.mean([1 - comb(10 - c, 4) / comb(10, 4) for c in successes]))
    assert row["pass_hat_k"] == pytest.approx(np.mean([comb(c, 4) / comb(10, 4) for c in successes]))
    assert "pass^k" in cli("agent", "reliability", "tries.csv").out
    assert "no item has more than 10" in cli("agent", "reliability", "tries.csv", "--k", 11).err


@pytest.mark.parametrize(("sign", "truth"), [(1, 1 - 63 / 256), (-1, 63 / 256)])
def test_estimates_are_unbiased_and_their_intervals_cover(sign, truth):
    rng, trials, items = np.random.default_rng(0), 2000, 50
    scores = (rng.random((trials * items, 10)) < rng.beta(0.5, 0.5, (trials * items, 1))).astype(float)
    found = sign * best_of_k(sign * scores.ravel(), np.arange(scores.size) // 10, len(scores), 5)
    assert found.mean() == pytest.approx(truth, abs=0.004)
    intervals = [mean_interval(row, bounds=(0, 1)) for row in found.reshape(trials, items)]
    assert 0.935 <= np.mean([one.low <= truth <= one.high for one in intervals]) <= 0.98


def test_missing_samples_are_not_failures():
    result = steelyard.pass_at_k(samples([[1, np.nan], [0, 0], [0, 1]]), k=[1, 2])
    assert [(row.n, row.pass_at_k) for row in result.models] == [(3, 0.5), (2, 0.5)]
    assert {"too_few_samples", "missing_scores"} <= set(codes(result))
    with pytest.raises(InputError):
        steelyard.pass_at_k(samples([[np.nan]]))


def factorial(rng, gain, items=300):
    ease, parts = rng.uniform(0.2, 0.7, items), []
    for on in product((0, 1), repeat=3):
        name = "+".join(["base", *(part for part, used in zip(("plan", "memory", "team"), on, strict=True) if used)])
        scores = table({name: rng.random(items) < ease + gain * on[0]})
        parts.append(scores.with_columns(cost=0.01 + 0.02 * on[0] + 0.05 * on[2], plan=on[0], memory=on[1], team=on[2]))
    return pl.concat(parts)


def test_an_ablation_finds_only_the_planted_component(cli):
    factorial(np.random.default_rng(1), 0.15).write_csv("arms.csv")
    by_name = cli("agent", "ablate", "arms.csv", "--json").json["components"]
    assert {row["component"]: row["verdict"] for row in by_name} == {
        "plan": "better",
        "memory": "unresolved",
        "team": "unresolved",
    }
    plan = by_name[0]
    assert plan["low"] < 0.15 < plan["high"] and (plan["pairs"], plan["extra_cost"]) == (4, pytest.approx(0.02))
    assert steelyard.ablate("arms.csv", components=["plan", "memory", "team"]).to_dict()["components"] == by_name
    assert "Helps: x" in cli("agent", "ablate", "arms.csv", "--arm", "base=", "--arm", "base+plan=x").out
    assert cli("agent", "ablate", "arms.csv", "--component", "plan").status == 2


def test_an_ablation_seldom_finds_what_is_not_there():
    rng = np.random.default_rng(2)
    found = [steelyard.ablate(factorial(rng, 0, 40)).components for _ in range(100)]
    assert sum(any(row.verdict != "unresolved" for row in rows) for rows in found) <= 10


def test_only_a_real_gain_beats_voting_at_equal_cost():
    rng = np.random.default_rng(3)
    plans = {"m": (0.6, 1), "vote/5/m": (0.72, 5), "review/m": (0.66, 3), "plan/m": (0.8, 2), "team/m": (0.7, 9)}
    scores = pl.concat(
        table({name: rng.random(1500) < rate}).with_columns(cost=cost) for name, (rate, cost) in plans.items()
    )
    result = equal_cost(scores)
    rows = {row.model: row for row in result.models}
    assert (rows["plan/m"].verdict, rows["review/m"].verdict) == ("better", "unresolved")
    assert rows["review/m"].against == {"m": 0.5, "vote/5/m": 0.5} and "cost_not_matched" in codes(result)
    assert [row.diff for row in equal_cost(scores.with_columns(pl.col("cost") * 7)).models] == [
        row.diff for row in result.models
    ]


def test_routers_are_scored_on_tiers_and_cost(cli):
    targets = ["lo", "lo", "lo", "hi"]
    choices = {"top": ["hi"] * 4, "exact": targets, "cheap": ["lo"] * 4}
    steps = {"trajectory": list("aabb"), "step": [1, 2, 1, 2], "target_tier": targets}
    frame = pl.concat(pl.DataFrame({"model": name, "tier": tiers, **steps}) for name, tiers in choices.items())
    frame.write_csv("steps.csv")
    rows = cli("agent", "route", "steps.csv", "--tier", "lo=1", "--tier", "hi=10", "--json").json["models"]
    found = {row["model"]: [row[name]["value"] for name in ("step_pass", "trajectory_pass", "saving")] for row in rows}
    assert found == {"exact": [1, 1, 27 / 40], "cheap": [0.75, 0.5, (18 - 2) / 40], "top": [1, 1, 0]}
    assert rows[0]["random_pass"] == pytest.approx((1 + 0.25) / 2)
    with pytest.raises(InputError, match="target_tier is not one of"):
        score_routers(frame)


def test_the_interval_of_a_routers_saving_covers():
    rng, trials, runs = np.random.default_rng(4), 2000, 60
    top = rng.uniform(1, 5, (trials, runs))
    saved = top * (rng.random(top.shape) < 0.8) - top * rng.uniform(0.1, 0.5, top.shape)
    found = [_saving(above, below, np.array([0, 1]), Design(), 0.05) for above, below in zip(saved, top, strict=True)]
    assert 0.935 <= np.mean([one.low <= 0.8 - 0.3 <= one.high for one in found]) <= 0.975


def test_models_that_are_left_out_are_named():
    costs = {"m": 1.0, "plan/m": 2.0, "other": None}
    scores = pl.concat(
        table({name: [0, 1, 1]}).with_columns(cost=pl.lit(cost, pl.Float64)) for name, cost in costs.items()
    )
    for result, code in ((equal_cost(scores), "unknown_cost"), (steelyard.ablate(scores), "unpaired_models")):
        assert "other" in next(notice.message for notice in result.warnings if notice.code == code)
    with pytest.raises(InputError, match="for other"):
        equal_cost(scores, baselines=["other"])


def test_a_saving_names_its_prices_and_stays_possible():
    steps = {"trajectory": list("abc"), "step": 1, "tier": "small", "target_tier": ["small", "small", "large"]}
    result = score_routers(pl.DataFrame({"model": "m", **steps}))
    assert "assumed_prices" in codes(result) and 0.9 < result.models[0].saving.high <= 0.96
    assert "small=1, medium=5, large=25" in result.conclusion
