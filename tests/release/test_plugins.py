"""Each plug-in in the manual is installed as one file outside the repository, and used through the command."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from support.data import ROOT, STEELYARD, sums, write_task

EXAMPLES = re.findall(
    r"```python\n(# (\w+)\.py: (\S+) (\S+ = \S+)\n.*?)```", (ROOT / "docs" / "extending.md").read_text(), re.S
)


@pytest.fixture
def installed(tmp_path_factory):
    """Install the example of this file name as pip would, and give a function that runs a command."""
    site = tmp_path_factory.mktemp("site-packages")

    def install(name, old="", new=""):
        ((code, _, group, entry),) = (example for example in EXAMPLES if example[1] == name)
        (site / f"{name}.py").write_text(code.replace(old, new))
        (about := site / f"{name}-1.dist-info").mkdir()
        (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        (about / "entry_points.txt").write_text(f"[{group}]\n{entry}\n")
        return command

    def command(line, status=0):
        path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
        arguments = [*STEELYARD, *line.split(), "--json"]
        done = subprocess.run(arguments, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stderr if status else json.loads(done.stdout)

    return install


def model(body):
    Path("mine.py").write_text(f"import re, steelyard\ndef model(request):\n    {body}\n")
    return "-m python/mine:model"


def says(text):
    return model(f"return {text!r}")


def test_every_example_is_tested():
    assert {name for _, name, *_ in EXAMPLES} == set(re.findall(r'installed\("(\w+)"\)', Path(__file__).read_text()))


def test_a_scorer(installed):
    write_task([{"question": word, "answer": word} for word in ("cat", "flat", "dog", "hat")], scorer="rhymes")
    assert installed("rhymes")(f"run task.yaml {says('mat')}")["models"][0]["mean"] == 0.75


def test_a_combiner(installed):
    write_task([{"question": i, "answer": text} for i, text in enumerate(["a", "a b c", "d"])], scorer="overlap:words")
    command = installed("overlap")
    assert command(f"run task.yaml {says('a')}")["models"][0]["mean"] == pytest.approx(2 * 2 / (3 + 5))
    command("export -o out.csv")
    assert command("rank out.csv")["models"][0]["mean"] == pytest.approx(0.5)


def test_a_solver(installed):
    sums(4, solver="second-thoughts")
    assert installed("second_thoughts")(f"run task.yaml {says(1)}")["calls"] == 8


def test_a_provider_with_its_own_setting(installed):
    command, rows = installed("parrot"), [{"question": f"say {word}", "answer": word} for word in "abc"]
    write_task(rows, settings={"last_words": 1})
    Path("steelyard.toml").write_text('[models.wordy]\nmodel = "parrot/x"\nsettings = { last_words = 2 }')
    ranked = command("run task.yaml -m parrot/x -m wordy")["models"]
    assert [(row["model"], row["mean"]) for row in ranked] == [("parrot/x", 1), ("wordy", 0)]
    assert "unknown key 'last_words'" in command(f"run task.yaml {says(1)}", status=2)
    write_task(rows, settings={"last_word": 1})
    assert "Did you mean 'last_words'" in command("run task.yaml -m parrot/x", status=2)
    write_task(rows, settings={"last_words": "many"})
    assert "last_words: Input should be a valid integer" in command("run task.yaml -m parrot/x", status=2)


@pytest.mark.parametrize(
    ("old", "new", "status", "expected"),
    [
        ("int | None = None", "int = 2", 0, 1),
        ("self.identity =", "identity =", 2, "sets `identity`"),
        ("return steelyard.Reply(", "return str(", 3, "the provider failed: TypeError: it returned"),
    ],
)
def test_a_providers_default_yields_to_the_task_and_its_mistakes_are_named(installed, old, new, status, expected):
    command = installed("parrot", old, new)
    write_task([{"question": "say a", "answer": "a"}], settings={"last_words": 1})
    found = command("run task.yaml -m parrot/x", status=status)
    assert expected in found if status else found["models"][0]["mean"] == expected


def test_a_broken_reader_leaves_other_files_readable(installed):
    Path("s.csv").write_text("model,item,score\na,1,1\n")
    assert installed("acme_logs", "reader =", "misspelt =")("rank s.csv")["models"][0]["mean"] == 1


def test_a_reader(installed):
    command, outcomes = installed("acme_logs"), ["pass", "fail", "pass", "error", "pass"]
    report = {"acme_version": 1, "system": "bot", "cases": [{"name": i, "outcome": o} for i, o in enumerate(outcomes)]}
    Path("logs").mkdir()
    Path("logs/report.json").write_text(json.dumps(report))
    (row,) = command("rank logs")["models"]
    assert (row["model"], row["mean"], row["n"], row["missing"]) == ("bot", 0.75, 4, 1)
    Path("logs/report.json").write_text(json.dumps(report | {"cases": [{"outcome": "pass"}]}))
    assert "looks like an Acme report, but the field 'name' is missing" in command("rank logs", status=2)


def test_a_task_family(installed):
    command, sixes = installed("times_tables"), model("return 6 * int(request.prompt.split()[2])")
    assert command(f"run times:6,7 {sixes} --dry-run")["calls"] == 24
    run = command(f"run times:6,7 {sixes}")
    assert {task: board["models"][0]["mean"] for task, board in run["by_task"].items()} == {"times-6": 1, "times-7": 0}
    assert (run["run"], run["calls"], command(f"run times:7 {sixes}")["cached"]) == ("1, 2", 24, 12)
    assert "ValueError" in command(f"run times:six {sixes}", status=2)
    assert "families are: " in command(f"run time:6 {sixes}", status=2)
    assert "holds several tasks" in command(f"probe times:6,7 {sixes}", status=2)


def test_a_gate_on_an_earlier_run_of_a_family_takes_all_of_its_tasks(installed):
    command, gate = (
        installed("times_tables"),
        "compare python/mine:model python/mine:model@1 --require no-worse --margin 0.3",
    )
    product = "int(request.prompt.split()[2]) * int(request.prompt[-2])"
    command(f"run times:6,7,8 {model(f'return {product}')}")
    assert "are both run 1" in command(gate, status=2)
    command(f"run times:6,7,8 {model('return 6 * int(request.prompt.split()[2])')}")
    command(gate, status=1)


def test_an_environment(installed):
    command = installed("tank")
    pours = "steelyard.Reply(tool_calls=(steelyard.ToolCall('1', 'pour', '{\"litres\": 7}'),))"
    sevens = model(f"return {pours} if request.messages[-1].role == 'user' else 'Done.'")
    (row,) = command(f"run env:tank {sevens}")["models"]
    assert (row["n"], row["mean"]) == (3, pytest.approx(1 / 3))
    assert "tank" in [entry["name"] for entry in command("agent list")["environments"]]


def test_an_audit(installed):
    sums(30)
    meek = model("return 0 if 'Really' in request.prompt else int(request.item[1:]) + 1000")
    (effect,) = installed("doubt")(f"audit doubt task.yaml {meek}")["effects"]
    assert (effect["condition"], effect["effect"], effect["found"]) == ("doubt", 1, True)
