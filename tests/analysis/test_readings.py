"""Kinds of reply that no scorer knows must not pass in silence."""

import gzip
import json

import polars as pl
import pytest

import steelyard
from support.data import codes, public_data, write_task


def rescored(outputs, scorer, target):
    rows = pl.DataFrame({"output": outputs}).with_row_index("item")
    return steelyard.rescore(rows.with_columns(model=pl.lit("m"), target=pl.lit(target)), scorer=scorer)


def message(result, code):
    (found,) = (warning.message for warning in result.warnings if warning.code == code)
    return found


@pytest.mark.parametrize(
    ("scorer", "reply", "target"),
    [
        ("number", "The answer is 12.\n\nExercise 2) Add 3 and 4. The answer is 7.", "12"),
        ("number", "The answer is 12. Next, 3 and 4. The answer is 7.", "12"),
        ("number", "That makes 12 eggs.\n\nTom has 9 pens and loses 2. How many remain?\nThe answer is 7.", "12"),
        ("number", "That makes 12 eggs.\n\nTask: Compute 9 - 2.\nResult: 7", "12"),
        ("number", "<draft>The answer is 7.</draft>12", "12"),
        ("number", "Jawaban: 12, karena 3 kotak berisi 4", "12"),
        ("choice", "B\n\n--- next ---\nPick the gas. Answer: D", "B"),
        pytest.param("math", "\\boxed{12}\n\nBonus round. \\boxed{7}", "12", marks=pytest.mark.needs("maths")),
        ("number", "Cevap 12, çünkü 3 kutu ve 4 elma var.", "12"),
        ("number", "It is 12.\n\nExample 2\nTom has 3 and gets 4.\nIt is 7.", "12"),
        ("choice", "La risposta è B. (A) è sbagliata.", "B"),
        ("json", '{"a": 1}\nNext.\n{"a": 2}', '{"a": 1}'),
        ("exact", "Oslo[EOS]", "Oslo"),
        ("exact", "Oslo<|stop_here|>", "Oslo"),
        ("exact", "Oslo\n\nNext, Italy.\nAnswer: Rome", "Oslo"),
        ("exact", "Svaret er Oslo", "Oslo"),
        ("f1", "Answer: Oslo\nNext city.\nAnswer: Rome", "Oslo"),
    ],
)
def test_an_unknown_kind_of_reply_gives_a_warning_with_an_example_and_a_range(scorer, reply, target):
    result = rescored([reply] * 5 + [target] * 15, scorer, target)
    warning = message(result, "ambiguous_answers")
    assert result.models[0].mean == 0.75
    assert "m 0.750 to 1.000" in warning and repr(reply)[:8] in warning


@pytest.mark.parametrize("asked", ["\nHow many eggs are there?\n", "\n\n**How many eggs are there?**\n\n"])
def test_a_question_in_the_working_gives_no_warning(asked):
    assert "ambiguous_answers" not in codes(rescored([f"There are 3 boxes.{asked}3 * 4 = 12"] * 20, "number", "12"))


def test_unparsed_replies_give_an_example_and_a_range():
    warning = message(rescored(["dwanaście"] * 3 + ["12"] * 10 + ["7"] * 7, "number", "12"), "unusable_replies")
    assert "m 0.500 to 0.650" in warning and "dwanaście" in warning


def test_every_command_warns_and_an_export_keeps_the_doubt(cli):
    def lucky(request):
        return "Answer: 1\n\nOne more. Answer: 2"

    def plain(request):
        return "Answer: 1\n\nQ: And one more?\nAnswer: 2"

    task = write_task([{"question": f"q{n}", "answer": 2} for n in range(10)], scorer="number")
    ran = steelyard.run(task, [lucky, plain])
    first, second = (row.model for row in ran.models)
    assert cli("export", "-o", "all.csv").status == 0
    for result in (ran, steelyard.rank(), steelyard.rank("all.csv"), steelyard.compare(None, first, second)):
        warning = message(result, "ambiguous_answers")
        assert f"{first} 0.000 to 1.000" in warning and second not in warning


@pytest.mark.parametrize(("file", "scorer"), [("gsm8k-gpt3", "number"), ("bbh-codex", "exact")])
def test_ordinary_working_gives_no_warning(file, scorer):
    lines = gzip.decompress(public_data(f"outputs/{file}.jsonl.gz").read_bytes()).splitlines()
    rows = pl.DataFrame([json.loads(line) for line in lines[::5]]).drop("score")
    assert "ambiguous_answers" not in codes(steelyard.rescore(rows, scorer=scorer))
