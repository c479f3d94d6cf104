from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steelyard import SteelyardError
from steelyard.engine.lineup import Lineup
from steelyard.records.options import RunOptions
from steelyard.tasks.loading import load_task
from steelyard.tasks.templates import Template
from support.data import sums, write_task

BASE = 'data: task.jsonl\nprompt: "{{ question }}"\ntarget: "{{ answer }}"\n'


def turns(item):
    return [(message.role, message.content) for message in item.messages]


def test_system_examples_history_and_choices_make_one_conversation():
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    row = {"question": "Sky?", "answer": "blue", "options": ["red", "blue"], "chat": history}
    example = {"question": "Grass?", "answer": "green", "options": ["green", "pink"]}
    (item,) = load_task(
        write_task([row], system="Be brief.", choices="options", history="chat", examples=[example])
    ).items
    assert turns(item) == [
        ("system", "Be brief."),
        ("user", "Grass?\n\nA. green\nB. pink"),
        ("assistant", "A"),
        ("user", "Hi"),
        ("assistant", "Hello"),
        ("user", "Sky?\n\nA. red\nB. blue"),
    ]
    assert item.targets == ("B",)


def test_the_target_moves_with_its_option():
    rows = [
        {"question": "Vitamin?", "answer": answer, "options": options}
        for answer, options in [("C", ["C", "K", "D"]), ("K", ["C", "K", "D"])]
    ]
    assert [item.target for item in load_task(write_task(rows, choices="options")).items] == ["A", "B"]


def test_a_csv_keeps_text_as_text_and_reports_a_blank_target():
    Path("items.csv").write_text(
        '\ufeffid,question,answer\n007,"One, two\nthree {{ 7*7 }}",80\n7,Blank,\n8,Many,"[""a"", ""b""]"\n'
    )
    task = load_task(write_task([], data="items.csv", id="id"))
    assert [(item.id, item.question, item.targets) for item in task.items] == [
        ("007", "One, two\nthree {{ 7*7 }}", ("80",)),
        ("8", "Many", ("a", "b")),
    ]
    assert "items.csv, line 4" in task.notices[0].message


def test_parquet_and_frames_give_the_same_items():
    frame = pl.DataFrame({"question": ["a", "b"], "answer": [["x", "y"], ["z"]]})
    frame.write_parquet("items.parquet")
    from_file = load_task(write_task([], data="items.parquet"))
    from_frame = load_task({"name": "sums", "data": frame, "prompt": "{{ question }}", "target": "{{ answer }}"})
    assert from_file.items == from_frame.items
    assert from_file.items[0].targets == ("x", "y")


def test_default_ids_survive_rewording_and_reordering_and_number_repeats():
    rows = [{"question": question, "answer": "x"} for question in "aab"]
    before = load_task(write_task(rows))
    after = load_task(write_task(rows[::-1], prompt="Q: {{ question }}"))
    assert len({item.id for item in before.items} & {item.id for item in after.items}) == 3
    assert before.fingerprint != after.fingerprint
    assert before.fingerprint == load_task(write_task(rows[::-1])).fingerprint


