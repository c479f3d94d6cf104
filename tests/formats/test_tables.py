import gzip
import io
import json
import sys
from pathlib import Path

import openpyxl
import pandas as pd
import polars as pl
import pytest

import steelyard
from steelyard.formats.rows import read_frame, read_rows
from steelyard.records.errors import InputError

ROWS = [("7", "q1", 1.0), ("7", "q2", 0.5), ("Café", "q1", 0.0), ("Café", "q2", 0.25)]
PLAIN = "model,item,score\n7,q1,1\n7,q2,0.5\nCafé,q1,0\nCafé,q2,0.25\n"
RECORDS = [dict(zip(("model", "item", "score"), row, strict=True)) for row in ROWS]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


def write(content, name="results.csv"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def scores(source, **options):
    return sorted(steelyard.read(source, **options).select("model", "item", "score").rows())


SAVED = {
    "bom": PLAIN.encode("utf-8-sig"),
    "utf-16 with tabs": PLAIN.replace(",", "\t").encode("utf-16"),
    "utf-16 with no mark": PLAIN.encode("utf-16-le"),
    "windows-1252": PLAIN.encode("cp1252"),
    "gzip": gzip.compress(PLAIN.encode()),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "sep line": "sep=;\n" + PLAIN.replace(",", ";"),
    "title rows": "Results, final\n\n" + PLAIN,
    "title with semicolons": "Results, final\n" + PLAIN.replace(",", ";"),
    "group names": "Details,,Values\n" + PLAIN,
    "empty rows": PLAIN.replace("\nC", "\n\n,,\n  \nC") + ",,\n",
    "totals": PLAIN + "Total,,1.75\n",
    "subtotals": PLAIN + "7,Average,0.75\nCafé,Average,0.125\n",
    "joined files": PLAIN.replace("\nCafé,q1", "\nmodel,item,score\nCafé,q1"),
    "spaces": PLAIN.replace(",", " , "),
    "accents apart": PLAIN.replace("é", "e\u0301", 1),
    "synonyms": PLAIN.replace("model,item,score", "System,Question ID,CORRECT"),
    "row ids": "id,model,question,score\n1,7,q1,1\n2,7,q2,.5\n3,Café,q1,0\n4,Café,q2,.25\n",
    "words": "model,item,score\n7,q1,TRUE\n7,q2,50%\nCafé,q1,fail\nCafé,q2,25 %\n",
    "wide": "question,topic,7,Café,Average\nq1,x,yes,no,0.5\nq2,x,0.5,0.25,0.375\nTotal,,1.5,0.25,\n",
    "wide with the right answer": "id,correct,7,Café\nq1,Paris,1,0\nq2,Rome,0.5,0.25\n",
    "verdicts as status": "model,item,status\n7,q1,PASS\n7,q2,0.5\nCafé,q1,FAIL\nCafé,q2,0.25\n",
    "wide from pandas": ",7,Café\nq1,1,0\nq2,0.5,0.25\n",
    "row for each model": "model,q1,q2\n7,1,0.5\nCafé,0,0.25\n",
    "json lines": LINES,
    "json array": json.dumps(RECORDS, indent=2),
    "wrapped json": json.dumps({"made": "today", "results": RECORDS}),
    "json from pandas": pd.DataFrame(RECORDS).to_json(),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(way):
    assert scores(write(SAVED[way])) == ROWS


def test_names_and_ids_stay_text():
    assert scores(write("model,item,score\nNA,007,1\nNA,7,0\n3.10,1e3,1\n3.1,1e3,n/a\n")) == [
        ("3.1", "1e3", None),
        ("3.10", "1e3", 1),
        ("NA", "007", 1),
        ("NA", "7", 0),
    ]


def test_a_json_key_that_first_appears_late_is_kept():
    rows = [{"model": "a", "item": item, "score": 1} for item in range(300)]
    rows[-1] |= {"score": 0.5, "cluster": "late"}
    table = steelyard.read(write("".join(json.dumps(row) + "\n" for row in rows), "rows.jsonl"))
    assert table.row(-1, named=True) == {"model": "a", "item": "299", "score": 0.5, "cluster": "late"}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a,q1,1\na,q2,maybe", "line 3: the score 'maybe' is not"),
        ('a,"q\n1",1\n\na,q2,inf', "line 5: the score 'inf' is not a finite"),
        ('a,q1,"1,234"', "line 2: the score '1,234' could be 1.234 or 1234"),
        ("a,q1,85%\na,q2,70", "line 3: the score '70' has no % sign"),
        ("a,q1,1\na,q2,1\na,q1,0", "line 4: a conflicting duplicate row.* 0 here and 1 at line 2"),
        ("a,q1,1\na,q2,0,5", "line 3: 4 cells under 3 headers"),
        ("a,q1,1\na,q2", "line 3: 2 cells under 3 headers"),
        ('a,q1,1\na,"q2,1\na,q3,1', "line 3: a quoted cell is not closed"),
        ("a,q1,1\n,q2,1", "line 3: the model is blank"),
        ("", "has no rows"),
    ],
)
def test_what_is_ambiguous_gets_its_line_and_cause(body, message):
    with pytest.raises(InputError, match=message):
        steelyard.read(write(f"model,item,score\n{body}\n"))


