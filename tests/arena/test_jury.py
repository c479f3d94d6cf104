"""A jury must not learn weights from noise, or let a bad judge set its scale."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import steelyard
from steelyard.arena.stats.comparisons import Comparisons
from steelyard.arena.stats.jury import fit_jury
from support.data import codes, public_data
from support.votes import by_name, frame, outcomes, pairs, tallied

# Votes, each judge's reliability, and the largest strength.
DESIGNS = {
    "coin flips": (600, [1] * 60, 0),
    "small gaps": (3000, [1] * 60, 0.1),
    "ten votes each": (600, [1] * 60, 1),
    "five coins": (600, [1] * 5, 0),
    "one random": (1500, [2, 1, 1, 1, 0], 1.5),
    "random and backwards": (3000, [1, 1, 1, 0, -1], 1),
    "a mixed crowd": (600, [1] * 45 + [0] * 10 + [-1] * 5, 1),
}


def judged(rng, count, reliability, reach):
    (a, b), strengths = pairs(rng, 6, count), np.linspace(-reach, reach, 6)
    judge = rng.permutation(count) % len(reliability)
    y = outcomes(rng, expit((strengths[a] - strengths[b]) * np.array(reliability)[judge]))
    return Comparisons.of(6, a, b, y), judge


def table(seed, design):
    votes, judge = judged(np.random.default_rng(seed), *DESIGNS[design])
    return frame(votes.a, votes.b, votes.y, rater=judge)


def coverage(runs, count, reliability, reach):
    """Of the strengths, and of the reliabilities."""
    rng, hits, planted = np.random.default_rng(2), [], np.array(reliability)
    for _ in range(runs):
        found = fit_jury(*judged(rng, count, reliability, reach))
        unit = planted[found.usual].mean()
        models = abs(found.strengths - np.linspace(-reach, reach, 6) * unit) < found.covariances.margin(0.05)
        judges = abs(found.reliability - planted / unit) < found.reliability_covariances.margin(0.05)
        hits.append([models.mean(), judges.mean()])
    return np.mean(hits, axis=0)


@pytest.mark.parametrize("design", DESIGNS)
def test_intervals_cover(design):
    # The bar allows for the error of so few runs. docs/measurements.md has longer ones.
    assert coverage(15, *DESIGNS[design]).min() >= 0.9


def test_judges_who_are_alike_give_the_plain_ranking():
    votes = table(0, "coin flips")
    jury, plain = steelyard.arena_jury(votes), steelyard.arena_rank(votes, cluster="none")
    assert jury.models == plain.models and not jury.weighted and "no_gaps" in codes(jury)
    assert {row.ranks for row in jury.models} == {"1-6"}


def test_a_backwards_judge_does_not_set_the_scale():
    jury = steelyard.arena_jury(table(0, "random and backwards"))
    judges = sorted(jury.judges, key=lambda row: row.rater)
    assert [row.verdict for row in judges] == [*["reliable"] * 3, "random", "backwards"]
    assert [row.reliability for row in judges] == pytest.approx([1, 1, 1, 0, -1], abs=0.25)
    assert [row.strength for row in by_name(jury)] == pytest.approx(np.linspace(-1, 1, 6), abs=0.2)


@pytest.mark.parametrize("design", ["coin flips", "random and backwards"])
def test_two_ties_settle_nothing(design):
    votes = table(0, design)
    ties = tallied(("N", "m3", 2)).with_columns(winner=pl.lit("tie"), rater=pl.Series([0, 1]))
    newcomer = by_name(steelyard.arena_jury(pl.concat([votes, ties])))[0]
    assert newcomer.ranks == "1-7" and newcomer.high - newcomer.low > 2


def test_labels_for_replies_are_not_models():
    jury = steelyard.arena_jury(public_data("judges/llmbar-verdicts.csv.gz"))
    assert "few_models" in codes(jury) and jury.conclusion.startswith("With two models")


def test_judges_get_no_interval_where_the_models_are_nearly_equal():
    rng = np.random.default_rng(0)
    (a, b), judge = pairs(rng, 6, 1500), np.arange(1500) % 5
    for covariances, given in ((0.1, False), (1, True)):
        strengths = np.linspace(-covariances, covariances, 6)
        chances = expit((strengths[a] - strengths[b]) * np.array([1, 1, 1, 0, -1])[judge])
        jury = steelyard.arena_jury(frame(a, b, outcomes(rng, chances), rater=judge))
        assert {row.low is not None for row in jury.judges} == {given} == {"no_gaps" not in codes(jury)}
