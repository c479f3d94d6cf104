"""Perplexity, BLEU, chrF and macro-F1, against their reference implementations and by simulation."""

import json
import math
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import sacrebleu
from scipy import stats
from sklearn.metrics import f1_score

import steelyard
from steelyard import InputError, Reply
from steelyard.stats.corpus import macro_f1, overlap_counts, overlap_score
from support.data import codes, public_data

WORDS = [f"w{n}" for n in range(40)]


def sentences(rng, count):
    return [" ".join(rng.choice(WORDS, rng.integers(4, 30))) for _ in range(count)]


def garbled(rng, texts, share):
    shares = share * rng.uniform(0.2, 1.8, len(texts))
    return [" ".join(w if rng.random() > p else "x" for w in one.split()) for one, p in zip(texts, shares, strict=True)]


def task(targets, scorer, **keys):
    rows = [{"id": str(n), "target": target} for n, target in enumerate(targets)]
    return {"data": rows, "id": "id", "prompt": "{{ id }}", "target": "{{ target }}", "scorer": scorer, **keys}


def saying(replies):
    return lambda request: replies[int(request.item)]


def test_bleu_and_chrf_are_sacrebleus_and_their_difference_is_paired():
    rng = np.random.default_rng(0)
    references = sentences(rng, 80)
    b = garbled(rng, references, 0.3)
    a = [one if rng.random() < 0.8 else garbled(rng, [right], 0.2)[0] for one, right in zip(b, references, strict=True)]
    run = steelyard.run(task(references, ["bleu", "chrf"]), {"a": saying(a), "b": saying(b)})
    reference = {"bleu": sacrebleu.corpus_bleu, "chrf": sacrebleu.corpus_chrf}
    for row in run.results:
        assert row.mean == pytest.approx(reference[row.metric]({"a": a, "b": b}[row.model], [references]).score)
    counts = [
        pl.DataFrame([overlap_counts("bleu", *pair) for pair in zip(x, zip(references), strict=True)]) for x in (a, b)
    ]

    def gap(drawn):
        first, second = (
            overlap_score("bleu", dict(zip(x.columns, x.to_numpy()[drawn].sum(0), strict=True))) for x in counts
        )
        return first - second

    resampled = stats.bootstrap((np.arange(80),), gap, vectorized=False, n_resamples=500, rng=0)
    steelyard.export(None, "all.csv")
    for source in (None, "all.csv"):
        result = steelyard.compare(source, "a", "b", metric="bleu")
        assert result.diff == pytest.approx(gap(np.arange(80)))
        assert result.se == pytest.approx(resampled.standard_error, rel=0.12)


@pytest.mark.needs("harnesses")
def test_an_export_for_publishing_states_the_corpus_figure():
    references = sentences(rng := np.random.default_rng(3), 20)
    said = garbled(rng, references, 0.3)
    run = steelyard.run(task(references, "bleu"), {"a": saying(said), "b": saying(said[:15])})
    steelyard.export(None, "eee", format="eee")
    records = [json.loads(path.read_text()) for path in Path("eee").rglob("*.json")]
    stated = {one["model_info"]["id"]: one["evaluation_results"][0]["score_details"]["score"] for one in records}
    assert stated == pytest.approx({row.model: row.mean for row in run.models})
    assert stated == pytest.approx({row.model: row.mean for row in steelyard.rank("eee").models})


def test_bleu_of_real_translations():
    rows = [json.loads(line) for line in public_data("benchmarks/ntrex.jsonl").read_text().splitlines()]
    run = steelyard.run(task([row["fr"] for row in rows], ["bleu", "chrf"]), saying([row["fr_ca"] for row in rows]))
    assert [row.mean for row in run.results] == pytest.approx([30.209, 56.865], abs=5e-4)


def test_perplexity_weighs_each_text_by_its_length_and_its_interval_stays_in_range():
    texts, values = ["é b c d", "a", "one two"], [-2.0, -9.0, -1.0]
    scorers = ["word_perplexity", "byte_perplexity", "bits_per_byte"]
    whole = task(texts, scorers, solver="likelihood")
    del whole["prompt"]
    run = steelyard.run(whole, lambda request: Reply(loglikelihoods=[values[texts.index(*request.continuations)]]))
    assert [row.mean for row in run.results] == pytest.approx([math.exp(12 / 7), math.exp(12 / 16), 0.75 / math.log(2)])
    assert run.lower_is_better and [row.low for row in run.results] == [1, 1, 0]


