"""The gate for a small suite, through `run`."""

import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats
from simulate_gate import TRUTHS, simulate

import steelyard
from steelyard import InputError
from steelyard.apps.gate.rules import Tally, fisher_p, judge_case, slip_p
from support.data import codes, write_task


def suite(count=30, **changes):
    rows = [{"id": f"c{n}", "question": f"Say {n}", "answer": "yes", **changes.get(f"c{n}", {})} for n in range(count)]
    return write_task(rows, id="id", name="support")


class App:
    """Passes each case in as many of its ten draws as `passes` says, and fails the first ones."""

    def __init__(self, **passes):
        self.passes, self.__name__ = passes, "bot"

    def __call__(self, request):
        if (passes := self.passes.get(request.item, 10)) is None:
            raise RuntimeError("down")
        return "yes" if request.sample >= 10 - passes else "no <b>"


def gate(app, task="task.yaml", **options):
    return steelyard.run(task, {"bot": app}, baseline="baseline.csv", **options)


def states(run):
    return {case.item: case.state for case in run.cases if case.state != "passed"}


def test_each_state_and_the_calls_that_it_takes():
    accepted = gate(App(c1=9, c2=8, c3=0, c4=0, c6=9), suite(), accept=True)
    assert (accepted.exit_status, accepted.calls) == (0, 300)
    assert states(accepted) == {"c1": "flaky", "c2": "flaky", "c3": "failing", "c4": "failing", "c6": "flaky"}
    unchanged = gate(App(c1=9, c3=0))
    assert unchanged and unchanged.calls == 39 and states(unchanged) == {"c1": "flaky", "c3": "failing", "c4": "fixed"}
    assert (unchanged.models[0].n, unchanged.models[0].mean) == (30, 28 / 30) == (30, unchanged.scorecard[0].mean)
    assert steelyard.rank(None).models[0].mean == 28 / 30
    run = gate(App(c0=2, c1=1, c2=0, c3=0, c4=0, c5=3, c6=2, c7=None))
    expected = dict.fromkeys(("c0", "c1", "c2"), "broken") | {"c3": "failing", "c4": "failing", "c7": "missing"}
    assert not run and run.exit_status == 1 and states(run) == expected | {"c5": "flaky", "c6": "flaky"}
    case = run.to_dict()["cases"][0]
    assert [case[key] for key in ("passes", "draws", "baseline_passes", "baseline_draws")] == [2, 10, 10, 10]
    assert (
        case["reason"] == "exact gave 0; the target is 'yes'" and "3 cases are broken (c0, c1, c2)" in repr(run)[:110]
    )


def test_a_new_edited_or_must_pass_case_gets_one_draw_and_a_removed_one_fails():
    gate(App(), suite(5), accept=True)
    suite(6, c0={"must_pass": "TRUE"}, c1={"question": "Else"}, c2={"description": "Reworded"})
    run = gate(App(c0=9, c1=9, c2=9, c5=9))
    assert states(run) == {"c0": "broken", "c1": "broken", "c2": "flaky", "c5": "broken"} and run.calls == 6 + 9
    assert [one.message[-4:] for one in run.warnings if one.code == "edited_cases"] == [" c1."]
    assert states(run := gate(App(), suite(4))) == {"c4": "removed"} and not run


def test_a_new_prompt_or_model_is_the_change_under_test():
    gate(App(c0=5), suite(5), accept=True)
    Path("task.yaml").write_text(Path("task.yaml").read_text().replace("{{ question }}", "Now {{ question }}"))
    run = steelyard.run("task.yaml", {"other": App(c0=5)}, baseline="baseline.csv")
    assert run and states(run) == {"c0": "flaky"} and "baseline_renamed" in codes(run)


def test_many_small_slips_fail_together():
    gate(App(), suite(), accept=True)
    run = gate(App(c0=8, c1=8))
    assert not run and set(states(run).values()) == {"flaky"} and "2 of 30 failed their first draw" in run.conclusion
    assert [test.name for test in run.ci_tests() if test.failed] == ["all cases together"]


def test_an_app_is_called_anew_unless_it_has_a_revision(server):
    server.respond = lambda received: "yes"
    for revision, calls in (({}, [20, 2, 2]), ({"revision": "v1"}, [20, 0, 0])):
        model = {"model": "openai/m", "base_url": server.url, **revision}
        assert [gate(model, suite(2), accept=accept).calls for accept in (True, False, False)] == calls


