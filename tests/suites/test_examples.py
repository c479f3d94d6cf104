"""Few-shot suites, runs of subsets, and the search for tasks."""

import json
from pathlib import Path

import pytest

import steelyard
from steelyard.records.errors import InputError
from steelyard.records.plugins import Registry
from steelyard.tasks.loading import load_task
from support.data import codes

MODEL = {"m": lambda request: "Answer: B"}


def exam(name="exam.jsonl", count=6, dev=0, mark="Q"):
    rows = [
        {"question": f"{subject} {mark}{n}?", "subject": subject, "choices": ["no", "yes"], "answer": 1}
        | ({"split": "dev" if n < dev else "test"} if dev else {})
        for subject in ("law", "art", "math")
        for n in range(count)
    ]
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def shown(item):
    return [turn.content for turn in item.context]


def test_examples_are_held_out_of_each_subject_whatever_the_sample():
    name = f"suite:mmlu,data={exam()}"
    task = load_task(f"{name},shots=2")
    assert (len(task.items), [notice.code for notice in task.notices]) == (12, ["held_out_examples"])
    assert not {item.prompt for item in task.items} & {text for item in task.items for text in shown(item)}
    assert all(f"{item.task} Q" in text for item in task.items for text in shown(item)[::2])
    assert shown(task.items[0])[1::2] == ["Answer: B"] * 2
    (other,) = load_task(f"{name},shots=2,subset=law,items=1,seed=3").items
    assert shown(other) == shown(task.items[0])
    assert load_task(f"{name},shots=0").fingerprint == load_task(name).fingerprint


def test_examples_come_from_a_split_or_a_file_and_are_never_items(monkeypatch):
    task = load_task(f"suite:mmlu,data={exam(dev=3)},shots=1,likelihood=text")
    assert (len(task.items), task.notices, shown(task.items[0])) == (9, (), ["Question: law Q0?\nAnswer:", "yes"])
    task = load_task(f"suite:mmlu,data={exam()},examples={exam('dev.jsonl', 7)},shots=1,likelihood=letter")
    assert (len(task.items), shown(task.items[0])) == (18, ["Question: law Q6?\n\nA. no\nB. yes\nAnswer:", "B"])
    monkeypatch.setattr(
        "steelyard.formats.hub.read_dataset",
        lambda address, _: [(address, {"question": address, "answer": "It is <<3+4=7>>7.\n#### 7"})],
    )
    question, reply = shown(load_task("suite:gsm8k,shots=1").items[0])
    assert (question.split("\n")[0], reply) == ("hf:openai/gsm8k:main:train", "It is 7.\nAnswer: 7")


@pytest.mark.parametrize("name", ["graphs", "tables", "mind"])
def test_generated_examples_leave_the_items_as_they_were(name):
    plain, task = (load_task(f"suite:{name},items=4,shots={shots}") for shots in (0, 2))
    assert [item.prompt for item in task.items] == [item.prompt for item in plain.items]
    assert {len(item.context) for item in task.items} == {4}
    steelyard.suite_make(f"{name},items=4,shots=2", "made.csv")
    assert [item.messages for item in load_task("made.yaml").items] == [item.messages for item in task.items]


@pytest.mark.parametrize(
    ("knobs", "message"),
    [
        ("mmlu,data=exam.jsonl,shots=6", "law has only 5 rows"),
        ("mmlu,data=exam.jsonl,shots=1,examples=exam.jsonl", "only 0 rows"),
        ("mmlu,data=exam.jsonl,examples=exam.jsonl", "goes with shots"),
        ("mmlu,data=exam.jsonl,shots=-1", "shots"),
        ("sat,shots=1", "cannot show examples"),
    ],
)
def test_impossible_examples_are_refused(knobs, message):
    exam()
    with pytest.raises(InputError, match=message):
        load_task(f"suite:{knobs}")


def test_runs_of_subsets_add_up_or_say_what_was_dropped():
    def after(knobs):
        steelyard.run(f"suite:mmlu,data={exam()}{knobs}", MODEL)
        result = steelyard.rank()
        return result.models[0].n, {one.code: one.message for one in result.warnings if one.code != "baselines"}

    assert [after(f",subset={subset}") for subset in ("law", "math", "law")] == [(6, {}), (12, {}), (12, {})]
    count, warnings = after(",subset=art,shots=1")
    assert count == 5 and "law (m@3), math (m@2)" in warnings["dropped_subsets"]
    assert after("") == (18, {})
    count, warnings = after(",subset=law")
    assert count == 6 and "math (m@5), art (m@5)" in warnings["dropped_subsets"]


def test_subsets_are_rescored_and_compared_together():
    for subset in ("law", "math"):
        steelyard.run(f"suite:mmlu,data={exam()},subset={subset}", MODEL | {"other": lambda request: "A"})
    assert "mixed_fingerprints" not in codes(result := steelyard.compare(None, "m", "other")) and result.n == 12
    steelyard.rescore(scorer="contains")
    assert steelyard.rank().models[0].n == 12


def test_a_word_searches_the_suites_and_other_libraries(cli, monkeypatch):
    Path("lists.py").write_text(
        "def many(word): return [(f'big:{word}_{n}', 'A task') for n in range(99, -1, -1)]\n"
        "def broken(word): raise OSError('no index')\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    lists = Registry("list", {"big": "lists:many", "bad": "lists:broken"})
    monkeypatch.setattr("steelyard.suites.catalog.TASK_LISTS", lists)
    assert (steelyard.suite_list().tasks, steelyard.suite_list().warnings) == ([], ())
    found, text = cli("suite", "list", "MMLU", "--json").json, cli("suite", "list", "mmlu").out
    assert [one["name"] for one in found["suites"]] == ["mmlu", "mmlu-pro"] and len(found["tasks"]) == 100
    assert found["warnings"][0]["code"] == "broken_task_list"
    assert "big:mmlu_0" in text and "big:mmlu_99" not in text and "30 of 100" in text