def test_macro_f1_is_scikit_learns_over_the_targets_classes():
    rng = np.random.default_rng(1)
    wanted = rng.choice(["red", "green", "blue", "rare"], 60, p=[0.5, 0.3, 0.18, 0.02]).tolist()
    said = [one if rng.random() < 0.6 else rng.choice(["red", "green", "pink"]) for one in wanted]
    run = steelyard.run(task(wanted, "macro_f1"), saying([f"Answer: {one.title()} (it seems)" for one in said]))

    def reference(kept):
        right, given = np.array(wanted)[kept], np.array(said)[kept]
        return f1_score(right, given, labels=sorted(set(right)), average="macro", zero_division=0)

    left_out = np.array([reference(np.arange(60) != n) for n in range(60)])
    assert run.models[0].mean == pytest.approx(reference(np.arange(60)))
    assert run.models[0].se == pytest.approx(np.sqrt(59 * left_out.var()))


def test_macro_f1_takes_many_classes_and_refuses_options_that_change_places():
    items = [{f"wanted:{n % 2000}": 1, f"said:{n % 2000}": 1, f"hits:{n % 2000}": 1} for n in range(4000)]
    assert macro_f1.pseudo_values(items) == pytest.approx(1)
    rows = [{"options": options, "target": "A"} for options in (["yes", "no"], ["no", "yes"])]
    with pytest.raises(InputError, match="reorders the options"):
        steelyard.run(
            {"data": rows, "prompt": "?", "choices": "options", "target": "{{ target }}", "scorer": "macro_f1"}, str
        )


def bleu_counts(rng, count):
    references = sentences(rng, count)
    return [
        overlap_counts("bleu", one, [right])
        for one, right in zip(garbled(rng, references, 0.3), references, strict=True)
    ]


def perplexity_counts(rng, count):
    lengths = np.ceil(rng.lognormal(4, 0.8, count))
    return [{"loglikelihood": -n * rng.gamma(30, 0.1), "length": n} for n in lengths]


def class_counts(rng, count):
    wanted = rng.choice(3, count, p=[0.6, 0.3, 0.1])
    said = np.where(rng.random(count) < 0.6, wanted, rng.choice(3, count))
    return [{f"wanted:{w}": 1, f"said:{s}": 1, f"hits:{w}": int(w == s)} for w, s in zip(wanted, said, strict=True)]


POPULATIONS = {"bleu": bleu_counts, "perplexity": perplexity_counts, "macro-f1": class_counts}


def simulate(combiner, items, trials):
    """How often an interval holds the population's figure, and how often two equal models are told apart."""
    rng = np.random.default_rng(2)
    population = pl.Series([json.dumps(one) for one in POPULATIONS[combiner](rng, 3000)])

    def rank(counts, models):
        table = pl.DataFrame({"combine_counts": counts, "score": 0.5, "combine": combiner}).with_row_index()
        return steelyard.rank(table.with_columns(model=pl.col("index") % models, item=pl.col("index") // models))

    truth = rank(population, 1).models[0].mean
    results = [rank(population[rng.integers(0, 3000, items * 10)], 10) for _ in range(trials // 10)]
    covered = [row.low <= truth <= row.high for result in results for row in result.models if row.low is not None]
    return np.mean(covered), np.mean([pair.p <= 0.05 for result in results for pair in result.pairs])


@pytest.mark.parametrize("combiner", POPULATIONS)
def test_intervals_cover_and_equal_models_are_seldom_told_apart(combiner):
    covered, false = simulate(combiner, 80, 300)
    assert 0.91 < covered < 0.995 and false < 0.08


def test_tasks_that_work_out_one_name_in_two_ways_are_not_pooled():
    texts = ["a b c d e", "f g h i"]
    tasks = [task(texts, {"name": name, "metric": "quality"}, name=name) for name in ("bleu", "f1")]
    run = steelyard.run(tasks, saying(texts))
    assert (run.models[0].n, run.models[0].mean) == (2, pytest.approx(100)) and "several_metrics" in codes(run)
    assert [(row.task, round(row.mean)) for row in run.results] == [("bleu", 100), ("f1", 1)]
    assert steelyard.report(None).results == run.results
