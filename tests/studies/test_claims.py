from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import steelyard
from steelyard.studies.claims.statements import parse_claim
from support.data import table

ITEM = np.arange(4000)
SCORES = table(
    {
        "A": ITEM % 10 < 9,
        "B": (ITEM % 10 < 7) | ((ITEM >= 2000) & (ITEM % 100 != 9)),
        "C": (ITEM % 10 < 9) ^ (ITEM < 2),
    },
    task=np.where(ITEM < 2000, "sums", "long words"),
)


@pytest.mark.parametrize(
    ("claim", "verdict"),
    [
        ("A beats B", "supported"),
        ("A beats B on every task", "refuted"),
        ("A beats B by 15 points on task sums", "supported"),
        ("A beats B by 0.3 on sums.", "refuted"),
        ("A is worse than B on long words", "supported"),
        ("A is within 1 point of C", "supported"),
        ("A is within 1 point of B", "refuted"),
        ("C is at most 1% worse than A on all tasks", "supported"),
        ("A beats every other model", "open"),
        ("A is above 0.8 on each task", "supported"),
        ("A is below 85%", "refuted"),
        ("A is above 0.895", "open"),
        ("A is above 0.8 on each variant", "open"),
        ("A beats B on task poems", "open"),
    ],
)
def test_verdicts_and_what_goes_with_them(claim, verdict):
    (checked,) = steelyard.claims(SCORES, [claim]).claims
    assert (checked.verdict, checked.next_measurement is None) == (verdict, verdict != "open")


@pytest.mark.parametrize(
    "claim", ["A beats B", "A is above 0.895", "A is within 0.001 of C", "B beats A on every task"]
)
def test_the_strongest_sentence_is_itself_supported(claim):
    strongest = steelyard.claims(SCORES, [claim]).claims[0].strongest.split(". ")[0]
    assert steelyard.claims(SCORES, [strongest]).claims[0].verdict == "supported"


def test_p_values_equal_scipys_and_direction_follows_the_metric():
    a, b = np.random.default_rng(1).normal([[0], [0.5]], 1, (2, 80))
    found = steelyard.claims(table({"A": a, "B": b}), ["A beats B by 0.1", "A is below 0.2"], lower_is_better=True)
    expected = [stats.ttest_1samp(b - a, 0.1).pvalue, stats.ttest_1samp(a, 0.2).pvalue]
    assert [one.p for one in found.claims] == pytest.approx(expected, rel=1e-3)
    assert found.claims[0].parts[0].estimate == pytest.approx(np.mean(b - a))
    assert steelyard.claims(SCORES, ["A beats C"]).claims[0].p == steelyard.compare(SCORES, "A", "C").p


def test_wrong_verdicts_stay_rare_across_the_family():
    rng, task = np.random.default_rng(2), np.arange(150) // 50
    # Every claim sits on its edge, so any verdict is wrong.
    edge = ["A beats B on every task", "B beats C", "C beats D", "B is above 0", "D is below 0", "B beats D on task 1"]
    wrong = []
    for _ in range(100):
        scores = table({name: rng.normal(size=150) + (name == "A") * (task > 0) for name in "ABCD"}, task=task)
        wrong.append(any(one.verdict != "open" for one in steelyard.claims(scores, edge).claims))
    assert np.mean(wrong) <= 0.1


def test_the_next_measurement_settles_the_claim():
    scores = np.arange(200) % 4 < 3
    more = steelyard.claims(table({"A": scores}), ["A is above 0.7"]).claims[0].more_items
    assert steelyard.claims(table({"A": np.resize(scores, 200 + more)}), ["A is above 0.7"]).claims[0].p < 0.01


@pytest.mark.parametrize(("failed", "status"), [(2, 0), (40, 1)])
def test_the_gate_must_withstand_failed_calls(failed, status):
    result = steelyard.claims(table({"A": [1] * 100 + [np.nan] * failed}), ["A is above 0.8"], require=True)
    assert (result.claims[0].verdict, result.exit_status) == ("supported", status)


def test_files_and_the_gate(cli):
    pl.concat(SCORES.with_columns(variant=pl.lit(name)) for name in "xy").write_parquet("s.parquet")
    Path("claims.txt").write_text("# ours\n\nA is above 0.8 on each variant\n")
    Path("claims.yaml").write_text("claims:\n  - A beats B\n  - A beats C\n")
    assert cli("claims", "claims.txt", "s.parquet", "--require").status == 0
    assert [cli("claims", "claims.yaml", "s.parquet", *flag).status for flag in ([], ["--require"])] == [0, 1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("A is great", "line 1: cannot read"),
        ("A beats Z", "no model named 'Z'"),
        ("A beats A", "another model"),
        ("A is above 80", "does not fit"),
        ("A beats B on every planet", "no column named 'planet'"),
        ("", "there are 0"),
        ("A beats " * 100, "at most 500"),
    ],
)
def test_mistakes_get_one_message(cli, line, message):
    table({"A": [0, 1], "B": [1, 1]}).write_csv("s.csv")
    Path("claims.txt").write_text(line)
    outcome = cli("claims", "claims.txt", "s.csv")
    assert (outcome.status, message in outcome.err) == (2, True)


WORDS = st.sampled_from(["gpt-4.1", "on", "by", "2", "(70B)", "a+b", "tuned", "\\d", "for", "of", "x/y"])
NAMES = st.lists(WORDS, min_size=1, max_size=3).map(" ".join)


@given(st.lists(NAMES, min_size=2, max_size=2, unique=True))
def test_any_names_are_read_back(names):
    found = parse_claim("", f"{names[0]} beats {names[1]} by 3 points on every task", names, (0, 1))
    assert (found.a, *found.rivals, found.amount, found.every) == (*names, 0.03, "task")


@given(st.lists(st.sampled_from(["A", "B", "beats", "is", "within", "above", "of", "on", "-1", "%", "."]), max_size=8))
def test_any_words_give_a_statement_or_a_message(words):
    with suppress(steelyard.SteelyardError):
        assert parse_claim("", " ".join(words), ["A", "B"], (0, 1)).a in "AB"


@pytest.mark.parametrize("claim", ["a beats b", "b is worse than a", "a is above 0.8"])
def test_rows_that_a_model_lacks_count_against_a_claim_in_its_favour(claim):
    rows = [("a", item, 1) for item in range(140)] + [("b", item, int(item >= 60)) for item in range(200)]
    result = steelyard.claims(pl.DataFrame(rows, ["model", "item", "score"], orient="row"), [claim], require=True)
    assert (result.claims[0].verdict, result.exit_status) == ("supported", 1)
    assert "The gate did not pass" in result.conclusion


def test_a_margin_is_not_supported_by_too_few_items_with_no_difference():
    def verdict(n):
        rows = pl.DataFrame({"model": ["a", "b"] * n, "item": np.arange(2 * n) // 2, "score": 1})
        return steelyard.claims(rows, ["a is within 0.05 of b"]).claims[0].verdict

    assert [verdict(60), verdict(80)] == ["open", "supported"]
