import numpy as np
import polars as pl
import pytest
from scipy import stats

import steelyard
from steelyard.racing.estimating.methods import METHODS, EstimateKeywords
from steelyard.racing.stats.one_step import one_step_scores
from steelyard.racing.stats.rare import estimate_rare_rate
from steelyard.records.errors import InputError
from steelyard.stats.means import mean_interval
from steelyard.stats.selection_bias import is_biased_sample
from support.data import codes, table
from support.method_keywords import method_keywords

TAIL = stats.binom.sf(6, 20, 0.06)


def flagged(rng, proposal, n=500):
    """Twenty tokens, each bad with chance 0.06, sampled at another chance. The event is seven or more."""
    bad = rng.binomial(20, proposal, n)
    return (bad >= 7).astype(float), stats.binom.logpmf(bad, 20, 0.06) - stats.binom.logpmf(bad, 20, proposal)


def verdicts(rng, n=100, draws=10):
    """Each item's answers, and a verdict on each that is right nine times in ten."""
    right = rng.random((n, 1 + draws)) < rng.beta(3, 2, (n, 1))
    return right.astype(float), (right ^ (rng.random(right.shape) < 0.1)).astype(float)


def test_ppi_gives_the_reference_estimate(cli):
    # ppi_py's ppi_mean_pointestimate gives 0.634307 for these counts.
    signal = [1] * 55 + [0] * 5 + [1] * 10 + [0] * 30 + [1] * 700 + [0] * 300
    table({"m": [1] * 60 + [0] * 40 + [np.nan] * 1000}, cheap=signal).write_csv("t.csv")
    (row,) = cli("estimate", "ppi", "t.csv", "--signal", "cheap", "--json").json["models"]
    assert (row["n"], row["extra"], row["mean"]) == (100, 1000, pytest.approx(0.634307, abs=1e-6))
    assert row["gain"] > 1.3
    assert "worth about" in cli("estimate", "ppi", "t.csv", "--signal", "cheap").out


@pytest.mark.parametrize(("informative", "most_variance"), [(True, 0.7), (False, 1.05)])
def test_the_one_step_estimator_covers_and_gains_only_from_a_real_signal(informative, most_variance):
    rng, rows = np.random.default_rng(0), []
    for _ in range(1000):
        right, signal = verdicts(rng)
        signal = signal if informative else rng.random(signal.shape)
        adjusted = one_step_scores(right[:, 0], signal[:, :1], signal[:, 1:].mean(1)[:, None], np.arange(100) % 5)
        found = mean_interval(adjusted, bounds=(0, 1))
        rows.append((found.mean, right[:, 0].mean(), found.low <= 0.6 <= found.high))
    sharp, plain, covered = np.array(rows).T
    assert covered.mean() > 0.935 and sharp.mean() == pytest.approx(0.6, abs=0.005)
    assert sharp.var() / plain.var() < most_variance


def test_one_step_reads_verdicts_as_categories_or_numbers(cli):
    right, signal = verdicts(np.random.default_rng(1), 300)
    item, sample = np.indices(right.shape).reshape(2, -1)
    columns = {"model": "m", "item": item, "sample": sample, "score": np.where(sample == 0, right.ravel(), np.nan)}
    columns |= {"won": signal.ravel(), "verdict": np.where(signal.ravel(), "first", "second")}
    pl.DataFrame(columns).fill_nan(None).write_csv("t.csv")
    number, word = (
        cli("estimate", "one-step", "t.csv", "--signal", name, "--json").json["models"][0]
        for name in ("won", "verdict")
    )
    assert (word["n"], word["extra"], word["plain_mean"]) == (300, 3000, pytest.approx(right[:, 0].mean()))
    assert word["gain"] > 1.4 and word["mean"] == pytest.approx(number["mean"], abs=1e-3)


def test_importance_sampling_covers_a_rare_rate_and_a_bad_proposal_gets_no_interval():
    rng = np.random.default_rng(0)
    draws = [flagged(rng, 0.35) for _ in range(600)] + [flagged(rng, 0.7) for _ in range(50)]
    found = [estimate_rare_rate(hits, np.exp(logs), np.arange(500)) for hits, logs in draws]
    assert np.mean([one.low <= TAIL <= one.high for one in found[:600]]) > 0.93
    assert np.mean([one.rate for one in found[:600]]) == pytest.approx(TAIL, rel=0.015)
    assert all(np.isnan(one.high) for one in found[600:])


