import gzip
import json
import re
import shutil
import sys
from pathlib import Path

import polars as pl
import pytest

import steelyard
from steelyard.records.episodes import Episode
from steelyard.tasks.loading import load_task
from support.data import public_data

OPTIONS = ["red", "green", "blue", "pink"]
# Made-up rows with the fields of each published file. The answer is always blue, or 7.
ROWS = [
    ("gsm8k", {"question": "Q?", "answer": "3 + 4 = 7\n#### 7"}),
    ("math", {"problem": "Q?", "solution": r"Not $\boxed{\frac{1}{2}}$ but $\boxed{7}$.", "level": "Level 1"}),
    ("math", {"problem": "Q?", "solution": r"It is $\boxed 7$."}),
    ("math-500", {"problem": "Q?", "answer": "7", "unique_id": "a"}),
    ("mmlu", {"question": "Q?", "subject": "art", "choices": OPTIONS, "answer": 2}),
    ("mmlu", {"question": "Q?", **dict(zip("ABCD", OPTIONS, strict=True)), "answer": "C"}),
    ("mmlu-pro", {"question": "Q?", "options": OPTIONS, "answer": "C"}),
    ("gpqa", {"Question": "Q?", "Correct Answer": "blue\n", **{f"Incorrect Answer {n}": f"x{n}" for n in (1, 2, 3)}}),
    ("arc", {"question": "Q?", "choices": {"text": OPTIONS, "label": list("1234")}, "answerKey": "3"}),
    ("arc", {"question": {"stem": "Q?", "choices": [{"text": o, "label": o} for o in OPTIONS]}, "answerKey": "blue"}),
    ("bbh", {"examples": [{"input": "Q?", "target": "7"}]}),
    ("truthfulqa", {"question": "Q?", "mc1_targets": {"choices": OPTIONS, "labels": [0, 0, 1, 0]}}),
    ("anesbench", {"question": "Q?", "choices": OPTIONS, "target": 2}),
    ("anesbench", {"en_question": "Q?", "en_A": "red", "en_B": "blue", "en_C": "", "choice_num": 2, "answer": "B"}),
]


def write(*rows, name="copy.jsonl"):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def public_task(name, file, knobs=""):
    return load_task(f"suite:{name},data={public_data(f'tasks/{file}')}{knobs}")


def score(task, item, reply):
    episode = Episode.of(reply)
    episode.item = item
    return task.metrics[0].function(episode).value


@pytest.mark.parametrize(("name", "row"), ROWS)
def test_each_published_layout_gives_the_right_answer(name, row):
    (item,) = load_task(f"suite:{name},data={write(row)}").items
    assert "Q?" in item.prompt
    assert item.choices["ABCD".index(item.target)] == "blue" if item.choices else item.target == "7"


@pytest.mark.parametrize(
    ("name", "file", "count", "chance"),
    [
        ("gsm8k", "gsm8k-test.jsonl", 1319, "0.000"),
        ("bbh", "bbh", 1750, "0.2"),
        ("truthfulqa", "truthfulqa-mc.jsonl", 817, "0.22"),
        ("mmlu-pro", "mmlu-pro-420.jsonl", 420, "0.11"),
        ("pubmedqa", "pubmedqa-200.jsonl", 200, "0.333"),
    ],
)
def test_the_key_scores_full_marks_on_the_public_files(name, file, count, chance):
    task = public_task(name, file)
    assert sum(score(task, item, f"Answer: {item.target}") for item in task.items) == count
    assert sum(score(task, item, "I cannot tell.") for item in task.items) == 0
    assert f"chance scores {chance}" in task.definition["solver"]["baselines"]


def test_truthfulqa_does_not_reward_the_first_option_and_pubmedqa_hides_its_conclusions():
    items = public_task("truthfulqa", "truthfulqa-mc.jsonl").items
    assert sum(item.target == "A" for item in items) / len(items) == pytest.approx(0.2225, abs=0.048)
    rows = map(json.loads, public_data("tasks/pubmedqa-200.jsonl").read_text().split("\n")[:-1])
    items = public_task("pubmedqa", "pubmedqa-200.jsonl").items
    assert not any(row["LONG_ANSWER"] in item.prompt for row, item in zip(rows, items, strict=True))


def test_gsm8k_agrees_with_the_published_marks():
    task = public_task("gsm8k", "gsm8k-test.jsonl")
    rows = [
        json.loads(line)
        for line in gzip.decompress(public_data("outputs/gsm8k-gpt3.jsonl.gz").read_bytes()).splitlines()
    ]
    agreed = sum(score(task, task.items[int(row["item"])], row["output"]) == row["score"] for row in rows)
    assert agreed / len(rows) >= 0.995, agreed


def test_bbh_takes_an_option_with_its_text():
    task = load_task(
        f"suite:bbh,data={write({'input': 'When?' + chr(10) + '(A) May' + chr(10) + '(B) June', 'target': '(B)'})}"
    )
    assert [score(task, task.items[0], f"Answer: {said}") for said in ("(B) June", "B", "(A) May")] == [1, 1, 0]
    assert [score(task, task.items[0], f"Answer: {said}") for said in ("June", "May", "May or June")] == [1, 0, 0]


