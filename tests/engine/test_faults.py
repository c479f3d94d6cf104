import asyncio
import socket

import pytest
from aiohttp import web

import steelyard
from support.data import codes, sums
from support.server import DROP, completion, error

PASSING = {
    "rate limit": lambda: error(429),
    "server error": lambda: error(500),
    "overloaded": lambda: error(529),
    "dropped": lambda: DROP,
    "broken JSON": lambda: web.Response(text='{"choices": [{"mess'),
    "no choices": lambda: {"choices": []},
    "error in a 200": lambda: {"error": {"code": 502, "message": "upstream"}},
    "HTML": lambda: web.Response(status=502, text="<html>Bad gateway</html>"),
}
LASTING = PASSING | {
    "bad request": lambda: error(400),
    "too long": lambda: error(400, code="context_length_exceeded"),
    "flagged": lambda: error(403, "Input was flagged by moderation"),
}


def run(server, task, **options):
    return steelyard.run(task, ["openai/m"], base_url=server.url, **options)


@pytest.mark.parametrize("fault", PASSING)
def test_a_passing_fault_is_retried(server, fault):
    server.respond = lambda got: PASSING[fault]() if got.number % 5 == 0 and got.attempt == 1 else got.total
    result = run(server, sums())
    assert (result.models[0].mean, result.models[0].n, result.retries, result.exit_status) == (1, 20, 4, 0)


@pytest.mark.parametrize("fault", LASTING)
def test_a_lasting_fault_is_missing_and_only_it_is_tried_again(server, cli, fault):
    server.respond = lambda got: LASTING[fault]() if got.number in (3, 7) else got.total
    command = ("run", sums(), "-m", "openai/m", "--base-url", server.url, "--json")
    first = cli(*command)
    row = first.json["models"][0]
    assert (first.status, row["mean"], row["n"], row["missing"], first.json["failed"]) == (3, 1, 18, 2, 2)
    assert {failure["item"] for failure in first.json["failures"] if failure["reason"]} == {"q3", "q7"}
    server.respond, server.received = lambda got: got.total, []
    second = cli(*command)
    assert (second.status, sorted(got.number for got in server.received), second.json["cached"]) == (0, [3, 7], 18)


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (completion(None), "unparsed"),
        (completion(None, "length", reasoning="It is 1003, so"), "truncated"),
        (completion(None, refusal="I can't help."), "refused"),
        (completion("\ud83d"), "unparsed"),
    ],
)
def test_a_reply_with_no_answer_scores_zero_and_is_not_retried(server, reply, status):
    server.respond = lambda got: reply if got.number == 3 else got.total
    for _ in range(2):
        result = run(server, sums(10))
    row = result.models[0]
    assert (row.mean, row.missing, getattr(row, status), len(server.received), result.exit_status) == (0.9, 0, 1, 10, 0)
    assert status in str(result)


def test_mostly_empty_replies_are_warned_of_first(server):
    server.respond = lambda got: ""
    assert str(run(server, sums())).startswith("warning: Many replies")


def test_retry_after_holds_the_whole_endpoint_and_concurrency_shrinks(server):
    server.delay = 0.01
    server.respond = lambda got: error(429, headers={"Retry-After": "0.4"}) if got in server.received[:4] else got.total
    assert run(server, sums(), concurrency=4).models[0].n == 20
    assert server.received[4].time - server.received[0].time >= 0.4


def test_a_server_that_takes_few_calls_at_once_gets_them_all_in_the_end(server):
    server.delay = 0.005
    server.respond = lambda got: error(429) if server.active > 3 else got.total
    result = run(server, sums(200), concurrency=32)
    assert (result.failed, result.models[0].n) == (0, 200)
    assert result.retries < 200


@pytest.mark.parametrize("hint", ["-5", "nan", "soon", "Thu, 01 Jan 1970 00:00:00 GMT"])
def test_a_useless_hint_falls_back_on_backoff(server, hint):
    server.respond = lambda got: error(429, headers={"Retry-After": hint}) if got.attempt == 1 else got.total
    assert run(server, sums(3)).exit_status == 0


@pytest.mark.parametrize(
    ("reply", "status", "most"),
    [
        (lambda: error(401, "Incorrect API key"), 2, 4),
        (lambda: error(404, "The model `m` does not exist"), 2, 4),
        (lambda: error(400, "Unsupported value: 'temperature'", code="unsupported_value"), 2, 4),
        (lambda: error(429, "Out of credit", code="insufficient_quota"), 3, 4),
        (lambda: error(429, headers={"Retry-After": "86400"}), 3, 4),
        (lambda: error(429), 3, 40),
        (lambda: error(400), 3, 20),
        (lambda: error(500), 3, 100),
    ],
)
def test_a_hopeless_model_is_stopped_quickly(server, cli, reply, status, most):
    server.respond = lambda got: reply()
    outcome = cli("run", sums(500), "-m", "openai/m", "--base-url", server.url, "--concurrency", 4)
    assert (outcome.status, "HTTP" in outcome.err) == (status, True)
    assert len(server.received) <= most


def test_one_dead_model_does_not_stop_the_others(server):
    server.respond = lambda got: error(404) if got.body["model"] == "gone" else got.total
    result = steelyard.run(sums(), ["openai/gone", "openai/m"], base_url=server.url)
    assert [(row.model, row.mean) for row in result.models] == [("openai/m", 1), ("openai/gone", None)]
    assert (result.exit_status, codes(result)[0]) == (3, "model_stopped")


def test_a_server_that_never_replies_times_out(server):
    server.respond = lambda got: asyncio.sleep(60) if got.number == 0 else got.total
    (failure,) = run(server, sums(3), timeout=1, retries=0).failures
    assert "no reply within 1 s" in failure.reason


def test_a_closed_port_is_reported():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = steelyard.run(sums(500), ["openai/m"], base_url=f"http://127.0.0.1:{unused.getsockname()[1]}/v1")
    assert "cannot connect" in result.warnings[0].message
    assert result.calls <= 32


def test_a_stop_string_does_not_end_the_reasoning(server):
    def respond(got):
        text = f"<think>Hmm.\n\nAdd.</think>\n\n{got.total}\n\nAnswer: 0"
        return text.partition("\n\n")[0] if "stop" in got.body else text

    server.respond = respond
    assert run(server, sums(5, settings={"stop": "\n\n"})).models[0].mean == 1


def test_quiet_misbehaviour_of_a_server_is_warned_of(server):
    server.respond = lambda got: completion(got.total, usage=(100, 1)) | {"system_fingerprint": f"v{got.number % 2}"}
    task = sums(12, system="word " * 1000, settings={"logprobs": 2, "temperature": 1})
    assert set(codes(run(server, task, samples=2))) == {
        "version_changed",
        "no_logprobs",
        "prompt_shortened",
        "identical_samples",
    }


@pytest.mark.parametrize("bad", [lambda: 1 / 0, lambda: float("nan"), lambda: -1, lambda: None, lambda: "1"])
def test_a_failing_scorer_gives_an_absent_score_and_keeps_the_reply(server, bad):
    @steelyard.scorer(bounds=(0, 1))
    def fragile(episode):
        return bad() if episode.item.id == "a" else 1

    task = {"data": [{"id": "a"}, {"id": "b"}], "id": "id", "prompt": "1 + 1 {{ id }}", "scorer": fragile}
    result = run(server, task)
    assert (result.models[0].mean, result.models[0].missing, result.exit_status) == (1, 1, 3)
    assert run(server, task).calls == 0
