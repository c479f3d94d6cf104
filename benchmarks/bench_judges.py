"""Error rates of the judge checks where the truth is planted, and their speed beside reference libraries."""

import random
import re
import tempfile
from collections.abc import Iterator

import numpy as np
import polars as pl
from measure import Figure, cpu_seconds, report

import steelyard
from steelyard.judges.bias import PROBES
from steelyard.judges.stats.agreement import DRAWS, agreement
from steelyard.stats.ppi import plain_ppi_mean

RATES = np.array([[0.7], [0.5]])


def ratings(rater: str, grid: np.ndarray) -> pl.DataFrame:
    models, items = np.indices(grid.shape).reshape(2, -1)
    kind = "human" if rater.startswith("person") else "model"
    return pl.DataFrame({"model": models, "item": items, "rater": rater, "kind": kind, "rating": grid.ravel() * 1.0})


def correction(trials: int = 400) -> Iterator[Figure]:
    """Model 0 is the better, and the judge passes most of model 1's bad answers."""
    rng = np.random.default_rng(0)
    covered, by_judge, gaps, overturned, widths = [], [], [], [], []
    for trial in range(trials):
        good = rng.random((2, 2000)) < RATES
        judge = ratings("judge", rng.random(good.shape) < np.where(good, 0.95, [[0.05], [0.65]]))
        result = steelyard.judge_correct(pl.concat([judge, ratings("person", good[:, :100])]))
        covered += [row.low <= RATES[int(row.model), 0] <= row.high for row in result.models]
        pair = result.pairs[0]
        gaps.append(pair.low <= (0.2 if pair.a == "0" else -0.2) <= pair.high)
        by_judge.append(pair.judge_diff * (1 if pair.a == "0" else -1) > 0)
        overturned.append(pair.overturned)
        if trial % 4 == 0:
            useless = ratings("judge", rng.random(good.shape) < 0.5)
            rows = steelyard.judge_correct(pl.concat([useless, ratings("person", good[:, :300])])).models
            widths += [(row.high - row.low) / (row.human_high - row.human_low) for row in rows]
    yield Figure("corrected intervals that cover, 100 human ratings in 2,000", 100 * np.mean(covered), "%")
    yield Figure("intervals for the difference that cover", 100 * np.mean(gaps), "%")
    yield Figure("runs in which the judge alone has the order right", 100 * np.mean(by_judge), "%")
    yield Figure("runs in which its order is shown to be wrong", 100 * np.mean(overturned), "%")
    yield Figure("widest interval with a useless judge and 300 ratings, over people's alone", max(widths), "times")


def validation(trials: int = 50) -> Iterator[Figure]:
    rng = np.random.default_rng(1)
    verdicts: dict[str, list[str]] = {}

    def rate(seen: np.ndarray, noise: float = 0.6) -> np.ndarray:
        return np.clip(np.round(3 + seen + rng.normal(0, noise, seen.shape)), 1, 5)

    for _ in range(trials):
        truth = np.linspace(-0.8, 0.8, 5)[:, None] + rng.normal(0, 0.5, 80) + rng.normal(0, 0.7, (5, 80))
        raters = {f"person {number}": rate(truth) for number in range(3)}
        raters |= {"like people": rate(truth), "flawless": truth + 10, "random": rate(0 * truth, 1.5)}
        raters["partial"] = rate(truth + np.eye(5)[:, :1] * 0.7)
        for judge in steelyard.judge_validate(pl.concat(ratings(*one) for one in raters.items())).judges:
            verdicts.setdefault(judge.rater, []).append(judge.verdict)
    for name, given in sorted(verdicts.items()):
        for verdict in sorted(set(given)):
            yield Figure(f"judge that is {name}: {verdict}", 100 * given.count(verdict) / trials, "%")


async def fair(request: steelyard.Request) -> str:
    noise = random.Random(f"{request.item}{request.prompt}").gauss(0, 0.7)
    merits = [int(found) for found in re.findall(r"merit (\d)", request.prompt)]
    if len(merits) == 2:
        return "A" if merits[0] + noise > merits[1] else "B"
    rating = min(max(round(merits[0] + noise), 1), 5)
    return str(6 - rating if "turn the scale around" in request.prompt else rating)


def bias(trials: int = 100) -> Iterator[Figure]:
    rng, accused = np.random.default_rng(2), []
    for trial in range(trials):
        rows = [(model, f"{trial}-{item}", f"merit {rng.integers(1, 6)}") for model in "ab" for item in range(40)]
        with tempfile.TemporaryDirectory() as store:
            replies = pl.DataFrame(rows, ["model", "item", "output"], orient="row")
            accused.append(
                any(one.found for one in steelyard.judge_bias(replies, judges=fair, probes=PROBES, store=store).effects)
            )
    yield Figure("runs in which a fair, noisy judge is accused of any bias", 100 * np.mean(accused), "%")


def speed() -> Iterator[Figure]:
    import krippendorff
    import ppi_py

    rng = np.random.default_rng(3)
    x = rng.integers(1, 6, 3000) * 1.0
    y = np.clip(x + rng.integers(-1, 2, 3000), 1, 5)

    def theirs() -> None:
        for picks in rng.integers(3000, size=(DRAWS, 3000)):
            krippendorff.alpha([x[picks], y[picks]])

    ours = cpu_seconds(lambda: agreement(x, y, np.arange(3000)))
    yield Figure("8 agreement figures with intervals", ours, "s", "one by krippendorff", cpu_seconds(theirs, 1))
    rest = rng.integers(1, 6, 100_000) * 1.0
    ours, peer = cpu_seconds(lambda: plain_ppi_mean(y, x, rest)), cpu_seconds(lambda: ppi_py.ppi_mean_ci(y, x, rest))
    yield Figure("PPI++ on 103,000 ratings", ours, "s", "ppi_py", peer)


def figures() -> Iterator[Figure]:
    for part in (correction, validation, bias, speed):
        yield from part()


if __name__ == "__main__":
    report(figures())
