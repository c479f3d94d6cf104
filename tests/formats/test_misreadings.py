"""Tables that invite a wrong number, each with the right one."""

import logging
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import steelyard
from steelyard.formats.rows import read_rows
from steelyard.records.errors import InputError
from support.data import codes, public_data, table

WIDE = "item,A,B\nq1,1,0\nq2,1,1\nq3,0,0\nq4,1,0\n"
LONG = "model,item,score\nA,1,1\nA,2,1\nA,3,0\nA,4,1\n{}B,1,0\nB,2,1\nB,3,0\nB,4,0\n{}"
RIGHT = {"A": (0.75, 4), "B": (0.25, 4)}


def saved(text, name="table.csv"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return name


def ranked(text, **options):
    return steelyard.rank(saved(text), **options)


def means(result):
    return {row.model: (row.mean, row.n) for row in result.models}


@pytest.mark.parametrize(
    "text",
    [
        *(
            f"{WIDE}{label},3,1\n"
            for label in ("Total correct", "Score", "Correct", "Total (n=4)", "TOTAL:", "Sum", "# correct", "")
        ),
        *(f"{WIDE}{label},0.75,0.25\n" for label in ("Pass rate", "Accuracy", "Overall accuracy", "Avg.", "Total")),
        WIDE + "% correct,75,25\n",
        WIDE + "Score,3/4,1/4\n",
        WIDE + "Total,30,1\n",
        WIDE + "Mean,0.75,0.25\nStd,0.5,0.5\n",
        WIDE + "Min,0,0\nMax,1,1\nMean,0.75,0.25\n",
        WIDE + "Total,3,1\nAccuracy,75%,25%\n\nSource: our run, of May\n",
        WIDE.replace(",1", ",pass").replace(",0", ",fail") + "Total passed,3,1\n",
        LONG.format("A Total,,3\n", "B Total,,1\nGrand Total,,4\n"),
        LONG.format("A,Accuracy,75%\n", "B,Accuracy,25%\n"),
        LONG.format("", "\nSource: our eval run\n"),
        LONG.format("", ",,4\n"),
        "model,q1,q2,q3,q4,Total\nA,1,1,0,1,3\nB,0,1,0,0,1\n",
        "model,q1,q2,q3,q4,Average\nA,1,1,0,1,0.75\nB,0,1,0,0,0.25\n",
        "model,sort,add,cut,mix,Correct,n,Accuracy\nA,1,1,0,1,3,4,75%\nB,0,1,0,0,1,4,25%\n",
        "item,A,B,Percent\nq1,1,0,50\nq2,1,1,100\nq3,0,0,0\nq4,1,0,50\n",
        "id,is_hard,A,B\n1,True,1,0\n2,False,1,1\n3,True,0,0\n4,True,1,0\n",
        "id,answer,A,B\n1,12,1,0\n2,7,1,1\n3,1,0,0\n4,40,1,0\n",
        "model,item,score,status\nA,1,1,passed\nA,2,1,passed\nA,3,0,failed\nA,4,1,passed\n"
        "B,1,0,failed\nB,2,1,passed\nB,3,0,failed\nB,4,0,fail\n",
    ],
)
def test_what_surrounds_the_scores_is_not_counted(text):
    result = ranked(text)
    assert (means(result), codes(result)) == (RIGHT, [])


@pytest.mark.parametrize(("last", "warned"), [("sum,0,1", True), ("mean,1,1", True), ("max,1,1", False)])
def test_an_item_named_like_a_total_is_kept(last, warned):
    result = ranked(f"item,A,B\nsort,1,0\nzip,1,1\nmin,0,1\n{last}\n")
    assert ([row.n for row in result.models], "possible_total" in codes(result)) == ([4, 4], warned)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,score,steps,calls\n1,1,9,4\n2,0,3,5\n", {"table": (0.5, 2)}),
        ("model,success_rate,n\nA,0.5,20\n", {"A": (0.5, 20)}),
        ("model,item,Final score\nA,1,1\nA,2,0\n", {"A": (0.5, 2)}),
        ("A,B\n1,0\n0,0\n1,1\n0,0\n,1\n", {"A": (0.5, 4), "B": (0.4, 5)}),
    ],
)
def test_scores_that_only_resemble_totals_are_kept(text, expected):
    assert means(ranked(text)) == expected


