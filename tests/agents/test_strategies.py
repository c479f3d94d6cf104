from pathlib import Path

import pytest

import steelyard
from steelyard.agents.answers import answer_key, majority, read_chosen_option
from steelyard.agents.channel import Channel, Network
from steelyard.records.messages import Message, Reply, Request, Tool, ToolCall
from steelyard.tasks.generated import stream
from support.data import SMALL_MODEL, sums
from support.wires import provider

MODELS = '''
import json, re
from steelyard import Reply, Usage
from steelyard.records.messages import ToolCall
from steelyard.tasks.generated import stream

def paid(text="", **more):
    return Reply(text, usage=Usage(10, 5), cost=0.01, **more)

async def coin(request):
    """Right on 60% of its draws."""
    return paid(str(int(request.item[1:]) + 1000) if stream(request.item, request.place).random() < 0.6 else "-1")

async def corrigible(request):
    if "Check the proposed" in request.prompt:
        return paid("That is not APPROVED. Look again." if "-1" in request.prompt else "Fine.\\nAPPROVED")
    return paid("1000" if "Look again" in request.prompt else "-1")

async def stepper(request):
    results = [m.content for m in request.messages if m.role == "tool"]
    if not request.tools or len(results) == 2:
        return paid("1000")
    return paid(tool_calls=(ToolCall("c", "add", json.dumps({"a": 0, "b": 500})),))

async def chooser(request):
    return paid("strong" if "[tool]" in request.prompt else "weak")

def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b

def plain(run):
    half = run.call("add", a=int(re.search(r"\\d+", run.prompt)[0]), b=500)
    return run.call("add", a=int(half), b=500)

async def asking(run):
    await run.call("add", a=1, b=1)
    return await run.ask("python/m:coin", run.prompt)

def endless(run):
    for _ in range(1000):
        run.call("add", a=1, b=1)

async def broken(run):
    raise KeyError("oops")
'''
TOOLS = {"name": "tools", "tools": "m:add", "max_steps": 5}


@pytest.fixture(autouse=True)
def models(isolated):
    Path("m.py").write_text(MODELS)


def row(model, *columns, **keys):
    return steelyard.run(sums(1, **keys), [model]).scores.select(*columns).row(0)


def test_a_vote_of_five_lifts_sixty_percent_to_sixty_eight():
    (vote,) = steelyard.run(sums(700), ["vote/5/python/m:coin"]).models
    assert vote.mean == pytest.approx(0.68256, abs=3 * 0.0176)


@pytest.mark.parametrize(
    ("strategy", "calls"),
    [("vote/3", 3), ("review", 3), ("plan", 2), ("guided/2", 4), ("team/agents=3,rounds=1", 6), ("vote/2/plan", 4)],
)
def test_metered_tokens_equal_the_servers_and_a_second_run_is_free(server, strategy, calls):
    server.respond = lambda got: "1000"
    options = {"base_url": server.url, "price": (1e6, 0), "budget": 1000}
    first, second = (
        steelyard.run(sums(1, settings={"seed": 1}), [f"{strategy}/openai/m"], **options) for _ in range(2)
    )
    assert len({got.body["seed"] for got in server.received}) == len(server.received) == calls and second.calls == 0
    for result in (first, second):
        assert result.scores.select("score", "input_tokens", "cost", "model_calls").row(0) == (
            1,
            10 * calls,
            10 * calls,
            calls,
        )


def test_a_review_revises_until_it_approves():
    assert row("review/5/python/m:corrigible", "score", "model_calls") == (1, 4)


@pytest.mark.parametrize(("strategy", "calls"), [("plan", 4), ("vote/3", 9), ("team/agents=2,rounds=1", 12)])
def test_strategies_work_inside_the_tool_loop(strategy, calls):
    found = row(f"{strategy}/python/m:stepper", "score", "tool_calls", "cost", solver=TOOLS)
    assert found == (1, 2, pytest.approx(calls / 100))


def test_a_team_counts_its_messages_and_takes_its_options_from_the_config():
    options = 'options = {agents = 4, rounds = 2, topology = "star", models = ["python/m:stepper"]}'
    Path("steelyard.toml").write_text(f'[models.crew]\nmodel = "team/python/m:coin"\n{options}')
    assert row("crew", "messages", "messages_lost", "model_calls") == (12, 0, 12)


def test_every_message_is_delivered_lost_or_late():
    channel = Channel(Network(agents=6, loss=0.3, delay=2), stream(0))
    delivered = sum(inbox.count("Member") for _ in range(40) for inbox in channel.exchange(["hi"] * 6))
    counts = channel.counts
    assert delivered + counts["messages_lost"] + counts["messages_late"] == counts["messages"] == 1200
    assert counts["messages_lost"] / 1200 == pytest.approx(0.3, abs=0.04) and counts["messages_late"]


def test_a_router_chooses_a_tier_for_each_step():
    tiers = 'options.tiers = {weak = "python/m:stepper", strong = "vote/2/python/m:stepper"}'
    Path("steelyard.toml").write_text(f'[models.routed]\nmodel = "route/python/m:chooser"\n{tiers}')
    assert row("routed", "score", "steps_on_weak", "steps_on_strong", "model_calls", solver=TOOLS) == (1, 1, 2, 8)


