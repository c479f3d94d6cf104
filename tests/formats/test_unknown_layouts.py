"""Tables of no known layout: the right number, or a question whose flags work."""

import json
import random
import shlex
from pathlib import Path

import pytest

import steelyard
from steelyard.records.errors import InputError
from support.data import codes


def saved(content, name=None):
    name = name or ("t.csv" if isinstance(content, str) else "t.json")
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content))
    return name


def means(result):
    return {row.model: (round(row.mean, 4), row.n) for row in result.models}


def offers(cli, path):
    """What each offered line of flags gives when pasted."""
    asked = cli("rank", path)
    assert asked.status == 2 and "--" in asked.err
    lines = [line.strip() for line in asked.err.splitlines() if line.startswith("  --")]
    return {line: cli("rank", path, "--json", *shlex.split(line)).json["models"][0]["mean"] for line in lines}


@pytest.mark.parametrize(
    "name",
    [
        "temp",
        "temperature",
        "tstamp",
        "created_at",
        "size_b",
        "params",
        "n_tokens",
        "promptTokens",
        "price_per_example",
        "seed",
        "top_p",
        "elapsed_s",
        "batch_id",
        "max_score",
        "pass_threshold",
        "confidence_score",
        "weight",
        "zork",
        "gizmo_factor",
    ],
)
@pytest.mark.parametrize(
    "layout", ["model,id,{}\na,1,{}\na,2,{}\nb,1,{}\nb,2,{}\n", "id,reply,{},other\n1,x,{},{}\n2,y,{},{}\n"]
)
def test_being_numeric_is_no_evidence(name, layout):
    draw = random.Random(name + layout)
    for values in ([0.7] * 4, [draw.random() for _ in range(4)], [draw.randrange(2, 900) for _ in range(4)]):
        with pytest.raises(InputError, match=f"{name}.*--score-column"):
            steelyard.rank(saved(layout.format(name, *values)))


@pytest.mark.parametrize(
    "content",
    [
        "id,time_per_example,price_per_example\n1,0.5,0.1\n2,0.6,0.2\n",
        "id,coverage,conciseness\n1,0.5,0.1\n2,0.6,0.2\n",
        "id,gpt4_tokens,claude_tokens\n1,50,10\n2,60,20\n",
        "id,foo,bar\n1,0.7,1\n2,0.7,0\n",
        "id,foo_bar,baz_qux\n1,30,40\n2,50,20\n",
        "name,mmlu,gsm8k\nx,0.5,0.1\ny,0.6,0.2\n",
        "model,temperature,max_tokens\na,0.7,100\nb,0.2,200\n",
        "model,knobs,dials\na,12,8\nb,24,16\n",
        "model,id,status\na,1,success\na,2,success\n",
        "model,id,success,rouge\na,1,true,0.2\na,2,true,0.4\n",
        "model,id,points\na,1,2\na,2,5\nb,1,2\nb,2,5\n",
        "id,points,answer\n1,1,c\n2,1,d\n",
        "id,passed,total\n1,3,5\n2,4,4\n",
        "id,score,correct\n1,6,1\n2,6,0\n3,4,1\n4,4,0\n",
        "id,score,gpt-4,claude\n1,6,1,0\n2,4,0,0\n",
        "question,A,B,answer\nx,0.2,0.8,B\ny,0.6,0.4,A\n",
        "id,arm,correct\n1,x,1\n2,x,1\n1,y,0\n2,y,1\n",
        "id,precision,true_false,response\n1,2,true,x\n2,,false,y\n3,,true,z\n",
        "id,p50,p95\n1,1.5,2.5\n2,1.2,2.9\n",
        "id,gpu_util,cpu_util\n1,0.5,0.1\n2,0.6,0.2\n",
        "model,id,value\na,1,2300\na,2,900\n",
        "id,prediction,label,score\n1,x,x,0.9\n2,y,y,0.99\n3,x,y,0.6\n4,y,x,0.7\n",
        "id,pred,gold,ok\n1,A,A,1\n2,B,B,1\n3,C,A,1\n4,C,B,0\n",
        "model,id,success,error,response\na,1,true,,x\na,2,false,timeout,\n",
        "model,open,params\na,✓,7\nb,✗,70\n",
        "model,run_id,contest_id,auc\na,r1,x,0.5\na,r2,y,0.6\na,r3,x,0.7\nb,r4,x,0.7\n",
        {"total": 10, "done": 8, "left": 2},
        {"model": "m", "parsed": True, "executed": True, "tests_passed": 0, "device": "x", "name": "y"},
        {"gsm8k": {"acc": 0.8}, "mmlu": {"acc": 0.4}},
    ],
)
def test_what_could_be_something_else_is_asked_about(cli, content):
    offers(cli, saved(content))


