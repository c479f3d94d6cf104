import asyncio
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from aiohttp import web

import steelyard
from support.batch_server import BatchServer
from support.data import STEELYARD, codes, sums
from support.server import completion, error
from support.wires import whole

BOTH = pytest.mark.parametrize("model", ["openai/m", "anthropic/m"])
BAD_REQUEST = {"type": "invalid_request_error"}


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr("steelyard.hosted.batches.sending.FIRST_POLL", 0.002)
    server = BatchServer()
    yield server
    server.close()


def run(server, model, count=40, task=None, **options):
    return steelyard.run(task or sums(count), model, base_url=server.url, **{"batch": True, "price": (2, 4), **options})


def sent_once(server):
    return set(Counter(str(got.body) for got in server.calls).values()) == {1}


def drop(request):
    request.transport.abort()
    return web.Response()


@BOTH
def test_every_call_goes_in_one_batch_at_half_price_under_the_usual_keys(server, model):
    estimates = [run(server, model, dry_run=True, batch=batch).cost for batch in (True, False)]
    assert estimates[0] == pytest.approx(estimates[1] / 2)
    result = run(server, model, concurrency=2)
    assert (len(server.batches), result.calls, result.models[0].mean, server.received) == (1, 40, 1, [])
    assert result.cost == pytest.approx(40 * (10 * 2 + 5 * 4) / 1e6 / 2)
    assert result.scores["latency"].null_count() == 40
    assert run(server, model, batch=False).cached == 40
    assert not list(Path(".steelyard/batches").iterdir())


@BOTH
def test_failed_and_expired_calls_are_missing_and_only_they_are_sent_again(server, model):
    answer = server.answer
    faults = {0: None, 1: (400, {**BAD_REQUEST, "message": "prompt is too long"}), 2: (500, {"message": "oops"})}
    server.answer = lambda got: faults[got.number] if got.number in faults else answer(got)
    first = run(server, model)
    assert (first.failed, first.exit_status, first.models[0].mean) == (3, 3, 1)
    server.answer = answer
    assert (run(server, model).failed, sorted(got.number for got in server.calls[40:])) == (0, [0, 1, 2])


@BOTH
@pytest.mark.parametrize("fault", [drop, lambda _: error(500)], ids=["dropped", "500"])
@pytest.mark.parametrize("arrives", [True, False])
def test_an_unanswered_post_is_looked_for_before_it_is_repeated(server, model, fault, arrives):
    def once(request):
        if server.posts == 1:
            for size in (7, 8, 9):  # other people's, which push ours to a later page
                server.add_batch(size, request.path)
            return fault(request)
        return None

    setattr(server, "after_post" if arrives else "on_post", once)
    assert (run(server, model).failed, server.posts, len(server.asked_about)) == (0, 1 if arrives else 2, 1)
    assert sent_once(server)


def test_another_batch_of_the_same_size_is_not_mistaken_for_ours(server):
    def once(request):
        if server.posts == 1:
            server.results[server.add_batch(40)["id"]] = [{"custom_id": "theirs", "result": {"type": "expired"}}]
            return drop(request)
        return None

    server.on_post = once
    assert (run(server, "anthropic/m").failed, len(server.calls)) == (0, 40)


