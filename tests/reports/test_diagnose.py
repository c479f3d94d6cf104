import numpy as np
import polars as pl
import pytest
from scipy import optimize, special

import steelyard
from steelyard.reports.diagnosis.irt import fit_irt
from steelyard.reports.diagnosis.subsets import normal_mdad, resampled_mdad
from steelyard.stats.items import item_rest_correlation, saturation_index
from support.data import codes, public_data, table


def planted(models, items, seed=0):
    rng = np.random.default_rng(seed)
    ability, difficulty, slope = rng.normal(size=models), rng.normal(size=items), rng.lognormal(0.2, 0.5, items)
    chances = special.expit(slope * (ability[:, None] - difficulty))
    return (rng.random(chances.shape) < chances).astype(float), ability, difficulty, slope


def long(values, **columns):
    return table({f"m{row:03}": scores for row, scores in enumerate(values)}, **columns)


def flagged(result, reason):
    return {int(suspect.item[1:]) for suspect in result.items if suspect.reason == reason}


def test_saturation_follows_the_published_index():
    found = [saturation_index(0.9, 0.86, 10_000), saturation_index(0.9, 0.86, 100), saturation_index(1, 1, 9)]
    assert found == pytest.approx([0.4675, 0.9268, 1], abs=1e-4)
    scores = [np.arange(100) < right for right in (90, 89, 88, 87, 86, 20)]
    for result in (steelyard.diagnose(long(scores)), steelyard.diagnose(long(~np.array(scores)), lower_is_better=True)):
        assert (result.saturation, result.saturation_band) == (pytest.approx(0.9268, abs=1e-4), "very high")


def test_resampled_mdad_agrees_with_the_normal_formula():
    rng = np.random.default_rng(1)
    scores = rng.normal(np.linspace(0, 0.2, 60)[:, None], 0.5 / 2**0.5, (60, 10_000))
    formula = [normal_mdad(0.5, size, 10_000) for size in (50, 250)]
    assert formula == pytest.approx([0.059, 0.026], abs=0.001)
    assert resampled_mdad(scores, [50, 250], 0.005, rng) == pytest.approx(formula, abs=0.006)


@pytest.mark.parametrize("absent", [0, 0.3])
def test_irt_recovers_planted_parameters(absent):
    scores, ability, difficulty, slope = planted(200, 300)
    scores[np.random.default_rng(2).random(scores.shape) < absent] = np.nan
    fit = fit_irt(scores)
    assert fit.converged
    assert np.corrcoef(fit.ability, ability)[0, 1] > 0.98
    assert np.corrcoef(fit.difficulty, difficulty)[0, 1] > 0.93
    assert np.corrcoef(np.log(fit.discrimination), np.log(slope))[0, 1] > 0.8


def test_item_parameters_are_the_mode_that_scipy_finds():
    scores = planted(40, 60)[0]
    fit = fit_irt(scores)

    def loss(point, column):
        z = np.exp(point[0]) * (fit.ability - point[1])
        return np.sum(np.logaddexp(0, z) - column * z) + point[0] ** 2 / 0.5 + point[1] ** 2 / 8

    for item in range(8):
        best = optimize.minimize(loss, [0, 0], (scores[:, item],)).x
        assert [np.log(fit.discrimination[item]), fit.difficulty[item]] == pytest.approx(best, abs=0.02)


def test_item_rest_correlation_equals_numpy():
    scores = planted(30, 20)[0]
    expected = np.corrcoef(scores[:, 3], np.delete(scores, 3, axis=1).mean(axis=1))[0, 1]
    assert item_rest_correlation(scores)[3] == pytest.approx(expected)


def test_planted_suspects_are_found_and_a_clean_benchmark_is_cleared():
    scores = planted(100, 500)[0]
    clean = steelyard.diagnose(long(scores))
    assert len(flagged(clean, "wrong_label")) <= 1 and not flagged(clean, "duplicate")
    original = 20 + int(np.argmin(np.abs(scores[:, 20:30].mean(axis=0) - 0.5)))
    scores[:, :10], scores[:, 10], scores[:, 11], scores[:, 99] = 1 - scores[:, :10], 1, 0, scores[:, original]
    prompts = [f"Question {item}" for item in range(499)] + [" question  400"]
    result = steelyard.diagnose(long(scores, prompt=prompts))
    assert len(flagged(result, "wrong_label") & set(range(10))) >= 9
    assert 10 in flagged(result, "all_pass") and 11 in flagged(result, "all_fail")
    assert flagged(result, "duplicate") == {99, 499}