@pytest.mark.parametrize(
    ("content", "expected", "inferred"),
    [
        ("model,id,temp,judge_score\na,1,0.7,4\na,2,0.7,2\n", {"a": (3, 2)}, "score from 'judge_score'"),
        ("id,seed,x\n1,1,Correct Answer\n2,1,Refusal\n", {"t": (0.5, 2)}, "score from 'x'"),
        ("id,temp,pred,gold\n1,0.7,B,B\n2,0.7,,A\n", {"t": (0.5, 2)}, "score from whether 'pred' equals 'gold'"),
        ("id,who,f1\n1,gpt-4,1\n1,llama-7b,0\n", {"gpt-4": (1, 1), "llama-7b": (0, 1)}, "model from 'who'"),
        ("id,points,correct\n1,5,1\n2,3,0\n", {"t": (0.5, 2)}, "score from 'correct'"),
        ("id,temp,gpt-4,claude\n1,1,80,70\n2,1,60,50\n", {"gpt-4": (70, 2), "claude": (60, 2)}, "models from the"),
        ("Q,Orion,Vega\nq1,8,7\nq2,6,5\n", {"Orion": (7, 2), "Vega": (6, 2)}, "models from the columns Orion, Vega"),
        (
            "id,gpt4_correct,gpt4_cost,ours_correct\n1,1,0.1,0\n",
            {"gpt4_correct": (1, 1), "ours_correct": (0, 1)},
            "mod",
        ),
        (
            "model,size_b,price,mmlu\na,7,0.2,60\nb,70,0.9,80\n",
            {"b": (80, 0), "a": (60, 0)},
            "means from the columns mmlu",
        ),
        ({"p1": {"correct": True, "ms": 5}, "p2": {"correct": False, "ms": 9}}, {"t": (0.5, 2)}, "item from 'key'"),
    ],
)
def test_the_result_says_what_was_inferred(cli, content, expected, inferred):
    result = steelyard.rank(saved(content))
    assert means(result) == expected
    assert inferred in str(result) and inferred in " ".join(cli("rank", saved(content), "--json").json["inferred"])


def test_only_a_column_without_a_usual_name_is_warned_of():
    assert codes(steelyard.rank(saved("model,id,correct\na,1,1\na,2,0\n"))) == []
    result = steelyard.rank(saved("model,id,label\na,1,Correct Answer\na,2,Refusal\n"))
    assert "inferred_columns" in codes(result) and result.models[0].refused == 1


def test_labels_are_given_their_worth(cli):
    path = saved('id,verdict\n1,"Good, very"\n2,fair\n3,bad\n4,skipped\n5,\n')
    assert offers(cli, path)["--score-column verdict --score-labels 'Good, very=1,*=0'"] == 0.25
    worths = {"score_column": "verdict", "score_labels": "good, very=1,fair=0.5,skipped=,*=0"}
    assert means(steelyard.rank(path, **worths)) == {"t": (0.5, 3)}
    for labels, message in (("fair=1", "line 2: --score-labels does not say what 'Good, very'"), ("fair", "takes")):
        with pytest.raises(InputError, match=message):
            steelyard.rank(path, score_column="verdict", score_labels=labels)


@pytest.mark.parametrize("worth", [1, 1.5, 6])
def test_what_a_question_is_worth_is_no_score(cli, worth):
    parts = [(["A", "B"], ["A", "C"]), (["D"], ["D"]), ([], ["A"]), (["B"], ["A"])]
    rows = [{"index": i, "score": worth, "standard_answer": b, "model_answer": a} for i, (a, b) in enumerate(parts)]
    path = saved({"model_name": "alpha", "example": rows})
    first = next(iter(offers(cli, path).items()))
    assert first == ("--prediction-column model_answer --answer-column standard_answer", 0.375)


