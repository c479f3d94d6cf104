import numpy as np
import polars as pl
import pytest
from scipy import stats
from statsmodels.stats.power import TTestPower

import steelyard
from steelyard.stats.means import Design
from steelyard.stats.paired import paired_differences
from steelyard.stats.power import (
    Noise,
    binary_variance,
    inflate_variance,
    items_needed_for,
    mcnemar_power,
    power_at,
    smallest_gap,
    variance_df,
)
from support.data import codes, table


def power_of(differences, design=None, bounds=None):
    """How often compare's test finds a lead, given each trial's per-item scores for two models."""
    tests = [paired_differences(pair, design=design, bounds=bounds) for pair in differences]
    return np.mean([test.p[0] <= 0.05 and test.diff[0] > 0 for test in tests])


def binary_pairs(rng, trials, items, disagreement, gap):
    draw = rng.random((trials, items))
    wins = (disagreement + gap) / 2
    return np.stack([draw < wins, (draw >= wins) & (draw < disagreement)], axis=1).astype(float)


@pytest.mark.parametrize(("disagreement", "gap"), [(0.3, 0.05), (0.3, 0.2), (0.1, 0.1), (0.5, 0.35)])
def test_right_or_wrong_scores_get_the_planned_power(disagreement, gap):
    items = steelyard.plan(detect=gap, disagreement=disagreement).items_needed
    trials = binary_pairs(np.random.default_rng(1), 2000, items, disagreement, gap)
    assert power_of(trials, bounds=(0, 1)) == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize("gap", [0.05, 0.12])
def test_graded_scores_get_the_planned_power(gap):
    rng = np.random.default_rng(2)

    def draw(trials, items, gap):
        return 0.8 * rng.beta(2, 3, (trials, 2, items)) + np.array([[gap], [0]])

    items = steelyard.plan(table(dict(zip("ab", draw(1, 8000, 0)[0], strict=True))), detect=gap).items_needed
    assert power_of(draw(2000, items, gap), bounds=(0, 1)) == pytest.approx(0.8, abs=0.03)


def test_a_gap_made_of_rare_steps_gets_the_planned_power():
    items = steelyard.plan(table({"a": (np.arange(1000) < 20) / 3, "b": np.zeros(1000)}), detect=0.05).items_needed
    trials = binary_pairs(np.random.default_rng(7), 2000, items, 0.15, 0.15) / 3
    assert power_of(trials, bounds=(0, 1)) == pytest.approx(0.8, abs=0.03)


