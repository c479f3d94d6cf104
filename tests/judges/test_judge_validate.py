import numpy as np
import polars as pl
import pytest

import steelyard
from steelyard.records.errors import InputError
from steelyard.records.messages import Reply
from support.data import codes, public_data
from support.judging import merit, ratings, replies, scripted, shown


def study(seed=0, levels=(-0.8, -0.3, 0, 0.4, 0.9), items=80):
    """True merit, and a function that rates it from 1 to 5 through noise."""
    rng = np.random.default_rng(seed)
    truth = np.array(levels)[:, None] + rng.normal(0, 0.5, items) + rng.normal(0, 0.7, (len(levels), items))
    return truth, lambda seen, noise=0.6: np.clip(np.round(3 + seen + rng.normal(0, noise, seen.shape)), 1, 5)


def validated(truth, rate, people=3, **judges):
    human = ratings({f"p{number}": rate(truth) for number in range(people)}, "human")
    return {one.rater: one for one in steelyard.judge_validate([human, ratings(judges, "model")]).judges}


@pytest.mark.parametrize("seed", range(2))
def test_sound_judges_are_used_and_useless_ones_refused(seed):
    truth, rate = study(seed)
    favoured = truth + np.array([1.2, 0, 0, 0, 0])[:, None]
    found = validated(
        truth,
        rate,
        like_people=rate(truth),
        flawless=truth + 10,
        lenient=rate(truth + 0.7, 0.4),
        noisy=rate(truth, 2),
        partial=rate(favoured, 0.2),
        constant=np.full(truth.shape, 4.0),
        random=rate(0 * truth, 1.5),
        backwards=rate(-truth),
    )
    assert {name: one.verdict for name, one in found.items()} == {
        **dict.fromkeys(("like_people", "flawless", "lenient"), "use"),
        **dict.fromkeys(("noisy", "partial"), "warn"),
        **dict.fromkeys(("constant", "random", "backwards"), "refuse"),
    }
    assert "same verdict" in found["constant"].reason and "chance" in found["random"].reason
    assert "m0" in found["partial"].margins.misjudged[0]
    low, high = found["like_people"].intervals["spearman"]
    assert low - 0.05 < found["like_people"].people.spearman < high + 0.05


def test_a_judge_that_copies_the_one_person_is_exact():
    truth, rate = study(levels=(0, 1))
    given = (rate(truth) > 3).astype(float)
    judge = validated(truth, lambda _: given, people=1, copy=given)["copy"]
    assert (judge.verdict, judge.kappa, judge.margins.fidelity) == ("use", 1, pytest.approx(1, abs=0.01))


def test_a_collapsed_scale_is_named():
    truth, rate = study()
    assert "collapses the scale" in validated(truth, rate, j=np.where(truth > -1.2, 5.0, 4.0))["j"].reason


def test_ratings_that_separate_no_models_cannot_validate():
    truth, rate = study(levels=(0, 0, 0))
    judge = validated(truth, rate, j=rate(truth + np.array([0.8, 0, 0])[:, None], 0.3))["j"]
    assert judge.verdict == "refuse" and "separate no two models" in judge.reason
    assert judge.margins.false_separation > 0.5


def test_models_with_no_rater_in_common_cannot_validate():
    truth, rate = study(levels=(0, 1))
    human = ratings({"p": rate(truth)}, "human").with_columns(rater=pl.col("model") + "'s rater")
    judge = steelyard.judge_validate([human, ratings({"j": rate(truth)}, "model")]).judges[0]
    assert judge.verdict == "refuse" and "share no human rater" in judge.reason


