"""--budget against what a server bills, and endings and counts that would give a wrong number."""

import asyncio
import random

import pytest

import steelyard
from support.data import codes, sums, write_task
from support.server import DROP, completion, error

PER_TOKEN = 1e-4
PRICE = (100, 100)


def with_usage(got, **usage):
    body = completion(got.total)
    return body | {"usage": body["usage"] | usage}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("max_tokens", [None, 500])
def test_hidden_reasoning_passes_the_budget_by_one_call_at_most(server, seed, max_tokens):
    rng, bills = random.Random(seed), []

    def respond(got):
        total = 15 + (rng.choice([0, 495]) if bills else 0)  # the first call is cheap
        bills.append(total * PER_TOKEN)
        return with_usage(got, total_tokens=total)

    server.respond, server.delay = respond, 0.005
    result = steelyard.run(sums(200), "openai/m", base_url=server.url, budget=0.3, price=PRICE, max_tokens=max_tokens)
    assert 0.3 - max(bills) <= sum(bills) <= 0.3 + max(bills)
    assert result.cost == pytest.approx(sum(bills))


def test_an_ample_budget_does_not_slow_the_calls(server):
    server.delay = 0.05
    steelyard.run(sums(60), "openai/m", base_url=server.url, budget=1, price=(1, 5))
    assert server.most_active == 16


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({"cost": 0.02}, 0.02),
        ({"cost": {"total_cost": 0.02}}, 0.02),
        ({"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.019}}, 0.02),
        ({"cost_in_usd_ticks": 2 * 10**8}, 0.02),
        ({"cost_in_usd_ticks": 0}, 15 * PER_TOKEN),
    ],
)
def test_a_stated_cost_replaces_the_estimate(server, usage, cost):
    server.respond = lambda got: with_usage(got, **usage)
    result = steelyard.run(sums(20), "openai/m", base_url=server.url, budget=0.1, price=PRICE)
    assert (result.cost, result.calls) == pytest.approx((cost * result.calls, min(20, round(0.1 / cost))))


def test_a_service_that_states_its_costs_needs_no_price(server):
    server.respond = lambda got: with_usage(got, cost=0.02)
    assert steelyard.run(sums(20), "openrouter/a/b", base_url=server.url, budget=0.1).calls == 5


@pytest.mark.parametrize("answered", [0, 3])
@pytest.mark.parametrize("fault", ["timeout", "drop"])
def test_attempts_that_break_off_count_against_the_budget(server, fault, answered):
    async def respond(got):
        if len(server.received) <= answered:
            return completion(got.total, usage=(4, 100))
        await asyncio.sleep(5 if fault == "timeout" else 0)
        return DROP

    server.respond, each = respond, 104 * PER_TOKEN
    options = {"budget": 0.1, "price": PRICE, "max_tokens": 100, "timeout": 0.2}
    result = steelyard.run(sums(40), "openai/m", base_url=server.url, **options)
    assert len(server.received) * each <= 0.1 + each
    assert {"cost_uncertain", "budget_exhausted"} <= set(codes(result))
    assert fault == "drop" or max(got.attempt for got in server.received) <= 2


def test_an_http_error_is_free(server):
    server.respond = lambda got: error(500) if got.attempt < 3 else got.total
    result = steelyard.run(sums(10), "openai/m", base_url=server.url, budget=0.02, price=PRICE)
    assert (result.exit_status, "cost_uncertain" in codes(result)) == (0, False)


@pytest.mark.parametrize(
    ("finish", "status"),
    [
        ("network_error", "failed"),
        ("model_length", "truncated"),
        ("sensitive", "refused"),
        ("eos", "ok"),
        ("odd", "ok"),
    ],
)
def test_a_finish_reason_is_read_or_warned_of(server, finish, status):
    server.respond = lambda got: completion(got.total, finish) if got.number else got.total
    for _ in range(2):
        result = steelyard.run(sums(2), "openai/m", base_url=server.url, retries=0)
        assert result.scores.sort("item")["status"][1] == status
        assert ("unknown_finish" in codes(result)) == (finish == "odd")


@pytest.mark.parametrize(("tokens", "warned"), [(4096, True), (7411, False)])
def test_counts_that_stick_at_a_power_of_two_are_warned_of(server, tokens, warned):
    server.respond = lambda got: completion("1", usage=(tokens, 1))
    task = write_task([{"question": f"{n} " * 15_000, "answer": 1} for n in range(4)], scorer="number")
    assert ("prompt_shortened" in codes(steelyard.run(task, "openai/m", base_url=server.url))) == warned


def test_a_wait_in_the_body_or_beside_a_zero_is_kept(server):
    details = [{"retryDelay": "0.3s"}]
    limits = [
        lambda: error(429, "quota", details=details),
        lambda: error(429, headers={"retry-after-ms": "0", "retry-after": "0.3"}),
    ]
    server.respond = lambda got: limits[got.attempt - 1]() if got.attempt < 3 else got.total
    steelyard.run(sums(1), "openai/m", base_url=server.url)
    first, second, third = (got.time for got in server.received)
    assert min(second - first, third - second) >= 0.29