@pytest.mark.parametrize(("mark", "value"), [("comma", 1.234), ("point", 1234)])
def test_the_decimal_mark_can_be_given(mark, value):
    assert scores(write("model;item;score\na;q1;1,234\n"), decimal_mark=mark) == [("a", "q1", value)]


@pytest.mark.parametrize(
    ("content", "message", "count"),
    [
        (PLAIN + "7,q1,1\n", r"1 duplicate row .*\(line 6\)", 4),
        (PLAIN + "café,q3,1\n", "line 6: 'café' is kept apart from 'Café'", 5),
        ("model,item,score,temp\na,1,1,0\na,1,0,1\na,2,1,0\na,2,1,1\n", "differ in the column 'temp'", 4),
        ("item,words,a,b\nq1,30,1,0\nq2,45,0,0\n", "words is on another scale", 4),
        ("model,item,score,latency\na,1,1,fast\n", "kept as text", 1),
    ],
)
def test_what_is_doubtful_gets_a_warning(content, message, count):
    with pytest.warns(UserWarning, match=message):
        assert len(steelyard.read(write(content))) == count


def test_a_wide_table_keeps_models_whose_names_are_also_usual_headers():
    rows = "".join(f"{number},{number % 4 + 3},9\n" for number in range(1, 8))
    table = steelyard.read(write(f"Q,baseline,candidate\n{rows}"))
    assert (set(table["model"]), table["item"].n_unique()) == ({"baseline", "candidate"}, 7)


def test_a_vague_header_beside_possible_models_is_not_guessed():
    with pytest.raises(InputError, match="either 'grade' is the score of one model, or a, b are models"):
        steelyard.read(write("id,grade,a,b\nq1,3,1,0\nq2,4,1,1\n"))
    assert len(steelyard.read("results.csv", model_columns="a, b")) == 4


def test_chosen_letters_are_scored_against_the_key():
    table = steelyard.read(write("item,n_options,answer,a,b\n1,4,B,B,\n2,4,C,A,C\n"))
    assert table.select("score", "status").rows() == [(1, "ok"), (0, "ok"), (0, "unparsed"), (1, "ok")]


def test_flags_name_the_columns_and_one_line_says_how_the_file_was_read(cli):
    write("who,what,bleu,rouge\na,1,0.1,0.5\na,2,0.2,0.7\n")
    flags = ("rank", "results.csv", "--model-column", "WHO", "--item-column", "what", "--json")
    assert "any of bleu, rouge could be the score" in cli(*flags).err
    outcome = cli(*flags, "--score-column", "rouge")
    assert outcome.json["models"][0]["mean"] == 0.6
    assert outcome.err == (
        "Read results.csv: 2 rows of 1 model (CSV; model from 'who'; item from 'what'; score from 'rouge').\n"
    )


def test_standard_input(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(LINES.encode()))))
    assert [row["mean"] for row in cli("rank", "-", "--json").json["models"]] == [0.75, 0.125]


@pytest.mark.parametrize(
    "names", [("runs/7.csv", "runs/Café.jsonl"), ("runs/7/results.csv", "runs/Café/results.jsonl")]
)
def test_one_file_for_each_model(names):
    write("id,correct\nq1,1\nq2,0.5\n", names[0])
    write('{"id": "q1", "correct": false}\n{"id": "q2", "correct": 0.25}\n', names[1])
    assert scores(list(names)) == ROWS
    write('{"temperature": 0}', "runs/settings.json")
    with pytest.warns(UserWarning, match="Passed over 1 file"):
        assert scores("runs") == ROWS


def test_sources_that_contradict_each_other_are_refused():
    with pytest.raises(InputError, match="conflicting duplicate"):
        steelyard.read([write(PLAIN), write(PLAIN.replace("0.5", "1"), "other.csv")])


