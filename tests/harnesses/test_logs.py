import json
import zipfile
from pathlib import Path

import pytest

import steelyard
from steelyard.records.errors import InputError
from support.data import codes, public_data


@pytest.mark.parametrize(
    ("name", "mean", "n", "warning"),
    [
        ("logs-current/inspect/alpha.eval", 0.85, 20, None),
        ("logs-current/inspect/epochs.eval", 0.5, 12, "several_metrics"),
        ("logs-current/inspect/faults.json", 6 / 11, 11, "missing_scores"),
        ("logs-current/inspect/aborted.eval", 3 / 7, 7, "unfinished_log"),
        ("logs-current/inspect/killed.eval", 19 / 24, 24, "unfinished_log"),
        ("logs-current/lm-eval/null", 8 / 12, 12, None),
        ("logs/inspect/popularity.eval", 0.8, 10, None),
        ("logs/inspect/popularity-unscored.eval", None, 0, "unscored_log"),
        ("logs/inspect/popularity-two-epochs.eval", 0.75, 2, None),
        ("logs/inspect/popularity-cancelled.json", 2 / 3, 3, "unfinished_log"),
        ("logs/inspect/arc-easy-qwen.json", 1 / 3, 3, None),
        ("logs/lm-eval/gsm8k", 2 / 3, 3, "summary_mismatch"),
        ("logs/lm-eval/math", 0, 10, "summary_mismatch"),
        ("logs/helm", 0.1, 10, "several_metrics"),
        ("logs/every-eval-ever/mmlu-philosophy-gpt2_samples.jsonl", 0.1, 10, None),
        ("logs/every-eval-ever/openllm-llama-pro-8b.json", 0.4486, 0, "several_metrics"),
        ("logs/every-eval-ever/mmlu-pro-yi-1.5-34b-chat.json", 0.5229, 0, "several_metrics"),
        ("logs/promptfoo", 1, 4, "no_assertions"),
    ],
)
def test_real_logs_give_their_figures(name, mean, n, warning):
    result = steelyard.rank(public_data(name))
    assert (result.models[0].mean, result.models[0].n) == (pytest.approx(mean, abs=1e-4), n)
    assert codes(result)[:1] == ([warning] if warning else [])


def test_two_tools_logs_of_one_run_give_one_comparison():
    inspect = [public_data(f"logs-current/inspect/{name}.eval") for name in ("alpha", "gamma")]
    for source, prefix in ((inspect, "openai-api/mock/"), (public_data("logs-current/lm-eval"), "")):
        result = steelyard.compare(source, f"{prefix}alpha", f"{prefix}gamma")
        assert (result.diff, result.se, result.p) == pytest.approx((0.15, 0.081918, 0.25), abs=1e-6)
        assert steelyard.rank(source, cluster="topic").models[0].n == 20


def test_promptfoo_errors_are_absent_and_repeats_are_samples():
    table = steelyard.read(public_data("logs-current/promptfoo/results.json"), metric="pass")
    mixed = table.filter(model="openai:mixed")
    assert (mixed["score"].sum(), mixed["item"].n_unique(), mixed["score"].null_count()) == (12, 12, 2)
    assert dict(mixed["status"].value_counts().rows()) == {"ok": 18, "truncated": 2, "unparsed": 2, "failed": 2}


def test_helm_keeps_its_splits():
    result = steelyard.rank(public_data("logs/helm"), by="split")
    assert {name: board.models[0].mean for name, board in result.slices.items()} == {"test": 1 / 9, "valid": 0}


@pytest.mark.parametrize(
    ("name", "scorer", "mean"),
    [
        ("logs-current/inspect/faults.json", "number", 6 / 11),
        ("logs-current/lm-eval/gamma", "number", 0.7),
        ("logs-current/promptfoo/results.json", "number", 20 / 24),
        ("logs/inspect/arc-easy-sonnet.json", "choice", 1),
        ("logs/helm", "choice", 0.1),
        ("logs/every-eval-ever/mmlu-philosophy-gpt2_samples.jsonl", "choice", 0.1),
    ],
)
def test_our_scorers_agree_with_the_logs_own(name, scorer, mean):
    assert steelyard.rescore(public_data(name), scorer=scorer).models[0].mean == pytest.approx(mean)


def save(name, *documents):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("\n".join(map(json.dumps, documents)))
    return name


def inspect_log(*values):
    samples = [{"id": i, "epoch": 1, "input": "?", "scores": {"s": {"value": value}}} for i, value in enumerate(values)]
    return {"status": "success", "eval": {"task": "t", "model": "m"}, "samples": samples}