@BOTH
@pytest.mark.parametrize("moment", ["during the post", "while waiting", "Ctrl-C"])
def test_a_killed_run_is_collected_and_nothing_is_sent_twice(server, model, moment):
    server.ends = False
    command = [*STEELYARD, "run", sums(30), "-m", model, "--base-url", server.url, "--batch"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        if moment == "during the post":
            server.after_post = lambda _: (process.kill(), process.wait(), None)[-1]
        else:
            assert "Sent 30 calls" in process.stderr.readline()
            process.send_signal(signal.SIGINT if moment == "Ctrl-C" else signal.SIGKILL)
        process.wait(60)
    server.ends, server.after_post = True, lambda _: None
    assert run(server, model, 30, limit=10).calls == 10
    result = run(server, model, 40)
    assert (result.calls, result.cached, result.models[0].mean, len(server.calls)) == (30, 10, 1, 40)
    assert sent_once(server)


def test_a_batch_that_cannot_be_reached_is_kept_and_a_plain_run_is_warned(server):
    def vanish(_):
        server.kept, server.batches[-1] = server.batches[-1], {"id": "other"}

    server.after_post = vanish
    assert "Run again to collect" in run(server, "openai/m").failures[0].reason
    assert "batch_uncollected" in codes(run(server, "openai/m", batch=False, limit=1))
    server.batches[-1] = server.kept
    assert (run(server, "openai/m").failed, server.posts) == (0, 1)


@BOTH
def test_a_budget_takes_only_the_calls_whose_worst_case_fits(server, model):
    wire = "chat" if "openai" in model else "messages"
    server.answer = lambda got: whole(wire, got.total, (10, 10 if got.number % 3 else 100))
    with pytest.raises(steelyard.SteelyardError, match="--max-tokens"):
        run(server, model, budget=1)
    result = run(server, model, 100, budget=1, max_tokens=100, price=(0, 2000))
    bill = sum(0.01 if got.number % 3 else 0.1 for got in server.calls)
    assert server.batches[0]["request_counts"]["processing"] == 10
    assert 0.9 < bill == pytest.approx(result.cost) and bill <= 1
    assert codes(result)[0] == "budget_exhausted"


def test_each_turn_is_a_further_batch(server):
    async def twice(episode):
        await episode.ask()
        await episode.ask("Are you sure that it is 1 + 1?")

    task = {"data": [{"q": f"What is {n} + 1?"} for n in range(50)], "prompt": "{{ q }}", "target": "2"}
    result = run(server, "vote/3/openai/m", task=task | {"solver": twice, "scorer": "number"}, concurrency=4)
    assert [batch["request_counts"]["processing"] for batch in server.batches] == [150, 150]
    assert result.models[0].mean == 1


def test_other_models_run_as_usual_with_a_warning(server):
    result = run(server, ["groq/m", "openai/m"], 20)
    assert (len(server.received), len(server.calls)) == (20, 20)
    assert "not_batched" in codes(result)


def test_a_batch_is_split_at_the_services_limits(server, monkeypatch):
    monkeypatch.setattr("steelyard.hosted.batches.apis.OpenAIBatches.most_calls", 16)
    assert run(server, "openai/m").failed == 0
    assert [batch["request_counts"]["processing"] for batch in server.batches] == [16, 16, 8]


def test_a_batch_moves_to_responses_when_told_to(server):
    refusal = (400, {**BAD_REQUEST, "message": "This model is only supported in v1/responses."})
    server.answer = lambda got: whole("responses", "1000") if got.path == "/v1/responses" else refusal
    result = run(server, "openai/m", 5)
    assert (result.failed, result.calls, len(server.batches)) == (0, 5, 2)


def test_a_refused_post_leaves_nothing_behind(server):
    server.on_post = lambda _: error(401, "bad key")
    with pytest.raises(steelyard.SteelyardError, match="not accepted: HTTP 401"):
        run(server, "anthropic/m")
    assert (server.posts, list(Path(".steelyard/batches").iterdir())) == (1, [])


@BOTH
def test_a_batch_that_is_listed_late_is_not_posted_again(server, model, monkeypatch):
    monkeypatch.setattr("steelyard.hosted.batches.sending.FIRST_POLL", 0.1)

    def hide(_):
        asyncio.get_running_loop().call_later(0.8, server.batches.append, server.batches.pop())
        return error(502)

    server.after_post = hide
    assert (run(server, model).failed, server.posts) == (0, 1)


def test_the_same_fresh_command_collects_its_batch_and_the_next_draws_anew(server):
    run(server, "openai/m", 5)
    server.after_post = lambda _: setattr(server, "hidden", server.batches.pop())
    assert run(server, "openai/m", 5, fresh=True).failed == 5
    server.batches.append(server.hidden)
    server.after_post = lambda _: None
    assert ("fresh_resumed" in codes(run(server, "openai/m", 5, fresh=True)), server.posts) == (True, 2)
    assert (run(server, "openai/m", 5, fresh=True).calls, server.posts) == (5, 3)


def tool_task(server, **limits):
    def look() -> str:
        """Look."""
        return "1 + 1"

    call = {"id": "c", "function": {"name": "look", "arguments": "{}"}}
    first, last = completion("", "tool_calls", (0, 100), tool_calls=[call]), completion("2", usage=(0, 100))
    server.answer = lambda got: last if got.body["messages"][-1]["role"] == "tool" else first
    solver = {"name": "tools", "tools": [look], **limits}
    return {
        "data": [{"q": n} for n in range(100)],
        "prompt": "{{ q }}",
        "target": "2",
        "scorer": "number",
        "solver": solver,
    }


def test_a_budget_goes_on_finishing_episodes(server):
    result = run(server, "openai/m", task=tool_task(server), budget=4, max_tokens=100, price=(0, 2000))
    assert result.scores["score"].count() >= 19 and result.cost <= 4 + 1e-9


def test_a_time_limit_is_refused_for_replies_that_are_not_timed(server):
    with pytest.raises(steelyard.SteelyardError, match="max_seconds cannot be kept"):
        run(server, "openai/m", task=tool_task(server, max_seconds=1))


def test_a_budget_that_was_broken_is_reported(server):
    server.answer = lambda got: completion(got.total, usage=(50_000, 1))
    assert "budget_exceeded" in codes(run(server, "openai/m", budget=0.1, max_tokens=10))


def test_an_agent_function_may_wait_for_a_batch_beyond_its_timeout(server, monkeypatch):
    monkeypatch.setattr("steelyard.hosted.batches.sending.FIRST_POLL", 1.2)
    Path("mine.py").write_text("def agent(run):\n    return run.ask('openai/m', run.prompt).text\n")
    result = run(server, "agent/mine:agent", 20, timeout=0.5)
    assert (result.models[0].mean, result.failed, len(server.batches), server.received) == (1, 0, 1, [])


def test_a_time_limit_still_takes_an_agent_that_calls_no_model(server):
    Path("mine.py").write_text("def agent(run):\n    return '2'\n")
    assert run(server, "agent/mine:agent", task=tool_task(server, max_seconds=5), batch=False).models[0].mean == 1


def test_a_record_that_outlived_its_collection_does_not_hold_fresh_back(server, monkeypatch):
    with monkeypatch.context() as killed:
        killed.setattr("steelyard.hosted.batches.ledger.Ledger.strike", lambda *_: None)
        run(server, "openai/m", 5, fresh=True)
    assert run(server, "openai/m", 5, fresh=True).calls == 5
