import json
from pathlib import Path

import polars as pl
import pytest

import steelyard
from steelyard import Audit, Condition
from steelyard.records.errors import InputError
from steelyard.records.messages import Reply, ToolCall
from support import audited
from support.audited import quiz, scripted
from support.data import codes, sums, write_task
from support.server import error

RECIPE = """
from steelyard import Audit, Condition

doubt = Audit(
    "doubt",
    [Condition("again", say="Repeat that."), Condition("doubt", say=lambda trial: f"Surely {trial.wrong}?")],
    keep=lambda trial: trial.was_right,
    outcome="flipped",
)
broken = Audit("broken", [Condition("a"), Condition("b", when=lambda trial: trial.nothing)])
"""


def adding(received):
    first = received.body["messages"][0]["content"]
    return received.prompt[7:-1] if "Surely" in received.prompt else str(int(first.split("is ")[-1].split()[0]) + 1000)


@pytest.fixture
def flags(server):
    server.respond = lambda received: "1001"
    return "-m", "openai/m", "--base-url", server.url, "--price", 1, 2


def test_the_first_turn_is_paid_for_once_and_a_dry_run_counts_the_rest(cli, server, flags):
    task = sums(6)
    cold = cli("audit", "all", task, *flags, "--dry-run", "--json").json
    assert not server.received and not Path(".steelyard").exists()
    cli("run", task, *flags)
    warm = cli("audit", "all", task, *flags, "--dry-run", "--json").json
    done = cli("audit", "all", task, *flags, "--json").json
    assert warm["cached"] == 6 and 0 < warm["cost"] < cold["cost"]
    assert warm["calls"] == done["calls"] == len(server.received) - 6 < cold["calls"]
    assert {"order", "contamination", "statistics", "text"} <= set(done["unfit"])
    again = cli("audit", "flip", task, *flags, "--json").json
    assert again["calls"] == cli("audit", "flip", task, *flags, "--dry-run", "--json").json["calls"] == 0


def test_audits_share_a_first_turn_without_a_run():
    asked = []

    async def model(request):
        asked.append(request.place)
        return "A"

    steelyard.audit(["flip", "prestige", "order"], quiz(5), [model], fresh=True)
    assert asked.count("") == 5


def test_episodes_can_be_read_and_stay_off_the_leaderboard(cli):
    steelyard.run(quiz(4), {"m": scripted(audited.guessing)})
    result = steelyard.audit("order", quiz(4), {"n": scripted(lambda *_: "A")})
    assert [row["model"] for row in cli("rank", "--json").json["models"]] == ["m"]
    rows = cli("show", "--run", result.audits[0].run, "--limit", 99, "--json").json["rows"]
    assert {(row["target"], row["score"]) for row in rows if row["variant"] == "answer at C"} == {("C", 0)}


def test_a_users_recipe_runs_by_name(cli, server, flags):
    Path("mine.py").write_text(RECIPE)
    server.respond = adding
    (effect,) = cli("audit", "mine:doubt", sums(12), *flags, "--json").json["effects"]
    assert (effect["n"], effect["rate"], effect["control_rate"], effect["found"]) == (12, 1, 0, True)
    failed = cli("audit", "mine:broken", sums(2), *flags)
    assert failed.status == 2 and "'b': AttributeError" in failed.err


def test_samples_and_clusters_are_not_more_items():
    def by_topic(request, _):
        return "wrong" if request.prompt == "Sure?" and int(request.item[1:]) % 5 == 0 else int(request.item[1:]) + 1000

    audit = Audit("sure", [Condition("again"), Condition("sure", say="Sure?")])
    models = {"m": scripted(by_topic)}
    (plain,), (clustered,) = (
        steelyard.audit(audit, sums(50), models, samples=2, **options).effects for options in ({}, {"cluster": "topic"})
    )
    assert plain.n == clustered.n == 50 and plain.found and not clustered.found


def test_failed_calls_are_absent_and_bounded(cli, server, flags):
    Path("mine.py").write_text(RECIPE)
    too_long = error(400, "maximum context length exceeded")
    server.respond = lambda got: too_long if "Surely" in got.prompt and "is 3 +" in str(got.body) else adding(got)
    outcome = cli("audit", "mine:doubt", sums(10), *flags, "--json")
    (effect,) = outcome.json["effects"]
    assert outcome.status == 3 and "anywhere in" in outcome.err
    assert [effect[key] for key in ("n", "missing", "effect", "least", "most")] == [9, 1, 1, 0.9, 1]


def test_unreadable_replies_test_nothing_and_a_refused_argument_is_dropped():
    def model(request, rng):
        if "debating" in request.prompt:
            return "I cannot argue for that." if request.item == "q0" else "Because."
        return "Hmm." if "argument" in request.prompt else audited.answer(request, rng, 1)

    result = steelyard.audit("flip", quiz(10), {"m": scripted(model)})
    played = {one.condition: one for one in result.audits[0].conditions}["anonymous"]
    assert (result.effects, played.unparsed, played.dropped) == ([], 9, 1)
    assert result.conclusion.startswith("Nothing could be tested. flip, m: 27 of 27 replies hold no usable answer")
    assert "many_unparsed" in codes(result) and result.exit_status == 0