def test_the_baseline_is_small_stable_and_written_only_by_a_good_accept():
    write_task([{"id": name, "question": "?", "answer": "yes"} for name in ("007", "=1+1", "-1", "a,é")], id="id")
    gate(App(), accept=True)
    text = Path("baseline.csv").read_text()
    assert text.splitlines()[0] == "model,task,item,sample,metric,score,case_hash" and "yes" not in text
    assert gate(App(), accept=True, seed=5) and Path("baseline.csv").read_text() == text
    Path("baseline.csv").write_text("\ufeff" + text, newline="\r\n")
    assert states(gate(App())) == {} and steelyard.rank("baseline.csv").models[0].n == 4
    before = Path("baseline.csv").read_bytes()
    for app in (App(c0=None), App(c1=9)):
        assert "was not written" in (run := gate(app, suite(2, c1={"must_pass": True}), accept=True)).conclusion
        assert run.exit_status == 1 and Path("baseline.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "no baseline baseline.csv.*--accept"),
        ({"accept": True, "limit": 3}, "no --limit"),
        ({"accept": True, "baseline": None}, "needs the file"),
        ({"accept": True, "baseline": "task.jsonl"}, "is not a baseline"),
        ({"accept": True, "baseline": "b.txt"}, "ends in one of"),
        ({"baseline": "scores.csv"}, "no column case_hash"),
        ({"baseline": "torn.csv"}, "rows of c0 are damaged"),
    ],
)
def test_a_mistake_is_refused_before_any_call(options, message):
    Path("scores.csv").write_text("model,item,score\nbot,c0,1\n")
    Path("torn.csv").write_text("model,task,item,sample,score,case_hash\nbot,t,c0,0,1,h1\nbot,t,c0,1,1,h2\n")
    with pytest.raises(InputError, match=message):
        steelyard.run(suite(), lambda request: pytest.fail("called"), **{"baseline": "baseline.csv", **options})


def test_graded_scorers_are_shown_and_do_not_decide():
    task = {"data": [{"id": "c0"}], "id": "id", "prompt": "?", "target": "no"}
    with pytest.raises(InputError, match="has only f1"):
        gate(App(), task | {"scorer": "f1"}, accept=True)
    run = gate(App(), task | {"scorer": ["f1", lambda episode: episode.text == "yes"]}, accept=True)
    assert states(run) == {} and "not_gated" in codes(run) and [row.mean for row in run.scorecard] == [0, 1]


def test_every_format_leads_with_the_broken_case(cli, server):
    command = ("run", suite(3, c1={"description": "Refunds"}), "-m", "openai/m", "--base-url", server.url)
    command += ("--baseline", "baseline.csv")
    server.respond = lambda received: "yes"
    assert cli(*command, "--accept").status == 0
    server.respond = lambda received: "</details> @team \x1b[2J" if received.prompt == "Say 1" else "yes"
    text = cli(*command)
    assert text.status == 1 and re.match(
        r"The gate failed: 1 case is broken \(c1\).*\n\nBroken: c1\nRefunds\.", text.out
    )
    assert "latency, median" in text.out and "\x1b" not in text.out
    tests = list(ElementTree.fromstring(cli(*command, "--format", "junit").out).iter("testcase"))
    assert [(test.get("name"), len(test.findall("failure"))) for test in tests] == [("c1", 1), ("c0", 0), ("c2", 0)]
    shown, _, folded = cli(*command, "--format", "comment").out.partition("<details>")
    assert "\n    </details> @team" in shown and "Scorecard" in folded
    (model,) = cli(*command, "--json").json["models"]
    assert 0 < model["latency_p50"] <= model["latency_p95"] < 5


def test_runs_are_known_by_their_commit(cli):
    def git(*words):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *words]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    git("init")
    git("add", suite(4))
    commits = []
    for app in (App(), App(c1=0)):
        git("commit", "--allow-empty", "-m", "change")
        commits.append(git("rev-parse", "HEAD"))
        steelyard.run("task.yaml", {"bot": app})
    Path("task.yaml").write_text(Path("task.yaml").read_text() + "# edited\n")
    steelyard.run("task.yaml", {"bot": App(c2=0, c3=0)})
    assert [(run.commit, run.scores) for run in steelyard.show().runs][:2] == list(
        zip(commits, [{"bot": 1}, {"bot": 0.75}], strict=True)
    )
    assert re.search(f"0.500 .* {commits[1][:8]} with edits", cli("show").out)
    result = cli("compare", f"bot@{commits[1][:7]}", f"bot@{commits[0]}", "--json").json
    assert result["changed"] == [{"task": "support", "item": "c1", "score_a": 0, "score_b": 1}]


