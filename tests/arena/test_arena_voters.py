"""Juries, groups of voters, divisiveness and the choice of pairs."""

import numpy as np
import polars as pl
import pytest
from scipy import optimize
from scipy.special import expit

import steelyard
from steelyard.arena.stats.bradley_terry import fit
from steelyard.arena.stats.comparisons import Comparisons
from steelyard.arena.stats.jury import fit_jointly
from steelyard.arena.stats.pair_design import PairDesign
from steelyard.arena.stats.voter_groups import compare_groups, pool_groups
from steelyard.records.errors import InputError
from support.data import codes
from support.votes import by_name, frame, outcomes, pairs, tallied

STRENGTHS = np.linspace(-1.5, 1.5, 6)


def judged(rng, reliability, count=3000):
    a, b = pairs(rng, 6, count)
    judge = rng.integers(len(reliability), size=count)
    y = outcomes(rng, expit((STRENGTHS[a] - STRENGTHS[b]) * np.array(reliability)[judge]))
    return Comparisons.of(6, a, b, y), judge


def test_a_random_and_a_backwards_judge_are_found(cli):
    votes, judge = judged(np.random.default_rng(0), [2, 1, 1, 1, 0, -1])
    frame(votes.a, votes.b, votes.y, judge=[f"j{k}" for k in judge]).write_csv("votes.csv")
    result = cli("arena", "jury", "votes.csv", "--json").json
    verdicts = [(row["rater"], row["verdict"]) for row in result["judges"]]
    assert verdicts[0] == ("j0", "reliable") and verdicts[-2:] == [("j4", "random"), ("j5", "backwards")]
    assert [row["model"] for row in result["models"]] == [f"m{i}" for i in range(5, -1, -1)]
    assert "collude" in result["warnings"][-1]["message"]


def test_the_jury_fit_matches_a_general_optimiser():
    votes, judge = judged(np.random.default_rng(1), [1.5, 1, 0.5], 6000)

    def loss(free):
        strengths, reliability = np.append(free[:5], -free[:5].sum()), np.append(free[5:], 3 - free[5:].sum())
        p = expit((strengths[votes.a] - strengths[votes.b]) * reliability[judge])
        prior = (strengths**2).sum() / 50 + ((reliability - 1) ** 2).sum() / 2
        return prior - np.log(np.where(votes.y == 1, p, 1 - p)).sum()

    ours, _ = fit_jointly(votes, judge, np.zeros(6), np.ones(3, bool), 1.0)
    theirs = optimize.minimize(loss, [0, 0, 0, 0, 0, 1, 1]).x
    assert [*ours[:5], *ours[6:8]] == pytest.approx(theirs, abs=3e-3)


def test_stated_probabilities_replace_verdicts():
    votes, judge = judged(np.random.default_rng(3), [1, 1, 1])
    stated = expit(votes.predict(STRENGTHS) * np.array([1.5, 1, 0.5])[judge])
    result = steelyard.arena_jury(frame(votes.a, votes.b, votes.y, rater=judge, probability_a=stated))
    assert [row.reliability for row in result.judges] == pytest.approx([1.5, 1, 0.5], abs=0.01)


def grouped(rng, offsets, *, quirk=0.5, ties=(0.1, 0.3, 0.5), raters=60, count=2400):
    """Three groups of unequal size. Each voter has tastes of their own, and each group its own rate of ties."""
    a, b = pairs(rng, 6, count)
    rater, member = rng.integers(raters, size=count), np.arange(raters) % 6 // 2 * (np.arange(raters) % 6 != 5)
    tastes = STRENGTHS + offsets[member] + rng.normal(0, quirk, (raters, 6))
    y = outcomes(rng, expit(tastes[rater, a] - tastes[rater, b]), np.array(ties)[member[rater]])
    return Comparisons.of(6, a, b, y), member[rater], rater


def false_differences(runs):
    rng, found = np.random.default_rng(4), []
    for _ in range(runs):
        votes, group, rater = grouped(rng, np.zeros((3, 6)))
        kept = votes.y != 0.5
        result = compare_groups(votes.select(kept), group[kept], rater[kept], rng, 199)
        found.append([result.p <= 0.05, result.p_adjusted.min() <= 0.05])
    return np.mean(found, axis=0)


def test_identical_groups_are_not_called_different():
    assert false_differences(300).max() <= 0.075  # two standard errors of the simulation above 0.05


def pooling(runs):
    rng, hits, errors = np.random.default_rng(5), [], []
    for _ in range(runs):
        offsets = rng.normal(0, 0.15, (3, 6))
        offsets -= offsets.mean(axis=1, keepdims=True)
        votes, group, _ = grouped(rng, offsets, quirk=0, ties=(0, 0, 0), count=1200)
        found, truth = pool_groups(votes, group, 1, rng), STRENGTHS + offsets
        low, high = np.quantile(found.draws, [0.025, 0.975], axis=0)
        alone = np.array([fit(votes.select(group == one)).strengths for one in range(3)])
        hits.append((low < truth) & (truth < high))
        errors.append([((found.means - truth) ** 2).sum(), ((alone - truth) ** 2).sum()])
    pooled, separate = np.sum(errors, axis=0)
    return np.mean(hits), pooled / separate


