"""The scorers for retrieval, tool calls, JSON fields, ROUGE and similarity."""

import asyncio
import json
import random
import threading
from itertools import combinations, permutations
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import label_ranking_average_precision_score, ndcg_score, precision_score, recall_score

import steelyard
from steelyard import Episode, InputError
from steelyard.apps.scorers import similarity
from steelyard.records.messages import Reply, ToolCall
from steelyard.tasks.scoring import load_metrics, score_episode
from support.data import codes


def scores(name, target, text="Hi", fields=None, calls=(), **options):
    episode = Episode.of(text, target=target)
    episode.replies = [Reply(text, fields=fields, tool_calls=tuple(ToolCall("", *call) for call in calls))]
    metrics = load_metrics([{"name": name, **options}], Path(), [episode.item], "task")
    return asyncio.run(score_episode(episode, metrics))


def first(*arguments, **options):
    return next(iter(scores(*arguments, **options).values()))


def run(scorer, reply, **row):
    task = {"data": [{"q": "Hi", **row}], "prompt": "{{ q }}", "target": "{{ wanted }}", "scorer": scorer}
    return steelyard.run(task, {"bot": lambda request: reply})


def test_retrieval_agrees_with_scikit_learn():
    rng = random.Random(0)
    for _ in range(60):
        found, wanted = rng.sample(range(12), rng.randint(1, 12)), rng.sample(range(12), rng.randint(1, 5))
        k = rng.choice([None, rng.randint(1, 12)])
        # Irrelevant documents fill the places that were left empty, and the rest of the corpus comes after them.
        shown = found[:k]
        ranking = [*shown, *range(100, 112), *(set(range(12)) - set(shown))]
        truth, order = np.isin(ranking, wanted), -np.arange(len(ranking))
        chosen = np.arange(len(ranking)) < (k or len(found))
        only_first = np.arange(len(ranking)) == truth.argmax()
        expected = [
            recall_score(truth, chosen),
            precision_score(truth, chosen),
            label_ranking_average_precision_score([only_first], [order]) * (truth.argmax() < len(shown)),
            ndcg_score([truth], [order], k=k or 12),
        ]
        got = scores("retrieval", [*map(str, wanted)], fields={"sources": found}, k=k)
        assert list(got) == [f"retrieval.{name}" for name in ("recall", "precision", "reciprocal_rank", "ndcg")]
        assert [score.value for score in got.values()] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("sources", "target", "options", "recall"),
    [
        ([7.0, "8"], ["7", "8.0"], {}, 1),
        (["007"], ["7"], {}, 0),
        ("[7, 9]", "[7, 8]", {}, 0.5),
        ("['a', 'b']", ["b", "b"], {}, 1),
        ([["a", "b"]], ["b"], {}, 1),
        ("Paris, Texas", ["Paris, Texas"], {}, 1),
        ([{"id": "a", "text": "..."}], ['{"id": "a"}'], {}, 1),
        ([{"metadata": {"source": "a"}}], ["a"], {"key": "metadata.source"}, 1),
        (["a", "a", "b"], ["a", "b"], {"k": 2}, 0.5),
        ([], ["a"], {}, 0),
        *((unreadable, ["a"], {}, None) for unreadable in (None, "", "a, b", '["a", ', [{"title": "a"}], [None])),
        (["a", "b"], ["a; b"], {}, None),
    ],
)
def test_retrieved_ids_as_people_have_them(sources, target, options, recall):
    assert first("retrieval", target, fields={"sources": sources}, **options).value == recall


def test_a_reply_of_fields_alone_is_scored_and_an_absent_field_is_not():
    rows = run("retrieval", {"text": "", "sources": ["b", "a", "a"]}, wanted=["a"]).scores
    assert rows.select("metric", "score").row(0) == ("retrieval.recall", 1) and set(rows["status"]) == {"ok"}
    assert rows.filter(metric="retrieval.precision")["score"][0] == 1 / 3
    assert first("retrieval", "a", text="", fields={"docs": ["a"]}).value is None


def test_the_expected_ids_are_never_taken_for_the_retrieved():
    assert "own column is its target" in run("retrieval", "Hi", wanted=["a"], sources=["a"]).failures[0].reason


def test_each_imported_reply_keeps_its_own_sources():
    Path("in.csv").write_text('model,item,output,target,sources\nm,1,Hi,a,"[""a""]"\nn,1,Hi,a,"[""b""]"\n')
    for source in ("in.csv", None):
        rows = steelyard.rescore(source, scorer="retrieval").scores.filter(metric="retrieval.recall")
        assert dict(rows.select("model", "score").rows()) == {"m": 1, "n": 0}


FIND = '{"name": "find", "arguments": {"id": 7}}'


@pytest.mark.parametrize(
    ("target", "calls", "options", "share"),
    [
        ([FIND], [("find", '{"more": 1, "id": 7.0}')], {}, 1),
        ([FIND], [("find", '{"more": 1, "id": 7}')], {"extra_arguments": False}, 0),
        ([FIND], [("find", '{"id": "7"}'), ("find", '{"id": 7'), ("other", '{"id": 7}')], {}, 0),
        (['{"function": {"name": "find", "arguments": "{\\"id\\": 7}"}}'], [("find", '{"id": 8}')], {}, 0),
        (['{"name": "find", "args": {"id": 7}}'], [("find", '{"id": 8}')], {}, 0),
        (["find", FIND], [("find", '{"id": 7}'), ("find", "")], {}, 1),
        (["find", "find"], [("find", "{}")], {}, 0.5),
        (['["find", "pay"]'], [("pay", "{}"), ("find", "{}")], {"ordered": True}, 0.5),
        (["find"], [], {}, 0),
        (["[]"], [], {}, 1),
        (["[]"], [("find", "{}")], {}, 0),
        ([FIND], [], {"field": "steps", "fields": {"steps": f"[{FIND}]"}}, 1),
        ([FIND], [], {"field": "steps"}, None),
    ],
)
def test_tool_calls(target, calls, options, share):
    assert first("tool_calls", target, calls=calls, **options).value == share