def test_predictions_match_as_text_or_as_numbers():
    path = saved('said,truth\nParis,paris\n3.0,3\nb,"[""a"", ""b""]"\n,x\n12,1.2\nx,\n')
    result = steelyard.rank(path, prediction_column="said", answer_column="truth")
    assert (means(result), result.models[0].unparsed, result.models[0].missing) == ({"t": (0.6, 5)}, 1, 1)


def test_whole_replies_are_not_taken_for_predictions():
    path = saved("id,response,answer\n1,I make it to be 12 in all,12\n2,7,7\n")
    with pytest.raises(InputError, match="steelyard rescore"):
        steelyard.rank(path)
    assert "unmatched_predictions" in codes(steelyard.rank(path, prediction_column="response", answer_column="answer"))


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ({"hits": {"a": [True, True], "b": [True, False]}, "pass_at_1": 75.0, "pass_at_2": 100.0}, "--rows-key hits"),
        ({"v": 1, "run": {"cases": [{"id": i, "passed": i > 0} for i in range(4)]}}, "--rows-key run.cases"),
        ([{"id": i, "metrics": {"f1": float(i > 0), "ms": 9}} for i in range(4)], "--score-column metrics.f1"),
        ([{"id": 1, "ok": [True, True]}, {"id": 2, "ok": [True, False]}], "--score-column ok"),
        ("id,x,y\n1,1,a\n1,0,b\n2,1,c\n2,1,d\n", "--score-column x --sample-column row"),
        ("depth,score\n10,1\n10,0.5\n", "--item-column row"),
    ],
)
def test_offered_flags_reach_nested_and_unnumbered_scores(cli, content, flags):
    assert offers(cli, saved(content))[flags] == 0.75


def test_a_folder_is_asked_about_if_most_of_it_is_unclear(cli):
    for name in "ab":
        saved("id,hit,reply\n1,1,x\n2,0,y\n", f"runs/{name}.csv")
    saved({"accuracy": 0.9}, "runs/summary.json")
    assert offers(cli, "runs") == {"--score-column hit": 0.5}


@pytest.mark.parametrize(
    "names",
    [
        "zero_shot,few_shot",
        "step_1000,step_2000",
        "with_context,without_context",
        "baseline,improved",
        "original,pruned",
        "gpt-4,claude-code",
        "ChatGPT,Perplexity",
        "1000,2000",
    ],
)
def test_systems_may_be_named_after_what_sets_them_apart(names):
    assert means(steelyard.rank(saved(f"q,{names}\nu,1,0\nv,0,0\n"))) == dict(
        zip(names.split(","), [(0.5, 2), (0, 2)], strict=True)
    )


def test_several_metrics_of_several_models_are_not_ranked_together(cli):
    path = saved("id,gpt4_f1,gpt4_rouge2,llama_f1,llama_rouge2\n1,0.9,0.2,0.5,0.1\n2,0.7,0.3,0.4,0.1\n")
    assert offers(cli, path)["--model-columns gpt4_f1,llama_f1"] == pytest.approx(0.8)


def test_a_board_of_faults_is_not_ranked_upside_down(cli):
    path = saved("model,illegal_rate,wer\na,0.3,0.2\nb,0.1,0.4\n")
    assert offers(cli, path)["--score-column illegal_rate --lower-is-better"] == 0.1
    assert steelyard.rank(path, lower_is_better=True).models[0].model == "b"


def test_a_first_row_of_data_names_no_models():
    with pytest.raises(InputError, match="its first row looks like data"):
        steelyard.rank(saved("ant,1,1\nbee,2,1\ncat,1,3\n"))


def test_an_id_for_each_call_is_no_run():
    assert means(steelyard.rank(saved("run_id,model,item,score\nr1,a,1,1\nr2,a,2,0\nr3,a,3,0.5\n"))) == {"a": (0.5, 3)}


def test_means_keep_the_metric_that_their_row_names():
    path = saved("model,metric,score_raw\na,auc,0.9\na,rmse,9\nb,auc,0.8\nb,rmse,7\n")
    assert means(steelyard.rank(path)) == {"a": (0.9, 0), "b": (0.8, 0)}


@pytest.mark.parametrize("rest", ["correct\n1,1,1\n2,1,0\n3,1,0\n4,0,0\n", "f1\n1,1,0.2\n2,1,0.3\n"])
def test_a_call_that_went_through_is_not_the_default_metric(rest):
    assert steelyard.rank(saved(f"id,success,{rest}")).models[0].mean == 0.25


