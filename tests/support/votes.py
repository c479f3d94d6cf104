"""Votes with a planted truth."""

import numpy as np
import polars as pl
from scipy.special import expit

from steelyard.arena.stats.bradley_terry import maximise
from steelyard.arena.stats.comparisons import Comparisons


def pairs(rng, models, count):
    a = rng.integers(models, size=count)
    return a, (a + rng.integers(1, models, size=count)) % models


def outcomes(rng, chance, ties=0.0):
    return np.where(rng.random(len(chance)) < ties, 0.5, (rng.random(len(chance)) < chance).astype(float))


def frame(a, b, y, **columns):
    names = np.array([f"m{i}" for i in range(max(a.max(), b.max()) + 1)])
    winner = np.array(["model_b", "tie", "model_a"])[(2 * y).astype(int)]
    return pl.DataFrame({"model_a": names[a], "model_b": names[b], "winner": winner, **columns})


def tallied(*records):
    """A table from (winner, loser, times)."""
    rows = [(a, b, "model_a") for a, b, times in records for _ in range(times)]
    return pl.DataFrame(rows, schema=["model_a", "model_b", "winner"], orient="row")


def expected_chances(strengths, sd=0.0, ties=0.0):
    """Each pair's expected outcome, when each model's strength varies with this `sd`."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(41)
    gaps = strengths[:, None, None] - strengths[None, :, None] + nodes * sd * np.sqrt(2)
    return ties / 2 + (1 - ties) * expit(gaps) @ weights / weights.sum()


def estimand(chances):
    """What Bradley-Terry converges to when pairs are sampled evenly."""
    size = len(chances)
    a, b = np.triu_indices(size, 1)
    return maximise(Comparisons.of(size, a, b, chances[a, b]), np.zeros(size, int), np.zeros(size, bool))[0]


def by_name(result):
    return sorted(result.models, key=lambda row: row.model)