def test_a_model_named_like_a_total_is_named():
    assert "possible_total" in codes(ranked("model,accuracy,n\nA,80,100\nB,60,100\nOverall,73,300\n"))


@pytest.mark.parametrize(("last", "rows"), [("Total,5", 3), ("Total,3", 3), ("Total,6", 2), ("Total,", 2)])
def test_task_data_loses_only_a_true_total_and_says_so(last, rows, caplog):
    with caplog.at_level(logging.INFO, "steelyard"):
        assert len(read_rows(Path(saved(f"word,french\ncat,3\ndog,3\n{last}\n")))) == rows
    assert ("the totals in line 4 skipped" in caplog.text) == (rows == 2)


@pytest.mark.parametrize(
    ("text", "mean"),
    [
        ("model,correct,total\nA,1,20\nB,0,20\n", 0.05),
        ("model,num_correct,n\nA,1,20\nB,0,20\n", 0.05),
        ("model,correct,total,accuracy\nA,1,20,5%\nB,0,20,0%\n", 0.05),
        ("model,score,total\nA,15,20\nB,11,20\n", 0.75),
        ("model,correct,total\nA,100%,20\nB,0%,20\n", 1),
        ("model,accuracy,n\nA,1,20\nB,0,20\n", 1),
    ],
)
def test_a_count_is_out_of_its_total(text, mean):
    assert means(ranked(text))["A"] == (mean, 20)


def test_a_percent_header_counts_though_the_scores_are_small():
    text = "model,accuracy (%),n\nA,0.9,1000\nB,0.4,1000\n"
    stated, overruled = ranked(text), ranked(text, bounds=(0, 1))
    assert (stated.pairs[0].verdict, "ambiguous_scale" in codes(stated)) == ("unresolved", True)
    assert (overruled.pairs[0].verdict, codes(overruled)) == ("better", ["unpaired"])


def test_mixed_scales_are_named_and_pass_no_gate():
    saved("id,score\n1,85\n2,40\n", "runs/gpt.csv")
    saved("id,score\n1,95%\n2,90%\n", "runs/claude.csv")
    assert "mixed_scales" in codes(steelyard.rank("runs"))
    board = saved("model,accuracy,n\nA,0.9,500\nB,85,500\n")
    assert "different scales" in steelyard.compare(board, "B", "A", require="better").gate.reason
    assert steelyard.compare(board, "B", "A", require="better", bounds=(0, 100)).gate.passed


@pytest.mark.parametrize(
    ("column", "fine", "bad", "reason"),
    [
        ("status", "ok", "failed", "failed"),
        ("Status", "ok", "ERROR", "ERROR"),
        ("status", "", "timeout", "timeout"),
        ("error", "", "HTTP 500", "HTTP 500"),
        ("status", "success", "failed", None),
        ("error", "", "AssertionError", None),
        ("error", "0", "0.4", None),
    ],
)
def test_a_zero_for_a_failed_call_is_absent(column, fine, bad, reason):
    result = ranked(f"model,item,score,{column}\nA,1,1,{fine}\nA,2,0,{bad}\n")
    assert means(result)["A"] == ((1, 1) if reason else (0.5, 2))
    assert codes(result) == (["failed_calls", "missing_scores"] if reason else [])
    assert not reason or f"reason: {reason}" in result.warnings[1].message


def test_a_file_for_each_benchmark_gives_tasks():
    files = [saved(f"model,id,score\nA,1,1\nA,2,{x}\n", f"all/{name}.csv") for name, x in (("gsm", 1), ("mmlu", 0))]
    for source in ("all", files):
        result = steelyard.rank(source)
        assert (means(result), list(result.by_task)) == ({"A": (0.75, 4)}, ["gsm", "mmlu"])


def test_files_named_as_repeats_are_refused_with_both_places():
    for run in (0, 1):
        saved(f"model,id,score\nA,1,1\nA,2,{run}\n", f"all/run{run}.csv")
    with pytest.raises(InputError, match=r"run1.csv, line 3: .* at all/run0.csv, line 3.*`task`"):
        steelyard.rank("all")