def test_the_tests_match_independent_references():
    for now, before in np.ndindex(11, 11):
        table = [[now, 10 - now], [before, 10 - before]]
        assert fisher_p(Tally(now, 10), Tally(before, 10)) == pytest.approx(stats.fisher_exact(table, "less").pvalue)
    cases = [(True, Tally(10, 10)), (False, Tally(7, 10)), (True, Tally(4, 10)), (False, Tally(10, 10))]
    assert slip_p(cases) == pytest.approx(stats.poisson_binom([1 / 11, 3 / 11, 7 / 11]).sf(1))
    assert judge_case(Tally(0, 10), Tally(10, 10), must_pass=False, level=1e-9) == "broken"


def test_no_change_seldom_fails_and_a_case_that_stops_working_is_always_named():
    failed = {name: simulate(*truth, trials=1500) for name, truth in TRUTHS.items()}
    assert all(share.gate < 0.03 and share.naive > 0.5 for name, share in failed.items() if "no change" in name)
    assert failed["one case falls from 100% to 0"].named == 1 and failed["all fall from 95% to 70%"].gate > 0.9


def test_a_reply_cannot_supply_what_its_case_expects():
    row = {"id": "c0", "answer": "Paris", "assert": [{"type": "contains", "value": "{{ answer }}"}]}
    task = {"data": [row], "id": "id", "prompt": "?", "scorer": "assert"}
    run = steelyard.run(task, lambda request: {"text": "Lyon", "answer": "Lyon"})
    assert states(run) == {"c0": "broken"}


def test_a_cases_hash_is_as_in_committed_baselines():
    row = {"id": "c0", "question": "?", "assert": [{"type": "contains", "value": "y"}, {"type": "f1", "value": "yes"}]}
    task = {"data": [row], "id": "id", "prompt": "{{ question }}", "target": "yes", "scorer": ["assert", "exact"]}
    gate(App(), task, accept=True)
    assert Path("baseline.csv").read_text().split(",")[-1].strip() == "h0df957839a82922"


@pytest.mark.parametrize(
    ("row", "scorer", "message"),
    [
        ({"asserts": [{"type": "contains", "value": "x"}]}, "assert", "'asserts', which nothing reads"),
        ({"Assert": "contains: x"}, "assert", "Is it `assert`"),
        ({"must-pass": True}, "exact", "Is it `must_pass`"),
        ({"assert": [{"type": "contains", "value": "x"}]}, "exact", "which nothing checks"),
        ({"answer": ""}, "exact", "each needs its target"),
        ({"assert": [{"type": "contains", "value": "{{ answr }}"}]}, "assert", "is empty for this case"),
        ({"assert": "not-contians: x"}, "assert", "'not-contains'"),
    ],
)
def test_what_would_leave_a_case_unchecked_is_refused(row, scorer, message):
    rows = [{"id": "c0", "answer": "yes"}, {"id": "c1", "answer": "yes", **row}]
    task = {"data": rows, "id": "id", "prompt": "?", "target": "{{ answer }}", "scorer": scorer}
    with pytest.raises(InputError, match=message):
        gate(lambda request: pytest.fail("called"), task, accept=True)


def test_a_second_assert_column_is_refused_and_a_case_with_none_is_named():
    Path("cases.csv").write_text("id,assert,assert\nc0,contains: y,contains: x\n")
    with pytest.raises(InputError, match="assert"):
        steelyard.run({"data": "cases.csv", "id": "id", "prompt": "?"}, App())
    run = steelyard.run({"data": [{"id": "c0", "assert": "yes"}, {"id": "c1"}], "id": "id", "prompt": "?"}, App())
    assert run and "These cases have no assertions: c1." in str(run)


def test_a_list_after_not_forbids_each_entry():
    checks = {
        "c0": ("retrieval", ["kb-1", "kb-9"]),
        "c1": ("tool_calls", ["find", "delete"]),
        "c2": ("tool_calls", ["delete"]),
    }
    rows = [{"id": name, "assert": [{"type": f"not-{kind}", "value": value}]} for name, (kind, value) in checks.items()]
    reply = {"text": "", "sources": ["kb-1"], "tool_calls": [{"name": "find"}]}
    run = steelyard.run({"data": rows, "id": "id", "prompt": "?"}, lambda request: reply)
    assert states(run) == {"c0": "broken", "c1": "broken"}


def test_accepting_names_what_fell_and_a_removed_case_is_known_by_its_description():
    rows = [{"question": word, "answer": "yes", "description": f"About {word}"} for word in ("cats", "dogs")]
    gate(App(), write_task(rows), accept=True)
    assert re.search(r"accepts a fall.*About cats \[\w+\] from 10 to 0", str(gate(lambda request: "no", accept=True)))
    assert "is removed (About dogs [" in gate(App(), write_task(rows[:1])).conclusion
