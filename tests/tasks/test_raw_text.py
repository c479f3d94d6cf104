"""Raw text, and the likelihood of options, targets and whole texts."""

import json
from pathlib import Path

import pytest

import steelyard
from steelyard import Reply
from steelyard.records.errors import InputError
from steelyard.tasks.loading import load_task
from support.data import codes

FRANCE = {"land": "France", "city": "Paris", "options": ["Lyon", "Paris"]}
PERU = {"land": "Peru", "city": "Lima", "options": ["Lima", "Cusco"]}
TASK = {"data": [FRANCE], "prompt": "{{ land }}:", "target": "{{ city }}", "examples": [PERU]}
WHOLE = {"data": [{"text": "x"}], "target": "{{ text }}", "solver": "likelihood"}
BY_TEXT = {"choices": "options", "solver": {"name": "likelihood", "of": "text"}}


def likelihood(episode):
    return episode.reply.loglikelihoods[0] + episode.reply.greedy[0]


def run(task, **options):
    """The scores, and each request's turns, continuations and whether it was raw."""
    sent = []

    def model(request):
        sent.append(([turn.content for turn in request.messages], list(request.continuations), request.raw))
        values = [-float(len(text)) for text in request.continuations]
        return Reply(loglikelihoods=values, greedy=[True] * len(values)) if values else " Paris"

    return steelyard.run(task, model, **options).scores, sent


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"raw": True, "system": "Capitals"}, (["Capitals\n\nPeru: Lima\n\nFrance:"], [], True)),
        (BY_TEXT, (["Peru:", "Lima", "France:"], ["Lyon", "Paris"], False)),
        ({**BY_TEXT, "raw": True}, (["Peru: Lima\n\nFrance:"], [" Lyon", " Paris"], True)),
        (
            {"choices": "options", "solver": "likelihood", "raw": True, "examples": None},
            (["France:\n\nA. Lyon\nB. Paris"], [" A", " B"], True),
        ),
        ({"solver": "likelihood", "scorer": likelihood}, (["Peru:", "Lima", "France:"], ["Paris"], False)),
        ({"solver": "likelihood", "scorer": likelihood, "raw": True}, (["Peru: Lima\n\nFrance:"], [" Paris"], True)),
    ],
)
def test_what_is_sent(keys, expected):
    assert run(TASK | keys)[1] == [expected]


def test_each_option_keeps_its_own_likelihood():
    scores, _ = run(TASK | {"choices": "options", "solver": {"name": "likelihood", "of": "text", "normalize": True}})
    assert json.loads(scores["loglikelihoods"][0]) == [-4, -5]


def test_an_example_with_hidden_options_can_still_give_an_item_away():
    assert load_task(TASK | BY_TEXT | {"examples": [FRANCE]}).notices[0].code == "leaked_examples"


@pytest.mark.parametrize("file", ["texts.jsonl", "texts.csv"])
def test_a_whole_text_is_sent_alone_and_unchanged(file):
    texts = [" Two\nlines \n", "['a', 'b']"]
    Path("texts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    Path("texts.csv").write_text("n,text\n" + "".join(f'1,"{text}"\n' for text in texts))
    task = WHOLE | {"data": file, "scorer": likelihood}
    scores, sent = run(task, system="Be brief.")
    assert sorted(sent) == [([], [text], True) for text in texts]
    assert (set(scores["status"]), sorted(scores["score"])) == ({"ok"}, [-11, -9])
    assert load_task(task | {"data": [{"text": texts[1]}]}).items[0].id == load_task(task).items[1].id


def test_a_whole_text_is_scored_in_bits_by_default():
    assert [metric.name for metric in load_task(WHOLE).metrics] == ["bits_per_byte"]


def test_rescoring_a_likelihood_as_a_reply_gives_no_zero():
    run(WHOLE | {"scorer": likelihood})
    assert steelyard.rescore(scorer=["exact", likelihood]).scores.sort("metric")["score"].to_list() == [None, 0]


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (WHOLE | {"scorer": "exact"}, "generates none"),
        (TASK | {"scorer": "bits_per_byte"}, "needs `solver: likelihood`"),
        (WHOLE | {"target": []}, "or a `target`"),
        (WHOLE | {"system": "Hi"}, "nothing can go before"),
        (WHOLE | {"data": [{"text": ["a", "b"]}]}, "scores one target"),
    ],
)
def test_mistakes_are_found_on_loading(task, message):
    with pytest.raises(InputError, match=message):
        load_task(task)


def test_a_chat_api_gets_turns_with_a_lasting_warning_and_no_likelihood_task(server):
    server.respond = lambda received: "Paris"
    with pytest.raises(InputError, match="cannot score"):
        steelyard.run(TASK | BY_TEXT, "openai/m", base_url=server.url)
    assert "not_raw" in codes(steelyard.run(TASK | {"raw": True}, "openai/m", base_url=server.url))
    assert "not_raw" in codes(steelyard.rank())
    (sent,) = server.received
    assert [turn["content"] for turn in sent.body["messages"]] == ["Peru:", "Lima", "France:"]
