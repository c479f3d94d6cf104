"""A gate passes only on fresh, complete, like-for-like evidence."""

import asyncio
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import steelyard
from steelyard.models.prices import is_listed_provider
from support.data import codes, sums, table, write_task
from support.server import completion, error

BOT = "python/app:bot"
RIGHT = "def bot(request): return int(request.item[1:]) + 1000\n"


def gate(a=BOT, b=f"{BOT}@1", source=None, **options):
    return steelyard.compare(source, a, b, **{"require": "no-worse", "margin": 0.05} | options).gate


def run_app(source=RIGHT, **options):
    Path("app.py").write_text(source)
    return steelyard.run("task.yaml", BOT, **options)


def test_a_run_does_not_pass_against_itself_or_its_own_calls(cli):
    sums(100), run_app()
    outcome = cli("compare", BOT, f"{BOT}@1", "--require", "no-worse", "--margin", 0.05)
    assert (outcome.status, "are both run 1" in outcome.err) == (2, True)
    run_app()
    assert not gate() and "same stored calls" in gate().reason
    exports = [steelyard.export(None, f"{run}.csv", run=run).path for run in (1, 2)]
    assert "same stored calls" in gate(f"{BOT}@2", source=exports).reason
    run_app(fresh=True)
    assert gate()


def test_a_stated_latency_neither_hides_the_same_calls_nor_fakes_them():
    sums(100)
    app = "from steelyard import Reply\ndef bot(request): return Reply(f'{int(request.item[1:]) + 1000}', latency=1.0)"
    assert [run_app(app).calls, run_app(app).calls, bool(gate())] == [100, 0, False]
    assert [run_app(app, fresh=True).calls, bool(gate())] == [100, True]


@pytest.mark.needs("studies")
def test_a_crashed_app_fails_the_gate_and_rank_says_which_run_it_shows():
    sums(100), run_app(), run_app(fresh=True)
    assert run_app("def bot(request): raise KeyError('prompt')").exit_status == 3
    assert not gate() and "no score at all (KeyError" in gate().reason
    assert codes(steelyard.rank()) == ["unscored_run"]
    with pytest.raises(steelyard.SteelyardError, match="No item has a score"):
        steelyard.claims(None, [f"{BOT} is above 0.5"], require=True)


def test_an_app_that_cannot_be_imported_fails_the_gate_until_it_is_mended():
    sums(100)
    with pytest.raises(steelyard.SteelyardError, match="Cannot import"):
        run_app("import absent")
    assert not Path(".steelyard").exists()
    run_app(), run_app(fresh=True)
    with pytest.raises(steelyard.SteelyardError, match="Cannot import"):
        run_app("import absent")
    assert not gate() and "No module named 'absent'" in gate().reason
    assert steelyard.rank().models[0].mean == 1
    assert run_app().calls == 0
    assert gate() and "from the store" in gate().reason


def test_a_renamed_task_does_not_leave_the_gate_on_an_old_run():
    sums(100), run_app(), run_app(fresh=True)
    sums(100, file="other.yaml", name="other"), steelyard.run("other.yaml", BOT)
    assert gate()
    sums(100, name="renamed"), run_app("def bot(request): return 0")
    assert not gate() and "`name`" in gate().reason
    assert gate(task="sums")


def test_a_dropped_scorer_is_an_error_and_no_crash():
    sums(20, scorer=["number", "exact"]), run_app(), sums(20), run_app()
    with pytest.raises(steelyard.SteelyardError, match="has item scores for"):
        gate()


def test_an_item_that_always_fails_does_not_hide_a_replay(server):
    server.respond = lambda got: error(400) if int(got.total) == 1003 else got.total
    model = {"m": {"model": "openai/m", "base_url": server.url}}
    assert ["replayed" in codes(steelyard.run(sums(8), model)) for _ in range(3)] == [False, False, True]


