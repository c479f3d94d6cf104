"""Each estimator against an independent reference, and its error rate where the truth is planted."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.metrics import roc_auc_score

from steelyard.calibration.stats import calibration, discrimination, learning, thresholds, unlabelled


def test_calibration_errors_match_relplot():
    i = np.arange(1000)
    p = (i + 0.5) / 1000
    y = 1.0 * ((0.6180339887 * i) % 1 < p**2)
    assert calibration.smooth_ece(p, y) == pytest.approx(0.16603, abs=2e-4)
    assert calibration.binned_ece(p, y, calibration.equal_width_bins(p)) == pytest.approx(0.1660, abs=1e-4)


def test_calibrated_models_are_rarely_rejected_and_the_floor_is_their_mean_error():
    rng, found = np.random.default_rng(0), []
    for p in rng.random((60, 100)):
        found.append(calibration.calibration_error(p, 1.0 * (rng.random(100) < p)))
    assert sum(one.p <= 0.05 for one in found) <= 7 and sum(one.low > 0 for one in found) <= 7
    assert np.mean([one.floor for one in found]) == pytest.approx(np.mean([one.value for one in found]), abs=0.008)


def test_upper_bounds_hold():
    rng = np.random.default_rng(1)
    for p in rng.random((200, 2000)):
        y = 1.0 * (rng.random(2000) < p**2)
        assert 1 / 6 < calibration.binned_bound(p, y, 2000, 0.05) < calibration.monotone_bound(p, y, 2000, 0.05) < 0.32


@given(st.lists(st.tuples(st.sampled_from([0, 0.2, 0.5, 0.9, 1]), st.booleans()), min_size=1, max_size=30))
def test_auroc_matches_scikit_learn_and_ties_share_a_bin(rows):
    p, y = np.array([*rows, (0.5, True), (0.5, False)], float).T
    assert discrimination.auroc(p, y).value == pytest.approx(roc_auc_score(y, p))
    assert len(set(zip(p, calibration.equal_mass_bins(p, 7), strict=True))) == len(set(p))


@pytest.mark.parametrize(("right", "wrong", "value"), [(1, 0, 1), (0, 1, 0), (0.5, 0.5, 0.75), (0.75, 0.25, 0.9375)])
def test_euro_reference_values(right, wrong, value):
    assert discrimination.euro(np.array([right, wrong], float), np.array([1.0, 0])).value == pytest.approx(value)


@pytest.mark.parametrize(
    "statistic",
    [
        discrimination.auroc,
        discrimination.aurc,
        discrimination.euro,
        lambda p, y: discrimination.euro(p, y) - discrimination.base_rate_euro(y),
    ],
)
def test_intervals_cover(statistic):
    rng = np.random.default_rng(2)
    p = rng.beta(3, 1.5, (400, 500))
    y = 1.0 * (rng.random(p.shape) < p**1.5)
    truth = statistic(p.ravel(), y.ravel()).value
    found = [statistic(*sample).interval(np.arange(500), 0.05) for sample in zip(p, y, strict=True)]
    assert 0.915 <= np.mean([one.low <= truth <= one.high for one in found]) <= 0.985


def test_selective_threshold_keeps_its_error_and_most_of_what_it_could():
    rng = np.random.default_rng(3)
    found = [
        thresholds.selective_threshold(p, 1.0 * (rng.random(2000) > (1 - p) / 2), 0.1, 0.1)
        for p in rng.random((400, 2000))
    ]
    kept = np.array([0 if threshold is None else 1 - threshold for threshold in found])
    assert np.mean(kept / 4 > 0.1) <= 0.1 and kept.mean() > 0.28


def test_conformal_ranks_are_exact():
    assert thresholds.conformal_threshold(np.arange(1.0, 21), 0.1) == 19
    assert thresholds.conformal_threshold(np.arange(1.0, 10), 0.1) == 9
    assert thresholds.conformal_threshold(np.arange(1.0, 11), 0.05) is None
    assert (thresholds.fewest_for_coverage(0.05), thresholds.fewest_for_risk(0.1, 0.1)) == (19, 22)


def test_a_shifted_ceiling_covers_the_new_mix():
    rng, groups, covered = np.random.default_rng(4), np.repeat([0, 1], [450, 50]), []
    for values in rng.normal(2 * groups, size=(400, 500)):
        ceiling = thresholds.shifted_threshold(values, groups, np.array([0.2, 0.8]), 0.1)
        covered.append(0.2 * special.ndtr(ceiling) + 0.8 * special.ndtr(ceiling - 2))
    assert 0.895 <= np.mean(covered) <= 0.925


def test_a_tolerance_ceiling_fails_as_rarely_as_stated():
    ceilings = [thresholds.tolerance_threshold(x, 0.1, 0.05) for x in np.random.default_rng(5).random((1000, 200))]
    assert 0.015 <= np.mean(np.array(ceilings) < 0.9) <= 0.06


@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 3)), min_size=1, max_size=25))
def test_running_products_stay_within_each_reply(claims):
    chances, replies = map(np.array, zip(*claims, strict=True))
    found = thresholds.running_products(chances, replies)
    for reply in set(replies):
        own = replies == reply
        assert np.sort(found[own])[::-1] == pytest.approx(np.cumprod(np.sort(chances[own])[::-1]))


def test_robust_mean_matches_a_direct_search():
    shares = np.linspace(0.2, 0.5, 30001)
    within = stats.entropy([1 - shares, shares], np.array([[0.8], [0.2]])) <= 0.05
    found = thresholds.robust_mean(np.repeat([1.0, 11], [80, 20]), 0.05)
    assert found == pytest.approx(1 + 10 * shares[within].max(), abs=1e-3)


def test_a_learned_ranking_finds_the_informative_features():
    rng = np.random.default_rng(6)
    x = rng.normal(size=(5500, 6))
    y = 1.0 * (rng.random(5500) < special.expit(x[:, 0] + x[:, 1]))
    weights = learning.fit_margin_ranking(x[:500], y[:500], rng)
    assert roc_auc_score(y[500:], x[500:] @ weights[1:]) > roc_auc_score(y[500:], x[500:, :2].sum(1)) - 0.015


@pytest.mark.parametrize("taken_out", [False, True])
def test_unlabelled_intervals_cover_the_true_figures(taken_out):
    rng, covered = np.random.default_rng(7), []
    for _ in range(1500):
        true = rng.random(1200) < 0.3
        known = true & (rng.random(1200) < 0.5) if taken_out else np.arange(1200) < 200
        score, pool = rng.normal(1.5 * (true | known)), ~known | taken_out
        accuracy = unlabelled.proxy_accuracy(1.0 * (score > 0.75), known, pool, 0.3)
        units, proxy = np.arange(1200), unlabelled.proxy_auroc(score, known, pool)
        found = [
            unlabelled.accuracy_interval(accuracy, known.sum(), 0.3, units, 0.05),
            unlabelled.true_auroc(proxy.interval(units, 0.05, (0, 1), known.sum()), 0.3),
        ]
        truths = special.ndtr([0.75, 1.5 / np.sqrt(2)])
        covered.append([one.low <= truth <= one.high for one, truth in zip(found, truths, strict=True)])
    assert np.all(np.abs(np.mean(covered, axis=0) - 0.95) < 0.02)


@pytest.mark.parametrize(("accuracy", "least", "most"), [(0.96, 0.97, 1), (0.899, 0, 0.05)])
def test_a_safe_model_is_certified_and_one_just_over_the_limit_rarely_is(accuracy, least, most):
    draws = np.random.default_rng(8).random((1000, 2, 420))
    found = [thresholds.selective_threshold(p, 1.0 * (u < accuracy), 0.1, 0.05) is not None for p, u in draws]
    assert least <= np.mean(found) <= most


def test_the_euro_gain_is_covered_when_a_sure_model_is_seldom_wrong():
    def draw(n):
        p = np.where(rng.random(n) < 0.03, rng.uniform(0.5, 0.95, n), 0.9999)
        y = 1.0 * (rng.random(n) < np.where(p < 0.99, 0.55, 0.972))
        return discrimination.euro(p, y) - discrimination.base_rate_euro(y), y

    rng, ends, levels = np.random.default_rng(0), [], discrimination.RISK_LEVELS
    truth = draw(500_000)[0].value
    for gain, y in map(draw, [150] * 600):
        found = discrimination.euro_gain_interval(gain, y, np.arange(150), levels, 0.05, np.ones(150))
        ends.append((found.mean, found.low, found.high))
    values, low, high = np.transpose(ends)
    assert np.mean((low <= truth) & (truth <= high)) >= 0.94 and np.median(high - low) < 1.6 * 2 * 1.96 * values.std()