def test_a_limit_is_a_seeded_sample_that_nests():
    task = load_task(sums(100))
    ten, thirty, other = ([item.id for item in task.sample(*choice)] for choice in [(10, 0), (30, 0), (10, 1)])
    assert ten == thirty[:10] != other
    assert set(ten) != {f"q{i}" for i in range(10)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "scorrer: number", "unknown key 'scorrer'. Did you mean 'scorer'"),
        (BASE + "temperature: 0", "belongs under `settings:`"),
        (BASE + "settings: {temprature: 0}", "Did you mean 'temperature'"),
        (BASE + "settings: {seed: false}", "settings.seed: expected a number"),
        (BASE + "scorer: numbr", "Did you mean 'number'"),
        (BASE + "scorer: {name: number, tolerence: 1}", "Did you mean 'tolerance'"),
        (BASE + "scorer: {name: regex, pattern: '('}", "not a regular expression"),
        (BASE + "scorer: nowhere:f", "Cannot import 'nowhere'"),
        (BASE + "scorer: choice", "is not a letter"),
        (BASE + "cluster: topik", "Did you mean 'topic'"),
        (BASE + "id: topic", "line 6: the id 't0' is also used at .*line 1"),
        (BASE + "choices: question", "line 1: choices must be a list"),
        (BASE + "prompt: again", "line 4: the key 'prompt' is repeated"),
        (BASE + "system: {{ topic }}", "line 4: put quotes"),
        (BASE + "system: '{{ topic.__class__.__mro__ }}'", "unsafe"),
        (BASE + "examples: task.jsonl", "give answers away"),
        (BASE.replace("question", "questoin"), "no column 'questoin'. Did you mean 'question'"),
        (BASE.replace('"{{ answer }}"', "answer"), 'write "{{ answer }}"'),
        (BASE.replace("answer", "topic") + "scorer: number", "is not a number"),
        (BASE.replace("task.jsonl", "[]"), "has no items"),
        (BASE.replace("task.jsonl", "gone.csv"), "gone.csv"),
        ("data: task.jsonl\nprompt: '{{ question }}'", "needs a target"),
        ("[" * 5000, "nested too deeply"),
        ("a: &a [*a]", "aliases"),
    ],
)
def test_mistakes_are_caught_on_loading(text, message):
    sums()
    Path("task.yaml").write_text(text)
    with pytest.raises(SteelyardError, match=message):
        Lineup.of("task.yaml", lambda request: "", RunOptions())


def test_a_decimal_keeps_its_spelling_and_a_field_outranks_a_method():
    Path("task.yaml").write_text('data: [{items: pens, a: 1.10}]\nprompt: "{{ row.items }}"\ntarget: "{{ a }}"')
    (item,) = load_task("task.yaml").items
    assert (item.question, item.target) == ("pens", "1.10")


def test_yaml_leaves_text_alone():
    Path("task.yaml").write_text("data: [{question: 12:30, answer: no, id: 007}]\nid: id\n" + BASE.partition("\n")[2])
    (item,) = load_task("task.yaml").items
    assert (item.id, item.question, item.target) == ("007", "12:30", "no")


@given(st.lists(st.sampled_from(["{{ a }}", "{{b}}", " ", "\n", "\r\n", "x", "} ", "{ "])).map("".join), st.text())
def test_the_quick_path_renders_as_jinja_does(source, value):
    row = {"a": value, "b": None}
    assert Template(source, "t", row).text(row, "") == Template("{# #}" + source, "t", row).text(row, "")


def test_a_task_too_large_for_plain_lists_is_the_same_task(monkeypatch):
    rows = [{"Question": f"Q{i}", "answer": "y" * (i != 3), "options": ["x", "y"], "who": i % 2} for i in range(12)]
    path = write_task(rows, choices="options", system="You are {{ who }}.")
    plain = load_task(path)
    monkeypatch.setattr("steelyard.tasks.packed.MAX_UNPACKED", 4)
    packed = load_task(path)
    assert not isinstance(packed.items, list)
    assert (list(packed.items), packed.fingerprint, packed.notices) == (plain.items, plain.fingerprint, plain.notices)
    assert list(packed.sample(7, seed=1)) == plain.sample(7, seed=1)


def test_pictures_come_from_a_column_and_other_files_are_refused():
    Path("dot.png").write_bytes(b"\x89PNG dot")
    rows = [{"question": "What?", "answer": "x", "file": name} for name in ("dot.png", ["dot.png"] * 2, None)]
    items = load_task(write_task(rows, images="file")).items
    assert [[image.data for image in item.messages[-1].images] for item in items] == [
        ["iVBORyBkb3Q="] * n for n in (1, 2, 0)
    ]
    with pytest.raises(SteelyardError, match=r"1: task\.yaml is not a PNG"):
        load_task(write_task([rows[0] | {"file": "task.yaml"}], images="file"))
