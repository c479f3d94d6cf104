from pathlib import Path

import numpy as np
import pytest
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

import steelyard
from steelyard.analysis.scores import load_scores
from steelyard.records.errors import InputError
from steelyard.records.source_options import SourceOptions
from steelyard.stats.unpaired import UnpairedMeans, unpaired_differences
from support.data import codes


def board(text):
    Path("board.csv").write_text(text)
    return "board.csv"


@pytest.mark.parametrize(
    ("text", "scale"),
    [
        ('model,score,n\na,0.8,"1,000"\nb,0.7,200\n', 1),
        ("Model;Accuracy;Items\na;80%;1000\nb;70%;200\n", 1),
        ("model,accuracy,num_questions\na,80.0,1000\nb,70.0,200\n", 100),
        ("model,correct,total\na,800,1000\nb,140,200\n", 1),
        ("model,task,score,n\na,x,0.9,500\na,y,0.7,500\nb,x,0.7,100\nb,y,0.7,100\n", 1),
    ],
)
def test_means_and_counts_get_unpaired_intervals(text, scale):
    result = steelyard.rank(board(text))
    top, pair = result.models[0], result.pairs[0]
    assert (top.low / scale, top.high / scale) == pytest.approx(proportion_confint(800, 1000, method="wilson"))
    newcombe = confint_proportions_2indep(800, 1000, 140, 200, method="newcomb")
    assert (pair.low / scale, pair.high / scale) == pytest.approx(newcombe)
    assert (top.n, pair.verdict, codes(result), "(unpaired)" in str(result)) == (1000, "better", ["unpaired"], True)
    assert steelyard.compare("board.csv", "b", "a").high == pytest.approx(-pair.low)
    steelyard.export("board.csv", "again.csv")
    assert steelyard.rank("again.csv").to_dict() == result.to_dict() | {"inferred": []}


def test_means_alone_get_no_interval_and_pass_no_gate():
    result = steelyard.rank(board("model,score\na,0.9\nb,0.1\n"))
    assert (result.models[0].low, result.pairs[0].verdict, codes(result)[1]) == (None, "unresolved", "no_intervals")
    assert not steelyard.compare("board.csv", "a", "b", require="better").gate.passed
    with pytest.raises(InputError, match="needs a score for each item"):
        load_scores("board.csv", SourceOptions())


def test_a_stated_standard_error_gives_a_normal_interval():
    top = steelyard.rank(board("model,score,stderr\na,1250,10\n")).models[0]
    assert (top.low, top.high) == pytest.approx((1230.4, 1269.6), abs=0.01)


@pytest.mark.parametrize(("share", "n"), [(0.5, 30), (0.9, 100), (0.7, 1000)])
def test_coverage_and_error_rate(share, n):
    draws = np.random.default_rng(0).binomial(n, share, 1500) / n
    tests = unpaired_differences(UnpairedMeans(draws, np.full(1500, float(n)), np.full(1500, np.nan), (0, 1)), 0.05)
    assert 0.93 < np.mean((tests.low <= 0) & (tests.high >= 0)) < 0.98
    assert np.mean(tests.p <= 0.05) < 0.065