@pytest.mark.parametrize("name", ["m", "vote/1/m"])
@pytest.mark.needs("studies", "agents")
def test_replies_replayed_from_an_own_server_fail_the_gate(server, name):
    Path("steelyard.toml").write_text(f'[models.m]\nmodel = "openai/m"\nbase_url = "{server.url}"')
    assert codes(steelyard.run(sums(100), name)) == []
    server.respond = lambda got: got.total if got.number == 100 else "broken"
    again = steelyard.run(sums(101), name)
    assert (again.calls, codes(again)) == (1, ["replayed"])
    steelyard.run("task.yaml", {"other": lambda request: int(request.item[1:]) + 1000})
    steelyard.export(None, "all.csv")
    for found in (gate(name, f"{name}@1"), gate(name, "other"), gate(name, "other", "all.csv")):
        assert not found and "--fresh" in found.reason
    assert gate("other", name)
    assert not steelyard.claims(None, [f"{name} is above 0.5"], require=True)
    steelyard.run("task.yaml", name, fresh=True)
    assert "not shown" in gate(name, "other").reason


@pytest.mark.needs("racing")
def test_a_race_does_not_pass_its_gate_on_replayed_replies(server):
    server.respond = lambda got: got.total if got.body["model"] == "new" else "0"
    races = [
        steelyard.race(sums(60), ["openai/new", "openai/old"], base_url=server.url, require="better") for _ in range(2)
    ]
    assert [(bool(race), race.exit_status) for race in races] == [(True, 0), (False, 1)]
    assert "did not pass" in races[1].conclusion and "--fresh" in races[1].conclusion


def test_resuming_is_no_replay_and_a_revision_says_when_to_call_again(server, monkeypatch):
    server.respond = lambda got: error(400) if got.number == 3 else got.total
    run = lambda **keys: steelyard.run(sums(8), {"m": {"model": "openai/m", "base_url": server.url, **keys}})  # noqa: E731
    assert run().exit_status == 3
    server.respond = lambda got: got.total
    assert [codes(run()), codes(run())] == [[], ["replayed"]]
    with pytest.raises(steelyard.SteelyardError, match="needs the variable GIT_SHA"):
        run(revision="${GIT_SHA}")
    results = []
    for commit in ("abc", "abc", "def"):
        monkeypatch.setenv("GIT_SHA", commit)
        results.append(run(revision="${GIT_SHA}"))
    assert [(result.calls, codes(result)) for result in results] == [(8, []), (0, []), (8, [])]


def test_a_listed_providers_address_is_not_the_users_own():
    urls = ("https://openrouter.ai/api/v1", "https://bot.example.com/v1", "https://me--bot.modal.run/v1")
    assert list(map(is_listed_provider, urls)) == [True, False, False]


def metrics(**rows):
    return pl.concat(table(scores).with_columns(metric=pl.lit(name)) for name, scores in rows.items())


def test_every_metric_is_gated():
    ones, half = np.ones(200), np.arange(200) % 2
    same = {"a": ones, "b": ones}
    assert gate("a", "b", metrics(format=same, safe=same)).reason.endswith("(format, safe)")
    for safe in ({"a": 0 * ones, "b": ones}, {"a": np.nan * ones, "b": ones}, {"b": ones}):
        scores = metrics(format=same, safe=safe, polite=same)
        found = gate("a", "b", scores)
        assert not found and found.reason.startswith("on safe, ") and "polite" not in found.reason
        assert gate("a", "b", scores, metric="format")
    ahead = {"a": ones, "b": half}
    assert gate("a", "b", metrics(format=ahead, safe=same), require="better")
    assert not gate("a", "b", metrics(format=ahead, safe={"a": half, "b": ones}), require="better")


