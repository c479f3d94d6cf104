import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy import special

import steelyard
from steelyard.stats.means import Design
from steelyard.studies.stats.curves import fit_frontier, fit_half_point, frontier
from steelyard.studies.stats.shift import shifted_mean
from support.data import codes, table


def ceiling(x):
    return 0.2 + 0.7 * special.expit(1.5 * x)


def test_the_frontier_finds_the_planted_quantile():
    rng = np.random.default_rng(1)
    x, grid = rng.uniform(-2, 2, 3000), np.array([-1.5, 0, 1.5])
    fit = fit_frontier(x, ceiling(x) * rng.uniform(0.4, 1, 3000), 0.98)
    assert frontier(fit, grid) == pytest.approx(0.988 * ceiling(grid), abs=0.006)


@pytest.mark.parametrize("gain", [0, 0.08])
def test_drift_is_found_only_if_planted_and_nothing_is_extrapolated(cli, gain):
    rng = np.random.default_rng(2)
    x, year = rng.uniform(-2, 2, 600), np.repeat([2023, 2024], 300)
    scores = ceiling(x) * rng.uniform(0.4, 1, 600) + gain * (year == 2024)
    pl.DataFrame({"compute": 10 ** (x + 22), "score": scores, "year": year}).write_csv("models.csv")
    found = cli(
        "forecast", "compute", "models.csv", "--at", 1e22, 1e30, "--period", "year", "--since", 2024, "--json"
    ).json
    inside, outside = found["forecasts"]
    assert (found["drift"]["advanced"], outside["score"]) == (gain > 0, None)
    assert inside["low"] < inside["score"] < inside["high"]
    assert [warning["code"] for warning in found["warnings"]] == ["outside_range"]


def test_an_interval_is_withheld_where_too_few_models_lie_above_the_curve():
    rng = np.random.default_rng(6)
    x = rng.uniform(-2, 2, 120)
    models = pl.DataFrame({"compute": 10**x, "score": ceiling(x) * rng.uniform(0.4, 1, 120)})
    result = steelyard.forecast("compute", models)
    assert {(point.low, point.high) for point in result.curve} == {(None, None)}
    assert "too few models for an interval" in result.conclusion and "<svg" in result._repr_html_()
    advised = float(result.warnings[0].message.split("--quantile ")[1].split()[0])
    assert all(point.low < point.high for point in steelyard.forecast("compute", models, quantile=advised).curve)


def test_no_target_is_spoken_of_without_one():
    result = steelyard.forecast("shift", table({"a": [1, 0, 1, 0], "b": [0, 1, 0, 1]}))
    assert "target" not in result.conclusion and "reweighted" not in result.method
    assert result.conclusion.endswith("It ties with b.")


def test_the_half_point_agrees_with_statsmodels_and_covers():
    rng = np.random.default_rng(3)

    def draw(count):
        level = rng.uniform(0, 4, count)
        return level, (rng.random(count) < special.expit(2 * (2.5 - level))).astype(float)

    level, success = draw(5000)
    offset, slope = sm.Logit(success, sm.add_constant(level)).fit(disp=0).params
    assert fit_half_point(level, success).level == pytest.approx(-offset / slope, abs=0.002)
    found = [fit_half_point(*draw(100)) for _ in range(500)]
    assert np.mean([abs(one.level - 2.5) < 1.98 * one.influence.std() / 10 for one in found]) > 0.925


def test_the_base_and_the_models_levels_are_recovered():
    rng, demand = np.random.default_rng(4), np.arange(3000) % 6
    models = {"mid": rng.random(3000) < special.expit(2 * (2 - demand)), "perfect": np.ones(3000)}
    scores = table(models, human_rate=rng.binomial(1000, 0.95 * 5.0**-demand) / 1000, demand=demand)
    result = steelyard.forecast("human", scores, people=1000, demand="demand", estimated=True)
    mid, perfect = result.models
    assert (mid.base, mid.level, mid.people) == pytest.approx((5, 2, 0.04), rel=0.1)
    assert (perfect.level, perfect.note, codes(result)) == (None, "above the hardest item", ["model_labelled"])
    with pytest.raises(steelyard.SteelyardError, match="sets no scale"):
        steelyard.forecast("human", scores.with_columns(human_rate=0.5), demand="demand")


def test_the_reweighted_interval_covers():
    rng, strata, rates = np.random.default_rng(5), np.repeat([0, 1], [170, 30]), np.array([0.5, 0.93])
    draws = (rng.random((1000, 200)) < rates[strata]).astype(float)
    found = [shifted_mean(y, strata, np.array([0.2, 0.8]), Design(), (0, 1), 0.05).estimate for y in draws]
    assert np.mean([one.low < 0.844 < one.high for one in found]) > 0.935


def test_the_bound_holds_for_a_hidden_variable_and_is_reached():
    item = np.arange(4000)
    hidden, kind = item % 2, np.where(item < 2000, "easy", "hard")
    y = (item // 2 % 10 < np.where(item < 2000, 7, 4) + 2 * hidden).astype(float)
    scores, target = table({"m": y}, kind=kind, hidden=hidden), {"easy": 1, "hard": 3}
    strength = steelyard.forecast("shift", scores, by="kind", target=target, reference="hidden").models[0].reference
    (row,) = steelyard.forecast("shift", scores, by="kind", target=target, strength=strength).models
    truth = np.average(y, weights=np.where(item < 2000, 1, 3) * (1 + strength * (1 - 2 * hidden)))
    assert row.mean == pytest.approx(0.25 * 0.8 + 0.75 * 0.5)
    assert 0.85 * row.bias < row.mean - truth <= row.bias
    assert row.worst_case == pytest.approx(row.low - row.bias)


def test_targets_come_as_text_or_files_and_can_turn_the_order(cli):
    item = np.arange(400)
    table({"a": item < 280, "b": item >= 160}, kind=np.where(item < 200, "x", "y")).write_csv("s.csv")
    pl.DataFrame({"kind": list("xyyy")}).write_csv("sample.csv")
    pl.DataFrame({"kind": ["x", "y"], "share": [25, 75]}).write_csv("shares.csv")
    for target in ("x=0.25, y=0.75", "sample.csv", "shares.csv"):
        pair = cli("forecast", "shift", "s.csv", "--by", "kind", "--target", target, "--json").json["pairs"][0]
        assert (pair["a"], pair["diff"]) == ("b", pytest.approx(0.25))
        assert 0 < pair["unsettled_at"] < pair["overturned_at"]
    outcome = cli("forecast", "shift", "s.csv", "--by", "kind", "--target", "z=1")
    assert (outcome.status, "no item has the kind 'z'" in outcome.err) == (2, True)
