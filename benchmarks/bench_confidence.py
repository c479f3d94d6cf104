"""How often each policy's guarantee holds over 200 splits, how much it keeps, and the speed of the estimators."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import polars as pl
from measure import DATA, STEELYARD, Figure, cpu_seconds, report, run_process
from scipy import special

import steelyard
from steelyard.calibration.stats.calibration import calibration_error, monotone_bound
from steelyard.calibration.stats.discrimination import auroc
from steelyard.calibration.stats.thresholds import robust_mean

SPLITS = 200


def fits(kind: str, table: pl.DataFrame | Callable[[int], pl.DataFrame], **options) -> list:
    """A policy for each split of one table, or for each table that a function draws."""
    draw = table if callable(table) else lambda _: table
    return [steelyard.policy_fit(kind, draw(seed), seed=seed, **options) for seed in range(SPLITS)]


def averages(name: str, results: list, *checks: str) -> Iterator[Figure]:
    for check in checks:
        values = [value for result in results if (value := result.check(check).value) is not None]
        yield Figure(f"{name}: {results[0].check(check).label}", float(np.mean(values)), f"over {len(values)} splits")


def drawn_from(population: pl.DataFrame, size: int) -> Callable[[int], pl.DataFrame]:
    """Independent draws from real rows, so that a policy's true rate is its rate on all of them."""
    return lambda seed: population.sample(size, with_replacement=True, seed=seed).with_columns(
        item=pl.int_range(size).cast(pl.String)
    )


def abstaining(name: str, population: pl.DataFrame, error: float, **options) -> Iterator[Figure]:
    results = fits("abstain", drawn_from(population, len(population)), error=error, **options)
    answered = [steelyard.policy_apply(result, population).table.filter("accept") for result in results]
    held = [rows.is_empty() or 1 - rows["score"].mean() <= error for rows in answered]
    yield Figure(f"{name}: guarantee held", float(np.mean(held)), "of fits")
    yield from averages(name, results, "error", "kept")


def real() -> Iterator[Figure]:
    if not (DATA / "confidence").exists():
        return
    first, second = (steelyard.read(DATA / "confidence" / name) for name in ("mmlu.csv.gz", "mmlu-prompt2.csv.gz"))
    other = second.select("model", "item", second_wording="confidence")
    gpt = first.join(other, on=["model", "item"]).filter(model="gpt-4-turbo").sort("item")
    yield from abstaining("abstain at 5%", gpt, 0.05)
    yield from abstaining("abstain at 5%, two wordings", gpt, 0.05, columns="confidence,second_wording")
    rounded = gpt.with_columns(pl.col("confidence").round(1))
    rates = ("false_positive_rate", "true_positive_rate", "plain_true_positive_rate")
    yield from averages("operating point at 5%", fits("operating-point", rounded, error=0.05), *rates)


def routing() -> Iterator[Figure]:
    if not (DATA / "confidence").exists():
        return
    scores = steelyard.read(DATA / "confidence" / "mmlu.csv.gz")
    cheap, dear = (scores.filter(model=name).sort("item") for name in ("gpt-3.5-turbo", "gpt-4-turbo"))

    def draw(seed: int) -> pl.DataFrame:
        return pl.concat(drawn_from(rows, len(rows))(seed) for rows in (cheap, dear))

    results = fits("route", draw, cheap="gpt-3.5-turbo", dear="gpt-4-turbo", costs=(1, 20), budget=10)
    escalated = [steelyard.policy_apply(result, cheap).table["escalate"].to_numpy() for result in results]
    held = [robust_mean(1.0 + 20 * chosen, 0.05) <= 10 for chosen in escalated]
    yield Figure("route: budget held under the worst shift", float(np.mean(held)), "of fits")
    yield from averages("route", results, "escalated", "score", "random_score")
    yield from averages("recalibrate", fits("recalibrate", dear), "ece_before", "ece_after", "ece_floor")


def options_table(seed: int, n: int = 1500) -> pl.DataFrame:
    """Four options. A fifth of the items are hard, and the model is as sure of those as of the rest."""
    rng = np.random.default_rng([seed, 1])
    hard, target = rng.random(n) < 0.2, rng.integers(4, size=n)
    logits = rng.normal(size=(n, 4)) + np.eye(4)[target] * np.where(hard, 0.7, 2.5)[:, None]
    columns = dict(zip(("p_0", "p_1", "p_2", "p_3"), special.softmax(2 * logits, axis=1).T, strict=True))
    return pl.DataFrame({"target": target, "level": np.where(hard, "hard", "easy"), **columns})


