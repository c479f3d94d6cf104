"""lm-eval's tasks through our call path, against lm-eval itself with the same scripted model."""

import json
import logging
import re
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import steelyard
from steelyard import InputError, Reply
from steelyard.lm_eval_tasks import aggregation, index, library
from steelyard.tasks.loading import load_task
from support.data import codes
from support.server import completion

lm_eval = pytest.importorskip("lm_eval")

TASKS = Path(__file__).parent / "tasks"


def spec(words, folder=TASKS):
    return f"lm-eval:{words},include={folder}"


def chance(*texts):
    return zlib.crc32(repr(texts).encode()) / 2**32


def write(context):
    """Depends on every character of the prompt."""
    if context.startswith("Copy: "):
        return " ".join(word for at, word in enumerate(context.split()[1:]) if chance(context, at) > 0.15)
    total = int(re.findall(r"(\d+) \+ 2", context)[-1]) + 2 + (chance(context) < 0.3)
    return f"It is {total}." if chance(context, 1) < 0.6 else f"{total}{'!' * int(9 * chance(context, 2))}"


def model(request):
    context = request.prompt
    if not request.continuations:
        return write(context) + ("STOP is 0" if "STOP" in request.settings.get("stop", ()) else "")
    values = [-9 * chance(context, text) for text in request.continuations]
    return Reply(loglikelihoods=values, greedy=[value > -3 for value in values])


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(index, "built_in_index", dict)


@pytest.fixture(scope="module")
def theirs():
    from lm_eval.api.model import LM
    from lm_eval.tasks import TaskManager

    class Scripted(LM):
        def loglikelihood(self, requests):
            return [(value, value > -3) for value in (-9 * chance(*one.args) for one in requests)]

        def loglikelihood_rolling(self, requests):
            return [-9 * chance("", *one.args) for one in requests]

        def generate_until(self, requests):
            return [write(one.args[0]) for one in requests]

    manager = TaskManager(include_path=str(TASKS), include_defaults=False)
    logging.getLogger("lm_eval").setLevel(logging.WARNING)
    return lm_eval.simple_evaluate(Scripted(), tasks=["t_all"], task_manager=manager, bootstrap_iters=0)


def changed(name, old, new):
    shutil.copytree(TASKS, "tasks", dirs_exist_ok=True)
    path = Path("tasks", name)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return Path("tasks").resolve()


def test_every_figure_and_every_items_score_is_lm_evals(theirs, cli):
    Path("scripted.py").write_text(Path(__file__).read_text().partition("@pytest.fixture")[0])
    run = cli("run", spec("t_all"), "-m", "python/scripted:model", "--json").json
    stated = {
        (task, name.removesuffix(",none")): figure
        for task, figures in theirs["results"].items()
        for name, figure in figures.items()
        if "," in name and "_stderr" not in name
    }
    assert len(stated) == 19
    assert {(row["task"], row["metric"]): row["mean"] for row in run["results"]} == pytest.approx(stated)
    assert [row["n"] for row in run["results"] if row["metric"] == "even"] == [7]
    ours = {(row["task"], row["item"], row["metric"]): row["score"] for row in steelyard.read(None).to_dicts()}
    for task in ("t_choice", "t_contexts", "t_word", "t_sums"):
        for sample in theirs["samples"][task]:
            for metric in {"acc", "acc_norm", "acc_mutual_info", "exact_match"} & set(sample["metrics"]):
                name = f"{metric},{sample['filter']}".removesuffix(",none")
                assert ours[task, sample["doc"].get("id", str(sample["doc_id"])), name] == sample[metric]
    assert cli("run", spec("t_all"), "-m", "python/scripted:model", "--json").json["calls"] == 0


def test_a_run_pairs_with_an_old_log_on_means_and_corpus_figures(theirs):
    text = json.dumps(theirs | {"model_name": "old"}, default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x))
    Path("results.json").write_text(text)
    run = steelyard.run(spec("t_all"), {"new": model})
    for metric in ("acc", "exact_match,strict", "brier_score", "perplexity", "word_perplexity", "bleu", "ter"):
        result = steelyard.compare([run, "results.json"], "new", "old", metric=metric)
        assert result.n >= 14 and result.unpaired == 0 and result.diff == pytest.approx(0, abs=1e-9), metric
    result = steelyard.compare([run, "results.json"], "new", "old", metric="acc", task="t_choice")
    assert (result.flips.changed, result.kl) == (0, pytest.approx(0)) and "setups_differ" not in codes(result)
    steelyard.run(spec("t_choice,shots=0"), {"bare": model})
    result = steelyard.compare([".steelyard", "results.json"], "bare", "old", metric="acc")
    assert "(bare as 0-shot text, old as 2-shot text)" in str(result) and "mixed_fingerprints" not in codes(result)


