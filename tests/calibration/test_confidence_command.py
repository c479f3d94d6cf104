import numpy as np
import polars as pl
import pytest

import steelyard
from steelyard.records.errors import InputError
from support.data import codes, public_data, table


def answers(n=600, model="m", seed=0, power=1):
    rng = np.random.default_rng(seed)
    p = rng.random(n)
    return table({model: rng.random(n) < p}, confidence=p**power)


@pytest.mark.parametrize(("name", "accuracy", "auroc"), [("mmlu", 81.4, 85.2), ("arc", 95.7, 88.9)])
def test_published_figures(name, accuracy, auroc):
    files = [public_data(f"confidence/{name}{wording}.csv.gz") for wording in ("", "-prompt2")]
    rows = [steelyard.confidence(file, models="gpt-4-turbo").models[0] for file in files]
    assert 50 * sum(row.accuracy for row in rows) == pytest.approx(accuracy, abs=0.05)
    assert 50 * sum(row.auroc for row in rows) == pytest.approx(auroc, abs=0.05)


def test_overconfidence_is_found_and_a_calibrated_model_is_cleared(cli):
    pl.concat([answers(), answers(model="bold", power=0.2)]).write_csv("s.csv")
    result = cli("confidence", "s.csv", "--json", "--html", "page.html").json
    assert [(row["model"], row["miscalibrated"]) for row in result["models"]] == [("m", False), ("bold", True)]
    assert {"accuracy", "mean_confidence", "ece", "brier", "auroc"} <= set(result["models"][0])
    pair = result["pairs"][0]
    assert [pair[name]["verdict"] for name in ("brier", "euro_gain", "auroc")] == ["better", "better", "unresolved"]


@pytest.mark.parametrize("risk", [None, 0.5, 0.9])
def test_a_constant_base_rate_gets_no_credit(risk):
    result = steelyard.confidence(table({"m": [1] * 90 + [0] * 10}, confidence=0.9), risk=risk)
    row = result.models[0]
    assert (row.euro_gain, row.brier_skill, row.ece, row.auroc) == pytest.approx((0, 0, 0, 0.5), abs=1e-9)
    assert not row.miscalibrated and "constant_confidence" in codes(result) and "not shown" in result.conclusion


def test_percentages_and_blanks_are_named():
    rows = answers(200)
    blanked = pl.when(pl.int_range(200) >= 20).then(pl.col("confidence") * 100).alias("confidence")
    result = steelyard.confidence(rows.with_columns(blanked))
    assert codes(result) == ["percentages", "missing_confidence"] and result.models[0].missing == 20
    assert result.models[0].brier == pytest.approx(steelyard.confidence(rows[20:]).models[0].brier)


@pytest.mark.parametrize(
    ("scores", "confidences", "message"),
    [
        ([1, 0, 1], [0.5, 1.2, 0.9], "1.2 on item i1"),
        ([1, 0, 1], [85, 0.9, 70], "0.9 on item i1, so some"),
        ([1, 0, 1], [0.5, -0.1, 0.9], "neither a chance"),
        ([1, 0, 1], [np.nan] * 3, "no confidences"),
        ([1, 0.5, 1], [0.5] * 3, "--pass-at"),
    ],
)
def test_bad_input_is_refused(scores, confidences, message):
    with pytest.raises(InputError, match=message):
        steelyard.confidence(table({"m": scores}, confidence=np.array(confidences, float)))


def test_tiny_and_disjoint_input_gives_strict_json(cli):
    pl.concat([answers(1), answers(3, "other")[1:]]).write_csv("s.csv")
    result = cli("confidence", "s.csv", "--json", "--html", "page.html").json
    assert result["pairs"][0]["n"] == 0 and "one_class" in [warning["code"] for warning in result["warnings"]]


