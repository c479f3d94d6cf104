import itertools

import numpy as np
import pytest

import steelyard
from steelyard.records.errors import InputError
from steelyard.suites.markov import MASK, Chain, divergences


def test_the_posteriors_equal_enumeration():
    rng = np.random.default_rng(0)
    chain, every = Chain.draw(rng, 3, 5), np.array(list(itertools.product(range(3), repeat=5)))
    weights = chain.stationary[every[:, 0]] * chain.transitions[every[:, :-1], every[:, 1:]].prod(1)
    assert chain.stationary @ chain.transitions == pytest.approx(chain.stationary)
    partial = rng.integers(MASK, 3, (60, 5)).clip(max=np.where(rng.random((60, 5)) < 0.4, MASK, 2))
    for tokens, found in zip(partial, chain.posteriors(partial), strict=True):
        fitting = weights * ((every == tokens) | (tokens == MASK)).all(1)
        wanted = np.array([np.bincount(column, fitting) for column in every.T]) / fitting.sum()
        assert found == pytest.approx(wanted)


def test_the_divergences_of_a_constant_sequence():
    chain = Chain.draw(np.random.default_rng(1), 3, 5)
    stay = chain.transitions[0, 0]
    assert divergences(chain, np.zeros((2, 5), int)) == pytest.approx((-np.log(stay), 1 - stay, -np.log(stay)))


def test_few_steps_and_confident_order_distort_though_the_likelihood_improves(cli):
    result = cli("suite", "sampler", "random", "confidence", "--steps", 1, 4, 16, "--length", 16, "--json").json
    rows = {(row["sampler"], row["steps"]): row for row in result["samplers"]}
    assert rows["random", 1]["kl"] > rows["random", 4]["kl"] > result["limit"]
    assert rows["random", 16]["kl"] < 2 * result["floor"]
    assert rows["confidence", 16]["distorted"] and rows["confidence", 16]["nll"] < result["true_nll"]


def test_exact_samplers_are_flagged_at_the_stated_rate(monkeypatch):
    monkeypatch.setattr("steelyard.suites.diffusion._EXACT_SAMPLES", 60)
    sizes = {"steps": [4, 5, 6], "length": 4, "vocabulary": 3, "sequences": 100, "alpha": 0.2}
    checks = [steelyard.suite_sampler("random", seed=seed, **sizes) for seed in range(200)]
    flagged = [any(row.distorted for row in check.samplers) for check in checks]
    assert np.mean(flagged) == pytest.approx(0.2, abs=3.3 * (0.2 * 0.8 / 200) ** 0.5)


@pytest.mark.parametrize(("sampler", "message"), [(lambda step: step.tokens, "none may be left"), (len, "failed")])
def test_a_faulty_sampler_is_named(sampler, message):
    with pytest.raises(InputError, match=message):
        steelyard.suite_sampler(sampler, sequences=5, length=4)
