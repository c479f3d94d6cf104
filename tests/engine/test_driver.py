"""Several runs in one session, dry runs, and what counts as a call that was never sent."""

import asyncio
from dataclasses import replace
from pathlib import Path

import pytest

import steelyard
from steelyard import Score
from steelyard.engine.lineup import Lineup
from steelyard.engine.session import Session
from steelyard.records.options import RunOptions
from support.data import codes, sums, table


def play_all(lineups):
    async def work():
        async with Session.of(*lineups) as session:
            for lineup in lineups:
                async with session.open_run(lineup.plan(), lineup.items) as run:
                    for position in range(len(lineup.items)):
                        await run.play(lineup, "openai/m", position)

    asyncio.run(work())


def two_tasks(server, **options):
    first = Lineup.of(sums(5, name="one"), "openai/m", RunOptions(base_url=server.url, **options))
    second = Lineup.of(sums(4, file="two.yaml", name="two", system="Add."), "openai/m", first.options)
    return [first, replace(second, catalog=first.catalog)]


def test_runs_in_one_session_share_a_budget_and_keep_their_own_counts(server):
    play_all(two_tasks(server, budget=7.0, price=(0, 200_000)))
    counts = [[run.summary[name] for name in ("done", "calls", "skipped", "cost")] for run in steelyard.show().runs]
    assert counts == [[5, 5, 0, 5.0], [4, 2, 2, 2.0]]


def test_fresh_renews_each_task_under_its_own_name(server):
    play_all(two_tasks(server))
    server.respond = lambda got: "0"
    play_all(two_tasks(server, fresh=True))
    alone = steelyard.run("two.yaml", "openai/m", base_url=server.url)
    assert (alone.calls, alone.models[0].mean) == (0, 0)


def test_a_scorers_reason_is_not_taken_for_an_unsent_call():
    task = {"data": [{"q": "?"}], "prompt": "{{ q }}", "scorer": lambda episode: Score.absent("not run: no compiler")}
    run = steelyard.run(task, lambda request: "1")
    assert (run.failed, run.skipped) == (1, 0)


@pytest.mark.needs("racing")
@pytest.mark.parametrize("reason", ["not run: no compiler", "not run: the budget line is missing"])
def test_a_scorers_reason_neither_withdraws_a_model_nor_ends_a_race(reason):
    @steelyard.scorer(bounds=(0, 1))
    def marked(episode):
        is_lost = episode.model == "good" and int(episode.item.id) % 10 == 0
        return Score.absent(reason) if is_lost else float(episode.text)

    task = {"data": [{"id": i} for i in range(300)], "id": "id", "prompt": "{{ id }}", "scorer": marked}
    race = steelyard.race(task, {"good": lambda request: "1", "bad": lambda request: "0"})
    assert (race.winner, race.ended, race.skipped) == ("good", "decided", 0) and race.failed


def test_a_dry_run_follows_the_solver_through_stored_turns():
    async def twice(episode):
        await episode.ask()
        await episode.ask("Sure?")

    task = {"data": [{"q": i} for i in range(6)], "prompt": "{{ q }}", "target": "1", "solver": twice}
    models = {"m": lambda request: "1"}
    assert steelyard.run(task, models, dry_run=True).calls == 6 and not Path(".steelyard").exists()
    steelyard.run(task, models, limit=4)
    preview = steelyard.run(task, models, dry_run=True)
    assert (preview.calls, preview.cached, codes(preview)) == (2, 8, ["calls_undercounted"])


@pytest.mark.needs("agents")
def test_a_dry_run_runs_no_tool():
    used = []

    def poke() -> str:
        """Poke it."""
        used.append(1)
        return "ok"

    def model(request):
        first = request.messages[-1].role == "user"
        return steelyard.Reply(tool_calls=(steelyard.ToolCall("1", "poke", "{}"),)) if first else "1"

    task = {"data": [{"q": "?"}], "prompt": "{{ q }}", "target": "1", "solver": {"name": "tools", "tools": [poke]}}
    steelyard.run(task, {"m": model})
    used.clear()
    assert (steelyard.run(task, {"m": model}, dry_run=True).cached, used) == (1, [])


@pytest.mark.needs("suites")
def test_a_dry_run_of_a_suite_finds_its_stored_calls():
    models = {"m": lambda request: "Answer: yes"}
    calls = steelyard.run("suite:sat,items=4", models).calls
    preview = steelyard.run("suite:sat,items=4", models, dry_run=True)
    assert (preview.calls, preview.cached) == (0, calls) and "calls_undercounted" not in codes(preview)


@pytest.mark.needs("planning")
def test_a_store_may_be_named_by_text():
    steelyard.run(sums(30), {"a": lambda request: "1000", "b": lambda request: "1001"}, store="folder")
    assert steelyard.plan(store="folder", detect=0.1).items_needed
    assert steelyard.plan(table({"a": [0, 1] * 9, "b": [1, 1] * 9}), store="folder", detect=0.1).items_needed
    with pytest.raises(steelyard.InputError, match="--store takes a path"):
        steelyard.rank(store=3)