def test_repeats_are_not_more_evidence():
    rows = answers(200)
    once = steelyard.confidence(rows).models[0]
    again = steelyard.confidence(pl.concat(rows.with_columns(sample=i) for i in range(8))).models[0]
    assert (again.n, again.miscalibrated) == (200, False)
    for name in ("auroc_low", "brier_low", "ece_upper", "ece_floor"):
        assert getattr(again, name) == pytest.approx(getattr(once, name), abs=0.01)


def test_unlabelled_recovers_what_the_naive_figure_misses(cli):
    rng = np.random.default_rng(0)
    known = np.arange(6000) < 1500
    true = known | (rng.random(6000) < 0.4)
    scores = {"good": rng.normal(2.0 * true), "poor": rng.normal(0.5 * true)}
    table(scores, label=known).write_csv("pu.csv")
    good, poor = cli("unlabelled", "pu.csv", "--prior", 0.4, "--threshold", 1, "--json").json["models"]
    assert good["priors"][0]["accuracy"]["value"] == pytest.approx(0.841, abs=0.025) and good["naive_accuracy"] < 0.7
    assert good["priors"][0]["auroc"]["value"] == pytest.approx(0.921, abs=0.025)
    assert poor["behind_best"]["verdict"] == "worse"
    assert "not possible" in cli("unlabelled", "pu.csv", "--prior", 0.9).err
    assert "--prior" in cli("unlabelled", "pu.csv").out


def test_every_figure_is_weighted_by_item():
    rows = table({"m": [0] * 20 + [1] * 20}, confidence=0.9)
    row = steelyard.confidence(pl.concat((rows[20:] if i else rows).with_columns(sample=i) for i in range(9))).models[0]
    assert (row.ece, row.ece_binned, row.aurc, row.aurc_random) == pytest.approx((0.4, 0.4, 0.5, 0.5), abs=1e-4)
    assert row.miscalibrated and row.reliability[0].accuracy == pytest.approx(0.5)


def test_copying_the_right_answers_changes_no_figure():
    rows = answers(300, power=0.5).with_columns(sample=0)
    copies = pl.concat([rows, *(rows.filter(score=1).with_columns(sample=i) for i in range(1, 6))])
    once, again = (steelyard.confidence(one).models[0] for one in (rows, copies))
    names = [name + end for name in ("auroc", "aurc", "euro", "euro_gain") for end in ("", "_low")]
    for name in [*names, "ece", "ece_binned", "ece_upper", "ece_binned_upper", "auroc_chance", "euro_base_rate"]:
        assert getattr(again, name) == pytest.approx(getattr(once, name), abs=1e-4), name
    assert [p.risk for p in again.risk_coverage] == pytest.approx([p.risk for p in once.risk_coverage])


def test_hiding_the_confidence_of_wrong_answers_does_not_win():
    rows = answers()
    coy = rows.with_columns(model=pl.lit("coy"), confidence=pl.when(score=1).then("confidence"))
    result = steelyard.confidence(pl.concat([coy, rows]))
    assert [row.model for row in result.models] == ["m", "coy"] and result.pairs[0].brier.verdict == "better"
    assert (result.models[1].accuracy, result.models[1].accuracy_all) == pytest.approx((1, rows["score"].mean()))
    assert "of all scored items" in steelyard.confidence(coy).conclusion


def test_models_are_ordered_on_the_items_that_all_have():
    rows = answers()
    easy = rows.filter(pl.col("confidence") > 0.8).with_columns(pl.col("confidence") ** 2, model=pl.lit("easy"))
    result = steelyard.confidence(pl.concat([easy, rows]))
    first, second = result.models
    assert first.model == "m" and first.brier > second.brier and result.n_shared == len(easy)


def test_rounding_is_clipped_and_words_are_named():
    assert steelyard.confidence(table({"m": [1, 0]}, confidence=np.array([1.0000001, -1e-9]))).models[0].brier == 0
    with pytest.raises(InputError, match="'high'"):
        steelyard.confidence(table({"m": [1, 0]}).with_columns(confidence=pl.Series(["0.5", "high"])))
