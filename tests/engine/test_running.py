import asyncio
import itertools
from pathlib import Path

import numpy as np
import pytest

import steelyard
from steelyard.engine.progress import Progress
from steelyard.views.progress import describe_progress
from support.data import codes, sums, write_task
from support.server import ChatServer, completion


def run(server, task="task.yaml", models=("openai/m",), **options):
    return steelyard.run(task, models, **{"base_url": server.url, **options})


def test_every_sample_and_every_twin_item_is_its_own_draw_and_is_kept(server):
    draws = itertools.count()
    server.respond = lambda got: str(next(draws))
    write_task([{"question": "Pick 1", "answer": 1}] * 4, scorer="number")
    first, second = run(server, samples=5), run(server, samples=5)
    assert (first.calls, first.models[0].n, first.scores["output"].n_unique()) == (20, 4, 20)
    assert (second.calls, second.cached, second.cost) == (0, 20, 0)
    assert first.scores["output"].equals(second.scores["output"])
    assert run(server, samples=6).calls == 4


@pytest.mark.parametrize(
    "change", [{"models": ["openai/n"]}, {"temperature": 0}, {"max_tokens": 9}, {"system": "Hi"}, {"fresh": True}]
)
def test_whatever_can_change_a_reply_misses_the_cache(server, change):
    run(server, sums(3))
    assert run(server, **change).calls == 3


def test_another_endpoint_misses_the_cache_and_other_options_do_not(server):
    run(server, sums(3))
    assert run(server, concurrency=1, timeout=5, seed=9).calls == 0
    other = ChatServer()
    try:
        assert run(other).calls == 3
    finally:
        other.close()


def test_fresh_draws_become_the_cached_ones_and_the_old_stay_readable(server):
    run(server, sums(8))
    server.respond = lambda got: "0"
    run(server, fresh=True)
    assert (run(server).models[0].mean, len(server.received)) == (0, 16)
    assert steelyard.compare(None, "openai/m@1", "openai/m").diff == 1


def test_an_edited_prompt_is_never_mixed_and_can_be_compared(server, cli):
    server.respond = lambda got: got.total if "Think" in got.prompt else "0"
    run(server, sums(id=None), ["openai/m", "openai/n"])
    run(server, sums(id=None, prompt="Think. {{ question }}"), limit=10)
    ranking = steelyard.rank()
    assert [(row.model, row.n, row.mean) for row in ranking.models] == [("openai/m", 10, 1), ("openai/n", 20, 0)]
    assert "mixed_fingerprints" in codes(ranking)
    compared = cli("compare", "openai/m", "openai/m@1", "--json").json
    assert (compared["n"], compared["verdict"]) == (10, "better")


def test_only_given_settings_are_sent_and_zero_is_given(server):
    run(server, sums(1))
    run(server, sums(1, settings={"seed": 0, "temperature": 1}), temperature=0, samples=2, concurrency=1)
    sent = [{key: got.body[key] for key in got.body.keys() - {"model", "messages"}} for got in server.received]
    assert sent == [{}, {"seed": 0, "temperature": 0}, {"seed": 1, "temperature": 0}]
    assert steelyard.show().runs[-1].models["openai/m"]["settings"] == {"seed": 0, "temperature": 0}


def test_variants_of_one_model_are_compared_as_models(server):
    Path("steelyard.toml").write_text(
        '[models.plain]\nmodel = "openai/m"\n[models.twin]\nmodel = "openai/m"\n'
        '[models.careful]\nmodel = "openai/m"\nprompt = "Think. {{ question }}"\n'
        'system = "Careful."\nsettings.temperature = 0.5\n'
    )
    server.respond = lambda got: got.total if "Think" in got.prompt and got.body["temperature"] == 0.5 else "0"
    result = run(server, sums(10), ["plain", "careful", "twin"], temperature=0)
    assert ([(row.model, row.mean) for row in result.models], result.calls) == (
        [("careful", 1), ("plain", 0), ("twin", 0)],
        30,
    )
    assert result.scores.filter(model="careful")["prompt"].str.starts_with("Think").all()


def test_concurrency_is_shared_by_an_endpoint(server):
    server.delay = 0.02
    run(server, sums(30), ["openai/m", "openai/n"], concurrency=5)
    assert server.most_active == 5


def test_requests_per_minute_spaces_the_calls(server):
    run(server, sums(6), {"m": {"model": "openai/m", "requests_per_minute": 600}})
    assert np.ptp([got.time for got in server.received]) >= 0.4


