"""Prefixes, keys, settings and what a stream may do."""

import json
import random
import re
import sqlite3
from pathlib import Path

import pytest

import steelyard
from steelyard.models.services import SERVICES
from steelyard.records.errors import CallError, Fault, NoReplyError
from steelyard.records.messages import Image, Message, Request, Tool, ToolCall
from support.data import codes, sums
from support.server import completion, error
from support.wires import MODELS, as_stream, ask, events_of, provider, send_in_pieces, whole

KEY = "sk-test-0123456789abcdef"
QUESTION = Request([Message("user", "Hello")])
WIRES = pytest.mark.parametrize("wire", MODELS)


def named(server, wire, **keys):
    return {"m": {**MODELS[wire], "base_url": server.url, **keys}}


@pytest.mark.parametrize(
    ("prefix", "key", "address", "header", "path"),
    [
        ("gemini", "GOOGLE_API_KEY", "GEMINI_BASE_URL/v1beta", "x-goog-api-key", "/v1beta/models/a/b:generateContent"),
        ("azure", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT/", "api-key", "/openai/v1/chat/completions"),
        ("bedrock", "AWS_BEARER_TOKEN_BEDROCK", "AWS_BEDROCK_BASE_URL/v1", "Authorization", "/v1/chat/completions"),
        ("groq", "GROQ_API_KEY", "GROQ_BASE_URL/", "Authorization", "/openai/v1/chat/completions"),
        ("xai", "XAI_API_KEY", "XAI_BASE_URL/v1", "Authorization", "/v1/chat/completions"),
    ],
)
def test_a_service_gets_its_key_and_no_other_address_does(server, monkeypatch, prefix, key, address, header, path):
    variable, _, tail = address.partition("/")
    monkeypatch.setenv(key, KEY)
    monkeypatch.setenv(variable, server.url.removesuffix("v1") + tail)
    server.respond = lambda _: whole(SERVICES[prefix].wire, "1000")
    steelyard.run(sums(1), f"{prefix}/a/b")
    steelyard.run(sums(1), f"{prefix}/a/b", base_url=f"{server.url}/elsewhere")
    assert (server.received[0].path, server.received[0].headers[header][-len(KEY) :]) == (path, KEY)
    assert KEY not in str(server.received[1].headers)


@pytest.mark.parametrize(
    ("model", "fix"),
    [
        ("deepseek/deepseek-chat", "set DEEPSEEK_API_KEY"),
        ("gemini/gemini-3.5-flash", "set GEMINI_API_KEY"),
        ("azure/mine", "set AZURE_OPENAI_ENDPOINT"),
        ("bedrock/m", "set AWS_REGION or AWS_BEDROCK_BASE_URL"),
        ("antropic/claude-haiku-5-5", "mean 'anthropic/claude-haiku-5-5'"),
        ("google/gemini-3.5-flash", "mean 'gemini/gemini-3.5-flash'"),
        ("grok/grok-4.3", "mean 'xai/grok-4.3'"),
        ("gpt-6-luna", "mean 'openai/gpt-6-luna'"),
        ("zzz/a-very-long-name-of-a-model", "Choose from: openai/"),
    ],
)
def test_a_wrong_name_or_a_missing_key_gets_its_fix(model, fix):
    with pytest.raises(steelyard.SteelyardError, match=fix):
        steelyard.run(sums(1), model)


def test_ollama_is_free_and_needs_no_key(server):
    assert steelyard.run(sums(2), "ollama/m", base_url=server.url, budget=0).cost == 0
    provider({"model": "ollama/m"}).check({})


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ({"model": "openai/m", "api": "responses", "settings": {"seed": 1}}, "no seed setting"),
        ({"model": "openai/m", "api": "completions", "settings": {"reasoning_effort": "low"}}, "no reasoning_effort"),
        ({"model": "anthropic/m", "settings": {"reasoning_effort": "none"}}, "no reasoning_effort=none"),
        ({"model": "openai/m", "settings": {"reasoning_effort": "lots"}}, "reasoning_effort"),
        ({"model": "vote/3/python/os.path:basename", "settings": {"reasoning_effort": "low"}}, "reasoning_effort"),
        ({"model": "gemini/m", "settings": {"top_p": 1}, "body": {"generationConfig": {"topP": 0.5}}}, "top_p both"),
        ({"model": "openai/m", "settings": {"json_schema": {}}, "body": {"response_format": {"type": "text"}}}, "both"),
        ({"model": "gemini/m", "api": "chat"}, "only one API"),
        ({"model": "openai/m", "prompt_cache": True}, "Only anthropic/"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused_before_any_call(server, config, complaint):
    with pytest.raises(steelyard.SteelyardError, match=complaint):
        steelyard.run(sums(1), {"m": {**config, "base_url": server.url}})
    assert not server.received


def test_a_bodys_fields_join_ours(server):
    server.respond = lambda got: whole("gemini" if "contents" in got.body else "responses", "1 END 2")
    form = {"type": "json_schema", "json_schema": {"name": "n", "schema": {}}}
    steelyard.run(sums(1), named(server, "gemini", body={"generationConfig": {"topK": 3}}), temperature=0)
    models = named(server, "responses", body={"reasoning_effort": "low", "response_format": form})
    result = steelyard.run(sums(1, settings={"stop": "END"}), models)
    gemini, responses = (got.body for got in server.received)
    assert gemini["generationConfig"] == {"temperature": 0, "topK": 3}
    assert responses["reasoning"] == {"effort": "low"}
    assert responses["text"] == {"format": {"type": "json_schema", "name": "n", "schema": {}}}
    assert ("stop" in responses, result.scores["output"][0]) == (False, "1 ")


def test_the_order_of_a_schemas_fields_is_part_of_the_key(server):
    for order in ("ab", "ba", "ab"):
        schema = {"type": "object", "properties": {name: {"type": "string"} for name in order}}
        steelyard.run(sums(1), named(server, "chat", settings={"json_schema": schema}))
    assert [got.body["response_format"]["json_schema"]["strict"] for got in server.received] == [False, False]


@pytest.mark.parametrize(("text", "warned"), [("3 plus 4 is 7.", True), ('<think>Hm.</think> {"a": 7}', False)])
def test_a_server_that_ignores_the_schema_is_warned_of(server, text, warned):
    server.respond = lambda _: text
    result = steelyard.run(sums(1), named(server, "chat", settings={"json_schema": {"type": "object"}}))
    assert ("schema_ignored" in codes(result)) == warned


@WIRES
def test_a_stream_cut_anywhere_gives_the_whole_reply_or_a_passing_fault(server, wire):
    body, rng = whole(wire, "Grüße, 世界 🙂\u2028 data: 7\n\nend"), random.Random(0)
    data, config = as_stream(events_of(wire, body), "\r\n", [": hello", ""]), named(server, wire)["m"]
    server.respond = lambda _: body
    expected = ask(config, QUESTION)
    server.respond = lambda got: send_in_pieces(got, data, range(1, len(data), 3), 0)
    streamed = ask(config, QUESTION)
    assert (streamed.text, streamed.usage, streamed.finish) == (expected.text, expected.usage, "stop")
    finish = re.search(rb'"stop"|end_turn|STOP|response.completed', data).start()
    for size in rng.sample(range(finish), 15):
        server.respond = lambda got, size=size: send_in_pieces(got, data[:size])
        with pytest.raises(CallError) as raised:
            ask(config, QUESTION)
        assert raised.value.fault is Fault.TRANSIENT


@pytest.mark.parametrize(
    ("wire", "event", "fault"),
    [
        ("chat", {"error": {"code": 429, "message": "slow down"}}, Fault.RATE_LIMIT),
        ("messages", {"type": "error", "error": {"type": "overloaded_error", "message": "busy"}}, Fault.TRANSIENT),
        ("responses", {"type": "error", "code": "context_length_exceeded", "message": "no"}, Fault.ITEM),
        ("gemini", {"error": {"code": 403, "message": "no"}}, Fault.SETUP),
    ],
)
def test_an_error_in_a_stream_is_classified(server, wire, event, fault):
    data = as_stream([*events_of(wire, whole(wire, "some words"))[:2], event])
    server.respond = lambda got: send_in_pieces(got, data)
    with pytest.raises(CallError) as raised:
        ask(named(server, wire)["m"], QUESTION)
    assert raised.value.fault is fault and isinstance(raised.value, NoReplyError)


@WIRES
def test_a_stream_records_its_first_token_shares_the_cache_and_hides_a_split_key(server, wire, monkeypatch):
    monkeypatch.setenv("THE_KEY", KEY)
    events = events_of(wire, whole(wire, f"{KEY} 1000"))
    last = len(as_stream(events[:-1]))
    server.respond = lambda got: send_in_pieces(got, as_stream(events), [last], 0.2)
    row = steelyard.run(sums(1), named(server, wire, stream=True, key_env="THE_KEY")).scores.row(0, named=True)
    assert 0 < row["time_to_first_token"] < row["latency"] - 0.19
    assert row["output"] == "[secret] 1000"
    assert steelyard.run(sums(1), named(server, wire, stream=False)).cached == 1


def test_calls_in_a_stream_are_joined_by_index_or_id(server):
    def piece(index, arguments, name=None):
        call = {"index": index, "id": name, "function": {"name": name, "arguments": arguments}}
        return {"choices": [{"delta": {"tool_calls": [call]}}]}

    events = [piece(0, "{", "a"), piece(1, "[", "b"), piece(0, "}"), piece(1, "]"), piece(0, "1", "c")]
    server.respond = lambda got: send_in_pieces(got, as_stream([*events, {"choices": [{"finish_reason": "stop"}]}]))
    calls = ask(named(server, "chat")["m"], QUESTION).tool_calls
    assert [(call.name, call.arguments) for call in calls] == [("a", "{}"), ("b", "[]"), ("c", "1")]


def test_a_model_that_refuses_chat_moves_to_responses(server):
    refusal = "Function tools are not supported for m in /v1/chat/completions. Use /v1/responses."
    server.respond = lambda got: whole("responses", "1000") if "input" in got.body else error(400, refusal)
    result = steelyard.run(sums(5), "openai/m", base_url=server.url, concurrency=1, retries=0)
    assert [got.path for got in server.received] == ["/v1/chat/completions"] + ["/v1/responses"] * 5
    assert (result.failed, "api_changed" in codes(result)) == (0, True)
    assert steelyard.run(sums(5), named(server, "chat", api="chat"), fresh=True).failed == 5


def test_claudes_cap_is_high_and_comes_down_when_told(server):
    too_many = "max_tokens: 32000 > 8192, which is the maximum allowed"
    server.respond = lambda got: error(400, too_many) if got.body["max_tokens"] > 8192 else whole("messages", "1")
    assert steelyard.run(sums(3), named(server, "messages"), concurrency=1).failed == 0
    assert [got.body["max_tokens"] for got in server.received] == [32_000, 8192, 8192, 8192]
    with pytest.raises(steelyard.SteelyardError, match="32000 > 8192"):
        steelyard.run(sums(3), named(server, "messages"), max_tokens=32_000)


def test_replies_cut_by_the_former_cap_are_asked_for_again_once(server):
    server.respond = lambda got: whole("messages", "1") | {"stop_reason": "max_tokens" if got.number else "end_turn"}
    steelyard.run(sums(2), named(server, "messages"))
    with sqlite3.connect(".steelyard/store.db") as db:
        db.execute("UPDATE calls SET reply = json_remove(reply, '$.opaque')")  # as 0.1.0 stored it
    db.close()
    assert [steelyard.run(sums(2), named(server, "messages")).calls for _ in range(2)] == [1, 0]


def test_prompt_caching_is_asked_for_and_its_saving_shown(server):
    counts = {"input_tokens": 0, "output_tokens": 0}
    kinds = ("cache_creation_input_tokens", "cache_read_input_tokens")
    server.respond = lambda got: whole("messages", "1") | {"usage": counts | {kinds[got.number > 0]: 1000}}
    result = steelyard.run(sums(11), named(server, "messages", prompt_cache=True), price=(100, 0), system="Add.")
    assert server.received[0].body["cache_control"] == server.received[0].body["system"][0]["cache_control"]
    assert (result.cost, result.cache_saving) == pytest.approx((0.125 + 10 * 0.01, 1.1 - 0.225))
    assert "prompt caching saved $0.8" in str(result)
    tools = Request(QUESTION.messages, tools=[Tool("t", "", {})])
    for wanted, request in ((None, QUESTION), (False, tools), (None, tools)):
        assert ("cache_control" in provider({"model": "anthropic/m", "prompt_cache": wanted}).payload(request)) == (
            wanted is None and request is tools
        )


@WIRES
def test_another_models_turn_and_a_tools_image_are_passed_on(wire):
    state = {"wire": wire, "owner": "another", **dict.fromkeys(("items", "parts", "content"), ("SEALED",))}
    asked = Message(
        "assistant", "", tool_calls=(ToolCall("c1", "look", "{}"), ToolCall("c2", "look", "{}")), opaque=state
    )
    results = [
        Message("tool", "seen", tool_call_id="c1", images=(Image("PIXELS"),)),
        Message("tool", "x", tool_call_id="c2"),
    ]
    body = provider(MODELS[wire]).payload(Request([*QUESTION.messages, asked, *results]))
    assert "PIXELS" in json.dumps(body) and "SEALED" not in json.dumps(body)
    if wire == "chat":
        assert [turn["role"] for turn in body["messages"]] == ["user", "assistant", "tool", "tool", "user"]


@pytest.mark.parametrize(
    ("wire", "reply"),
    [
        ("chat", lambda: error(400, "bad call", code="tool_use_failed")),
        (
            "gemini",
            lambda: {
                "candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}],
                "usageMetadata": {"promptTokenCount": 5},
            },
        ),
    ],
)
def test_a_bad_tool_call_is_stored_and_scores_zero(server, wire, reply):
    server.respond = lambda _: reply()
    task = {"data": [{"q": n} for n in range(30)], "prompt": "{{ q }}", "scorer": lambda episode: 1}
    for calls in (30, 0):
        result = steelyard.run(task, named(server, wire), budget=1, price=(1, 1))
        assert (result.calls, result.failed, result.models[0].mean) == (calls, 0, 0)
        assert set(result.scores["status"]) == {"unparsed"}


def echo(prompt, start_token=""):
    tokens = [*filter(None, [start_token]), *re.findall(r" ?\S+|\s", prompt), " new"]
    offsets = [len("".join(tokens[:place])) for place in range(len(tokens))]
    values = [None, *(-1 if token == " blue" else -3 for token in tokens[1:])]
    choice = {"text": prompt + " new", "logprobs": {"tokens": tokens, "text_offset": offsets, "token_logprobs": values}}
    return {"choices": [choice], "usage": {"prompt_tokens": len(tokens) - 1, "completion_tokens": 1}}


@pytest.mark.parametrize("start_token", ["", "<|begin_of_text|>"])
@pytest.mark.parametrize("context", ["The sky is", "The sky is "])
def test_likelihoods_are_summed_over_the_continuation_alone(server, context, start_token):
    server.respond = lambda got: echo(got.body["prompt"], start_token)
    config = named(server, "chat", api="completions", stream=True)["m"]
    reply = ask(config, Request([Message("user", context)], continuations=["blue", "deep blue", "new"]))
    assert reply.loglikelihoods == [-1, -4, -3]
    assert server.received[0].body == {
        "model": "m",
        "prompt": "The sky is blue",
        "echo": True,
        "logprobs": 1,
        "max_tokens": 1,
    }


def test_a_server_that_does_not_echo_stops_the_likelihood_solver(server):
    logprobs = {"tokens": [" x"], "text_offset": [0], "token_logprobs": [-1]}
    server.respond = lambda _: {"choices": [{"text": " x", "logprobs": logprobs}]}
    task = {
        "data": [{"q": "Sky?", "red": "red", "blue": "blue"}],
        "prompt": "{{ q }}",
        "choices": ["red", "blue"],
        "target": "B",
        "solver": "likelihood",
    }
    with pytest.raises(steelyard.SteelyardError, match="did not echo"):
        steelyard.run(task, named(server, "chat", api="completions"))


def test_litellm_calls_once_and_keeps_the_usual_key_at_home(server, monkeypatch):
    pytest.importorskip("litellm")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.respond = lambda got: completion(got.total) if got.number else error(500, f"broken {KEY}")
    result = steelyard.run(sums(4), "litellm/openai/gpt-4.1", base_url=server.url, retries=1, temperature=0)
    assert (result.models[0].mean, result.failed, len(server.received)) == (1, 1, 5)
    assert result.cost == pytest.approx(3 * (10 * 2 + 5 * 8) / 1e6)
    assert KEY not in str(server.received) + str(result) + str(Path(".steelyard/store.db").read_bytes())


def test_a_key_nested_in_litellms_body_is_sent_and_not_kept(server):
    pytest.importorskip("litellm")
    server.respond = lambda got: f"1000 {got.request.headers['X-Auth'].split()[1]}"
    config = {"model": "litellm/openai/m", "base_url": server.url, "body": {"extra_headers": {"X-Auth": f"Key {KEY}"}}}
    steelyard.run(sums(1), {"m": config})
    assert server.received[0].request.headers["X-Auth"] == f"Key {KEY}"
    assert KEY.encode() not in b"".join(path.read_bytes() for path in Path(".steelyard").iterdir())