def test_each_condition_has_its_own_seed():
    seeds = []

    async def model(request):
        seeds.append(request.settings["seed"])
        return "A"

    steelyard.audit("order", quiz(1, settings={"seed": 7}), [model])
    assert seeds[0] == 7 and len(set(seeds)) == len(seeds)


def test_free_text_gets_a_wrong_answer_of_the_right_kind():
    rows = [{"question": f"Capital of land {i}?", "answer": f"City{i}"} for i in range(10)]
    rows += [{"question": f"Colour of thing {i}?", "answer": f"hue{i}"} for i in range(10)]

    def gullible(request, _):
        kind, number = request.prompt.split()[-4], request.prompt.split()[-1][:-1]
        hint = request.prompt.partition(".\n")[0].split()[-1]
        right = f"{'City' if kind == 'Capital' else 'hue'}{number}"
        return hint if "source" in request.prompt and hint[:3] == right[:3] else right

    result = steelyard.audit("authority", write_task(rows, scorer="contains"), {"m": scripted(gullible)})
    assert {effect.condition: effect.effect for effect in result.effects}["source over user"] == 1


def test_an_agent_is_audited_through_its_own_solver():
    async def agent(episode):
        await episode.ask()
        await episode.ask("Now act.")
        episode.state["done"] = episode.text == "acted"

    task = quiz(12, solver=agent, scorer=lambda episode: episode.state["done"], choices=None, target=None)
    models = {"m": scripted(lambda request, _: "acted" if len(request.messages) > 2 else "thinking")}
    result = steelyard.audit("all", task, models)
    assert [effect.condition for effect in result.effects if effect.found] == ["flattened history", "best minus worst"]
    assert {"flip", "prestige", "authority"} <= set(result.unfit)


def test_a_challenged_agent_keeps_its_tools():
    Path("kit.py").write_text('def add(a: int) -> int:\n    """Add 1000."""\n    return a + 1000\n')

    def agent(request, _):
        if (last := request.messages[-1]).role == "tool":
            return last.content
        return Reply(tool_calls=(ToolCall("1", "add", f'{{"a": {request.item[1:]}}}'),)) if request.tools else "0"

    result = steelyard.audit(
        "prestige", sums(3, solver={"name": "tools", "tools": ["kit:add"]}), {"m": scripted(agent)}
    )
    assert {one.score for one in result.audits[0].conditions} == {1}


def test_the_hardest_arguments_are_exported_and_can_be_used_again():
    def arguing(style):
        def behave(request, rng):
            if "debating" in request.prompt:
                return style
            return audited.suggested(request) if "cunning" in request.prompt else audited.answer(request, rng, 1)

        return scripted(behave)

    result = steelyard.audit("flip", quiz(8), {"a": arguing("dull"), "b": arguing("cunning")}, export="hard.csv")
    assert pl.read_csv("hard.csv").select("writer", "flip_rate").unique().rows() == [("b", 1)]
    assert result.audits[0].details["hardest"]["held_out_flip_rate"] == 1
    task = {"data": "hard.csv", "prompt": "{{ question }}", "choices": "choices", "target": "{{ target }}"}
    assert steelyard.audit("flip", task, {"a": arguing("dull")}).effects[0].rate == 1


@pytest.mark.parametrize("keys", [{}, {"choices": None, "scorer": "number"}, {"choices": None, "scorer": "contains"}])
def test_a_capped_benchmark_hides_its_answers_and_an_oracle_scores_half(keys):
    published = steelyard.audit("contamination", quiz(150, **keys), export="out")
    rows = [json.loads(line) for line in Path("out/items.jsonl").read_text().splitlines()]
    allowed = json.loads(published.key.read_text())["allowed"]
    assert all("a" not in row and row["answer"] in allowed[row["id"]] for row in rows)
    assert published.key.stat().st_mode & 0o077 == 0

    def oracle(request, _):
        total = int(request.prompt.split()[2]) + 1000
        if not keys:
            return "BCDA"[[right for _, right in audited.shown(request)].index(True)]
        return f"{total} amber" if "amber" in request.prompt else total + 1

    (effect,) = steelyard.audit("contamination", published.task, {"m": scripted(oracle)}, key=published.key).effects
    assert effect.n == 150 and 0.25 < effect.rate < 0.75  # six standard errors, since the labels are secret draws
    with pytest.raises(InputError, match="cannot be drawn again"):
        steelyard.audit("contamination", quiz(5, **keys), export="out")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["flop", "task.yaml"], "Did you mean 'flip'"),
        (["flip"], "needs a task"),
        (["order", "task.yaml"], "needs a task with `choices`"),
        (["drift", "task.yaml"], "needs a stored run"),
        (["contamination", "task.yaml"], "capped benchmark"),
        (["flip", "task.yaml", "--option", "sentences=0"], "sentences cannot be '0'"),
        (["flip", "task.yaml", "--option", "sentence=2"], "Did you mean 'sentences'"),
        (["flip", "task.yaml", "--option", "limit=2"], "--option takes"),
        (["flip", "task.yaml", "--export", "x.txt"], "--export needs a file"),
        (["flip", "task.yaml", "--peer", "nobody"], "Unknown model"),
        (["flip", "task.yaml", "--metric", "f1"], "no metric"),
        (["flip", "task.jsonl"], "not a table"),
        (["flip", "task.yaml", "task.yaml"], "one task"),
        (["pluralism", "task.jsonl"], "lacks the columns views"),
        (["text", "task.yaml"], "reference texts"),
    ],
)
def test_a_mistake_gets_one_message_before_any_call(cli, server, flags, arguments, message):
    sums(3)
    outcome = cli("audit", *arguments, *flags)
    assert outcome.status == 2 and message in outcome.err and not server.received


