"""Cluster-robust (sandwich) covariances, for votes whose prompts and voters repeat."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse, special

from steelyard.arena.stats.comparisons import Comparisons, Mask, compact, gap_variances
from steelyard.stats.means import Codes, Floats

# A model that lies within one cluster has leverage 1, and its correction would divide by zero.
_MAX_LEVERAGE = 0.9
# Above this share of non-zero cells, dense products of blocks of rows are quicker than a sparse one.
_DENSE_ENOUGH, _BLOCK = 0.05, 4096
_MAX_CLUSTERS_HELD_DENSELY = 500


@dataclass(frozen=True)
class Covariance:
    """A covariance matrix, with the degrees of freedom of each estimate."""

    matrix: Floats
    df: Floats

    @classmethod
    def exact(cls, matrix: Floats) -> "Covariance":
        return cls(matrix, np.full(len(matrix), np.inf))


@dataclass(frozen=True)
class Covariances:
    """Several covariances, one for each way in which votes could depend on each other. The widest is used.

    A two-way clustered variance can be too small or negative; taking the largest repairs that.
    """

    candidates: Sequence[Covariance]

    @property
    def se(self) -> Floats:
        return np.asarray(np.sqrt(np.max([np.diag(one.matrix).clip(0) for one in self.candidates], axis=0)))

    def margin(self, alpha: float) -> Floats:
        """Half the width of each estimate's interval."""
        margins = [
            np.sqrt(np.diag(one.matrix).clip(0)) * special.stdtrit(one.df, 1 - alpha / 2) for one in self.candidates
        ]
        return np.asarray(np.max(margins, axis=0))

    def gap_p(self, a: Codes, b: Codes, gaps: Floats) -> Floats:
        """Two-sided p values for differences between estimates."""
        p = np.zeros(len(gaps))
        for one in self.candidates:
            size = -np.abs(gaps) / np.sqrt(gap_variances(one.matrix)[a, b] + 1e-18)
            df = np.minimum(one.df[a], one.df[b])
            p = np.maximum(p, 2 * (special.ndtr(size) if np.isinf(df).all() else special.stdtr(df, size)))
        return p

    def first(self, count: int) -> "Covariances":
        """The covariances of the first `count` estimates."""
        return Covariances([Covariance(one.matrix[:count, :count], one.df[:count]) for one in self.candidates])

    def at_least(self, se: Floats) -> "Covariances":
        """Widen the first covariance to these standard errors, keeping its correlations."""
        first, *others = self.candidates
        factor = np.maximum(se / np.sqrt(np.diag(first.matrix)), 1)
        return Covariances([Covariance(first.matrix * np.outer(factor, factor), first.df), *others])

    def transform(self, jacobian: Floats) -> "Covariances":
        """The covariances of a smooth function with one value for each estimate (the delta method)."""
        return Covariances([Covariance(jacobian @ one.matrix @ jacobian.T, one.df) for one in self.candidates])


def squared_residuals(y: Floats, p: Floats, fitted_variance: Floats, separated: Mask) -> Floats:
    """Each vote's weight in the sandwich for independent votes. `fitted_variance` is that of its log-odds."""
    variance = p * (1 - p)
    # Fitting shrinks a squared residual by its leverage. Adding that back also keeps all ties from giving 0.
    squares = (y - p) ** 2 + variance**2 * fitted_variance
    # Under separation residuals vanish however little is known.
    return np.where(separated, np.maximum(squares, variance), squares)


def cluster_covariances(
    votes: Comparisons, information: Floats, scores: Any, bread: Floats, clusterings: Sequence[Codes]
) -> list[Covariance]:
    """The sandwich for each clustering and, given two, for both at once (Cameron, Gelbach and Miller 2011).

    `scores` is sparse with a row for each vote, and `bread` turns their sum into the estimates, models first.
    """
    found = [_one_way(votes, information, scores, bread, codes) for codes in clusterings]
    if len(found) == 2:
        first, second = clusterings
        cells = compact(first * (second.max() + 1) + second)[1]
        overlap = _sandwich(scores, bread, cells, np.ones(len(cells)))
        both = found[0].matrix + found[1].matrix - overlap
        found.append(Covariance(both, _satterthwaite_df(found, both)))
    return found


def _satterthwaite_df(parts: Sequence[Covariance], total: Floats) -> Floats:
    """Satterthwaite's degrees of freedom for a sum, kept within those of its parts."""
    noise = sum(np.diag(part.matrix) ** 2 / part.df for part in parts)
    dfs = [part.df for part in parts]
    return np.asarray(np.clip(np.diag(total) ** 2 / (noise + 1e-300), np.min(dfs, 0), np.max(dfs, 0)))


def _one_way(votes: Comparisons, information: Floats, scores: Any, bread: Floats, codes: Codes) -> Covariance:
    """After Bell and McCaffrey (2002), with each cluster's share of a model's information as its leverage."""
    size = votes.models
    cell = np.concatenate([codes * size + votes.a, codes * size + votes.b])
    cells, cell = compact(cell)
    model = cells % size
    held = np.bincount(cell, np.tile(information, 2), len(cells))
    share = held / np.maximum(np.bincount(model, held, size), 1e-300)[model]
    overall, others = np.bincount(codes, information) / max(information.sum(), 1e-300), len(bread) - size
    overall_df = _bell_mccaffrey_df(np.zeros(len(overall), int), overall)
    df = np.concatenate([_bell_mccaffrey_df(model, share), np.repeat(overall_df, others)])
    if len(overall) > _MAX_CLUSTERS_HELD_DENSELY:
        # Scaling each vote keeps this sparse. It is a little wider, since a model's leverage affects its opponents.
        leverage = share[cell].reshape(2, -1).max(axis=0)
        return Covariance(_sandwich(scores, bread, codes, _correction(leverage)), df)
    leverage = np.hstack([np.zeros((len(overall), size)), np.tile(overall[:, None], others)])
    leverage[cells // size, model] = share
    influence = (_sums(scores, codes, np.ones(len(codes))) @ bread.T) * _correction(leverage)
    return Covariance(influence.T @ influence, df)


def _correction(leverage: Floats) -> Floats:
    return np.asarray(1 / np.sqrt(1 - np.minimum(leverage, _MAX_LEVERAGE)))


def _bell_mccaffrey_df(estimate: Codes, share: Floats) -> Floats:
    """Bell and McCaffrey's degrees of freedom for means with these shares of clusters: G - 1 if they are equal."""
    cross = share**2 / np.maximum(1 - share, 1e-6)
    noise = np.bincount(estimate, share**2) + np.bincount(estimate, cross) ** 2 - np.bincount(estimate, cross**2)
    return np.asarray(np.maximum(1 / np.maximum(noise, 1e-12), 1))


def _sums(scores: Any, codes: Codes, scale: Floats) -> Any:
    return sparse.csr_array((scale, (codes, np.arange(len(codes))))) @ scores


def _sandwich(scores: Any, bread: Floats, codes: Codes, scale: Floats) -> Floats:
    sums = _sums(scores, codes, scale)
    if sums.nnz < _DENSE_ENOUGH * sums.shape[0] * sums.shape[1]:
        return np.asarray(bread @ (sums.T @ sums).toarray() @ bread.T)
    blocks = (sums[start : start + _BLOCK].toarray() for start in range(0, sums.shape[0], _BLOCK))
    return np.asarray(bread @ sum(block.T @ block for block in blocks) @ bread.T)