def claims_table(seed: int, replies: int = 500) -> pl.DataFrame:
    """Eight claims to a reply, and three scorers of unlike noise."""
    rng = np.random.default_rng([seed, 1])
    odds = rng.normal(2, 2, replies * 8)
    scorers = {f"s{noise}": special.expit(odds + rng.normal(0, noise, len(odds))) for noise in (1, 2, 3)}
    true = rng.random(len(odds)) < special.expit(odds)
    return pl.DataFrame({"item": np.arange(len(odds)) // 8, "score": true, **scorers})


def cache_log(seed: int, n: int = 3000) -> pl.DataFrame:
    rng = np.random.default_rng([seed, 1])
    similarity = rng.uniform(0.5, 1, n)
    return pl.DataFrame({"similarity": similarity, "score": rng.random(n) < special.expit(25 * (similarity - 0.8))})


def simulated() -> Iterator[Figure]:
    yield from averages("sets", fits("sets", options_table), "error", "size")
    yield from averages("sets by group", fits("sets", options_table, group="level"), "error:easy", "error:hard", "size")
    for name, shares in (("sets for the present mix", "easy=0.8,hard=0.2"), ("sets for a shift", "easy=0.2,hard=0.8")):
        yield from averages(
            name, fits("sets", options_table, group="level", shares=shares), "error", "error:hard", "size"
        )
    yield from averages("claims", fits("claims", claims_table, columns="s1,s2,s3"), "error", "kept", "error_of_all")
    results = fits("cache", cache_log, error=0.02)
    # The share of all requests that are wrong hits, by integrating the planted curve from the threshold to 1.
    ends = np.array([[result.policy["thresholds"]["all"], 1] for result in results])
    wrong = -np.diff(np.logaddexp(0, -25 * (ends - 0.8))) * 2 / 25
    yield Figure("cache at 2%: guarantee held", float(np.mean(wrong <= 0.02)), "of fits")
    yield from averages("cache at 2%", results, "error", "kept", "error_of_hits", "online_error", "online_kept")


def estimators() -> Iterator[Figure]:
    from sklearn.metrics import roc_auc_score

    rng = np.random.default_rng(0)
    p, draws = rng.random((400, 1000)), rng.random((400, 1000))
    rejected = [calibration_error(p[row], 1.0 * (draws[row] < p[row])).p <= 0.05 for row in range(SPLITS)]
    yield Figure("calibrated models called miscalibrated", float(np.mean(rejected)), f"of {SPLITS}")
    bounds = np.array(
        [monotone_bound(row, 1.0 * (draw < row**2), 1000, 0.05) for row, draw in zip(p, draws, strict=True)]
    )
    yield Figure("upper bound held, true error 0.167", float(np.mean(bounds >= 1 / 6)), "of 400")
    yield Figure("mean upper bound", float(bounds.mean()), "at 1,000 items")
    p = rng.random(1_000_000)
    y = 1.0 * (rng.random(len(p)) < p)
    ours, theirs = cpu_seconds(lambda: auroc(p, y)), cpu_seconds(lambda: roc_auc_score(y, p))
    yield Figure("AUROC of a million rows, with its error", ours, "CPU s", "scikit-learn, without", theirs)


def speed() -> Iterator[Figure]:
    rng, models, items = np.random.default_rng(0), 100, 1000
    p, model = rng.beta(4, 1.5, models * items), np.repeat(np.arange(models), items)
    right = rng.random(len(p)) < p ** (1 + model / models)
    table = pl.DataFrame({"model": model, "item": np.tile(np.arange(items), models), "score": right, "confidence": p})
    name = "confidence on 100 models by 1,000 items"
    ours, floor = (cpu_seconds(partial(function, table)) for function in (steelyard.confidence, steelyard.rank))
    yield Figure(f"{name}, in a warm process", ours, "CPU s", "rank", floor)
    with tempfile.TemporaryDirectory() as folder:
        table.write_csv(path := f"{folder}/answers.csv")
        ours, floor = (
            min(run_process([*STEELYARD, one, path]).cpu for _ in range(3)) for one in ("confidence", "rank")
        )
    yield Figure(f"{name}, as a command", ours, "CPU s", "rank", floor)


PARTS = {"real": real, "routing": routing, "simulated": simulated, "estimators": estimators, "speed": speed}


def figures() -> Iterator[Figure]:
    for name in sys.argv[1:] or PARTS:
        yield from PARTS[name]()


if __name__ == "__main__":
    report(figures())
