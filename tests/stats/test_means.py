import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.proportion import proportion_confint

from steelyard.stats.adjustment import adjusted_means
from steelyard.stats.means import Design, estimate_mean, mean_interval

RATES = np.linspace(0.05, 0.98, 32)


def coverage(draw, trials=100, **options):
    rng = np.random.default_rng(1)
    found = [(mean_interval(draw(rng, p), bounds=(0, 1), **options), p) for p in RATES for _ in range(trials)]
    return np.mean([interval.low <= p <= interval.high for interval, p in found])


@pytest.mark.parametrize(("right", "n"), [(8, 10), (0, 20), (20, 20), (3, 200), (1, 1)])
def test_right_or_wrong_scores_get_wilsons_interval(right, n):
    interval = mean_interval((np.arange(n) < right).astype(float), bounds=(0, 1))
    assert (interval.low, interval.high) == pytest.approx(proportion_confint(right, n, method="wilson"))


def test_symmetric_unbounded_scores_get_the_t_interval():
    half = np.random.default_rng(0).normal(0, 9, 8)
    x = 50 + np.r_[half, -half]
    interval = mean_interval(x, alpha=0.1)
    assert (interval.low, interval.high) == pytest.approx(stats.ttest_1samp(x, 0).confidence_interval(0.9))


def test_equal_clusters_get_the_cluster_robust_error():
    x, clusters = np.random.default_rng(0).random(120), np.repeat(np.arange(12), 10)
    reference = OLS(x, np.ones(120)).fit(cov_type="cluster", cov_kwds={"groups": clusters})
    assert estimate_mean(x, Design(clusters)).variance == pytest.approx(reference.bse[0] ** 2)


def test_a_mean_over_tasks_has_the_error_of_the_same_weights():
    rng = np.random.default_rng(0)
    small, large = rng.random(10), rng.random(1000) ** 3
    found = estimate_mean(np.r_[small, large], Design(strata=np.repeat([0, 1], [10, 1000])))
    assert found.mean == pytest.approx((small.mean() + large.mean()) / 2)
    assert found.variance == pytest.approx((stats.sem(small) ** 2 + stats.sem(large) ** 2) / 4)


@pytest.mark.parametrize("n", [6, 20, 49])
def test_a_perfect_score_is_exactly_one(n):
    assert estimate_mean(np.ones(n), Design(np.arange(n) // 2)).mean == 1


def test_one_item_has_no_standard_error_and_one_cluster_no_interval():
    assert np.isnan(mean_interval(np.ones(1), bounds=(0, 1)).se)
    assert np.isnan(mean_interval(np.arange(9) % 2.0, design=Design(np.zeros(9, int)), bounds=(0, 1)).low)


def test_coverage_with_twenty_items():
    assert 0.93 <= coverage(lambda rng, p: (rng.random(20) < p).astype(float)) <= 0.99


@pytest.mark.parametrize("sizes", [[20] * 8, [5] * 8, [5, 8, 10, 15, 20, 30, 40, 60]])
@pytest.mark.parametrize("correlation", [0.1, 0.3])
def test_coverage_with_eight_clusters(sizes, correlation):
    clusters, strength = np.repeat(np.arange(8), sizes), 1 / correlation - 1

    def draw(rng, p):
        return (rng.random(len(clusters)) < rng.beta(p * strength, (1 - p) * strength, 8)[clusters]).astype(float)

    assert 0.93 <= coverage(draw, design=Design(clusters)) <= 0.99


def test_coverage_with_repeated_samples():
    assert 0.93 <= coverage(lambda rng, p: rng.binomial(5, rng.beta(p, 1 - p, 20)) / 5) <= 0.99


@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 4)), min_size=1, max_size=40), st.booleans())
def test_an_interval_holds_its_mean_and_has_width(rows, clustered):
    x, clusters = (np.array(column) for column in zip(*rows, strict=True))
    found = mean_interval(x, design=Design(clusters if clustered and len(set(clusters)) > 1 else None), bounds=(0, 1))
    assert 0 <= found.low <= found.mean <= found.high <= 1 + 1e-12
    assert found.low < found.high


def test_adjusted_means_are_the_two_way_least_squares_fit():
    rng = np.random.default_rng(0)
    scores = rng.random((4, 30))
    scores[1:][rng.random((3, 30)) < 0.4] = np.nan
    models, items = np.nonzero(~np.isnan(scores))
    fit = OLS(scores[models, items], np.c_[np.eye(4)[models], np.eye(30)[items]][:, :-1]).fit().params
    assert adjusted_means(scores, np.full(30, 1 / 30)) == pytest.approx(fit[:4] + fit[4:].sum() / 30)