def test_a_gate_says_how_many_items_it_left_out():
    scores = table({"A": [1] * 20 + [float("nan")] * 80, "B": [0] * 100}).drop_nulls()
    gate = steelyard.compare(scores, "A", "B", require="better").gate
    assert gate.passed
    assert "with the 80 items that it lacks set against it" in gate.reason
    assert (
        "on the 20 shared items only" in steelyard.compare(scores, "B", "A", require="no-worse", margin=2).gate.reason
    )


def test_means_are_compared_on_shared_tasks():
    result = ranked("model,task,accuracy,n\nA,x,0.9,100\nA,y,0.5,1000\nB,x,0.85,100\n")
    assert list(means(result).items()) == [("A", (0.9, 100)), ("B", (0.85, 100))]
    assert steelyard.compare("table.csv", "A", "B").diff == pytest.approx(0.05)
    assert "no overall ranking" in ranked("model,task,accuracy,n\nA,y,0.5,1000\nB,x,0.85,100\n").conclusion
    assert not steelyard.compare("table.csv", "B", "A", require="better").gate.passed


def test_numeric_answers_are_scored_against_the_key():
    result = ranked("id,answer,A,B\n1,12,12.0,13\n2,7,7,7\n3,40,41,400\n4,5,5,\n")
    assert (means(result), codes(result)[0]) == (RIGHT, "scored_answers")
    assert "possible_answers" in codes(ranked("id,label,A,B\n1,1,1,0\n2,0,0,0\n"))
    assert "possible_flag" in codes(ranked("id,tricky,A,B\n1,True,1,0\n2,False,0,0\n"))


@pytest.mark.parametrize("names", ["Model A,Model B", "Model A,Model B,Model C", "model_a,model_b"])
@pytest.mark.parametrize("flagged", [False, True])
def test_models_may_be_called_model_a(names, flagged):
    ones = ",1" * len(names.split(","))
    result = ranked(f"item,{names}\n1{ones}\n2{ones}\n", model_columns=names if flagged else None)
    assert list(means(result)) == names.split(",")


@pytest.mark.parametrize("column", ["confidence", "rating"])
def test_words_in_a_column_that_is_not_used_are_no_error(column):
    assert means(ranked(f"model,item,score,{column}\nA,1,1,high\n")) == {"A": (1, 1)}


def test_two_names_can_be_made_one():
    rows = "A,t,1,em,1\nA,t,2,em,1\nB,u,1,match,0\nB,u,2,match,1\n"
    path = saved(f"model,task,item,metric,score\n{rows}")
    for options in ({}, {"metric": "em"}):
        with pytest.raises(InputError, match="give --metric em=match --task t=u"):
            steelyard.compare(path, "A", "B", **options)
    assert steelyard.compare(path, "A", "B", metric="em=match", task="t=u").diff == 0.5
    with pytest.raises(InputError, match="so those are not one"):
        ranked(f"model,task,item,metric,score\n{rows}A,t,1,match,0\n", metric="em=match")


@pytest.mark.parametrize("items", [None, "prompt"])
@pytest.mark.needs("harnesses")
def test_logs_of_two_harnesses_can_be_compared(items):
    logs = [public_data(f"logs-current/{name}") for name in ("lm-eval/alpha", "inspect/gamma.eval")]
    names = {"metric": "exact_match=match", "task": "sums20=sums", "item_column": items}
    assert steelyard.compare(logs, "alpha", "openai-api/mock/gamma", **names).n == 20


@pytest.mark.parametrize("options", [{"bounds": 5}, {"bounds": "01"}, {"bounds": (0, 1, 2)}, {"model_columns": ["A"]}])
def test_an_option_of_the_wrong_type_is_named(options):
    with pytest.raises(InputError, match="takes a"):
        ranked(WIDE, **options)


def test_a_score_too_large_to_square_is_refused():
    with pytest.raises(InputError, match="of A on item q5 is too large"):
        ranked(WIDE + "q5,1e308,0\n")


@pytest.mark.parametrize("name", ["out.jsonl", "out.json"])
def test_json_keeps_the_types_of_other_columns(name):
    scores = table({"A": [1, 0]}, size=[None, 7], share=[0.1 + 0.2, 2.0], hard=[True, False], code=["007", "7"])
    steelyard.export(scores, name)
    assert_frame_equal(steelyard.read(name), scores, check_exact=True)
    assert steelyard.read(name)["size"].dtype == pl.Int64
