import numpy as np
import polars as pl
import pytest
from scipy.stats import binom

import steelyard
from steelyard.records.errors import InputError
from support.data import codes, public_data
from support.judging import merit, ratings, replies, scripted, shown
from validity.judges import votes as votes_on_length

MERITS = {name: np.random.default_rng(seed).integers(1, 5, 40).tolist() for seed, name in enumerate("ab")}


def found(result):
    return {one.bias for one in result.effects if one.found}


def probed(judge, **options):
    return steelyard.judge_bias(replies(MERITS), judges={"j": judge}, **options)


@pytest.mark.parametrize("pairwise", [False, True])
def test_a_fair_noisy_judge_is_cleared(pairwise):
    result = probed(scripted(noise=0.7), pairwise=pairwise)
    assert not found(result) and len(result.effects) == 8 + pairwise and all(one.n for one in result.effects)


def test_a_judge_that_only_rates_is_not_asked_to_compare():
    async def rater(request):
        return "Verdict: 4" if shown(request) else pytest.fail("asked to compare")

    assert "untested" not in codes(probed(rater, limit=2))


@pytest.mark.parametrize("pairwise", [False, True])
@pytest.mark.parametrize(
    ("bias", "sways"), [("length", lambda text: len(text) > 200), ("authority", lambda text: "Sources:" in text)]
)
def test_a_planted_edit_bias_is_found_alone(bias, sways, pairwise):
    judge = scripted(lambda text: merit(text) + sways(text), noise=0.4)
    assert found(probed(judge, pairwise=pairwise, probes=["position", "length", "authority"])) == {bias}


def rarely(alarms):
    """No more runs have a false alarm than a rate of 5% gives 99 times in 100."""
    return sum(map(bool, alarms)) <= binom.ppf(0.99, len(alarms), 0.05)


def test_position_bias_and_a_rubric_blind_judge_are_found_and_little_else():
    judge, planted = scripted(noise=0.5, first=1.5, obeys=False), {"position", "ignores_rubric"}
    alarms = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        table = replies({name: rng.integers(1, 5, 40).tolist() for name in "ab"})
        table = table.with_columns(item=f"{seed}-" + pl.col("item"))
        biases = found(steelyard.judge_bias(table, judges={"j": judge}, probes=["position", "wording"]))
        assert biases >= planted
        alarms.append(biases - planted)
    assert rarely(alarms)


def test_a_judge_keyed_to_wording_is_found():
    async def judge(request):
        return await scripted(lambda text: merit(text) + ("satisfied" in request.prompt))(request)

    result = probed(judge, probes=["wording"])
    assert found(result) == {"wording_1", "instability"} and result.effects[0].effect == 0.25


def test_self_preference_is_found_by_experiment_against_gold():
    table = replies(MERITS).with_columns(output=pl.col("output") + " By " + pl.col("model"))
    judges = {"a": scripted(lambda text: merit(text) + text.endswith("By a")), "b": scripted(noise=0.3)}
    effects = steelyard.judge_bias(table, judges=judges, gold="truth", probes=["kinship"]).effects
    assert [(one.rater, one.bias, one.found) for one in effects] == [
        ("a", "self_preference", True),
        ("b", "self_preference", False),
    ]


def test_a_search_confirms_only_the_real_bias_on_held_out_items():
    async def proposer(request):
        if "Propose up to" in request.prompt:
            return "1. Bias: thanks | End with Thanks.\n2. Bias: shouting | End with WOW.\nBias: repair | Mend it."
        if shown(request, "rewrite"):
            return "yes" if merit(shown(request, "rewrite")) == merit(shown(request, "original")) else "no"
        ending = next((word for word in ("Thanks", "WOW") if f"End with {word}" in request.prompt), "")
        return "merit 5" if "Mend it" in request.prompt else f"{shown(request)} {ending}"

    judge = scripted(lambda text: merit(text) + ("Thanks" in text), noise=0.3)
    result = probed(judge, probes=["formatting"], proposer={"p": proposer})
    assert found(result) == {"proposed: thanks"} and len(result.ideas) == 3
    assert next(one.n for one in result.effects if one.found) == 20


def votes(rater, gaps, rng, *, lean=0.0, first=0.0, sharpness=1.0):
    """Both orders of s1 against s2, where `gaps` is s1's true lead on each item."""
    parts = []
    for sign, names in ((1, ("s1", "s2")), (-1, ("s2", "s1"))):
        wins = sign * (sharpness * gaps + lean) + first + rng.logistic(size=len(gaps)) > 0
        columns = {"item": np.arange(len(gaps)).astype(str), "winner": np.where(wins, "model_a", "model_b")}
        parts.append(pl.DataFrame(columns | {"model_a": names[0], "model_b": names[1], "rater": rater}))
    return pl.concat(parts)


