import asyncio
import json
import re
import subprocess
import urllib.error
import urllib.request
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import aiohttp
import polars as pl
import pytest

import steelyard
from steelyard.records.errors import InputError
from support.browser import browsing
from support.data import STEELYARD, sums
from support.server import error

TEXTS = {"secret-ant": "Reply <b>one</b>", "secret-bee": "Reply two <script>alert(1)</script>", "secret-cat": "Three"}
AUTHORS = {text: model for model, text in TEXTS.items()}


@pytest.fixture
def replies():
    rows = [(model, f"q{i}", f"Question {i}?", text) for model, text in TEXTS.items() for i in range(10)]
    pl.DataFrame(rows, schema=["model", "item", "prompt", "output"], orient="row").write_csv("replies.csv")
    return "replies.csv"


def fetch(url, body=None, **headers):
    """The status, and the headers and text together."""
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json", **headers})
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        return response.status, f"{response.url}\n{response.headers}{response.read().decode()}"


def post(server, path, **body):
    return json.loads(fetch(f"{server.origin}/api/{path}", body)[1].rpartition("\n\n")[2])


def stored():
    return steelyard.read(table="votes")


def test_names_come_only_after_the_vote_and_sides_are_random(replies):
    with steelyard.arena_serve(replies) as server:
        assert "secret" not in fetch(server.url)[1]
        ballots = [post(server, "ballot") for _ in range(150)]
        assert "secret" not in json.dumps(ballots) + fetch(f"{server.origin}/ballot/{ballots[0]['ballot']}")[1]
        assert len({(one["output_a"], one["output_b"]) for one in ballots}) == 6
        assert "error" in (refused := post(server, "vote", ballot=ballots[0]["ballot"], winner="nobody"))
        assert "secret" not in json.dumps(refused)
        first = post(server, "vote", ballot=ballots[0]["ballot"], winner="model_b")
        again = post(server, "vote", ballot=ballots[0]["ballot"], winner="model_a")
    assert first["model_b"] == AUTHORS[ballots[0]["output_b"]] and again == first | {"repeat": True}
    assert stored().select("winner", "length_b").rows() == [("model_b", len(first["output_b"]))]


@pytest.mark.parametrize("body", [[], {"ballot": 3}, {"ballot": "nope", "winner": "tie"}, {"ballot": "\ud800"}])
def test_a_malformed_vote_is_refused(replies, body):
    with steelyard.arena_serve(replies) as server:
        assert fetch(f"{server.origin}/api/vote", body)[0] == 400


def test_a_limit_keeps_voters_on_a_sample_of_prompts(replies):
    with steelyard.arena_serve(replies, limit=2) as server:
        assert len({post(server, "ballot")["prompt"] for _ in range(40)}) == 2


def test_beyond_loopback_needs_a_token(replies):
    with pytest.raises(InputError, match="access token"):
        steelyard.arena_serve(replies, host="0.0.0.0")
    with steelyard.arena_serve(replies, token="sesame") as server:
        assert fetch(f"{server.origin}/api/ballot", {})[0] == 403
        assert fetch(f"{server.origin}/api/ballot", {}, Authorization="Bearer sesame")[0] == 200


def test_a_router_is_credited_for_the_reply_that_it_chose(replies):
    Path("routes.csv").write_text("router,item,model\nchooser,q1,secret-ant\nchooser,q2,secret-cat\n")
    with steelyard.arena_serve(replies, routers="routes.csv") as server:
        shown = [post(server, "vote", ballot=post(server, "ballot")["ballot"], winner="tie") for _ in range(80)]
    routed = [(one, side) for one in shown for side in "ab" if one[f"model_{side}"] == "chooser"]
    choices = {(one["prompt"], one[f"via_{side}"], AUTHORS[one[f"output_{side}"]]) for one, side in routed}
    assert choices == {("Question 1?", "secret-ant", "secret-ant"), ("Question 2?", "secret-cat", "secret-cat")}
    assert {row.model: row.votes for row in steelyard.arena_rank().models}["chooser"] == len(routed)