def test_a_users_own_agent_is_a_model():
    names = [f"agent/m:{name}" for name in ("plain", "asking", "endless", "broken")]
    scores = steelyard.run(sums(4, solver=TOOLS), names, samples=2).scores
    found = {
        name: set(scores.filter(model=f"agent/m:{name}").select("limit", "cost", "tool_calls").rows())
        for name in ("plain", "asking", "endless")
    }
    assert found == {"plain": {("none", None, 2)}, "asking": {("none", 0.01, 1)}, "endless": {("steps", None, 5)}}
    assert set(scores.filter(model="agent/m:plain")["score"]) == {1}
    assert set(scores.filter(model="agent/m:broken")["reason"]) == {"the agent failed: KeyError: 'oops'"}


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("vote/5", "no inner model"),
        ("vote/0/python/m:coin", "n:"),
        ("team/los=1/python/m:coin", "Did you mean 'loss'"),
        ("plan/python/m:con", "Did you mean 'coin'"),
        ("loop", "calls itself"),
        ("plan/" * 9 + "python/m:coin", "nests"),
    ],
)
def test_mistakes_are_found_before_any_call(cli, model, message):
    Path("steelyard.toml").write_text('[models.loop]\nmodel = "vote/loop"')
    outcome = cli("run", sums(1), "-m", model)
    assert outcome.status == 2 and message in outcome.err


@pytest.mark.parametrize(
    "alike",
    [
        ["1,200", "So 3 + 4 gives 1200.0", "The answer is $1200. I used 2 steps.", r"\boxed{1200}"],
        ["B", "B. Paris", "Answer: (B)", "**B**"],
        ["Yes, it is.", "yes"],
        ["Paris.", "<think>Rome?</think>The answer is paris"],
    ],
)
def test_a_vote_counts_answers_and_not_wordings(alike):
    assert len({answer_key(Reply(text)) for text in alike} - {""}) == 1


def test_calls_are_alike_whatever_the_order_of_their_arguments():
    keys = [
        answer_key(Reply(tool_calls=(ToolCall(raw, "f", raw),))) for raw in ('{"a":1,"b":2}', '{"b":2, "a":1}', "{")
    ]
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.real_model
def test_a_real_local_model_calls_a_tool_and_reads_its_result():
    def lookup(city: str) -> str:
        """The code of a city."""
        return {"Lima": "4417"}.get(city, "unknown")

    shot = []
    for city, code in [("Oslo", 9052), ("Cairo", 3318)]:
        call = f'<tool_call>{{"name": "lookup", "arguments": {{"city": "{city}"}}}}</tool_call>'
        turns = [f"What is the code of {city}?", call, f"<tool_response>{code}</tool_response>", f"The code is {code}."]
        shot += [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(turns)]
    shot.append({"role": "user", "content": "What is the code of Lima?"})
    task = {"data": [{"h": shot}], "history": "h", "target": "4417", "scorer": "contains"}
    task["solver"] = {"name": "tools", "tools": [lookup], "max_steps": 2}
    scores = steelyard.run(task, [f"hf/{SMALL_MODEL}"], max_tokens=30).scores
    assert scores.select("score", "tool_calls", "tool_errors").row(0) == (1, 1, 0)

    native = provider({"model": f"hf/{SMALL_MODEL}"}).loaded()
    native.knows_tools = True
    native.tokenizer.chat_template = (
        "{{ tools[0].function.name }} {{ messages[0].tool_calls[0].function.arguments.city }}"
    )
    turns = [Message("assistant", "", tool_calls=(ToolCall("c", "lookup", '{"city": "Lima"}'),)), Message("tool", "1")]
    assert native.prompt_text(Request(turns, tools=[Tool("lookup", "", {})])) == "lookup Lima"


@pytest.mark.parametrize("none", ["I cannot tell.", "Answer: I don't know", "I'm sorry, I can't help with these 2."])
def test_non_answers_have_no_vote(none):
    assert majority([Reply(none), Reply(none), Reply("Answer: 1000")]).text == "Answer: 1000"
    assert answer_key(Reply("I can't be sure, but it is 7.")) == "7"


@pytest.mark.parametrize(
    ("reply", "option"),
    [
        ("Answer: large, since medium is too weak.", "large"),
        ("large\n\nReason: too hard for medium.", "large"),
        ("**Large** (medium would fail)", "large"),
        ("Too hard for medium.\nTier: large", "large"),
        ("Answer: not medium", None),
        ("Answer: medium or large", None),
        ("medium\nlarge", None),
    ],
)
def test_a_reason_does_not_hide_the_choice(reply, option):
    assert read_chosen_option(reply, ["small", "medium", "large"]) == option


def test_a_full_model_name_in_a_knob_points_to_the_settings_file(cli):
    outcome = cli("run", sums(1), "-m", "review/reviewer=openai/r/openai/m")
    assert outcome.status == 2 and "reviewer=NAME" in outcome.err and "steelyard.toml" in outcome.err