def test_a_validation_is_carried_by_later_runs_of_that_judge_rubric_and_version(monkeypatch):
    async def judge(request):
        return Reply(f"Verdict: {merit(shown(request))}", version="v2" if "Question 99" in request.prompt else "v1")

    truth, rate = study(levels=(-1, 1), items=30)
    table = replies(dict(zip("ab", rate(truth).astype(int).tolist(), strict=True)))
    assert "unvalidated_judge" in codes(steelyard.judge_run(table, judges={"j": judge}))
    table.select("item", "model", rater=pl.lit("ann"), rating="truth").write_csv("people.csv")
    assert steelyard.judge_validate([".steelyard", "people.csv"]).judges[0].verdict == "use"
    assert codes(steelyard.judge_run(table, judges={"j": judge})) == codes(steelyard.rank()) == ["validated_judge"]
    changed = table.with_columns(prompt=pl.lit("Question 99"))
    for source, options in ((table, {"persona": ["a poet"]}), (changed, {})):
        assert codes(steelyard.judge_run(source, judges={"j": judge}, **options)) == ["unvalidated_judge"]


def test_stored_votes_are_checked_against_gold():
    table = replies({"a": [1, 5] * 20, "b": [3] * 40})
    steelyard.judge_run(table, judges={"fair": scripted(), "first": scripted(first=9)}, pairwise=True, gold="truth")
    found = {one.rater: one for one in steelyard.judge_validate().judges}
    assert (found["fair"].verdict, found["fair"].orders.correct_both) == ("use", 40)
    assert (found["first"].verdict, found["first"].orders.first_shown) == ("refuse", 1)


def test_tiny_and_empty_tables_are_refused_or_explained():
    one = np.array([[3.0]])
    assert "1 can be checked" in validated(one, lambda _: one, j=one)["j"].reason
    absent = ratings({"j": one}, "model").with_columns(rating=None)
    assert steelyard.judge_validate([absent, ratings({"p": one}, "human")]).judges[0].verdict == "refuse"
    with pytest.raises(InputError, match="Row 2: the rating 3e"):
        validated(one, lambda _: one, people=1, j=one * 1e200)
    with pytest.raises(InputError, match="nothing to check"):
        steelyard.judge_validate(ratings({"j": one}, "model"))
    with pytest.raises(InputError, match="Every rater here is a person"):
        steelyard.judge_validate(ratings({"p": one}, "human"))


def test_llmbar_figures_are_reproduced(cli):
    path = public_data("judges/llmbar-verdicts.csv.gz")
    out = cli("judge", "validate", path, "--judge", "GPT-4/Vanilla", "--by", "group", "--json").json
    orders = out["slices"]["Natural"][0]["orders"]
    assert (orders["correct"], orders["correct_both"], orders["pairs"]) == ([95, 96], 93, 100)
    everyone = cli("judge", "validate", path, "--json")
    assert sum(judge["missing"] for judge in everyone.json["judges"]) == 46 and "46 empty verdicts" in everyone.err


def test_rewardbench_figures_are_reproduced():
    path = public_data("judges/rewardbench2-ratings.parquet")
    result = steelyard.judge_validate(path, best="chosen", judges=["gpt-5.4", "claude-haiku-4.5"])
    found = {
        (check.rater, check.criterion, pick.samples): (round(100 * pick.accuracy, 1), pick.n)
        for judge in result.judges
        for check in judge.criteria
        for pick in check.picks
    }
    assert (found["gpt-5.4", "base", 1], found["gpt-5.4", "base", 8]) == ((71.7, 1729), (81.5, 1730))
    assert (found["gpt-5.4", "criteria", 8][0], found["claude-haiku-4.5", "criteria", 8]) == (83.6, (85.8, 1763))


def test_hannas_off_scale_ratings_are_named_and_not_averaged():
    path = public_data("judges/hanna-ratings.csv.gz")
    assert "346 ratings off the scale of 1 to 5" in steelyard.judge_correct(path).warnings[0].message
    judges = steelyard.judge_validate(path, criterion="relevance", judges=["Beluga-13B", "Mistral-7B"]).judges
    beluga, mistral = sorted(judges, key=lambda judge: judge.rater)
    means = {one.model: round(one.judge_mean, 2) for one in beluga.margins.systems}
    assert (means["BertGeneration"], means["CTRL"], means["GPT-2"]) == (2.25, 1.86, 2.57)
    assert (mistral.off_scale, mistral.n) == (54, 1056 - 54)