def test_equal_models_cast_no_doubt_on_labels():
    result = steelyard.diagnose(long(np.random.default_rng(3).random((30, 400)) < 0.5))
    assert (flagged(result, "wrong_label"), codes(result)) == (set(), ["similar_models"])


def test_flipped_labels_in_real_results_are_found():
    scores = steelyard.read(public_data("scores/helm-lite-gsm8k.csv.gz"))
    flipped = {str(item) for item in np.random.default_rng(4).choice(1000, 20, replace=False)}
    flip = pl.when(pl.col("item").is_in(flipped)).then(1 - pl.col("score")).otherwise("score").alias("score")
    found = {one.item for one in steelyard.diagnose(scores.with_columns(flip)).items if one.reason == "wrong_label"}
    assert len(found & flipped) >= max(0.5 * len(found), 16)


def test_noise_is_traced_to_its_sources():
    rng = np.random.default_rng(5)
    shape = _, items, variants, samples = 60, 50, 4, 2
    deviations = {(1, 1, 0, 0): 1.0, (1, 0, 1, 0): 0.3, (1, 1, 1, 0): 0.5, (1, 1, 1, 1): 2.0}
    scores = sum(rng.normal(0, sd, np.where(axes, shape, 1)) for axes, sd in deviations.items())
    columns = dict(zip(("model", "item", "variant", "sample"), np.indices(shape).reshape(4, -1), strict=True))
    noise = steelyard.diagnose(pl.DataFrame({**columns, "score": scores.ravel()}), quick=True).noise
    cells = items * variants
    expected = [1 / items, 4 / (cells * samples), 0.09 / variants + 0.25 / cells]
    assert [part.se**2 for part in noise] == pytest.approx(expected, rel=0.25)
    assert sum(part.share for part in noise) == pytest.approx(1)


def test_a_smaller_benchmark_beats_random_only_where_items_differ(cli):
    rng = np.random.default_rng(6)
    ability = rng.uniform(0.1, 0.9, (60, 1))
    long(ability + rng.normal(0, np.tile([0.05, 0.5], 200), (60, 400))).write_parquet("mixed.parquet")
    subset = cli("diagnose", "mixed.parquet", "--shrink", 30, "-o", "small.csv", "--json").json["subset"]
    assert subset["beats_random"] and subset["error"] < subset["random_error"]
    assert pl.read_csv("small.csv")["item"].to_list() == subset["items"] and len(set(subset["items"])) == 30
    assert not steelyard.diagnose(long(rng.random((60, 400)) < ability), shrink=30).subset.beats_random


@pytest.mark.parametrize(
    "values",
    [[[1]], [[1, 0]], np.ones((6, 4)), np.eye(6)[:, :1], 7 * np.eye(25), np.where(np.eye(6), np.nan, np.tri(6))],
)
def test_degenerate_tables_give_a_result(cli, values):
    long(values).write_csv("scores.csv")
    assert cli("diagnose", "scores.csv").status == 0
    assert {"saturation", "mdad", "items"} <= set(cli("diagnose", "scores.csv", "--item-table", "i.csv", "--json").json)
    assert len(pl.read_csv("i.csv")) == len(values[0])


def test_raced_and_empty_scores_are_refused():
    with pytest.raises(steelyard.SteelyardError, match="race"):
        steelyard.diagnose(long(np.eye(2), design="raced"))
    with pytest.raises(steelyard.SteelyardError, match="No item has a score"):
        steelyard.diagnose(long(np.full((2, 2), np.nan)))


def test_constant_scores_are_named_as_the_cause():
    result = steelyard.diagnose(table({name: np.ones(40) for name in "abcdef"}))
    assert "scores are constant" in result.conclusion and "too few" not in result.conclusion
    assert (result.top_five_gap, result.items[0].detail) == (0, "every model passes it (6 tried)")
    assert "too few models" in steelyard.diagnose(table({"a": [0, 1, 1]})).conclusion
