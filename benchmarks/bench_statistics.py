"""All pairs against a SciPy loop, item response theory against girth, and how well wrong labels are found."""

import importlib.util
import time
from collections.abc import Iterator
from itertools import combinations

import numpy as np
import polars as pl
from measure import DATA, Figure, cpu_seconds, report
from scipy import special, stats

import steelyard
from steelyard.reports.diagnosis.irt import fit_irt
from steelyard.stats.paired import paired_differences

MATRICES = ("helm-lite-gsm8k", "mmlu-pro", "openllm-arc-challenge", "openllm-ifeval")
GIRTH_ROUNDS = 5


def figures() -> Iterator[Figure]:
    yield from all_pairs()
    if importlib.util.find_spec("girth"):
        yield from item_response()
    for name in MATRICES:
        if (path := DATA / "scores" / f"{name}.csv.gz").exists():
            yield from suspects(name, steelyard.read(path))


def all_pairs() -> Iterator[Figure]:
    graded = np.random.default_rng(0).random((100, 14_000))
    right = graded < np.linspace(0.5, 0.7, 100)[:, None]

    def mcnemar(a: np.ndarray, b: np.ndarray) -> float:
        return stats.binomtest(np.count_nonzero(a & ~b), np.count_nonzero(a ^ b)).pvalue

    yield against_loop("right or wrong", right, mcnemar)
    yield against_loop("graded", graded, lambda a, b: stats.ttest_rel(a, b).pvalue)


def against_loop(kind: str, scores: np.ndarray, test) -> Figure:
    started = time.process_time()
    expected = [test(a, b) for a, b in combinations(scores, 2)]
    theirs, scores = time.process_time() - started, scores.astype(float)
    # Graded differences are corrected for their skew, which here is slight.
    np.testing.assert_allclose(
        paired_differences(scores, bounds=(0, 1)).p, expected, rtol=0.02 if kind == "graded" else 1e-6
    )
    ours = cpu_seconds(lambda: paired_differences(scores, bounds=(0, 1)))
    return Figure(f"all pairs of 100 x 14,000, {kind}", ours, "CPU s", "SciPy loop", theirs)


def item_response() -> Iterator[Figure]:
    import girth

    rng = np.random.default_rng(0)
    ability, difficulty, slope = rng.normal(size=100), rng.normal(size=2000), rng.lognormal(0, 0.4, 2000)
    right = rng.random((100, 2000)) < special.expit(slope * (ability[:, None] - difficulty))
    started = time.process_time()
    # girth's marginal fit underflows on this many items. Its joint fit is stopped early, which flatters its time.
    peer = girth.twopl_jml(right.T.astype(int), {"max_iteration": GIRTH_ROUNDS})
    theirs, fit = time.process_time() - started, fit_irt(right.astype(float))
    yield Figure("2PL fit of 100 x 2,000", cpu_seconds(lambda: fit_irt(right.astype(float))), "CPU s", "girth", theirs)
    for name, truth, ours in (
        ("difficulty", difficulty, fit.difficulty),
        ("discrimination", slope, fit.discrimination),
    ):
        both = ours, peer[name.capitalize()]
        errors = [float(np.sqrt(np.mean((found - truth) ** 2))) for found in both]
        correlations = [float(np.corrcoef(found, truth)[0, 1]) for found in both]
        yield Figure(f"{name}, error", errors[0], "RMSE", "girth", errors[1])
        yield Figure(f"{name}, correlation with the truth", correlations[0], "r", "girth", correlations[1])


def suspects(name: str, scores: pl.DataFrame) -> Iterator[Figure]:
    """Flip 2% of the items for every model. Items that were doubtful before count as false finds."""
    items, rates = scores["item"].unique().sort().to_numpy(), []
    for seed in range(5):
        flipped = set(np.random.default_rng(seed).choice(items, round(0.02 * len(items)), replace=False))
        score = pl.when(pl.col("item").is_in(flipped)).then(1 - pl.col("score")).otherwise("score")
        listed = steelyard.diagnose(scores.with_columns(score=score), quick=True).items
        hits = [one.item in flipped for one in listed if one.reason == "wrong_label"]
        rates.append((np.mean(hits), sum(hits) / len(flipped), np.mean(hits[: len(flipped)])))
    precision, recall, top = np.mean(rates, axis=0)
    yield Figure(f"{name}, flipped labels", precision, "precision", "chance", 0.02)
    yield Figure(f"{name}, flipped labels, as many leads as flips", top, "precision", "chance", 0.02)
    yield Figure(f"{name}, flipped labels", recall, "recall")
    yield Figure(f"{name}, diagnose once read", cpu_seconds(lambda: steelyard.diagnose(scores), 1), "CPU s")


if __name__ == "__main__":
    report(figures())