@pytest.mark.needs("studies")
def test_items_that_only_b_has_count_against_a():
    scores = table({"a": np.ones(1000), "b": np.ones(1000)})
    lacking = lambda count: scores.slice(count)  # noqa: E731
    assert "a lacks 700 items" in gate("a", "b", lacking(700)).reason
    assert [bool(gate("a", "b", lacking(count))) for count in (700, 100, 5)] == [False, False, True]
    assert gate("b", "a", lacking(700))
    claimed = [steelyard.claims(lacking(n), ["a is at most 5 points worse than b"], require=True) for n in (150, 0)]
    assert list(map(bool, claimed)) == [False, True]


def test_a_limited_run_fails_the_gate_and_rank_names_the_larger_one():
    sums(300), run_app(), run_app(limit=100, fresh=True)
    assert "lacks 200 items" in gate().reason
    (warning,) = steelyard.rank().warnings
    assert (warning.code, "run 1 has 300" in warning.message) == ("smaller_run", True)


HALF = "def bot(request): return int(request.item[1:]) % 2\n"
SCORER = (
    "from rules import wanted\nSEEN = []\ndef ok(episode):\n    SEEN.append(1)\n    return episode.text in wanted()\n"
)


@pytest.mark.parametrize(
    ("file", "text"),
    [("sc.py", "def ok(episode): return 1"), ("rules.py", "def wanted(): return ('0', '1')")],
)
@pytest.mark.needs("studies")
def test_a_softer_scorer_is_not_a_better_model(file, text, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    sys.modules.pop("rules", None)
    Path("rules.py").write_text("def wanted(): return ('1',)")
    Path("sc.py").write_text(SCORER)
    sums(100, scorer="sc:ok"), run_app(HALF)
    steelyard.run("task.yaml", {"old": lambda request: "1"})
    assert codes(steelyard.rank()) == []
    Path(file).write_text(text)
    assert run_app(HALF).models[0].mean == 1
    assert "same scorer" in gate(require="better", margin=None).reason
    assert "scorers_differ" in codes(steelyard.rank())
    assert not steelyard.claims(None, [f"{BOT} is above 0.5"], require=True)


def test_an_edit_to_the_app_beside_its_scorer_or_to_the_prompt_is_fine():
    scorer = "def ok(episode): return episode.text == episode.item.target\n"
    sums(100, scorer="app:ok"), run_app(HALF + scorer)
    sums(100, scorer="app:ok", prompt="Please: {{ question }}"), run_app(RIGHT + scorer)
    assert gate(require="better", margin=None)


@pytest.mark.needs("judges")
def test_a_softer_judge_or_option_or_target_fails_the_gate():
    rows = [{"question": str(i), "id": f"q{i}", "answer": "1", "other": "0"} for i in range(100)]
    write_task(rows, id="id", scorer="number"), run_app(HALF)
    write_task(rows, id="id", scorer="number", target=["{{ answer }}", "{{ other }}"]), run_app(HALF)
    assert "same targets" in gate(require="better", margin=None).reason
    write_task(rows, id="id", scorer={"name": "number", "tolerance": 2}), run_app(HALF)
    assert "same scorer" in gate(require="better", margin=None).reason
    write_task(rows[:5], id="id", scorer="judge")
    for model in ("strict", "soft"):
        Path(f"{model}.py").write_text("def judge(request): return 'Verdict: yes'")
        Path("steelyard.toml").write_text(f'[models.judge]\nmodel = "python/{model}:judge"')
        run_app(HALF)
    assert "scorers_differ" in codes(steelyard.compare(None, BOT, f"{BOT}@4"))


def test_a_failed_gate_is_false_in_every_form(cli):
    scores = table({"a": np.zeros(30), "b": np.ones(30)})
    failed, passed = (steelyard.compare(scores, *names, require="better") for names in ("ab", "ba"))
    assert (bool(failed), bool(failed.gate), failed.exit_status) == (False, False, 1)
    assert passed and passed.gate and steelyard.compare(scores, "a", "b")
    pl.DataFrame(table({"a": np.ones(5), "b": np.ones(5)})).write_csv("few.csv")
    assert 'failures="1"' in cli("compare", "a", "b", "few.csv", "--require", "better", "--format", "junit").out


@pytest.mark.needs("agents")
def test_a_tool_given_as_a_schema_is_offered_and_calling_it_ends_the_episode(server):
    schema = {"name": "f", "description": "x", "parameters": {"type": "object"}}
    call = {"id": "1", "function": {"name": "f", "arguments": "{}"}}
    server.respond = lambda got: completion("", "tool_calls", tool_calls=[call])
    task = {"data": [{"q": "1"}], "prompt": "{{ q }}", "solver": {"name": "tools", "tools": [schema]}}
    result = steelyard.run(
        task | {"scorer": lambda episode: episode.reply.tool_calls[0].name == "f"}, "openai/m", base_url=server.url
    )
    assert (result.models[0].mean, [got.body["tools"][0]["function"] for got in server.received]) == (1, [schema])
    with pytest.raises(steelyard.SteelyardError, match="'name' is required"):
        steelyard.run(task | {"target": "1", "solver": {"name": "tools", "tools": [{"description": "x"}]}}, "openai/m")


@pytest.mark.parametrize("context", [["first passage", "second"], "long " * 200])
@pytest.mark.needs("judges")
def test_exports_keep_every_item_column_so_a_judge_sees_the_same(context):
    write_task([{"question": "Why?", "answer": "1", "context": context}])
    scores = steelyard.run("task.yaml", lambda request: "Because.").scores
    shown = []

    class Judge:
        def __call__(self, request):
            shown.append(request.prompt)
            return "Verdict: yes"

    for number, source in enumerate((scores, steelyard.export(None, "out.csv").path, ".steelyard")):
        steelyard.judge_run(source, judges={"j": Judge()}, rubric="faithfulness", store=f"judged{number}")
    assert len(shown) >= 3 and len(set(shown)) == len(shown) // 3


def test_wrong_means_high_where_lower_is_better():
    @steelyard.scorer(lower_is_better=True)
    def errors(episode):
        return episode.item.id == "3"

    task = {"data": [{"id": i} for i in range(4)], "id": "id", "prompt": "{{ id }}", "scorer": errors}
    steelyard.run(task, lambda request: "a")
    assert [row["item"] for row in steelyard.show(status="wrong").rows] == ["3"]


@pytest.mark.parametrize(("pattern", "reply"), [("42", "42"), ("[42]", "4"), ("1.10", "1.10"), ("true", "true")])
def test_a_text_option_stays_text(cli, pattern, reply):
    Path("replies.csv").write_text(f"model,item,output,target\nm,1,it is {reply},{reply}\n")
    outcome = cli("rescore", "replies.csv", "--scorer", "regex", "--option", f"pattern={pattern}", "--json")
    assert outcome.json["models"][0]["mean"] == 1


@pytest.mark.needs("judges")
def test_each_rescored_run_has_its_own_counts():
    for name in "abc":
        steelyard.run(sums(10, name=name), lambda request: "1")
    Path("j.py").write_text("import steelyard\ndef judge(request): return steelyard.Reply('Verdict: yes', cost=0.01)")
    steelyard.rescore(scorer={"name": "judge", "model": "python/j:judge"})
    counts = [[run.summary[name] for name in ("done", "calls", "cached", "cost")] for run in steelyard.show().runs[3:]]
    assert counts == [[10, 10, 0, pytest.approx(0.1)], [10, 0, 10, 0], [10, 0, 10, 0]]


def test_run_async_uses_the_callers_loop():
    async def main():
        ready = asyncio.get_running_loop().create_future()
        asyncio.get_running_loop().call_later(0.2, ready.set_result, 1000)

        async def model(request):
            return int(request.item[1:]) + await ready

        return await steelyard.run_async(sums(4), model)

    assert asyncio.run(main()).models[0].mean == 1
