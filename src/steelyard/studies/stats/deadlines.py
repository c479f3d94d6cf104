"""What answers are worth under time pressure, after Tempora. The first axis of each array is the order of arrival."""

import numpy as np

from steelyard.stats.means import Floats


def stream_utility(score: Floats, latency: Floats, interval: Floats, deadline: Floats) -> Floats:
    """Items arrive every `interval`. One that finds the model busy, or takes longer than `deadline`, earns 0."""
    shape = np.broadcast_shapes(score.shape[1:], interval.shape)
    free, earned = np.zeros(shape), np.zeros(shape)
    for turn, (value, taken) in enumerate(zip(score, latency, strict=True)):
        served = free <= turn + 1e-9
        earned += value * (served & (taken <= deadline))
        free = np.where(served, turn + taken / interval, free)
    return earned / len(score)


def decay_utility(score: Floats, latency: Floats, half_life: float) -> Floats:
    """An answer keeps 1 / (1 + latency / `half_life`) of its score."""
    return np.asarray((score / (1 + latency / half_life)).mean(axis=0))


def budget_utility(score: Floats, latency: Floats, seconds: float, fallback: float) -> Floats:
    """Items are answered in turn until `seconds` have passed in all. The rest earn `fallback`."""
    return np.asarray(np.where(latency.cumsum(axis=0) <= seconds * (1 + 1e-12), score, fallback).mean(axis=0))