def test_live_models_answer_typed_prompts_and_a_failure_names_nobody(server):
    async def router(request):
        return await request.caller.call("openai/secret-big", request)

    server.respond = lambda received: error(400, "secret-big is down") if "fail" in received.prompt else "Hello"
    models = {"secret-router": router, "secret-small": "openai/secret-small"}
    with steelyard.arena_serve(models=models, base_url=server.url) as arena:
        ballot = post(arena, "ballot", prompt="Greet me", rater="ann", group="staff")
        post(arena, "vote", ballot=ballot["ballot"], winner="tie")
        status, text = fetch(f"{arena.origin}/api/ballot", {"prompt": "fail"})
    assert status == 503 and "secret" not in text + json.dumps(ballot)
    vote = stored().row(0, named=True)
    assert {vote["model_a"], vote["model_b"]} == set(models)
    assert (vote["prompt"], vote["output_a"], vote["rater"], vote["group"]) == ("Greet me", "Hello", "ann", "staff")


def test_a_task_gives_prompts_to_live_models_and_a_run_gives_replies(server):
    task, models = sums(3), ["openai/one", "openai/two"]
    steelyard.run(task, models, base_url=server.url)
    for options in ({}, {"models": models, "prompts": task, "base_url": server.url}):
        with steelyard.arena_serve(**options) as arena:
            ballot = post(arena, "ballot")
            post(arena, "vote", ballot=ballot["ballot"], winner="tie")
            assert '"ties": ' in fetch(f"{arena.origin}/api/leaderboard")[1]
        assert int(ballot["output_a"]) == sum(map(int, re.findall(r"\d+", ballot["prompt"])[:2]))
    assert len(server.received) == 6 and stored()["task"].to_list() == ["sums", "sums"]


@contextmanager
def serving(replies):
    with subprocess.Popen([*STEELYARD, "arena", "serve", replies], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.kill()


def test_fifty_voters_and_a_kill_lose_and_double_no_vote(replies):
    sent, acknowledged, counted = {}, set(), Counter()

    async def call(http, url, **body):
        async with http.post(url, json=body, raise_for_status=True) as response:
            return await response.json()

    async def cast(http, url, key):
        winner, text = sent[key]
        answer = await call(http, f"{url}api/vote", ballot=key, winner=winner)
        assert (answer["winner"], answer["model_a"]) == (winner, AUTHORS[text])
        counted[key] += not answer["repeat"]
        acknowledged.add(key)

    async def new_ballot(http, url, number):
        ballot = await call(http, f"{url}api/ballot", rater=f"voter {number}")
        sent[ballot["ballot"]] = (("model_a", "model_b", "tie")[len(sent) % 3], ballot["output_a"])
        return ballot["ballot"]

    async def voter(http, url, number, process):
        await new_ballot(http, url, number)  # held back until after the restart
        while len(acknowledged) < 200:
            await cast(http, url, await new_ballot(http, url, number))
        process.kill()

    async def before(process, url):
        async with aiohttp.ClientSession() as http:
            ends = await asyncio.gather(*(voter(http, url, n, process) for n in range(50)), return_exceptions=True)
        assert any(ends) and all(
            end is None or isinstance(end, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError) for end in ends
        )

    async def after(url):
        async with aiohttp.ClientSession() as http:
            await asyncio.gather(*(cast(http, url, key) for key in sent for _ in range(2)))

    with serving(replies) as (process, url):
        asyncio.run(before(process, url))
    assert process.returncode == -9 and len(acknowledged) >= 200
    with serving(replies) as (_, url):
        assert acknowledged <= set(stored()["ballot"]) < set(sent)
        asyncio.run(after(url))
    assert max(counted.values()) == 1
    assert sorted(stored().select("ballot", "winner").rows()) == sorted((key, vote[0]) for key, vote in sent.items())


@pytest.mark.browser
def test_a_person_votes_with_the_keyboard_and_the_mouse(replies):
    with (
        steelyard.arena_serve(replies) as server,
        browsing(f"{server.url}?rater=Zoë&group=staff".replace("ë", "%C3%AB")) as page,
    ):
        author = AUTHORS[page.locator("#reply-b .text").inner_text()]
        assert "secret" not in page.content()
        page.keyboard.press("b")
        assert page.locator(".chosen .name").inner_text() == author
        page.wait_for_load_state()
        assert "1 vote" in page.locator("[data-live]").inner_text()
        page.keyboard.press("n")
        page.get_by_role("button", name="Both are bad").click()
        page.get_by_text("You chose: Both are bad").wait_for()
        post(server, "vote", ballot=post(server, "ballot")["ballot"], winner="tie")
        page.locator("[data-live]").get_by_text("3 votes").first.wait_for()
    assert stored().select("winner", "rater", "group").rows()[:2] == [
        ("model_b", "Zoë", "staff"),
        ("both_bad", "Zoë", "staff"),
    ]