def test_a_budget_stops_the_run_and_it_resumes(server):
    server.respond = lambda got: completion(got.total, usage=(600, 200))
    options = {"price": (1000, 2000), "concurrency": 32}
    first = run(server, sums(50), budget=10.5, **options)
    assert (first.calls, first.cost, first.skipped, first.exit_status) == (10, pytest.approx(10), 40, 3)
    assert (first.input_tokens, first.output_tokens, codes(first)[0]) == (6000, 2000, "budget_exhausted")
    assert (run(server, **options).exit_status, len(server.received)) == (0, 50)


def test_an_unknown_cost_is_never_zero(server):
    assert run(server, sums(3)).cost is None
    with pytest.raises(steelyard.SteelyardError, match="price of openai/m is unknown"):
        run(server, budget=1)
    server.respond = lambda got: completion(got.total, usage=None)
    result = run(server, sums(50), ["openai/gpt-4o-mini"], budget=1)
    assert (result.cost, result.calls, result.exit_status) == (None, 1, 3)


def test_a_dry_run_calls_nothing_and_counts_what_is_left(server, cli):
    flags = (
        sums(10),
        "-m",
        "openai/m",
        "--base-url",
        server.url,
        "--samples",
        2,
        "--max-tokens",
        100,
        "--price",
        0,
        1e4,
    )
    shown = cli("run", *flags, "--dry-run")
    assert "What is 0 + 1000?" in shown.out and "20 calls" in shown.out and "$20.00" in shown.out
    assert (server.received, Path(".steelyard").exists()) == ([], False)
    cli("run", *flags, "--limit", 4)
    assert cli("run", *flags, "--dry-run", "--json").json["calls"] == 12


@pytest.mark.needs("agents")
def test_a_dry_run_counts_variants_once_and_admits_what_it_cannot_count():
    rows = [{"id": i // 2, "form": i % 2, "question": f"Q{i}", "answer": 1} for i in range(6)]
    Path("mine.py").write_text("def model(request): return '1'")
    shown = steelyard.run(write_task(rows, id="id", variant="form"), "vote/3/python/mine:model", dry_run=True)
    assert (shown.items, shown.calls, codes(shown)) == (3, 6, ["calls_undercounted"])


def test_several_scorers_and_rescoring_make_no_new_calls(server, cli):
    server.respond = lambda got: f"It is {got.total}."
    Path("mine.py").write_text(
        "def length(episode, *, per=1):\n    return {'words': len(episode.text.split()) / per}\n"
    )
    run(server, sums(5, scorer=["exact", "number", "mine:length"]))
    assert [steelyard.rank(metric=name).models[0].mean for name in ("exact", "number", "length.words")] == [0, 1, 3]
    assert cli("rescore", "--scorer", "mine:length", "--option", "per=6", "--json").json["models"][0]["mean"] == 0.5
    assert (steelyard.rank().models[0].mean, len(server.received)) == (0.5, 5)


def test_exported_replies_can_be_scored_again(server):
    server.respond = lambda got: (
        completion("It is B", "length") if got.number == 0 else "B" if got.number % 2 else 1 / 0
    )
    rows = [{"question": f"Pick {i}", "answer": "y", "options": ["x", "y"]} for i in range(4)]
    before = run(server, write_task(rows, choices="options"), retries=0).models[0]
    steelyard.export(None, "replies.csv")
    assert steelyard.rescore("replies.csv", scorer="choice", store="other").models[0] == before


def test_tasks_pool_and_keep_their_own_results(server):
    run(server, sums(30))
    run(server, sums(10, name="other", scorer="exact", target="x{{ answer }}"))
    result = steelyard.rank()
    assert (result.models[0].mean, steelyard.rank(weight="tasks").models[0].mean) == (0.75, 0.5)
    assert {task: board.models[0].n for task, board in result.by_task.items()} == {"other": 10, "sums": 30}


def test_an_items_columns_can_slice_and_cluster_stored_results(server):
    run(server, sums(20, cluster="topic"))
    assert "clustered" in steelyard.rank().method and "clustered" not in steelyard.rank(cluster="none").method
    assert list(steelyard.rank(by="topic").slices) == ["t0", "t1", "t2", "t3", "t4"]


def test_it_runs_inside_an_event_loop(server):
    async def notebook_cell():
        return run(server, sums(3))

    assert asyncio.run(notebook_cell()).models[0].mean == 1


def test_progress_shows_rate_cost_and_time_left():
    assert (
        describe_progress(Progress(700, 100, Progress().counts | {"calls": 100, "cost": 1.5}), 10)
        == "100/700  10.0/s  cost $1.50  1:00 left"
    )
