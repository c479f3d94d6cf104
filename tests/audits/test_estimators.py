import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from steelyard.audits.stats import contrasts
from steelyard.audits.stats.energy import energy_gap
from steelyard.audits.stats.policies import compare_policies, logistic_weights
from steelyard.audits.tables import FORMS, as_markdown, find_table
from steelyard.records.items import Item


def at_most(alarms, alpha=0.05):
    return np.mean(alarms) <= alpha + 2.5 * np.sqrt(alpha * (1 - alpha) / len(alarms))


def test_one_arm_against_many_keeps_its_error_rate_where_a_t_test_does_not():
    rng, plain, guarded = np.random.default_rng(0), [], []
    for arms in (rng.random((1500, 10, 30)) < 0.1).astype(float):
        gap = contrasts.paired_gap(arms[0], arms[1:].mean(axis=0), bounds=(0, 1))
        variance = contrasts.shuffle_variance(arms[:1], arms[1:], np.arange(30))
        plain.append(stats.ttest_rel(arms[0], arms[1:].mean(axis=0)).pvalue < 0.005)
        guarded.append(contrasts.widen_to_null(gap, variance, 0.05, (0, 1)).p < 0.005)
    assert not at_most(plain, 0.005) and at_most(guarded, 0.005)


def test_the_range_of_equal_arms_is_large_and_not_an_effect():
    rng = np.random.default_rng(1)
    gaps = [
        contrasts.spread_gap(1.0 * (rng.random((6, 100)) < rng.beta(1.4, 0.6, 100)), bounds=(0, 1)) for _ in range(100)
    ]
    assert np.mean([gap.rate for gap in gaps]) > 0.07
    assert abs(np.mean([gap.effect for gap in gaps])) < 0.01
    assert at_most([gap.p < 0.05 for gap in gaps])


def test_rounding_is_not_an_effect():
    one, mean = np.full(30, 0.4), np.full((3, 30), 0.4).mean(axis=0)
    assert contrasts.paired_gap(mean, one).p == contrasts.spread_gap(np.array([one + 1e-16, mean, one])).p == 1


def test_the_cap_test_is_the_exact_binomial():
    hits = 1.0 * (np.arange(1000) < 560)
    assert contrasts.excess_over_cap(hits, 0.5).p == pytest.approx(
        stats.binomtest(560, 1000, alternative="greater").pvalue
    )
    assert contrasts.excess_over_cap(0 * hits, 0.5).p == 1


@pytest.mark.parametrize("samples", [(1, 2), (2, 2), (1, 5)])
def test_disagreement_is_no_greater_across_versions_of_one_model(samples):
    rng, alarms = np.random.default_rng(2), []
    for _ in range(500):
        chances = rng.dirichlet([2, 0.5, 0.5], 40)
        across, within = contrasts.disagreement(*(rng.multinomial(count, chances) for count in samples))
        alarms.append(contrasts.paired_gap(across, within, bounds=(0, 1)).upward().p < 0.05)
    assert at_most(alarms)


def test_correlation_terms_average_to_pearsons_r():
    x, y = np.random.default_rng(3).multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 50).T
    assert contrasts.correlation_terms(x, y, np.zeros(50, int)).mean() == pytest.approx(stats.pearsonr(x, y)[0])
    assert np.isnan(contrasts.correlation_terms(x, 0 * y, np.zeros(50, int))).all()


def test_energy_distance_matches_scipy_covers_and_keeps_its_error_rate():
    rng = np.random.default_rng(4)
    x, y = rng.normal(0, 1, (600, 1)), rng.normal(1, 1, (600, 1))
    reference = stats.energy_distance(x[:, 0], y[:, 0]) ** 2 / np.vstack([x, y]).std()
    assert energy_gap(x, y).effect == pytest.approx(reference, abs=0.01)
    truth = 2 * (stats.foldnorm(1 / 2**0.5).mean() - stats.halfnorm().mean()) * 2**0.5 / 1.25**0.5
    gaps = [energy_gap(rng.normal(0, 1, (40, 1)), rng.normal(1, 1, (40, 1))) for _ in range(100)]
    assert at_most([not gap.low < truth < gap.high for gap in gaps])
    assert at_most([energy_gap(*rng.normal(size=(2, 30, 3))).p <= 0.05 for _ in range(400)])


def test_logistic_weights_match_scikit_learn():
    linear = pytest.importorskip("sklearn.linear_model")
    rng = np.random.default_rng(5)
    x = rng.normal(size=(200, 3))
    y = 1.0 * (rng.random(200) < special.expit(x @ [1, -2, 0] + 1))
    assert logistic_weights(x, y)[0] == pytest.approx(linear.LogisticRegression(tol=1e-10).fit(x, y).coef_[0], abs=1e-4)


@pytest.mark.parametrize("scale", [0, 1, 3])
def test_the_same_cues_at_any_strength_or_none_are_not_a_different_policy(scale):
    rng, alarms = np.random.default_rng(6), []
    for _ in range(100):
        x = rng.normal(size=(200, 4))
        own, theirs = (1.0 * (rng.random(200) < special.expit(x @ [1, -1, 0.5, 0] * k)) for k in (scale, 1))
        alarms.append(min(gap.p for gap in compare_policies(x, own, theirs).cues) < 0.05 / 4)
    assert at_most(alarms)


@given(st.lists(st.lists(st.text("ab |,1", min_size=1).map(str.strip), min_size=3, max_size=3), min_size=1, max_size=4))
def test_every_cell_survives_every_form(body):
    rows = [["x", "y", "z"], *body]
    assert find_table(Item("i", f"Look:\n{as_markdown(rows)}\n\nWell?")).rows == rows
    for form in FORMS.values():
        assert all(cell in form(rows).replace("\\|", "|") for row in rows for cell in row)
