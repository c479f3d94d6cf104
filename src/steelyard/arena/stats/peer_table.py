"""Peer prediction for answers from a small set, with a table of counts as the predictor."""

import numpy as np

from steelyard.arena.stats.comparisons import Mask
from steelyard.stats.means import Codes, Floats


def score_by_counts(answers: Codes, independent: Mask) -> Floats:
    """By model and item, the mean gain in the log-probability of a peer's answer from knowing the model's.

    `answers` is -1 where absent, and `independent` marks the pairs that count as peers. Each prediction uses
    counts from the other items, plus one. A score is NaN where there is no peer.
    """
    options = int(answers.max()) + 1
    total, peers = np.zeros(answers.shape), np.zeros(answers.shape)
    for source, target in np.argwhere(independent):
        both = (answers[source] >= 0) & (answers[target] >= 0)
        given, wanted = answers[source, both], answers[target, both]
        counts = np.bincount(given * options + wanted, minlength=options**2).reshape(options, options)
        # Leaving this item out and adding one cancel in each numerator.
        informed = counts[given, wanted] / (counts.sum(axis=1)[given] - 1 + options)
        blind = counts.sum(axis=0)[wanted] / (both.sum() - 1 + options)
        total[source, both] += np.log(informed / blind)
        peers[source, both] += 1
    return np.asarray(total / np.where(peers > 0, peers, np.nan))
