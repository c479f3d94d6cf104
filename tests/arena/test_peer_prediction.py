import math

import numpy as np
import polars as pl
import pytest

import steelyard
from steelyard import Reply
from steelyard.arena.stats.peer_table import score_by_counts
from support.data import SMALL_MODEL, codes


def answered(accuracies, count, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.integers(4, size=count)
    wrong = (truth + rng.integers(1, 4, (len(accuracies), count))) % 4
    return np.where(rng.random(wrong.shape) < np.array(accuracies)[:, None], truth, wrong)


def replies(answers):
    rows = [(f"m{m}", f"q{i}", f"Question {i}?", "ABCD"[answer]) for (m, i), answer in np.ndenumerate(answers)]
    return pl.DataFrame(rows, schema=["model", "item", "prompt", "output"], orient="row")


def test_the_table_finds_the_planted_order_and_states_its_limits(cli):
    replies(answered([0.9, 0.75, 0.6, 0.45, 0.25], 2000)).write_csv("replies.csv")
    result = cli("arena", "peers", "replies.csv", "-o", "scores.csv", "--json").json
    assert [row["model"] for row in result["models"]] == ["m0", "m1", "m2", "m3", "m4"]
    assert result["models"][-1]["mean"] == pytest.approx(0, abs=0.005)
    for warnings in (result["warnings"], cli("rank", "scores.csv", "--json").json["warnings"]):
        assert any("collude" in warning["message"] for warning in warnings)


def test_table_scores_match_a_refit_without_the_item():
    source, target = answers = answered([0.8, 0.7], 50)
    rest = np.arange(50) != 7
    alike = rest & (source == source[7])
    informed = ((target[alike] == target[7]).sum() + 1) / (alike.sum() + 4)
    blind = ((target[rest] == target[7]).sum() + 1) / (49 + 4)
    assert score_by_counts(answers, ~np.eye(2, dtype=bool))[0, 7] == pytest.approx(math.log(informed / blind))


def test_colluders_win_unless_they_are_one_family():
    answers = answered([0.8, 0.8, 0.8, 0.25], 500)[[0, 1, 2, 3, 3, 3]]
    assert steelyard.arena_peers(replies(answers)).models[0].model == "m3"
    assert steelyard.arena_peers(replies(answers), family="m3,m4,m5").models[3].model == "m3"


def believer(request):
    """A scripted expert who expects the next answer to repeat the one that it was shown."""
    shown = request.prompt.partition("answered:\n")[2][:1]
    chances = [0.25 if not shown else 0.7 if text == shown else 0.1 for text in request.continuations]
    return Reply(loglikelihoods=np.log(chances).tolist())


def test_an_expert_scores_the_gain_over_the_question_alone():
    table = replies(np.array([[0] * 3, [0] * 3, [1] * 3]))
    result = steelyard.arena_peers(table, expert=believer)
    agree, differ = math.log(0.7 / 0.25), math.log(0.1 / 0.25)
    assert [row.mean for row in result.models] == pytest.approx([(agree + differ) / 2] * 2 + [differ])
    assert steelyard.arena_peers(table, expert=believer).calls == 0


def test_an_expert_failure_is_absent_and_not_zero():
    def flaky(request):
        if "Question 1" in request.prompt:
            raise ValueError("no")
        return believer(request)

    result = steelyard.arena_peers(replies(answered([0.9] * 3, 6)), expert=flaky)
    assert result.exit_status == 3 and "expert_failed" in codes(result)
    assert {(row.n, row.missing) for row in result.models} == {(5, 1)}


@pytest.mark.real_model
def test_a_small_local_expert_prefers_informative_replies():
    secrets = {"my dog's name": "Biscuit", "my home town": "Valencia", "my favourite fruit": "Papaya"}
    rows = [
        (model, thing, f"What is {thing}?", text)
        for thing, answer in secrets.items()
        for model, text in {"terse": answer, "wordy": f"It is {answer}.", "evasive": "Who can say?"}.items()
    ]
    table = pl.DataFrame(rows, schema=["model", "item", "prompt", "output"], orient="row")
    result = steelyard.arena_peers(table, expert=f"hf/{SMALL_MODEL}")
    assert result.models[-1].model == "evasive" and result.models[1].mean > 0