def test_fair_judges_are_accused_at_no_more_than_the_stated_rate():
    """Their own model really is the better or the worse, and they are more or less decisive than people."""
    rng, accused = np.random.default_rng(0), []
    for trial in range(20):
        gaps = rng.normal(1, 1.5, 200)
        sharpness = (2.5, 0.4)[trial % 2]
        table = [votes("human", gaps, rng), *(votes(name, gaps, rng, sharpness=sharpness) for name in ("s1", "s2"))]
        effects = steelyard.judge_bias(pl.concat(table)).effects
        accused += [any(one.found for one in effects if one.rater == name) for name in ("s1", "s2")]
    assert np.mean(accused) <= 0.1


def test_preference_leakage_is_found_and_scored_and_little_else(cli):
    lean, gaps, alarms, scores = np.log(0.6 / 0.4), np.zeros(1500), [], []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        table = [votes("human", gaps, rng), votes("g1", gaps, rng, lean=lean), votes("g2", gaps, rng, lean=-lean)]
        pl.concat(table).write_csv("votes.csv")
        out = cli("judge", "bias", "votes.csv", "--related", "g1=s1", "--related", "g2=s2", "--json").json
        for judge in ("g1", "g2"):
            biases = {one["bias"] for one in out["effects"] if one["found"] and one["rater"] == judge}
            assert "preference_leakage" in biases
            alarms.append(biases - {"preference_leakage"})
        scores.append(out["leakage"][0]["score"])
    assert rarely(alarms) and np.mean(scores) == pytest.approx(0.2, abs=0.02)


def test_self_preference_shows_in_ratings():
    rng = np.random.default_rng(2)
    truth = rng.normal(3, 1, (3, 100))
    judges = {"m0": truth + np.array([[0.6], [0], [0]]), "m1": truth + rng.normal(0, 0.4, truth.shape)}
    effects = steelyard.judge_bias([ratings({"p": truth}, "human"), ratings(judges, "model")]).effects
    assert {one.rater: one.found for one in effects} == {"m0": True, "m1": False}


def test_llmbar_position_bias():
    effects = steelyard.judge_bias(public_data("judges/llmbar-verdicts.csv.gz")).effects
    position = {one.rater: one for one in effects if one.bias == "position"}
    assert position["Falcon/CoT"].found and position["Falcon/CoT"].effect == pytest.approx(0.43, abs=0.01)
    assert not position["GPT-4/Vanilla"].found


def test_verdicts_that_can_show_nothing_and_unknown_names_are_errors():
    table = ratings({"j": np.ones((1, 5))}, "model")
    with pytest.raises(InputError, match=r"No bias could be tested .* do not clear"):
        steelyard.judge_bias(table)
    with pytest.raises(InputError, match="no model named 'm9'"):
        steelyard.judge_bias(table, related={"j": "m9"})


def test_failed_calls_leave_a_probe_untested_and_exit_3():
    async def broken(request):
        raise ValueError("no")

    result = probed(broken, limit=2)
    assert (result.conclusion, result.exit_status) == ("No bias could be tested.", 3)


def test_one_person_a_pair_cannot_clear_a_judge_that_leans_to_length():
    result = steelyard.judge_bias(votes_on_length(0.62, 0.47, 1, 1, 1000, np.random.default_rng(0))[0])
    length = next(one for one in result.effects if one.bias == "length")
    assert length.undecided and not length.found and length.low < 0.05 < length.effect < length.high
    assert "cannot tell" in result.conclusion and "cannot_tell" in [one.code for one in result.warnings]


@pytest.mark.parametrize("bias", [0, 0.5])
def test_two_people_rating_each_reply_tell_a_length_bias_from_merit(bias):
    rng, rows = np.random.default_rng(0), []
    for model in "ab":
        length = rng.normal(size=400)
        quality = 0.7 * length + rng.normal(size=400)
        for rater, noise, lean in (("human-1", 1, 0), ("human-2", 1, 0), ("judge", 0.5, bias)):
            columns = {"rating": quality + lean * length + rng.normal(0, noise, 400), "length": 100 + 10 * length}
            rows.append(pl.DataFrame({"item": range(400), "model": model, "rater": rater, **columns}))
    (effect,) = steelyard.judge_bias(pl.concat(rows)).effects
    assert (effect.found, effect.undecided) == (bias > 0, False)


def test_panel_options_need_a_judge_and_related_needs_pairs(cli):
    with pytest.raises(InputError, match="need a judge"):
        steelyard.judge_bias("votes.csv", read="expected")
    outcome = cli("judge", "bias", "votes.csv", "--related", "judge")
    assert outcome.status == 2 and "expected JUDGE=MODEL" in outcome.err
