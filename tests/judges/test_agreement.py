from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from steelyard.judges.stats.agreement import agreement
from steelyard.judges.stats.facets import categories, fidelity, fit_rasch
from steelyard.stats.logistic import fit_logistic


def of(x, y):
    return agreement(np.array(x, float), np.array(y, float), np.arange(len(x)))


def test_kappa_and_correlations_match_reference_libraries():
    metrics = pytest.importorskip("sklearn.metrics")
    rng = np.random.default_rng(0)
    x = rng.integers(1, 6, 200)
    y = np.clip(x + rng.integers(-1, 3, 200), 1, 5)
    found = of(x, y)
    assert found["kappa"].mean == pytest.approx(metrics.cohen_kappa_score(x, y))
    assert found["kappa_quadratic"].mean == pytest.approx(metrics.cohen_kappa_score(x, y, weights="quadratic"))
    assert found["pearson"].mean == pytest.approx(stats.pearsonr(x, y)[0])
    assert found["spearman"].mean == pytest.approx(stats.spearmanr(x, y)[0])


@pytest.mark.parametrize("level", ["nominal", "ordinal", "interval"])
def test_alpha_matches_the_reference_library_with_missing_ratings(level):
    krippendorff = pytest.importorskip("krippendorff")
    rng = np.random.default_rng(1)
    grid = np.clip(rng.integers(1, 6, 60) + rng.integers(-1, 2, (4, 60)), 1, 5).astype(float)
    grid[rng.random(grid.shape) < 0.3] = np.nan
    units = [column[~np.isnan(column)] for column in grid.T]
    pairs = [(*pair, unit, 1 / (len(own) - 1)) for unit, own in enumerate(units) for pair in combinations(own, 2)]
    found = agreement(*np.array(pairs).T)
    assert found[f"alpha_{level}"].mean == pytest.approx(krippendorff.alpha(grid, level_of_measurement=level))


def test_one_label_is_undefined_and_skew_is_not_agreement():
    assert np.isnan(of([1] * 9, [1] * 9)["kappa"].mean)
    found = of([1] * 95 + [0] * 5, [1] * 90 + [0] * 5 + [1] * 5)
    assert (found["accuracy"].mean, found["kappa"].mean) == pytest.approx((0.9, -0.0526), abs=1e-4)


def test_the_interval_for_kappa_covers(monkeypatch):
    monkeypatch.setattr("steelyard.judges.stats.agreement.DRAWS", 300)
    rng = np.random.default_rng(2)
    truths = rng.random((300, 120)) < 0.5
    found = [of(truth ^ (rng.random(120) < 0.2), truth)["kappa"] for truth in truths]
    assert np.mean([one.low <= 0.6 <= one.high for one in found]) >= 0.91


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=12))
def test_agreement_is_symmetric_and_at_most_one(pairs):
    x, y = np.array(pairs).T
    there, back = ([one.mean for one in found.values()] for found in (of(x, y), of(y, x)))
    assert there == pytest.approx(back, nan_ok=True, abs=1e-9)
    assert not any(value > 1 + 1e-9 for value in there)


def rated(rng, levels, items, interaction=0.0):
    system, item, rater = (axis.ravel() for axis in np.indices((len(levels), items, 3)))
    where = levels[system] - rng.normal(size=items)[item] - np.array([-0.5, 0, 0.5])[rater]
    where += interaction * rng.normal(size=(len(levels), items))[system, item]
    y = np.sum(rng.random(len(where))[:, None] < special.expit(where[:, None] - [-2, -0.5, 0.5, 2]), axis=1)
    return fit_rasch(categories(y), system, item, rater, item)


def test_the_ruler_recovers_levels_and_severities():
    levels = np.linspace(-1, 1, 6)
    ruler = rated(np.random.default_rng(3), levels, 300)
    assert ruler.systems.levels == pytest.approx(levels, abs=0.2)
    assert ruler.severity == pytest.approx([-0.5, 0, 0.5], abs=0.12)
    assert ruler.infit == pytest.approx(1, abs=0.12)


def test_equal_systems_are_separated_at_the_stated_rate_despite_an_interaction():
    rng = np.random.default_rng(4)
    alarms = [rated(rng, np.zeros(8), 60, interaction=1).systems.p_values() <= 0.05 for _ in range(40)]
    assert 0.02 <= np.mean(alarms) <= 0.08


def test_fidelity_of_exact_halved_zero_and_reversed_margins():
    human = np.array([0.2, -0.4, 0.6])
    assert [fidelity(scale * human, human) for scale in (1, 0.5, 0, -1)] == pytest.approx([1, 0.75, 0, -3])


def test_calibration_recovers_a_planted_slope():
    rng = np.random.default_rng(5)
    evidence = rng.normal(size=(4000, 1))
    outcomes = (rng.random(4000) < special.expit(2 * evidence[:, 0])).astype(float)
    assert fit_logistic(evidence, outcomes) == pytest.approx([0, 2], abs=0.15)


def test_kappa_is_covered_when_one_class_is_rare():
    rng, ends = np.random.default_rng(0), []
    truth = (0.93 - (chance := 0.9 * 0.844 + 0.1 * 0.156)) / (1 - chance)
    for _ in range(400):
        human = rng.random(40) < 0.9
        found = agreement(1.0 * (human != (rng.random(40) < 0.07)), 1.0 * human, np.arange(40))["kappa"]
        ends += [(found.low, found.high)] if np.isfinite(found.low) else []
    low, high = np.transpose(ends)
    assert np.mean((low <= truth) & (truth <= high)) >= 0.93 and np.median(high - low) < 0.8