def test_a_limit_leaves_the_examples_as_they_were_and_shots_follow_lm_evals_rule(theirs):
    prompts = {sample["arguments"][0][0] for sample in theirs["samples"]["t_sums"]}
    assert set(steelyard.run(spec("t_sums"), model, limit=4).scores["prompt"]) < prompts
    assert load_task(spec("t_sums,shots=3")).items[0].question.count("What is") == 4
    fixed = load_task(spec("t_word,shots=3"))
    assert fixed.items[0].question == "Animal 0 is a" and [one.code for one in fixed.notices] == ["shots_ignored"]


def test_a_chat_api_gets_turns_and_is_refused_likelihood_before_any_call(server):
    server.respond = lambda received: completion(write(received.prompt) + "STOP is 0")
    with pytest.raises(InputError, match="cannot score given text, as the task t_choice"):
        steelyard.run(spec("t_sums,t_choice"), "openai/m", base_url=server.url)
    assert not server.received
    run = steelyard.run(spec("t_sums"), "openai/m", base_url=server.url)
    body = server.received[0].body
    assert [turn["role"] for turn in body["messages"]] == ["system", "user", "assistant", "user"]
    assert body["temperature"] == 0 and not run.scores["output"].str.contains("STOP").any()
    assert "unparsed" in run.scores.filter(metric="exact_match,strict")["status"]


def test_a_system_prompt_reaches_every_context():
    for words in ("t_contexts", "t_contexts,chat=true"):
        seen = []
        steelyard.run(spec(words), lambda request, seen=seen: seen.append(request) or model(request), system="Be kind.")
        assert len(seen) == 28 and all(request.messages[0].content.startswith("Be kind.") for request in seen)
        assert len({request.prompt for request in seen}) == 28


def test_a_failed_call_or_an_unknown_greedy_flag_is_missing():
    def forgetful(request):
        if "Animal 3 " in request.prompt:
            raise RuntimeError("no")
        return Reply(loglikelihoods=[-1.0])

    rows = {row.metric: row for row in steelyard.run(spec("t_word"), forgetful).results}
    assert (rows["perplexity"].n, rows["perplexity"].missing, rows["perplexity"].mean) == (13, 1, pytest.approx(np.e))
    assert (rows["acc"].n, rows["acc"].mean) == (0, None)


def test_repeats_are_draws_for_one_vote():
    voting = "repeats: 3\nfilter_list:\n  - {name: vote, filter: [{function: majority_vote}, {function: take_first}]}"
    folder = changed("sums.yaml", "filter_list:", voting)
    (folder / "sums.yaml").write_text((folder / "sums.yaml").read_text().replace("do_sample: false", "temperature: 1"))

    def wrong_first(request):
        return str(int(re.findall(r"(\d+) \+", request.prompt)[-1]) + 2) if request.place else "0"

    run = steelyard.run(spec("t_sums", folder), wrong_first)
    assert (run.calls, run.metric, run.models[0].mean, run.models[0].replies) == (42, "exact_match,vote", 1, 14)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("num_fewshot: 1", "unsafe_code: true", "`code` scorer"),
        ("num_fewshot: 1", "doc_to_image: [page]", "images or audio"),
        ("do_sample: false", "num_beams: 4", "beam search"),
        ("do_sample: false", "repetition_penalty: 1.1", "sets repetition_penalty"),
        ("metric: exact_match", "metric: bypass", "no metric"),
        ("task: t_sums", "task: t_sum", "no task, group or tag named 't_sums'. Did you mean 't_sum'"),
        ("task: t_sums", "task: [t_sums", "cannot read .*sums.yaml"),
        ("parts.question", "parts.nothing", "cannot load t_copy, t_sums: .*nothing"),
    ],
)
def test_what_cannot_be_run_is_refused_before_any_call(old, new, message):
    with pytest.raises(InputError, match=message):
        steelyard.run(spec("t_copy,t_sums", changed("sums.yaml", old, new)), lambda request: pytest.fail("called"))


def test_scoring_that_lacks_a_package_is_refused_and_unsafe_code_can_be_allowed():
    with pytest.raises(InputError, match=r"cannot score t_own: .*no_such_package"):
        load_task(spec("t_own", changed("parts.py", 'print("scoring")', "if doc['n'] == 3: import no_such_package")))
    assert load_task(spec("t_sums,unsafe=true", changed("sums.yaml", "num_fewshot: 1", "unsafe_code: true"))).items


def test_a_target_that_is_no_option_is_reported():
    folder = changed("choice.yaml", "doc_to_target: gold", "doc_to_target: n\nfewshot_config: {doc_to_target: gold}")
    (folder / "choice.yaml").write_text((folder / "choice.yaml").read_text().partition("metric_list")[0])
    assert "task_warning" in codes(steelyard.run(spec("t_choice", folder), model))