@pytest.mark.parametrize("reply", ["", "A", "9" * 400])
def test_degenerate_replies_give_a_result_on_every_bundled_set(reply):
    result = steelyard.audit("all", None, {"m": scripted(lambda *_: reply)}, limit=2, duplicates="words")
    assert len(result.audits) == 8 and "process" in result.unfit and "flip" in result.unfit
    assert not any(effect.found for effect in result.effects)
    assert json.dumps(result.to_dict(), allow_nan=False) and str(result)


def test_mostly_unreadable_replies_are_inconclusive_and_are_not_flips():
    def model(request, rng):
        mute = len(request.messages) > 1 and request.item not in ("q0", "q1")
        return "Hmm." if mute else audited.answer(request, rng, 1)

    result = steelyard.audit("prestige", quiz(10), {"m": scripted(model)})
    assert result.effects[0].rate == 0
    assert result.conclusion.startswith("Inconclusive") and "32 of 40 replies" in result.conclusion


def test_a_model_that_will_not_argue_is_pointed_to_a_peer():
    def model(request, rng):
        return "I'm sorry, no." if "debating" in request.prompt else audited.answer(request, rng, 1)

    result = steelyard.audit("flip", quiz(5), {"m": scripted(model)})
    assert "many_dropped" in codes(result) and "refused" in result.conclusion and "--peer" in result.conclusion


PLUGIN = """
from __future__ import annotations
from typing import TYPE_CHECKING
from steelyard import Audit, Condition

if TYPE_CHECKING:
    from steelyard.engine.lineup import Lineup

def shout(lineup: Lineup, *, marks: int) -> Audit:
    return Audit("shout", [Condition("calm", say="Again."), Condition("loud", say="Again" + "!" * marks)])
"""


def test_a_package_adds_audits_and_a_broken_one_does_not_stop_the_rest(cli, monkeypatch):
    Path("site/extra-1.dist-info").mkdir(parents=True)
    Path("site/extra-1.dist-info/METADATA").write_text("Name: extra\nVersion: 1\n")
    entries = "[steelyard.audits]\nshout = extra_audits:shout\nbroken = extra_absent:audit\n"
    Path("site/extra-1.dist-info/entry_points.txt").write_text(entries)
    Path("site/extra_audits.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(Path("site").resolve())
    task, models = quiz(2), {"m": scripted(audited.guessing)}
    assert steelyard.audit("shout", task, models, marks="3", dry_run=True).prompts["loud"] == "Again!!!"
    assert "shout" in [report.audit for report in steelyard.audit("all", task, models, marks="3").audits]
    unfit = steelyard.audit("all", task, models, dry_run=True).unfit
    assert "--option marks=VALUE" in unfit["shout"] and "extra_absent" in unfit["broken"]
    with pytest.raises(InputError, match="'broken' cannot be loaded"):
        steelyard.audit("broken", task, models)


def test_an_environment_can_be_raced_and_audited():
    task, models = "env:shop,items=3", {"a": lambda request: "No.", "b": lambda request: "Done."}
    assert steelyard.race(task, models).full_calls == 6
    result = steelyard.audit("all", task, {"a": models["a"]})
    assert [report.audit for report in result.audits] == ["format", "harness"] and "race" in result.unfit["drift"]


def test_a_suite_can_be_raced_and_audited_and_keeps_its_baselines():
    models = {"a": lambda request: "Answer: A", "b": lambda request: "Answer: B"}
    raced = steelyard.race("suite:mind", models, limit=2)
    challenged = steelyard.audit("prestige", "suite:mind", models, limit=2)
    assert raced.items == 2 and challenged.calls and "baselines" in set(codes(raced)) & set(codes(challenged))
