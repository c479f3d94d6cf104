"""Does one scale fit the votes, or do preferences form cycles?"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse, special
from scipy.sparse.csgraph import connected_components, shortest_path

from steelyard.arena.stats.bradley_terry import fit
from steelyard.arena.stats.comparisons import Comparisons, Mask
from steelyard.stats.means import Codes, Floats

_MAX_STARTS = 50


@dataclass(frozen=True)
class Misfit:
    """`p` tests that one scale fits. `z` is each pair's observed minus `expected` win rate, in standard errors.

    In each of the `cycles`, every model clearly beats the next, and the last beats the first.
    """

    p: float | None
    wins: Floats
    expected: Floats
    z: Floats
    cycles: list[list[int]]


def measure_misfit(votes: Comparisons, clusterings: Sequence[Codes], alpha: float) -> Misfit:
    """Test pairs' residuals, both as a chi-square and by the largest, with half of alpha for each.

    Only decisive votes count, because counting ties as half a win causes misfit even without a cycle.
    """
    cells = votes.merge_rows()
    fitted = fit(cells.select(cells.y != 0.5))
    wins = fitted.cells.wins()
    expected = special.expit(fitted.strengths[:, None] - fitted.strengths)
    z = _standardised(wins, expected, votes, clusterings)
    met = np.triu(wins + wins.T > 0)
    df = int(met.sum()) - (votes.models - fitted.graph.component.max() - 1)
    if df <= 0:
        return Misfit(None, wins, expected, z, [])
    overall = special.chdtrc(df, (z[met] ** 2).sum())
    largest = 2 * met.sum() * special.ndtr(-np.abs(z).max())
    p = float(min(1, 2 * overall, 2 * largest))
    cycles = []
    if p <= alpha:
        lead = _standardised(wins, np.full_like(wins, 0.5), votes, clusterings)
        cycles = _find_cycles(lead > -special.ndtri(alpha / 2))
    return Misfit(p, wins, expected, z, cycles)


def _standardised(wins: Floats, expected: Floats, votes: Comparisons, clusterings: Sequence[Codes]) -> Floats:
    met, size = wins + wins.T, votes.models
    # The observed squares guard against one upset in a lopsided pair.
    variance = np.maximum(met * expected * expected.T, wins * expected.T**2 + wins.T * expected**2)
    for codes in clusterings:
        residuals = (votes.y - expected[votes.a, votes.b]) * (votes.y != 0.5) * np.sign(votes.b - votes.a)
        pair = np.minimum(votes.a, votes.b) * size + np.maximum(votes.a, votes.b)
        sums = sparse.csr_array((residuals, (codes, pair)), shape=(codes.max() + 1, size * size))
        squares = np.bincount(sums.indices, sums.data**2, size * size).reshape(size, size)
        variance = np.maximum(variance, squares + squares.T)
    return np.asarray((wins - met * expected) / np.sqrt(variance + 1e-12))


def _find_cycles(beats: Mask) -> list[list[int]]:
    """A short cycle from each set of models that all lead back to each other."""
    graph = sparse.csr_array(beats)
    _, component = connected_components(graph, connection="strong")
    cycles = []
    for label in np.flatnonzero(np.bincount(component) > 1):
        starts = np.flatnonzero(component == label)[:_MAX_STARTS]
        steps, before = shortest_path(graph, unweighted=True, indices=starts, return_predecessors=True)
        row, last = np.unravel_index(np.where(beats[:, starts].T, steps, np.inf).argmin(), steps.shape)
        cycle = [int(last)]
        while cycle[0] != starts[row]:
            cycle.insert(0, int(before[row, cycle[0]]))
        cycles.append(cycle)
    return cycles
