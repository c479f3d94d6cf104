import numpy as np
import polars as pl
import pytest
from scipy import special

import steelyard
from steelyard.stats.adjustment import adjusted_means
from steelyard.stats.resampling import interval_from_se
from steelyard.studies.stats.completion import pseudo_values
from steelyard.studies.stats.selection import joint_quantile, split_scores
from support.data import codes, table

ANALYSES = {
    "winner": steelyard.winner,
    "difficulty": lambda scores: steelyard.rerank("difficulty", scores),
    "cost": lambda scores: steelyard.rerank("cost", scores, item_cost="cost"),
    "deadline": lambda scores: steelyard.rerank("deadline", scores, seconds=5),
    "frontier": lambda scores: steelyard.rerank("frontier", scores),
    "shift": lambda scores: steelyard.forecast("shift", scores, by="kind"),
}


def answers(rng, abilities, items):
    """Right-or-wrong scores on items that run from easy to hard."""
    chances = special.expit(np.array(abilities)[:, None] - np.linspace(-3, 3, items))
    return (rng.random(chances.shape) < chances).astype(float)


def scores_of(values):
    models = {f"m{row:02}": scores for row, scores in enumerate(values)}
    return table(models, cost=1.0, latency=1.0, kind=np.arange(values.shape[1]) % 2)


def leader(result):
    if hasattr(result, "winner"):
        return result.winner
    return max(result.models, key=lambda row: row.mean).model if hasattr(result, "against") else result.models[0].model


def test_pseudo_values_have_the_adjusted_means_and_their_jackknife_errors():
    rng = np.random.default_rng(1)
    values = answers(rng, [0, 1, 2], 300)
    values[rng.random(values.shape) < [[0], [0.2], [0.5]]] = np.nan
    weights, found = rng.uniform(size=300), pseudo_values(values)
    weighted = np.average(pseudo_values(values, None, weights), axis=1, weights=weights)
    assert weighted == pytest.approx(adjusted_means(values, weights))
    left_out = [adjusted_means(np.delete(values, item, axis=1), np.ones(299)) for item in range(300)]
    assert np.cov(found) == pytest.approx(299**2 * np.cov(np.transpose(left_out)), rel=0.03)


@pytest.mark.parametrize("name", ANALYSES)
def test_scattered_gaps_cost_no_items_and_a_stopped_model_is_set_aside(name):
    rng = np.random.default_rng(2)
    values = answers(rng, [0] * 29 + [1.5], 200)
    values[rng.random(values.shape) < 0.1] = np.nan
    values[0] = [1] * 10 + [np.nan] * 190
    result = ANALYSES[name](scores_of(values))
    assert (result.n, leader(result), "near_copies" in codes(result)) == (200, "m29", False)
    assert "m00 (10)" in result.warnings[codes(result).index("set_aside")].message


@pytest.mark.parametrize("name", [*ANALYSES, "cluster"])
def test_skipping_the_hard_items_wins_nothing(name):
    values = answers(np.random.default_rng(3), [0] * 11 + [0.9], 600)
    values[0, 360:] = np.nan
    assert np.nanmean(values, axis=1).argmax() == 0
    scores = scores_of(values)
    if name == "cluster":
        result = steelyard.cluster(scores.with_columns(prompt="item"), embedder=lambda texts: np.eye(len(texts)))
    else:
        result = ANALYSES[name](scores)
    assert leader(result) == "m11"


def test_the_winners_interval_covers_with_gaps():
    rng, found = np.random.default_rng(4), []
    for _ in range(300):
        values = (np.where(rng.random((20, 200)) < 0.7, rng.random(200), rng.random((20, 200))) < 0.6).astype(float)
        values[rng.random(values.shape) < 0.3] = np.nan
        (one,) = split_scores(pseudo_values(values, (0, 1)), np.arange(200), [20], rng)
        found.append(interval_from_se(one.mean, one.se, joint_quantile([one], 0.05, 199, rng), 200, (0, 1)))
    assert np.mean([one.mean for one in found]) == pytest.approx(0.6, abs=0.006)
    assert np.mean([one.low < 0.6 < one.high for one in found]) >= 0.93


def test_competence_covers_with_gaps():
    rng, covered = np.random.default_rng(5), []
    for _ in range(60):
        values = answers(rng, [0] * 4, 150)
        values[:2][rng.random((2, 150)) < 0.35] = np.nan
        covered += [row.low < 1 < row.high for row in steelyard.rerank("difficulty", scores_of(values)).models]
    assert np.mean(covered) > 0.91


def test_a_stopped_model_is_no_pilot_and_no_leader():
    values = answers(np.random.default_rng(6), np.linspace(-1, 1, 7), 200)
    values[0] = [np.nan] * 197 + [1] * 3
    scores = scores_of(values)
    assert steelyard.plan(scores, detect=0.05).items == 200
    assert steelyard.diagnose(scores).top_five_gap == steelyard.diagnose(scores_of(values[1:])).top_five_gap


def test_a_kind_that_a_model_lacks_is_named():
    scores = scores_of(answers(np.random.default_rng(7), [0, 0, 0], 100))
    result = ANALYSES["shift"](scores.filter((pl.col("model") != "m01") | (pl.col("kind") == 0)))
    assert "m01 on 1" in result.warnings[codes(result).index("unseen_kind")].message


def test_models_on_separate_items_are_refused_and_a_tie_is_called_one():
    first, second = [1, 0] * 4 + [np.nan] * 8, [np.nan] * 8 + [1, 0] * 4
    with pytest.raises(steelyard.SteelyardError, match="No shared items link a with c"):
        steelyard.winner(table({"a": first, "b": first, "c": second, "d": second}))
    result = steelyard.winner(table({"a": [1, 0] * 4, "b": [0, 1] * 4, "c": [0] * 8}))
    assert (result.tied, result.conclusion.startswith("a ties with b")) == (["b"], True)