def test_a_workbook_with_notes_and_a_sheet_for_each_model():
    book = openpyxl.Workbook()
    book.active.append(["Notes on the run"])
    for model, values in (("7", [True, 0.5]), ("Café", [False, 0.25])):
        page = book.create_sheet(model)
        for row in (["Results"], [], ["Item", "Score"], ["q1", values[0]], ["q2", values[1]]):
            page.append(row)
    book.save("book.xlsx")
    assert scores("book.xlsx") == ROWS
    book["7"]["B5"] = "maybe"
    book.save("book.xlsx")
    assert [row[2] for row in scores("book.xlsx", sheet="café")] == [0, 0.25]
    with pytest.raises(InputError, match="sheet '7', row 5"):
        steelyard.read("book.xlsx")


def test_frames_long_and_pivoted():
    long = pd.DataFrame(RECORDS)
    pl.DataFrame(RECORDS).write_parquet("rows.parquet")
    for source in (
        long,
        long.pivot(index="item", columns="model", values="score"),
        pl.LazyFrame(RECORDS),
        "rows.parquet",
    ):
        assert scores(source) == ROWS


def test_confidence_may_be_in_percent_or_missing():
    table = steelyard.read(write("model,item,score,Confidence\na,1,1,85%\na,2,0,\na,3,1,n/a\n"))
    assert table["confidence"].to_list() == [0.85, None, None]


def test_other_tables_keep_their_cells_as_text():
    path = Path(write('Title\n\nquestion;answer\n"a; b\nc";007\n1,5;\n'))
    assert read_rows(path) == [
        ("results.csv, line 4", {"question": "a; b\nc", "answer": "007"}),
        ("results.csv, line 6", {"question": "1,5", "answer": ""}),
    ]
    assert read_frame(path)["answer"].to_list() == ["007", None]


@pytest.mark.parametrize(
    ("content", "winners"),
    [
        (
            "Left,Right,Verdict\nx,y,A\nx,y,right\nx,y,Draw\nx,y,tie (bothbad)\nx,y,\nx,y,Y\nx,y,Model A\n",
            ["model_a", "model_b", "tie", "both_bad", None, "model_b", "model_a"],
        ),
        ("model_a,model_b,winner\nB,A,A\n", ["model_b"]),
        ("model_a,model_b,winner_model_a,winner_model_b,winner_tie\nx,y,0,1,0\nx,y,0,0,1\n", ["model_b", "tie"]),
        ('{"model_1": "x", "model_2": "y", "g1_winner": "model_1", "g2_winner": "model_1"}', ["model_a", "model_b"]),
    ],
)
def test_winners_however_they_are_written(content, winners):
    assert steelyard.read(write(content), table="votes")["winner"].to_list() == winners


def test_arena_battles():
    battle = {"question_id": 7, "model_a": "x", "model_b": "y", "winner": "tie", "judge": "user_1", "anony": False}
    write(json.dumps([battle | {"conversation_a": [{"role": "user"}]}]), "battles.json")
    with pytest.warns(UserWarning, match="names in view"):
        assert steelyard.read("battles.json", table="votes").select("item", "rater").rows() == [("7", "user_1")]
    with pytest.raises(InputError, match="arena rank"):
        steelyard.rank("battles.json")


@pytest.mark.parametrize("winner", ["z", "0", "-1"])
def test_an_unknown_winner_is_named(winner):
    with pytest.raises(InputError, match=f"line 3: the winner '{winner}'"):
        steelyard.read(write(f"model_a,model_b,winner\nx,y,x\nx,y,{winner}\n"), table="votes")


def test_ratings_keep_blanks_and_values_off_the_scale():
    write("Question ID;System;Judge;Kind;Score\n1;a;ann;Human;4,5\n1;a;gpt;LLM;-1\n2;a;gpt;LLM;\n")
    table = steelyard.read("results.csv", table="ratings")
    assert table.select("rater", "kind", "rating").rows() == [
        ("ann", "human", 4.5),
        ("gpt", "model", -1),
        ("gpt", "model", None),
    ]


@pytest.mark.parametrize("order", ["model", "item", "chance"])
def test_a_large_regular_table_is_checked_as_closely_as_a_small_one(order):
    grid = pl.DataFrame({"model": ["a ", "b"]}).join(pl.DataFrame({"item": map(str, range(6000))}), how="cross")
    grid = grid.sample(fraction=1, shuffle=True, seed=0) if order == "chance" else grid.sort(order, maintain_order=True)
    grid = grid.with_columns(score=pl.int_range(12_000) / 12_000)
    assert steelyard.read(grid)["model"].unique().sort().to_list() == ["a", "b"]
    for rows in (pl.col("item") == "5999", pl.int_range(12_000) == 11_999):
        with pytest.raises(InputError, match="conflicting duplicate"):
            steelyard.read(grid.with_columns(item=pl.when(rows).then(pl.lit(" 7")).otherwise("item")))
