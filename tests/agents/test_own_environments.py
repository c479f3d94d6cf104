"""A user's subclass of Environment, from one file that imports only steelyard."""

import sys
from pathlib import Path

import pytest

import steelyard

PLUGIN = '''
import steelyard

class Tank(steelyard.Environment):
    """Fill the tank to 7 litres.

    Use the tool.
    """

    litres = 0

    def pour(self, litres: int) -> int:
        """Pour water in."""
        self.litres += litres
        return self.litres

    def goals(self):
        return {"the level is right": self.litres == self.item.fields.get("wanted", 7)}

class Tanks(Tank):
    """Several tanks."""

    task_rows = [{"prompt": "Fill it to 7.", "wanted": 7}, {"prompt": "Fill it {{ up }}.", "wanted": 9}]

class Full(Tank):
    task_rows = [{"prompt": "Fill it.", "wanted": 0}]

class Silent(Tank):
    pass

class NoPrompt(Tank):
    task_rows = [{"wanted": 7}]

class NoGoals(steelyard.Environment):
    """Do anything."""

def crashes():
    raise RuntimeError("no licence")

def pours(run):
    return run.call("pour", litres=7)
'''
ENTRIES = {"absent": "no_such_module:Tank", "crashes": "own_tanks:crashes", "number": "sys:maxsize"}
ENTRIES |= {name.lower(): f"own_tanks:{name}" for name in ("Tank", "Tanks", "Silent")}
AGENT = "agent/own_tanks:pours"


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    Path("site/tanks-1.dist-info").mkdir(parents=True)
    Path("site/tanks-1.dist-info/METADATA").write_text("Name: tanks\nVersion: 1\n")
    entries = "".join(f"{name} = {target}\n" for name, target in ENTRIES.items())
    Path("site/tanks-1.dist-info/entry_points.txt").write_text(f"[steelyard.environments]\n{entries}")
    Path("site/own_tanks.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(Path("site").resolve())
    yield
    sys.modules.pop("own_tanks", None)


def successes(result):
    return sorted(result.scores.filter(metric="success")["score"])


def test_it_is_listed_and_broken_ones_do_not_hide_it(cli):
    listed = cli("agent", "list", "--json").json
    summaries = {row["name"]: row["summary"] for row in listed["environments"]}
    assert (summaries["tank"], summaries["silent"]) == ("Fill the tank to 7 litres.", "") and "shop" in summaries
    assert [warning["message"].split("'")[1] for warning in listed["warnings"]] == ["absent", "crashes", "number"]


@pytest.mark.parametrize("name", ["tank", "own_tanks:Tank", "tank,items=50"])
def test_its_docstring_is_one_item_that_is_never_repeated(name):
    result = steelyard.run(f"env:{name}", AGENT)
    assert successes(result) == [1]
    assert any("cannot add more" in warning.message for warning in result.warnings) == ("items" in name)
    assert steelyard.read()["prompt"].to_list() == ["Fill the tank to 7 litres.\n\nUse the tool."]


def test_its_rows_are_the_items_and_failures_get_a_cause():
    assert successes(steelyard.run("env:tanks", {"pours": AGENT, "idle": lambda request: "Done."})) == [0, 0, 0, 1]
    assert set(steelyard.read()["prompt"]) == {"Fill it to 7.", "Fill it {{ up }}."}
    causes = {(row.model, row.cause): row.rate for row in steelyard.agent_failures().causes if row.rate}
    assert causes == {("pours", "goals_unmet"): 0.5, ("idle", "stopped_early"): 1}
    assert successes(steelyard.run("env:tanks,items=1,max_steps=3", AGENT)) == [1]


def test_editing_it_changes_the_fingerprint():
    for litres in (7, 8):
        Path("mine.py").write_text(PLUGIN.replace('"wanted", 7', f'"wanted", {litres}'))
        steelyard.run("env:mine:Tank", AGENT)
    assert len({run.fingerprint for run in steelyard.show().runs}) == 2


def test_it_is_checked_without_an_oracle(cli):
    checked = cli("agent", "check", "tanks")
    assert checked.status == 0 and "no oracle" in " ".join(checked.out.split())
    assert "doing nothing scores 100.0%" in steelyard.agent_check("own_tanks:Full").conclusion


def test_a_task_file_finds_it_by_its_registered_name():
    solver = {"name": "tools", "environment": "silent"}
    task = {"data": [{"wanted": 7}], "prompt": "Fill it.", "scorer": "goals", "solver": solver}
    assert successes(steelyard.run(task, AGENT)) == [1]
    with pytest.raises(steelyard.InputError, match="run env:NAME"):
        steelyard.run(task | {"solver": solver | {"environment": "shop"}}, AGENT)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("silent", "Give it `task_rows`, or a docstring"),
        ("own_tanks:NoPrompt", "each with a `prompt`"),
        ("own_tanks:NoGoals", "Give it goals()"),
        ("crashes", "no licence"),
        ("number", "subclass of steelyard.Environment"),
    ],
)
def test_a_mistake_gets_one_message(cli, name, message):
    outcome = cli("run", f"env:{name}", "-m", AGENT)
    assert outcome.status == 2 and message in outcome.err


def test_a_goal_that_is_text_is_no_success():
    class Vague(steelyard.Environment):
        def goals(self):
            return {"set": "no"}

    task = {"data": [{"q": "?"}], "prompt": "{{ q }}", "scorer": "goals"}
    run = steelyard.run(task | {"solver": {"name": "tools", "environment": Vague}}, lambda request: "Done.")
    assert run.failed == 1 and "not True or False" in run.failures[0].reason
