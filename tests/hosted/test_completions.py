"""Raw text and likelihoods over the completions API, and stop strings on every wire."""

import math
import re

import pytest

import steelyard
from steelyard.records.errors import CallError, Fault
from steelyard.records.messages import Message, Request
from support.data import codes, sums
from support.wires import MODELS, ask, whole


def echo(got, pattern=r" ?[\w:]+\n?|\s|\S", start=()):
    """Each token's log-probability is minus its length. The likeliest token always has -4."""
    tokens = [*start, *re.findall(pattern, got.body["prompt"]), " new"]
    values = [None, *(-len(token) for token in tokens[1:])]
    logprobs = {
        "tokens": tokens,
        "text_offset": [len("".join(tokens[:place])) for place in range(len(tokens))],
        "token_logprobs": values,
        "top_logprobs": [value and {token: value, " sky": -4} for token, value in zip(tokens, values, strict=True)],
    }
    return {"choices": [{"text": "".join(tokens), "logprobs": logprobs}]}


def score(server, context, *continuations):
    messages = [] if context is None else [Message("user", context)]
    config = {"model": "openai/m", "api": "completions", "base_url": server.url}
    return ask(config, Request(messages, continuations=continuations, raw=True))


def test_the_prefix_is_openai_with_that_api(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.respond = lambda _: {"choices": [{"text": "1000"}]}
    assert steelyard.run(sums(3), "completions/m").calls == 3
    assert server.received[0].request.path.endswith("/v1/completions")
    assert steelyard.run("task.yaml", {"long": {"model": "openai/m", "api": "completions"}}).cached == 3
    with pytest.raises(steelyard.SteelyardError, match="only one API"):
        steelyard.run("task.yaml", {"m": {"model": "completions/m", "api": "chat"}})


@pytest.mark.parametrize("start", [(), ("<s>",), ("",)])
def test_raw_text_is_sent_as_it_is_and_scored_from_its_last_word_on(server, start):
    server.respond = lambda got: echo(got, start=start)
    reply = score(server, "It is", " red", " red today", ".")
    assert (reply.loglikelihoods, reply.greedy) == ([-4, -10, -1], [True, False, True])
    assert score(server, "It is ", "red").loglikelihoods == [-4]
    assert score(server, "It is.\n", "red").loglikelihoods == [-4]
    assert score(server, "It is:\n", "red").loglikelihoods == [-3]
    assert [got.body["prompt"] for got in server.received[2:4]] == ["It is.", "It is red"]


@pytest.mark.parametrize(("context", "problem"), [("It is re", "spans"), ("", "no log-probability")])
def test_what_cannot_be_scored_apart_fails_its_item(server, context, problem):
    server.respond = echo
    with pytest.raises(CallError, match=problem) as caught:
        score(server, context, "d today")
    assert caught.value.fault is Fault.ITEM


@pytest.mark.parametrize("change", [dict.clear, lambda found: found.update(token_logprobs=[None, 0, 0, 0])])
def test_no_log_probabilities_is_an_error(server, change):
    server.respond = lambda got: (body := echo(got), change(body["choices"][0]["logprobs"]))[0]
    with pytest.raises(CallError, match="did not echo"):
        score(server, "It is", " red")


@pytest.mark.parametrize(("start", "total"), [((), -7), (("<s>",), -9), (("",), -9)])
def test_a_whole_text_warns_of_its_first_token_even_from_the_store(server, start, total):
    server.respond = lambda got: echo(got, start=start)

    task = {"data": [{"q": "It is red"}], "target": "{{ q }}", "solver": "likelihood", "scorer": "word_perplexity"}
    runs = [steelyard.run(task, "completions/m", base_url=server.url) for _ in range(2)]
    for result in (*runs, steelyard.rank(None)):
        assert result.models[0].mean == pytest.approx(math.exp(-total / 3))
        assert ("first_token_unscored" in codes(result)) == (not start)
    assert len(server.received) == 1


@pytest.mark.parametrize("verbatim", [False, True])
@pytest.mark.parametrize("wire", ["chat", "messages", "gemini", "responses", "completions"])
def test_stop_strings_beyond_four_are_applied_here(server, wire, verbatim):
    text, config = " one, two. three", MODELS.get(wire, {"model": "openai/m", "api": "completions"})
    server.respond = lambda _: {"choices": [{"text": text}]} if wire == "completions" else whole(wire, text)
    request = Request([Message("user", "Count")], {"stop": ["\n", "@1", "@2", "@3", "@4", "."]}, verbatim=verbatim)
    request.raw = verbatim and wire == "completions"
    assert ask(config | {"base_url": server.url}, request).text == " one, two"
    sent = str(server.received[0].body)
    assert sent.count("@") == {"responses": 0, "messages": 3 + verbatim}.get(wire, 3)  # Anthropic takes no blank one