def test_inspect_values_of_every_kind():
    log = save("log.json", inspect_log("C", "P", "I", "N", True, "no", "0.25", float("nan")))
    assert steelyard.read(log)["score"].to_list() == [1, 0.5, 0, 0, 1, 0, 0.25, None]
    log = save("log.json", inspect_log({"strict": "I", "loose": "C"}))
    assert steelyard.read(log, metric="loose").select("metric", "score").rows() == [("s.loose", 1)]
    with pytest.raises(InputError, match="sample 1: the score 'maybe'"):
        steelyard.read(save("log.json", inspect_log("C", "maybe")))


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_the_last_member_of_a_name_wins():
    with zipfile.ZipFile("log.eval", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("header.json", json.dumps(inspect_log()))
        for value in "IC":
            archive.writestr("samples/0_epoch_1.json", json.dumps(inspect_log(value)["samples"][0]))
    assert steelyard.read("log.eval")["score"].to_list() == [1]


RESULTS = {
    "results": {"my_task": {"exact_match,strict": 0.5, "exact_match_stderr,strict": 0.5, "exact_match,loose": 1.0}},
    "configs": {"my_task": {"filter_list": [{"name": "strict"}, {"name": "loose"}]}},
    "n-samples": {"my_task": {"effective": 2}},
    "config": {"model_args": "pretrained=org/m,dtype=auto"},
}


@pytest.mark.parametrize("names_filters", [True, False])
def test_each_filter_is_a_metric_of_its_own(names_filters):
    rows = [
        {"doc_id": doc, "resps": [["x"]], "exact_match": score, "f1": [0, 1]}
        | ({"filter": name} if names_filters else {})
        for name, values in (("strict", [0, 1]), ("loose", [1, 1]))
        for doc, score in enumerate(values)
    ]
    save("out/results_2024-06-01T10-00-00.5.json", RESULTS)
    save("out/samples_my_task_2024-06-01T10-00-00.5.jsonl", *rows)
    result = steelyard.rank("out")
    assert (result.metric, result.models[0].model, result.models[0].n) == ("exact_match,strict", "org/m", 2)
    assert codes(result) == ["unread_metrics", "several_metrics"]
    assert steelyard.rank("out", metric="loose").models[0].mean == 1


def test_results_without_samples_are_unpaired_means():
    result = steelyard.rank(save("results.json", RESULTS))
    assert (result.paired, result.models[0].mean, result.models[0].n) == (False, 0.5, 2)


def test_options_ranked_by_likelihood_have_an_answer_but_no_reply():
    likelihoods = [["-3.0", "False"], ["-1.0", "True"]]
    arguments = {f"gen_args_{i}": {"arg_0": "Q?", "arg_1": f" {text}"} for i, text in enumerate(["no", "yes"])}
    row = {"doc_id": 0, "target": "1", "arguments": arguments, "filtered_resps": likelihoods, "acc": 1.0}
    log = save("m/samples_t.jsonl", row | {"resps": [[one] for one in likelihoods]})
    assert steelyard.show(log).rows[0].items() >= {"answer": "B", "target": "B", "model": "m"}.items()
    with pytest.raises(InputError, match="no generated replies"):
        steelyard.rescore(log, scorer="choice")


def test_ids_that_stand_for_different_questions_are_noticed():
    for model in "ab":
        save(f"out/{model}/samples_t.jsonl", {"doc_id": 0, "resps": [["x"]], "doc_hash": model, "acc": 1})
    assert "changed_items" in codes(steelyard.rank("out"))


def test_helm_perturbations_and_trials_are_not_items():
    def record(mean, **more):
        return {
            "instance_id": "id0",
            "stats": [{"name": {"name": "exact_match", "split": "test"}, "mean": mean}],
            **more,
        }

    records = [record(1), record(0, train_trial_index=1), record(0, perturbation={"name": "typos", "prob": 0.1})]
    table = steelyard.read(save("qa:model=m/per_instance_stats.json", records))
    assert table.select("model", "item", "sample", "variant").rows() == [
        ("m", "id0", 0, None),
        ("m", "id0", 1, None),
        ("m", "id0", 0, "typos,prob=0.1"),
    ]


def test_old_promptfoo_output_has_no_failure_reason():
    shared = {"provider": {"id": "p"}, "prompt": {"raw": "?", "display": "?"}, "success": False, "score": 0}
    wrong = {"vars": {"q": 1}, "error": "Expected 2", "response": {"output": "3"}, "gradingResult": {"pass": False}}
    results = [shared | wrong, shared | {"vars": {"q": 2}, "error": "API call error"}]
    log = save("output.json", {"results": {"version": 2, "results": results}})
    assert steelyard.read(log, metric="pass")["score"].to_list() == [0, None]


def test_samples_inside_the_results_and_flattened_replies():
    samples = {"t": [{"doc_id": 0, "resps": ["four"], "acc": 1}], "corpus": [{"doc_id": 0, "f1": [0, 1]}]}
    shown = steelyard.show(save("all.json", {"results": {}, "versions": {}, "model_name": "m", "samples": samples}))
    assert ([(row["task"], row["output"]) for row in shown.rows], codes(shown)) == ([("t", "four")], ["unread_metrics"])
    with pytest.raises(InputError, match="f1 is computed over the whole corpus"):
        steelyard.rank(save("m/samples_t.jsonl", {"doc_id": 0, "resps": [], "f1": [0, 1]}))
