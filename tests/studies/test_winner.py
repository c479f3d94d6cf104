import numpy as np
import polars as pl
import pytest
from statsmodels.stats.proportion import proportion_confint

import steelyard
from steelyard.stats.means import Design, mean_interval
from steelyard.stats.resampling import interval_from_se
from steelyard.studies.stats.selection import joint_quantile, split_scores, winner_interval
from support.data import table


@pytest.mark.parametrize("shared", [0, 0.7])
def test_among_equal_candidates_the_honest_score_covers_and_the_naive_one_fails(shared):
    rng, honest, naive = np.random.default_rng(1), [], []
    for _ in range(500):
        scores = (np.where(rng.random((50, 200)) < shared, rng.random(200), rng.random((50, 200))) < 0.6).astype(float)
        (found,) = split_scores(scores, np.arange(200), [50], rng)
        honest.append(interval_from_se(found.mean, found.se, joint_quantile([found], 0.05, 199, rng), 200, (0, 1)))
        naive.append(mean_interval(scores[scores.mean(axis=1).argmax()], bounds=(0, 1)))
    assert np.mean([one.mean for one in honest]) == pytest.approx(0.6, abs=0.003)
    assert np.mean([one.low < 0.6 < one.high for one in honest]) >= 0.93
    assert np.mean([one.mean for one in naive]) > 0.64
    assert np.mean([one.low < 0.6 < one.high for one in naive]) < 0.8


@pytest.mark.parametrize(
    "rates", [[0.7] + [0.6] * 29, [0.6] * 30, np.linspace(0.5, 0.7, 30), [0.04] * 30, [0.97] * 10, [0.5, 0.53]]
)
def test_the_interval_holds_the_named_candidate_and_is_narrower_than_bonferronis(rates):
    rng, covered, widths = np.random.default_rng(4), [], []
    for _ in range(600):
        scores = 1.0 * (rng.random((len(rates), 200)) < np.array(rates)[:, None])
        row = scores.mean(axis=1).argmax()
        found = winner_interval(scores, row, Design(), (0, 1), 0.05)
        covered.append(found.low <= rates[row] <= found.high)
        usual = proportion_confint(scores[row].sum(), 200, 0.05 / len(rates), method="wilson")
        widths.append((found.high - found.low) / np.ptp(usual))
    assert np.mean(covered) >= 0.93
    assert np.median(widths) < 1


@pytest.mark.parametrize("sign", [1, -1])
def test_a_narrow_lead_moves_only_the_flattered_end(sign):
    rng = np.random.default_rng(5)
    right = rng.random((30, 200)) < np.array([0.68] + [0.6] * 29)[:, None]
    scores = table({f"m{row}": values if sign > 0 else ~values for row, values in enumerate(right)})
    result = steelyard.winner(scores, lower_is_better=sign < 0, shortlists=[30])
    worse, better = (result.low, result.high)[::sign]
    naive_worse, naive_better = (result.naive_low, result.naive_high)[::sign]
    assert better == pytest.approx(naive_better) and 0.01 < sign * (naive_worse - worse) < 0.05
    assert result.shortlists[0].low <= result.low <= result.mean <= result.high <= result.shortlists[0].high


@pytest.mark.parametrize("sign", [1, -1])
def test_a_clear_winner_keeps_its_score_and_its_clustered_error(sign):
    rng = np.random.default_rng(2)
    values = sign * (rng.normal(size=(3, 200)).repeat(4, axis=1) + np.array([[0], [3], [0]]))
    scores = table(dict(zip("abc", values, strict=True)), cluster=np.arange(800) // 4)
    result = steelyard.winner(scores, lower_is_better=sign < 0)
    assert result.winner == "b"
    assert (result.mean, result.low, result.high) == pytest.approx(
        (result.naive_mean, result.naive_low, result.naive_high), abs=0.002
    )


def test_variants_are_candidates_and_shortlists_follow_their_order(cli):
    rng = np.random.default_rng(3)
    rates = {"z": 0.3, "y": 0.5, "x": 0.8}
    pl.concat(table({"m": rng.random(500) < p}, variant=[name] * 500) for name, p in rates.items()).write_csv("s.csv")
    found = cli("winner", "s.csv", "--shortlists", 1, 2, 3, "--json").json
    assert found["winner"] == "x"
    assert [one["mean"] for one in found["shortlists"]] == pytest.approx([0.3, 0.5, 0.8], abs=0.05)
    assert found["shortlists"][-1]["low"] < found["low"]


def test_nothing_to_split_or_choose_is_refused():
    for scores, message in (({"a": np.ones(9)}, "one candidate"), ({"a": [0, 1], "b": [1, 1]}, "at least 6")):
        with pytest.raises(steelyard.SteelyardError, match=message):
            steelyard.winner(table(scores))