def test_tool_calls_are_matched_as_well_as_any_pairing_could():
    rng = random.Random(1)
    for _ in range(100):
        wanted, made = ([rng.sample("xyz", rng.randint(0, most)) for _ in range(4)] for most in (2, 3))
        target = json.dumps([{"name": "f", "arguments": dict.fromkeys(keys, 1)} for keys in wanted])
        calls = [("f", json.dumps(dict.fromkeys(keys, 1))) for keys in made]
        for ordered, choose in ((False, permutations), (True, combinations)):
            pairings = ((a, b) for n in range(5) for a in combinations(wanted, n) for b in choose(made, n))
            most = max(len(a) for a, b in pairings if all({*x} <= {*y} for x, y in zip(a, b, strict=True)))
            assert first("tool_calls", target, calls=calls, ordered=ordered).value == most / 4


def test_tool_calls_in_a_run_and_from_its_export():
    reply = {"text": None, "tool_calls": [json.loads(FIND)]}
    assert run("tool_calls", "Hi", wanted=[]).scores["score"].to_list() == [1]
    assert run("tool_calls", reply, wanted=[json.loads(FIND), "pay"]).scores.select(
        "score", "status", "reason"
    ).rows() == [(0.5, "ok", "not called: pay")]
    steelyard.export(None, "out.csv")
    assert steelyard.rescore("out.csv", scorer="tool_calls").scores["score"].to_list() == [0.5]


def test_json_fields_is_a_share_under_its_own_name():
    target, reply = '{"a": 1, "b": null, "c": true, "d": {"e": 2}}', 'So: {"a": 1, "c": 1, "d": {"e": 2}, "z": 0}'
    ((name, score),) = scores("json", target, reply, fields=None).items()
    assert (name, score.value) == ("accuracy", 0)
    for fields, share in ((True, 0.5), (["a", "b", "d"], 2 / 3)):
        rows = run({"name": "json", "fields": fields}, reply, wanted=json.loads(target)).scores
        assert rows.select("metric", "score").rows() == [("json_fields", share)]
    with pytest.raises(InputError, match="not an object with the `fields`"):
        run({"name": "json", "fields": ["typo"]}, reply, wanted={"a": 1})


def test_rouge_agrees_with_googles():
    peer = pytest.importorskip("rouge_score.rouge_scorer").RougeScorer(["rouge1", "rouge2", "rougeL"])
    rng, words = random.Random(2), ["The", "cat's", "a_b", "3.50", "sat,", "on\n", "the", "mat!", "-", "x"]
    for _ in range(60):
        text, *targets = ("x " + " ".join(rng.choices(words, k=rng.randint(0, 70))) for _ in range(3))
        for variant, expected in peer.score_multi(targets, text).items():
            assert first("rouge", targets, text, variant=variant).value == pytest.approx(expected.fmeasure)


@pytest.mark.parametrize(
    ("text", "target", "f1"),
    [
        ("Привет, мир", "привет дом", 0.5),
        ("我喜欢猫", "我喜欢狗", 0.75),
        ("किताब", "कुतुब", 0),
        ("cafe\u0301", "Café", 1),
    ],
)
def test_rouge_reads_every_script(text, target, f1):
    assert first("rouge", target, text).value == f1


def test_similar_embeds_off_the_event_loop_and_warns_of_long_texts(monkeypatch):
    threads = []

    def embed(texts, model):
        threads.append(threading.current_thread())
        return np.float32([{"a": [0.6, 0.8], "b": [-1, 0], "c": [0, 1]}[text] for text in texts])

    monkeypatch.setattr(similarity, "embed", embed)
    monkeypatch.setattr(similarity, "is_cut_short", lambda texts, model: "c" in texts)
    monkeypatch.setattr(similarity, "find_spec", bool)
    assert [first("similar", target, "a").value for target in ("a", "b", ["b", "c"])] == [1, -0.6, 0.8]
    assert threading.main_thread() not in threads
    assert "embedding_cut_short" in codes(run("similar", "a", wanted="c"))


@pytest.mark.real_model
def test_similar_with_a_real_encoder():
    target = "Refunds take two weeks."
    same, near, far = (first("similar", target, text) for text in (target, "You are refunded in 14 days.", "A cat."))
    assert same.value == 1 > near.value > far.value + 0.3 and not same.extra
    assert "caveat" in first("similar", target, "word " * 300).extra


@pytest.mark.parametrize(
    ("name", "target", "options", "message"),
    [
        ("retrieval", "a", {"k": 0}, "at least 1"),
        ("retrieval", "[]", {}, "the list is empty"),
        ("tool_calls", (), {}, "To expect no call"),
        ("tool_calls", "find(7)", {}, "neither a tool's name"),
        ("tool_calls", '{"name": "find", "order": 7}', {}, "should go under `arguments`"),
        ("rouge", "a", {"variant": "L"}, "rougeL"),
        ("rouge", "?!", {}, "has none"),
    ],
)
def test_mistakes_are_refused_before_any_call(name, target, options, message):
    with pytest.raises(InputError, match=message):
        scores(name, target, **options)
