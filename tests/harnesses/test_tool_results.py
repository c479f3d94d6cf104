"""Small files in the layouts of other tools' results, with figures worked out by hand."""

import json
from pathlib import Path

import polars as pl
import pytest

import steelyard
from steelyard.records.errors import InputError
from support.data import codes


def saved(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    is_lines = isinstance(content, tuple)
    text = "".join(json.dumps(row) + "\n" for row in content) if is_lines else json.dumps(content)
    Path(name).write_text(content if isinstance(content, str) else text)
    return name


def means(source, **options):
    return {row.model: (round(row.mean, 4), row.n, row.missing) for row in steelyard.rank(source, **options).models}


TURNS = tuple(
    {"question_id": item, "model": "m", "judge": ["gpt-4", "single-v1"], "score": score, "turn": turn, "tstamp": 1.5}
    for item, turn, score in [(81, 1, 10), (81, 2, 6), (82, 1, 4), (82, 2, -1)]
)


@pytest.mark.parametrize("options", [{}, {"score_column": "score"}])
def test_mt_bench_takes_the_question_as_the_item(options):
    assert means(saved("gpt-4_single.jsonl", TURNS), **options)["m"][:2] == (6, 2)
    assert steelyard.read("gpt-4_single.jsonl").select("scale_low", "scale_high").row(0) == (1, 10)


def test_mt_bench_warns_of_a_turn_that_was_judged_twice():
    assert "repeated_items" not in codes(steelyard.rank(saved("gpt-4_single.jsonl", TURNS)))
    assert "repeated_items" in codes(steelyard.rank(saved("gpt-4_single.jsonl", [*TURNS, TURNS[0]])))


def test_swe_bench_leaves_out_predictions_for_instances_that_were_not_asked_for():
    report = {"total_instances": 2, "resolved_ids": ["a"], "unresolved_ids": ["b"], "submitted_ids": list("abcd")}
    assert means(saved("m.r.json", report)) == {"m": (0.5, 2, 0)}


def test_a_tools_table_can_still_be_read_as_ratings():
    assert len(steelyard.read(saved("gpt-4_single.jsonl", TURNS), table="ratings")) == 4


@pytest.mark.parametrize("form", ["csv", "parquet", "json"])
@pytest.mark.parametrize(
    "fields", [("user_input", "retrieved_contexts", "response"), ("question", "contexts", "answer")]
)
def test_ragas_has_a_metric_in_each_further_column(form, fields):
    texts = dict(zip(fields, (["a", "b", "c"], "['x']", "y"), strict=True))
    scores = {"latency": 0.3, "faithfulness": [1.0000000000000002, None, 0.5], "politeness": [0.0, 1.0, 0.5]}
    getattr(pl.DataFrame(texts | scores), f"write_{form}")(path := f"rag.{form}")
    assert means(path) == {"rag": (0.75, 2, 1)}
    assert means(path, metric="politeness") == means(path, score_column="politeness") == {"rag": (0.5, 3, 0)}
    assert steelyard.read(path)["score"].max() == 1


def test_cases_with_one_prompt_count_each_but_as_a_cluster():
    table = steelyard.read(saved("rag.csv", "user_input,response,faithfulness\na,x,1\na,y,0\nb,z,1\n"))
    assert (table["item"].n_unique(), table["cluster"].n_unique()) == (3, 2)


@pytest.mark.parametrize("wrapped", [False, True])
def test_deepeval_gives_passes_and_each_metric(wrapped):
    def case(text, toxicity):
        metric = {"name": "Toxicity", "threshold": 0.5, "success": toxicity < 0.5, "score": toxicity}
        return {"input": text, "success": toxicity < 0.5, "metricsData": [metric | {"evaluationModel": "judge"}]}

    run = {"testCases": [case("a", 0.1), case("b", 0.7)], "testPassed": 1, "runDuration": 3.0}
    saved("app/.deepeval/.latest_test_run.json", {"testRunData": run} if wrapped else run)
    assert means("app/.deepeval") == {"app": (0.5, 2, 0)}
    toxicity = steelyard.rank("app/.deepeval", metric="Toxicity")
    assert (toxicity.models[0].mean, toxicity.lower_is_better) == (pytest.approx(0.4), True)


def test_alpaca_eval_never_pools_baselines():
    for base, preferences in (("davinci", [2, 0, 1.25, None]), ("gpt4", [1, 1, 1, 1])):
        rows = [{"instruction": f"q{i}", "generator_1": base, "generator_2": "m"} for i in range(4)]
        saved(f"m/{base}/annotations.json", [row | {"preference": p} for row, p in zip(rows, preferences, strict=True)])
    saved("m/model_outputs.json", [{"instruction": "q0", "output": "x", "generator": "m"}])
    assert (means("m"), means("m", metric="gpt4")) == ({"m": (0.5833, 3, 1)}, {"m": (0, 4, 0)})


def test_an_alpaca_eval_leaderboard_is_in_percent():
    path = saved("board.csv", ",win_rate,standard_error,n_wins,n_total,avg_length\na,0.9,0.3,7,805.0,900\n")
    (row,) = steelyard.rank(path).models
    assert (row.model, row.mean, row.n) == ("a", 0.9, 805) and 1 < row.high < 2


def test_an_alpaca_eval_leaderboard_loses_its_total_and_keeps_its_default():
    path = saved(
        "board.csv", ",win_rate,discrete_win_rate,n_total\na,,30,100\nb,20,25,100\nc,10,5,100\nTotal,30,60,300\n"
    )
    assert means(path) == {"b": (20, 100, 0), "c": (10, 100, 0)}


def test_swe_bench_leaves_errors_absent():
    lists = {"resolved_ids": ["a"], "unresolved_ids": ["b"], "empty_patch_ids": ["c"], "error_ids": ["d"]}
    path = saved("org__gpt-4.1.try1.json", {"total_instances": 5, **lists, "incomplete_ids": ["e"]})
    assert means(path) == {"org/gpt-4.1": (0.3333, 3, 2)}
    assert steelyard.rank(path).models[0].worst_case == pytest.approx(0.2)
    assert "summary_mismatch" in codes(steelyard.rank(saved("m.r.json", {"total_instances": 300, **lists})))


@pytest.mark.parametrize("is_old", [False, True])
def test_evalplus_needs_both_sets_of_tests_for_plus(is_old):
    def problem(*samples):
        if is_old:
            base, plus = ([["success" if one[i] else "timed out", []] for one in samples] for i in (0, 1))
            return {"nfiles": len(samples), "base": base, "plus": plus}
        return [{"base_status": "pass" if a else "fail", "plus_status": "pass" if b else "timeout"} for a, b in samples]

    path = saved("m/samples_eval_results.json", {"eval": {"0": problem((1, 1), (1, 0)), "1": problem((0, 1))}})
    assert (means(path)["m"][:2], means(path, metric="plus")["m"][:2]) == ((0.5, 2), (0.25, 2))


def test_humaneval_rows_of_one_task_are_samples():
    rows = [("0", True), ("0", True), ("0", False), ("0", False), ("1", True)]
    lines = tuple(
        {"task_id": t, "completion": "x", "result": "passed" if p else "failed: ", "passed": p} for t, p in rows
    )
    assert means(saved("m.jsonl_results.jsonl", lines))["m"][:2] == (0.75, 2)


@pytest.mark.parametrize("name", [4, "simple_3", "live_simple_3-1-0"])
def test_bfcl_lists_only_the_failures(name):
    failure = {"id": name, "model_name": "a", "test_category": "simple", "valid": False}
    saved("score/a/simple_score.json", ({"accuracy": 0.75, "correct_count": 3, "total_count": 4}, failure))
    saved("score/b/BFCL_v3_simple_score.json", ({"accuracy": 1.0, "correct_count": 4, "total_count": 4},))
    assert means("score") == {"b": (1, 4, 0), "a": (0.75, 4, 0)}
    assert steelyard.read("score").filter(score=0)["item"].to_list() == ["simple_3"]


def test_bfcl_failures_that_cannot_be_placed_give_the_mean():
    path = saved("a/x_score.json", ({"accuracy": 0.75, "correct_count": 3, "total_count": 4}, {"id": "memory-a"}))
    assert means(path) == {"a": (0.75, 4, 0)} and "no_items" in codes(steelyard.rank(path))


def test_lighteval_skips_its_summaries():
    figures = {"l|mmlu:a|5": 0.2, "l|mmlu:b|5": 0.6, "l|mmlu:_average|5": 0.4, "all": 0.4}
    document = {
        "config_general": {"model_name": "org/m"},
        "results": {task: {"acc": mean, "acc_stderr": 0.1} for task, mean in figures.items()},
        "versions": {},
        "config_tasks": {"l|mmlu:a": {"effective_num_docs": 10}, "l|mmlu:b|5": {"effective_num_docs": 30}},
    }
    assert means(saved("results_2025.json", document)) == {"org/m": (0.5, 40, 0)}


def test_mmlu_pro_counts_a_missing_prediction_as_wrong():
    rows = [{"question_id": i, "answer": "A", "pred": p, "model_outputs": "A"} for i, p in enumerate(["A", "B", None])]
    path = saved("model_outputs_m-7B_5shots.json", [*rows, "other"])
    assert means(path) == {"m-7B": (0.3333, 3, 0)} and steelyard.rank(path).models[0].unparsed == 1


def test_a_damaged_row_is_named():
    with pytest.raises(InputError, match="line 5 looks like MT-Bench's judgments, but the field 'score' is missing"):
        steelyard.rank(saved("j.jsonl", (*TURNS, {"question_id": 1})))