def test_clustered_scores_get_the_planned_power():
    rng = np.random.default_rng(3)

    def draw(trials, clusters, gap):
        rates = rng.uniform(0.2, 0.7, (trials, 2, clusters)) + np.array([[gap], [0]])
        return (rng.random((trials, 2, clusters * 10)) < rates.repeat(10, axis=2)).astype(float)

    pilot = table(dict(zip("ab", draw(1, 4000, 0.15)[0], strict=True)), cluster=np.arange(40_000) // 10)
    plan = steelyard.plan(pilot, detect=0.15)
    assert plan.items_needed == 10 * plan.clusters_needed
    assert plan.items_needed > 1.5 * steelyard.plan(pilot, detect=0.15, cluster="none").items_needed
    design = Design(np.arange(plan.items_needed) // 10)
    assert power_of(draw(1500, plan.clusters_needed, 0.15), design, (0, 1)) == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize(
    ("draw", "variance", "size", "most"),
    [
        (lambda rng: rng.normal(size=200), 2, 1, 1.03),
        (lambda rng: rng.lognormal(size=40), 2 * np.e * (np.e - 1), 1, 1.5),
        (lambda rng: rng.normal(size=8).repeat(25), 2, 25, 1.4),
    ],
)
def test_weak_pilots_reach_the_power_on_average_without_waste(draw, variance, size, most):
    rng, planned = np.random.default_rng(8), []
    for _ in range(1500):
        d = draw(rng) - draw(rng)
        noise, clusters = Noise(d[::size].var(ddof=1)), np.arange(len(d)) // size if size > 1 else None
        planned.append(inflate_variance(noise, variance_df(d, clusters, noise), 0.05, 0.8).variance / variance)
    assert stats.norm.cdf(2.8016 * np.sqrt(planned) - 1.96).mean() >= 0.79
    assert np.median(planned) < most


def test_a_pilot_of_few_clusters_asks_for_more_than_its_spread_alone():
    a = np.random.default_rng(9).normal(size=8).repeat(25)
    plan = steelyard.plan(table({"a": a, "b": 0 * a}, cluster=np.arange(200) // 25), detect=0.2)
    stated = steelyard.plan(detect=0.2, sd=plan.sd).items_needed
    assert 1.2 * stated < plan.items_needed == plan.pairs[0].items_needed < plan.items_high
    assert steelyard.plan(
        table({"a": a, "b": 0 * a}, cluster=np.arange(200) // 25), items=plan.items_needed
    ).detectable == pytest.approx(0.2, rel=0.01)


def test_the_range_allows_for_collapses_that_the_pilot_missed():
    rng = np.random.default_rng(10)
    steady = rng.uniform(0.7, 0.9, (2, 20_000))
    need = steelyard.plan(table(dict(zip("ab", steady * (rng.random(steady.shape) > 0.02), strict=True))), detect=0.02)
    plan = steelyard.plan(table(dict(zip("ab", steady[:, :40], strict=True))), detect=0.02)
    assert plan.items_needed < need.items_needed < plan.items_high


def test_exact_power_equals_an_enumeration():
    chance = sum(
        stats.multinomial.pmf([wins, losses, 20 - wins - losses], 20, [0.4, 0.1, 0.5])
        for wins in range(1, 21)
        for losses in range(min(wins, 21 - wins))
        if stats.binomtest(wins, wins + losses).pvalue <= 0.05
    )
    assert mcnemar_power(20, 0.5, 0.3, 0.05) == pytest.approx(chance)


def test_t_power_equals_statsmodels_and_the_normal_formula_is_its_limit():
    assert power_at(Noise(4.0), 30, 1.0, 0.05) == pytest.approx(TTestPower().power(0.5, 30, 0.05), abs=1e-5)
    assert items_needed_for(Noise(binary_variance(0.72, 0.7, 0.5)), 0.02, 0.05, 0.8) == pytest.approx(4039, abs=3)


@pytest.mark.parametrize("noise", [Noise(0.2, step=1), Noise(0.2), Noise(0.6, cluster_size=8, evenness=0.7)])
@pytest.mark.parametrize("gap", [0.0002, 0.03])
def test_the_smallest_gap_undoes_the_item_count(noise, gap):
    assert smallest_gap(noise, items_needed_for(noise, gap, 0.05, 0.8), 0.05, 0.8) == pytest.approx(gap, rel=0.01)


def test_the_observed_gap_plays_no_part():
    noise = np.random.default_rng(4).normal(size=200)
    close, far = (steelyard.plan(table({"a": noise + gap, "b": 0 * noise}), detect=0.2) for gap in (0.01, 3))
    assert close.items_low < close.items_needed == far.items_needed < close.items_high
    assert close.resolution == 200 / close.items_needed


def test_samples_shrink_only_the_noise_that_they_cause():
    rng = np.random.default_rng(5)
    rates = rng.uniform(size=3000)
    parts = [table({m: rng.random(3000) < rates for m in "ab"}, sample=k, cost=0.01) for k in range(2)]
    options = steelyard.plan(pl.concat(parts), detect=0.02).options
    # Equal models differ by sampling alone, with a variance of 1/3 for each sample.
    assert [option.items * option.samples for option in options[:2]] == pytest.approx([6540] * 2, rel=0.1)
    assert options[1].cost == pytest.approx(options[1].items * 4 * 0.01)


def test_pairs_allow_for_the_whole_family():
    rng = np.random.default_rng(6)
    scores = table({f"m{k}": rng.random(400) < 0.1 + 0.1 * k for k in range(8)})
    pairs = steelyard.plan(scores, detect=0.1).pairs
    assert len(pairs) == 28
    for pair in pairs[::9]:
        alone = steelyard.plan(scores, detect=0.1, pair=(pair.a, pair.b), comparisons=28)
        assert pair.items_needed == pytest.approx(alone.items_needed, rel=0.005)
        assert pair.resolution == 400 / pair.items_needed


def test_a_budget_buys_items_for_both_models(cli):
    found = cli("plan", "--budget", 20, "--call-cost", 0.01, "--sd", 1, "--json").json
    assert (found["items"], found["items_needed"]) == (1000, None)
    assert found["detectable"] == pytest.approx(2.8 / 1000**0.5, rel=0.01)


def test_one_model_stands_in_for_its_rival():
    alone = steelyard.plan(table({"a": np.arange(1000) < 710}), detect=0.02)
    assert codes(alone) == ["assumed"]
    assert alone.items_needed == pytest.approx(steelyard.plan(detect=0.02, accuracy=0.7).items_needed, rel=0.01)


def test_too_few_disagreements_give_a_cautious_plan():
    def stated(disagreement):
        return steelyard.plan(detect=0.05, disagreement=disagreement + 0.05**2).items_needed

    for a, b, variance in ((np.ones(40), np.ones(40), 1 - 0.025 ** (1 / 40) + 0.05), ([1, 0], [1, 0], 0.25)):
        plan = steelyard.plan(table({"a": a, "b": b}), detect=0.05)
        assert plan.items_needed == plan.pairs[0].items_needed == stated(variance) > 400
        assert (plan.items_low, "cautious" in plan.conclusion) == (None, True)
    with pytest.raises(steelyard.SteelyardError, match="do not vary"):
        steelyard.plan(table({"a": [7, 9], "b": [7, 9]}), detect=1)
    alike = steelyard.plan(table({"a": np.arange(1000) < 20, "b": np.zeros(1000)}), detect=0.05)
    assert (alike.items_needed, codes(alike)) == (157, ["least_count"])


@pytest.mark.parametrize("given", [{"accuracy": 0.9}, {"disagreement": 0.1}])
def test_the_detectable_gap_is_one_that_the_assumptions_allow(given):
    small = steelyard.plan(items=50, **given)
    assert (small.detectable, "not even 0.1," in small.conclusion) == (None, True)
    gap = steelyard.plan(items=500, **given).detectable
    assert steelyard.plan(detect=gap, **given).items_needed == 500


def test_thin_evidence_is_flagged():
    assert codes(steelyard.plan(detect=0.05)) == ["assumed"]
    assert codes(steelyard.plan(table({"a": [1, 0, 1], "b": [1, 0, 1]}), detect=0.05)) == ["small_pilot"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Say what to plan for"),
        ("--detect 0", "above 0"),
        ("--detect nan", "above 0"),
        ("--detect 2", "scale's width"),
        ("--detect 1e-200", "larger --detect"),
        ("--detect 0.1 --accuracy 0.95", "no room"),
        ("--detect 0.1 --icc 0.1", "go together"),
        ("--detect 0.1 --samples 4", "repeated samples"),
        ("--detect 0.1 --power 80", "--power"),
        ("--budget 5", "--call-cost"),
        ("one.csv --detect 0.1", "Run a second model"),
        ("one.csv --detect 0.1 --sd 1", "Leave out one"),
    ],
)
def test_mistakes_get_one_message(cli, arguments, message):
    table({"a": [1, 1]}).write_csv("one.csv")
    outcome = cli("plan", *arguments.split())
    assert (outcome.status, message in outcome.err) == (2, True)