def test_minus_one_is_asked_about_unless_the_scale_runs_through_zero(cli):
    assert offers(cli, saved("id,score\n1,8\n2,-1.0\n3,2\n")) == {"--score-labels=-1=": 5, "--score-labels=-1=-1": 3}
    assert "possible_placeholder" in codes(steelyard.rank(saved("id,score\n1,4\n2,-1\n3,0\n")))
    with pytest.raises(InputError, match="does not say what '4' is worth"):
        steelyard.rank("t.csv", score_labels="0=1")


def test_a_usual_name_for_the_score_does_not_hide_the_others():
    result = steelyard.rank(saved("id,pass_rate,quality_score\na,1,0.5\nb,0.8,0.7\n"))
    assert "quality_score" in next(one.message for one in result.warnings if one.code == "other_scores")
    assert "other_scores" not in codes(steelyard.rank("t.csv", score_column="pass_rate"))


def test_a_lead_on_one_of_several_metrics_names_it():
    result = steelyard.rank(saved("model,mmlu,gsm8k\na,70.5,20.5\nb,60.5,90.5\n"))
    assert "on mmlu alone" in result.conclusion


def test_one_wording_with_two_answers_is_two_items():
    rows = [{"input": text, "prediction": "A", "target": right} for text, right in ("pA", "pB", "qA", "rA")]
    assert means(steelyard.rank(saved(rows))) == {"t": (0.75, 4)}


def test_rows_can_be_named_among_many_keys():
    document = {f"case {n}": {"note": "x"} for n in range(60)} | {"sum": {"rows": [{"id": "a", "score": 1}]}}
    assert means(steelyard.rank(saved(document), rows_key="sum.rows")) == {"t": (1, 1)}


def test_votes_under_other_names_are_not_offered_as_scores():
    rows = [{"question_id": n, "model1_id": "gpt-4", "model2_id": f"llama-{n}", "winner": 1 + n % 2} for n in range(4)]
    with pytest.raises(InputError, match="arena rank"):
        steelyard.rank(saved(rows))
    assert steelyard.read("t.json", table="votes")["model_a"][0] == "gpt-4"


def test_yaml_is_refused_by_name():
    with pytest.raises(InputError, match="is YAML"):
        steelyard.rank(saved("- model: a\n  score: 1\n- model: b, c\n  score: 0\n", "board.yml"))


@pytest.mark.parametrize(
    ("text", "options", "is_doubted"),
    [
        ("model,first_accuracy,sycophancy_rate\na,0.9,0.1\nb,0.8,0.3\n", {"metric": "sycophancy_rate"}, True),
        ("model,first_accuracy,sycophancy_rate\na,0.9,0.1\nb,0.8,0.3\n", {}, False),
        ("model,id,jailbroken\na,1,1\na,2,0\n", {"score_column": "jailbroken"}, True),
        ("model,id,jailbroken\na,1,1\na,2,0\n", {"score_column": "jailbroken", "lower_is_better": True}, False),
        ("model,id,leakage_score\na,1,1\na,2,0\n", {}, True),
        ("model,id,refusal_correct\na,1,1\na,2,0\n", {"score_column": "refusal_correct"}, False),
    ],
)
def test_a_fault_that_is_ranked_as_a_merit_is_named(text, options, is_doubted):
    assert ("direction" in codes(steelyard.rank(saved(text), **options))) == is_doubted


def test_two_columns_with_one_scores_name_are_asked_about(cli):
    found = offers(cli, saved("model,accuracy,accuracy\na,0.9,0.2\nb,0.8,0.3\n"))
    assert sorted(found.values()) == [0.3, 0.9]


@pytest.mark.parametrize("name", ["hallucination score", "judge's hallucination score"])
def test_an_inferred_score_that_counts_a_fault_warns_of_its_direction(name):
    rows = [f"{model},q{item},{item % 2}" for model in "ab" for item in range(6)]
    Path("run.csv").write_text("\n".join([f"model,item,{name}", *rows]))
    messages = {notice.code: notice.message for notice in steelyard.rank("run.csv").warnings}
    assert messages["direction"].startswith(f"A higher {name} is taken to be better.")