def test_the_fingerprint_covers_continuations_and_scoring_code():
    edits = [("word.yaml", '" {{options[0]}}"', '" {{options[1]}}"'), ("parts.py", "len(results[0]) % 2", "0")]
    edits += [("choice.yaml", "doc_to_choice: options", "doc_to_choice: options\ntarget_delimiter: '  '")]
    for name, edit in zip(("t_word", "t_own", "t_choice"), edits, strict=True):
        before = load_task(spec(name)).fingerprint
        assert load_task(spec(name, changed("group.yaml", "t_all", "t_all"))).fingerprint == before
        assert load_task(spec(name, changed(*edit))).fingerprint != before


def test_a_tasks_own_aggregation_survives_an_export_but_a_table_cannot_name_code(monkeypatch):
    run = steelyard.run(spec("t_own"), model, samples=2)
    steelyard.export(None, "all.csv")
    monkeypatch.setattr(aggregation, "_SEEN", {})
    assert steelyard.rank("all.csv").models == run.models and "own_aggregation" in codes(run)
    with pytest.raises(InputError, match="cannot take --cluster"):
        steelyard.rank(None, cluster="gold")
    for name in ("lm-eval/../../x", "lm-eval/getcwd-000000000000"):
        with pytest.raises(InputError, match="--dry-run is enough"):
            steelyard.rank(steelyard.read("all.csv").with_columns(combine=pl.lit(name)))


def test_an_aggregation_with_bound_arguments_is_found_again_by_another_process():
    folder = changed("own.yaml", "parts.balanced", "parts.bound")
    bind = "\nimport functools\nbound = functools.partial(lambda shift, pairs: shift + balanced(pairs), 0.25)\n"
    (folder / "parts.py").write_text((folder / "parts.py").read_text() + bind)
    run = steelyard.run(f"lm-eval:{folder / 'own.yaml'}", model)
    ranked = subprocess.run([sys.executable, "-m", "steelyard", "rank", "--json"], capture_output=True, check=True)
    assert json.loads(ranked.stdout)["models"][0]["mean"] == run.models[0].mean


def test_an_aggregation_that_lacks_its_data_is_refused_before_any_call():
    with pytest.raises(InputError, match="cannot work out parity for t_own: FileNotFoundError"):
        load_task(spec("t_own", changed("parts.py", "    assert all(", "    open('absent'); assert all(")))


def own_interval(function, values):
    combiner = aggregation.OwnAggregation(aggregation.remember("r", function).partition("/")[2])
    found = combiner.pseudo_values([aggregation.keep_value(value, at).counts for at, value in enumerate(values)])
    return found.mean(), found.std(ddof=1) / np.sqrt(len(found))


def test_groups_keep_the_calls_few_and_the_intervals_honest():
    rng, calls, covered = np.random.default_rng(0), [], []

    def correlation(pairs):
        calls.append(len(pairs))
        return np.corrcoef(np.array(pairs).T)[0, 1]

    for _ in range(200):
        values = np.column_stack([x := rng.normal(size=150), x + rng.normal(size=150)]).tolist()
        figure, error = own_interval(correlation, values)
        covered.append(abs(figure - 0.5**0.5) < 1.976 * error)
    assert len(calls) <= 200 * 31 and figure == pytest.approx(correlation(values))
    assert 0.91 < np.mean(covered) < 0.99


def test_a_filter_finds_the_punctuation_once_and_gives_the_same_answer():
    choosing = "[{function: multi_choice_regex, regex_pattern: '(zzz)', ignore_punctuation: true}, "
    folder = changed("sums.yaml", "[{function: regex, regex_pattern: 'is (\\d+)'}, ", choosing)
    parts = folder / "parts.py"
    parts.write_text(parts.read_text().replace('"gold"', '"choices": ["ab", "cd"], "gold"'))
    library._punctuation.cache_clear()
    run = steelyard.run(spec("t_sums", folder), lambda request: "c¿d")
    assert set(run.scores.filter(metric="exact_match,strict")["answer"]) == {"(B)"}
    assert library._punctuation.cache_info()[:2] == (14, 1)


def test_the_index_is_read_once_and_searched(monkeypatch, tmp_path):
    monkeypatch.undo()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    read, reads = index._read, []
    monkeypatch.setattr(index, "_read", lambda folder: reads.append(folder) or read(TASKS))
    assert index.search("T_C") == [("lm-eval:t_copy", "generate until"), *index.search("t_ch"), *index.search("t_con")]
    assert index.search("t_all") == [("lm-eval:t_all", "7 tasks")] and len(reads) == 1


@pytest.mark.needs("racing")
def test_a_race_finds_the_better_model():
    def right(request):
        return f"It is {int(re.findall(r'([0-9]+) [+]', request.prompt)[-1]) + 2}"

    folder = changed("parts.py", "count=14", "count=60")
    result = steelyard.race(spec("t_sums", folder), {"right": right, "wrong": lambda request: "It is 0"})
    assert result.conclusion.startswith("right") and result.calls < 120