def test_pooling_covers_and_beats_separate_fits():
    covered, error_ratio = pooling(50)
    assert covered >= 0.92 and error_ratio < 0.8


def test_a_planted_disagreement_is_placed_and_the_population_follows_its_shares(cli):
    rng, offsets = np.random.default_rng(6), np.zeros((3, 6))
    offsets[2, 0] = 4.5
    parts = []
    for criterion, planted in {"overall": offsets, "trust": 0 * offsets}.items():
        votes, group, rater = grouped(rng, planted, raters=120, count=6000)
        names = np.array(["young", "middle", "old"])[group]
        parts.append(frame(votes.a, votes.b, votes.y, age=names, rater=rater, criterion=criterion))
    pl.concat(parts).write_csv("votes.csv")
    shares = [f"--population={share}" for share in ("young=1", "middle=1", "old=98")]
    result = cli("arena", "groups", "votes.csv", "--by", "age", *shares, "--json").json
    assert result["differ"] and not result["criteria"]["trust"]["differ"]
    assert ("old", "m0") in [(row["group"], row["model"]) for row in result["disagreements"]]
    assert result["models"][0]["model"] == "m0"
    assert steelyard.arena_groups(parts[0], by="age").models[0].model == "m5"
    assert "lacks a share for middle" in cli("arena", "groups", "votes.csv", "--by", "age", shares[0]).err


def test_divisiveness_is_unbiased_with_three_raters():
    ratings = np.random.default_rng(7).choice([1, 2, 3, 4, 5], 9000, p=[0.3, 0.1, 0.2, 0.1, 0.3])
    table = pl.DataFrame({"item": np.arange(9000) // 3, "model": "m", "rater": np.arange(9000) % 3, "rating": ratings})
    result = steelyard.arena_groups(table, divisiveness=True)
    assert 0.45 < result.low < 0.49 < result.high < 0.53


def test_divisiveness_goes_by_model_and_not_by_side():
    table = tallied(("A", "B", 1), ("B", "A", 1), ("A", "B", 1), ("B", "A", 1))
    table = table.with_columns(item=pl.Series(["split", "split", "agreed", "agreed"]), rater=pl.Series(list("xyxy")))
    table[3, "winner"] = "model_b"
    items = steelyard.arena_groups(table, divisiveness=True).items
    assert [(row.item, row.divisiveness) for row in items] == [("split", 2), ("agreed", 0)]


def test_next_pairs_join_and_favour_a_newcomer(cli):
    votes, _ = judged(np.random.default_rng(8), [1])
    frame(votes.a, votes.b, votes.y).write_csv("votes.csv")
    result = cli("arena", "next", "votes.csv", "--budget", 200, "--add", "new", "-o", "next.csv", "--json").json
    chosen = pl.read_csv("next.csv")
    first, second = ((chosen[side] == "new").sum() for side in ("model_a", "model_b"))
    assert len(chosen) == 200 and "new" in chosen.row(0) and min(first, second) > 60
    assert result["variance_ratio"] < 0.7


def test_the_chance_of_a_pair_follows_the_variance_that_it_saves():
    wins = judged(np.random.default_rng(9), [1], 100)[0].wins()
    design, saved = PairDesign(wins), []
    for one in np.eye(15):
        after = PairDesign(wins)
        after.expect(one)
        saved.append(np.trace(design.covariance() - after.covariance()))
    assert design.probabilities() == pytest.approx(0.8 * np.square(saved) / np.square(saved).sum() + 0.2 / 15)


@pytest.mark.parametrize("analysis", ["rank", "dml", "jury", "groups", "next"])
@pytest.mark.parametrize("winners", ["aa", "ab", "at", "aaaa", "abtt", "ttat", "tttt"])
def test_tiny_tables_give_a_result_or_a_plain_error(analysis, winners):
    count, y = len(winners), np.array([{"a": 1, "t": 0.5, "b": 0}[winner] for winner in winners])
    halves = np.arange(count) % 2
    table = frame(np.zeros(count, int), 1 + np.arange(count) // 2, y, rater=halves, group=halves)
    function = getattr(steelyard, f"arena_{'rank' if analysis == 'dml' else analysis}")
    try:
        result = function(table, **({"method": "dml"} if analysis == "dml" else {}))
    except InputError:
        assert analysis == "groups" and "t" in winners
    else:
        assert "nan" not in str(result) and len(result.to_dict()["models"]) == 1 + count // 2
        assert analysis != "rank" or all(row.rank_low == 1 for row in by_name(result)), codes(result)
