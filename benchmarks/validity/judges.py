"""Checks of a judge against people."""

from functools import cache, partial

import numpy as np
import polars as pl
from scipy import stats
from statsmodels.stats.inter_rater import cohens_kappa

import steelyard
from steelyard.judges.bias_effects import adjust_effects, estimate_effect
from validity.populations import HANNA, coins, hanna_coherence
from validity.study import ALPHA, Population, Trial, covers, cross, drawn, errs, finds, loaded, words


def validate(judge: np.ndarray, human: np.ndarray):
    kinds = np.repeat(["model", "human"], len(judge))
    table = loaded(model="a", item=np.tile(np.arange(len(judge)), 2), rater=kinds, kind=kinds, rating=[*judge, *human])
    return steelyard.judge_validate(table)


def validate_passes(sample: tuple[np.ndarray, np.ndarray]) -> Trial:
    counts, chances = sample
    result = validate(*(np.repeat(side.ravel(), counts.ravel()).astype(float) for side in np.indices((2, 2))))
    with np.errstate(all="ignore"):
        usual, intervals = cohens_kappa(counts), result.judges[0].intervals
    checks = {
        "kappa": covers(cohens_kappa(chances).kappa, *intervals["kappa"], (usual.kappa_low, usual.kappa_upp)),
        "accuracy": covers(np.trace(chances), *intervals["accuracy"]),
    }
    return Trial(result.warnings, checks)


def passes(rate: float, agreement: float, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    chances = np.array([[agreement, 1 - agreement], [1 - agreement, agreement]]) * [1 - rate, rate]
    return rng.multinomial(n, chances.ravel()).reshape(2, 2), chances


@cache
def _stories() -> tuple[np.ndarray, float, float]:
    ratings = hanna_coherence().select("judge", "human").to_numpy().T
    return ratings, stats.pearsonr(*ratings).statistic, stats.spearmanr(*ratings).statistic


def validate_ratings(rows: np.ndarray) -> Trial:
    ratings, pearson, spearman = _stories()
    result, usual = validate(*ratings[:, rows]), stats.pearsonr(*ratings[:, rows]).confidence_interval()
    intervals = result.judges[0].intervals
    checks = {
        "Pearson": covers(pearson, *intervals["pearson"], usual),
        "Spearman": covers(spearman, *intervals["spearman"]),
    }
    return Trial(result.warnings, checks)


def validate_margins(rng: np.random.Generator) -> Trial:
    """The judge is one more person."""
    quality = np.array([[-0.6], [0], [0.6]]) + rng.normal(0, 0.5, 40) + rng.normal(0, 0.7, (3, 40))
    ratings = np.clip(np.round(3 + quality + rng.normal(0, 0.6, (3, 3, 40))), 1, 5)
    raters, models, items = np.indices(ratings.shape).reshape(3, -1)
    kinds = np.where(raters, "human", "model")
    result = steelyard.judge_validate(
        loaded(model=models, item=items, rater=raters, kind=kinds, rating=ratings.ravel())
    )
    return Trial(result.warnings, {"a margin called misjudged": errs(bool(result.judges[0].margins.misjudged))})


def experiments(rng: np.random.Generator) -> Trial:
    """Ratings are planted in place of a judge's. It ignores four edits, and a fifth gains half a point."""
    quality, units = rng.normal(4, 0.8, 40), list(map(str, range(40)))
    plain, *edited = (np.clip(np.round(quality + rng.normal(0, 0.5, (5, 40))), 1, 5) - 1) / 4
    fair = adjust_effects(
        [estimate_effect("judge", "", "", ratings - plain, units, ALPHA) for ratings in edited], ALPHA
    )
    swayed = estimate_effect("judge", "", "", edited[0] - plain + coins(rng, 0.5, 40) / 4, units, ALPHA)
    checks = {
        "an edit's effect": covers(0.125, swayed.low, swayed.high),
        "a fair judge accused": errs(any(effect.found for effect in fair)),
    }
    return Trial((), checks)


def judge_bias(sample: tuple[pl.DataFrame, bool]) -> Trial:
    table, biased = sample
    result = steelyard.judge_bias(table)
    length = next(effect for effect in result.effects if effect.bias == "length")
    if biased:
        return Trial(result.warnings, {"length bias found": finds(length.found)})
    checks = {
        "length effect": covers(0, length.low, length.high),
        "a fair judge accused": errs(any(effect.found for effect in result.effects)),
    }
    return Trial(result.warnings, checks)


def votes(merit: float, bias: float, noise: float, people: int, n: int, rng: np.random.Generator):
    """The longer reply is better by `merit` on average. The judge sees each pair in both orders."""
    longer = 2 * coins(rng, 0.5, n) - 1
    lead = rng.normal(merit * longer, 1)
    seen = np.vstack([lead + bias * longer + rng.normal(0, noise, (2, n)), lead + rng.normal(0, 1, (people, n))])
    rater, item = np.indices(seen.shape).reshape(2, -1)
    flipped = rater == 1
    lengths = np.where(flipped, -1, 1) * longer[item]
    table = loaded(
        item=item,
        model_a=words(flipped, "x", "y"),
        model_b=words(flipped, "y", "x"),
        winner=words((seen.ravel() > 0) != flipped, "model_b", "model_a"),
        rater=np.maximum(rater, 1),
        kind=words(rater < 2, "human", "model"),
        length_a=100 + lengths,
        length_b=100 - lengths,
    )
    return table.table, bias > 0


PASSES = [
    Population("200 replies, 60% pass, 85% agreement", 200, partial(passes, 0.6, 0.85, 200), well_behaved=True),
    Population("40 replies, 90% pass, 93% agreement", 40, partial(passes, 0.9, 0.93, 40), ["few"]),
]
STORIES = [Population("50 HANNA ratings", 50, lambda rng: rng.integers(1056, size=50), needs=HANNA)]
LENGTHS = [
    Population("200 pairs, length unrelated to merit", 200, partial(votes, 0, 0, 1, 1, 200), well_behaved=True),
    Population("1,000 pairs, longer is better, a sharp fair judge", 1000, partial(votes, 0.62, 0, 0.3, 2, 1000)),
    Population("3,000 such pairs, a noisy fair judge", 3000, partial(votes, 0.62, 0, 2.5, 2, 3000)),
    Population("such pairs, a biased judge, 2 people a pair", 1000, partial(votes, 0.62, 0.47, 1, 2, 1000)),
    Population("such pairs, a biased judge, 1 person a pair", 1000, partial(votes, 0.62, 0.47, 1, 1, 1000), ["length"]),
]

STUDIES = [
    *cross("judge validate", validate_passes, PASSES),
    *cross("judge validate", validate_ratings, STORIES),
    *cross("judge validate", validate_margins, drawn("3 models, 40 items, 2 people", 40)),
    *cross("judge bias", judge_bias, LENGTHS),
    *cross("judge bias -m", experiments, drawn("40 replies, rated near the top", 40)),
]