def test_rare_reads_weights_or_their_logs_and_samples_of_one_item(cli):
    hits, logs = flagged(np.random.default_rng(0), 0.35)
    frame = table({"m": hits}, log_weight=logs, w=np.exp(logs))
    frame.with_columns(sample=pl.int_range(500), item=pl.lit("prompt")).write_csv("one.csv")
    row = steelyard.estimate("rare", frame).models[0]
    other = cli("estimate", "rare", "one.csv", "--weight", "w", "--json").json["models"][0]
    assert (other["low"], other["high"]) == pytest.approx((row.low, row.high))
    assert row.effective_sample_size == pytest.approx(np.exp(logs).sum() ** 2 / np.exp(2 * logs).sum())
    assert "few_effective_hits" in codes(steelyard.estimate("rare", frame.head(20)))


def test_plain_sampling_gives_exact_bounds_and_never_a_rate_of_zero():
    some, none = steelyard.estimate("rare", table({"none": [0] * 300, "some": [1] * 2 + [0] * 298})).models
    assert (some.low, some.high) == pytest.approx(tuple(stats.binomtest(2, 300).proportion_ci()))
    assert none.high == pytest.approx(1 - 0.05 ** (1 / 300))


@pytest.mark.parametrize(
    ("method", "scores", "options", "message"),
    [
        ("pip", [1, 0], {}, "Did you mean 'ppi'"),
        ("ppi", [1, 0], {}, "signal"),
        ("ppi", [1, 0], {"signal": "text"}, "m on item i1: the signal 'x'"),
        ("ppi", [np.nan, np.nan], {"signal": "w"}, "score"),
        ("one-step", [np.nan, np.nan], {"signal": "w"}, "score"),
        ("rare", [1, 0], {"weight": "w"}, "0 or more"),
        ("rare", [1, 0.5], {}, "flag of 0 or 1"),
        ("rare", [1, np.nan], {}, "has nothing on item i1"),
    ],
)
def test_a_mistake_names_its_place(method, scores, options, message):
    with pytest.raises(InputError, match=message):
        steelyard.estimate(method, table({"m": scores}, text=["1", "x"], w=[1, -1]), **options)


def judged(rng, items=1000):
    right = rng.random(items) < 0.7
    return right, right ^ (rng.random(items) < 0.1)


@pytest.mark.parametrize("labels", [20, 200])
def test_ppi_warns_when_the_scored_items_are_no_random_sample(labels):
    right, signal = judged(np.random.default_rng(0))
    for order, warned in ((np.arange(1000), False), (np.argsort(signal), True)):
        known = np.where(np.isin(np.arange(1000), order[:labels]), right, np.nan)
        result = steelyard.estimate("ppi", table({"m": known}, j=signal * 1.0), signal="j")
        assert ("not_random" in codes(result), "Do not rely" in result.conclusion) == (warned, warned)


@pytest.mark.parametrize(("picked", "size"), [(5, 1), (100, 1), (200, 20)])
def test_a_random_sample_is_seldom_called_unfair(picked, size):
    rng, clusters = np.random.default_rng(0), np.arange(1000) // size
    signals = ((rng.random(1000 // size) < 0.2)[clusters] * 1.0 for _ in range(1000))
    assert sum(is_biased_sample(one, np.arange(1000) < picked, clusters if size > 1 else None) for one in signals) <= 6


def test_a_signal_may_be_true_or_false_and_blank_here_and_there():
    right, signal = judged(np.random.default_rng(0))
    known, words = np.where(np.arange(1000) < 200, right, np.nan), np.where(signal, "true", "FALSE")
    holed = np.where(np.arange(1000) % 50 == 0, "", words)
    table({"m": known}, number=signal * 1.0, word=words, holed=holed, none="").write_csv("t.csv")
    number, word, blank = (steelyard.estimate("ppi", "t.csv", signal=name) for name in ("number", "word", "holed"))
    assert word.models == number.models and not word.warnings
    (row,) = blank.models
    assert (row.n, row.extra, codes(blank)) == (200, 800, ["blank_signal"]) and row.low < 0.7 < row.high
    with pytest.raises(InputError, match="none"):
        steelyard.estimate("ppi", "t.csv", signal="none")


def test_one_step_takes_blanks_and_warns_of_draws_that_differ():
    right, signal = verdicts(np.random.default_rng(1), 200)
    item, sample = np.indices(right.shape).reshape(2, -1)
    columns = {"model": "m", "item": item, "sample": sample, "score": np.where(sample == 0, right.ravel(), np.nan)}
    columns |= {"holed": np.where(item + sample == 5, np.nan, signal.ravel()), "shifted": signal.ravel() + (sample > 0)}
    frame = pl.DataFrame(columns).fill_nan(None)
    assert codes(steelyard.estimate("one-step", frame, signal="holed")) == ["blank_signal"]
    assert "not_random" in codes(steelyard.estimate("one-step", frame, signal="shifted"))


def test_the_keywords_match_the_methods():
    assert EstimateKeywords.__annotations__ == method_keywords(METHODS)
