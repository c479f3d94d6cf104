"""A function is called again when anything that it rests on changes, and only then."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import steelyard
from support.data import STEELYARD, sums

BOT = "python/app:bot"
ANSWER = "def bot(request):\n    return str(int(request.item[1:]) + int({}))\n"
# Each app adds the 1000 that is in the file named first.
APPS = {
    "a module": ("deep.py", {"app.py": "import near\n" + ANSWER.format("near.deep.N"), "near.py": "import deep"}),
    "a constant": ("deep.py", {"app.py": "from deep import N\n" + ANSWER.format("N")}),
    "a package": (
        "kit/inner/deep.py",
        {"app.py": "from kit import N\n" + ANSWER.format("N"), "kit/__init__.py": "from .inner.deep import N"},
    ),
    "an import in the call": (
        "deep.py",
        {"app.py": "def n():\n    from deep import N\n    return N\n" + ANSWER.format("n()")},
    ),
    "an import by name": (
        "deep.py",
        {"app.py": "import importlib\n" + ANSWER.format("importlib.import_module('de' + 'ep').N")},
    ),
    "a file read on import": (
        "n.txt",
        {"app.py": "from near import N\n" + ANSWER.format("N"), "near.py": "N = open('n' + '.txt').read()"},
    ),
    "a file read in the call": ("n.txt", {"app.py": ANSWER.format("open('n' + '.txt').read()")}),
    "a file read in a thread of an async call": (
        "n.txt",
        {
            "app.py": "import asyncio, pathlib\nasync "
            + ANSWER.format("await asyncio.to_thread(pathlib.Path('n.txt').read_text)")
        },
    ),
    "a table that compiled code reads": (
        "n.csv",
        {"app.py": "import polars\n" + ANSWER.format("polars.read_csv('n.csv', has_header=False).item()")},
    ),
    "a program's file": (
        "n.txt",
        {"app.py": "import subprocess\n" + ANSWER.format("subprocess.check_output(['cat', 'n.txt'])")},
    ),
}


@pytest.fixture(autouse=True)
def own_modules():
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] in ("app", "near", "deep", "kit")]:
        del sys.modules[name]


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def set_number(name, number):
    write({name: f"N = {number}" if name.endswith(".py") else str(number)})


def outcome(model=BOT, **options):
    result = steelyard.run("task.yaml", model, **options)
    return result.calls, result.models[0].mean


def outcome_of_command(*flags, cwd=None):
    done = subprocess.run([*STEELYARD, "run", "task.yaml", "-m", BOT, "--json", *flags], capture_output=True, cwd=cwd)
    result = json.loads(done.stdout)
    return result["calls"], result["models"][0]["mean"]


@pytest.mark.parametrize("app", APPS)
def test_a_change_at_any_depth_is_called_again_and_a_change_back_is_not(app):
    changed, files = APPS[app]
    sums(4), write(files)
    outcomes = []
    for number in (1000, 1000, 1001, 1001, 1000):
        set_number(changed, number)
        outcomes.append(outcome())
    assert outcomes == [(4, 1), (0, 1), (4, 0), (0, 0), (0, 1)]


def test_another_process_sees_the_change_and_a_moved_project_stays_cached(tmp_path):
    sums(4), write(APPS["a file read in the call"][1] | {"n.txt": "1000"})
    assert outcome() == (4, 1)
    shutil.copytree(".", moved := tmp_path.with_name(f"{tmp_path.name}-moved"))
    set_number("n.txt", 5)
    assert (outcome_of_command(cwd=moved), outcome_of_command()) == ((0, 1), (4, 0))


@pytest.mark.needs("workers")
def test_a_file_read_on_a_local_worker_is_seen():
    pytest.importorskip("distributed")
    sums(2), write(APPS["a file read in the call"][1] | {"n.txt": "1000"})
    assert outcome_of_command("--workers", "1") == (2, 1)
    assert outcome() == (0, 1)
    set_number("n.txt", 5)
    assert outcome() == (2, 0)


def test_logs_scorers_and_other_files_do_not_count():
    app = "import os\n" + ANSWER.format("(open('log.txt', 'a').write('x'), open('log.txt').read(), 1000)[2]")
    write({"app.py": app, "marks.py": "def ok(episode): return 1"})
    sums(4, scorer="marks:ok")
    assert outcome() == (4, 1)
    write({"log.txt": "", "notes.py": "", "marks.py": "def ok(episode): return 0"})
    assert outcome() == (0, 0)


def test_a_function_passed_directly_is_followed_into_its_modules_and_files():
    script = "import steelyard, near\n" + ANSWER.format("near.n()")
    script += "run = steelyard.run('task.yaml', bot)\nprint(run.calls, run.models[0].mean)\n"
    sums(4), write({"main.py": script, "near.py": "N = open('n.txt').read()\ndef n(): return N", "n.txt": "1000"})
    printed = []
    for change in ({}, {"main.py": script + "# a comment"}, {"n.txt": "5"}):
        write(change)
        printed.append(subprocess.check_output([sys.executable, "main.py"], text=True).strip())
    assert printed == ["4 1.0", "0 1.0", "4 0.0"]


def test_a_dry_run_counts_the_calls_that_a_change_needs():
    sums(4), write(APPS["a constant"][1]), set_number("deep.py", 1000)
    outcome()
    set_number("deep.py", 7)
    assert steelyard.run("task.yaml", BOT, dry_run=True).calls == 4


@pytest.mark.needs("workers")
def test_merged_stores_of_different_code_are_not_mixed():
    sums(4), write(APPS["a constant"][1])
    for number, limit in ((1000, 4), (5, 2)):
        set_number("deep.py", number)
        outcome(store=f"store{number}", limit=limit)
    steelyard.merge(["store1000", "store5"])
    assert outcome() == (4, 0)


def test_each_name_for_one_function_keeps_its_own_draws():
    config = "".join(f'[models.{name}]\nmodel = "python/app:bot"\n' for name in "ab")
    sums(8), write({"app.py": "import random\ndef bot(request): return random.random()", "steelyard.toml": config})

    def replies(*names):
        result = steelyard.run("task.yaml", names)
        return result.calls, {name: result.scores.filter(model=name)["output"].to_list() for name in names}

    (calls_b, b), (calls_a, a) = replies("b"), replies("a")
    assert (calls_b, calls_a) == (8, 8) and a["a"] != b["b"]
    assert replies("a", "b") == replies("b", "a") == (0, a | b)
    write({"steelyard.toml": config.replace("models.b", "models.renamed")})
    assert replies("renamed") == (0, {"renamed": b["b"]})