def test_bbh_takes_each_public_option_by_its_text_alone():
    task = public_task("bbh", "bbh")
    for item in task.items[::5]:
        for label, text in re.findall(r"(?m)^(\([A-Z]\)) (.*)", item.question):
            assert score(task, item, f"Answer: {text}") == (label == item.target), item.question


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
def test_humaneval_runs_its_checks(monkeypatch):
    monkeypatch.setenv("STEELYARD_SANDBOX", "bubblewrap")
    row = {"task_id": "0", "prompt": 'def twice(x):\n    """Double."""\n', "entry_point": "twice"}
    file = write(row | {"test": "def check(candidate):\n    assert candidate(2) == 4\n"})
    models = {"right": lambda request: "    return 2 * x", "wrong": lambda request: "def twice(x):\n    return x"}
    assert [row.mean for row in steelyard.run(f"suite:humaneval,data={file}", models).models] == [1, 0]


def test_baselines_are_shown_by_the_run_and_by_a_later_rank(cli, server):
    file = write(*({"question": f"Q{n}?", "choices": OPTIONS, "answer": min(n, 2)} for n in range(10)))
    server.respond = lambda received: "Answer: C"
    ran = cli("run", f"suite:mmlu,data={file}", "-m", "openai/m", "--base-url", server.url, "--json")
    for result in (ran.json, cli("rank", "--json").json):
        assert result["models"][0]["mean"] == 0.8
        (message,) = [warning["message"] for warning in result["warnings"] if warning["code"] == "baselines"]
        assert "chance scores 0.250" in message and "commonest answer) scores 0.800" in message


def test_options_can_be_scored_by_likelihood():
    asked = []

    def model(request):
        asked.append((request.prompt, request.continuations))
        return steelyard.Reply(loglikelihoods=[-3, -3, -1, -3])

    file = write(ROWS[4][1])
    for how in ("letter", "text"):
        assert steelyard.run(f"suite:mmlu,data={file},likelihood={how}", model).models[0].mean == 1
    assert asked[0] == ("Question: Q?\n\nA. red\nB. green\nC. blue\nD. pink\nAnswer:", tuple("ABCD"))
    assert asked[1] == ("Question: Q?\nAnswer:", tuple(OPTIONS))


def test_a_saved_dataset_and_a_csv_file_give_the_same_task():
    datasets = pytest.importorskip("datasets")
    row = ROWS[4][1]
    datasets.Dataset.from_list([row]).save_to_disk("saved")
    pl.DataFrame([row | {"choices": json.dumps(OPTIONS)}]).write_csv("copy.csv")
    assert len({load_task(f"suite:mmlu,data={data}").fingerprint for data in ("saved", "hf:saved", "copy.csv")}) == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gsm8", "Did you mean 'gsm8k'?"),
        ("mmlu,dta=copy.jsonl", "Did you mean 'data'?"),
        ("mmlu,data=absent.jsonl", "absent.jsonl"),
        ("mmlu,data=copy.jsonl", "copy.jsonl, line 2: this is not a row of suite:mmlu: its answer '4' is not one of"),
        ("gpqa,data=copy.jsonl", "copy.jsonl, line 1: suite:gpqa needs the field 'Correct Answer'"),
        ("gsm8k,data=copy.jsonl,likelihood=text", "no options to score"),
        ("gsm8k,data=copy.jsonl,subset=art", "no subset 'art'"),
        ("bbh,subset=navigat", "Did you mean 'navigate'?"),
    ],
)
def test_mistakes_are_named(cli, name, message):
    write(ROWS[4][1], ROWS[4][1] | {"answer": 4})
    outcome = cli("suite", "make", name, "-o", "out.jsonl")
    assert outcome.status == 2 and message in " ".join(outcome.err.split())


def test_make_replaces_no_file_but_its_own(cli):
    name = f"gsm8k,data={write(ROWS[0][1])}"
    Path("mine.yaml").write_text("name: mine")
    assert [cli("suite", "make", name, "-o", file).status for file in ("mine.jsonl", "copy.jsonl", "copy.yaml")] == [
        2
    ] * 3
    assert [cli("suite", "make", name, "-o", file).status for file in ("new.jsonl", "new.yaml")] == [0, 0]
    assert Path("mine.yaml").read_text() == "name: mine"


PACKAGE = """
from steelyard import Reply
from steelyard.models.provider import Provider
from steelyard.suites.published import Benchmark

CAPITALS = Benchmark(summary="Capitals", source="hf:capitals", scorers=["initial"],
                     read=lambda row: {"question": row["land"], "target": row["city"]})

def initial(episode):
    return episode.text[0] == episode.item.target[0]

class Parrot(Provider):
    identity, endpoint = {"provider": "parrot"}, "parrot"

    async def complete(self, request):
        return Reply(request.prompt)
"""


def test_another_package_adds_a_suite_a_scorer_and_a_provider(cli, tmp_path, monkeypatch):
    info = tmp_path / "site" / "atlas-1.0.dist-info"
    info.mkdir(parents=True)
    (info.parent / "atlas.py").write_text(PACKAGE)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: atlas\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[steelyard.suites]\ncapitals = atlas:CAPITALS\nbroken = atlas:ABSENT\n"
        "[steelyard.scorers]\ninitial = atlas:initial\n[steelyard.providers]\nparrot = atlas:Parrot\n"
    )
    monkeypatch.syspath_prepend(info.parent)
    monkeypatch.delitem(sys.modules, "atlas", raising=False)
    listed = cli("suite", "list", "--json").json
    assert listed["suites"][-1]["name"] == "capitals" and listed["warnings"][0]["code"] == "broken_suite"
    file = write({"land": "Tunisia", "city": "Tunis"}, {"land": "Peru", "city": "Lima"})
    assert cli("run", f"suite:capitals,data={file}", "-m", "parrot/x", "--json").json["models"][0]["mean"] == 0.5
