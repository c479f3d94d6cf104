"""A leaderboard of debiased win rates (`--method dml`), which does not assume Bradley-Terry."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from steelyard.arena.standings import Strength, build_standings, compute_ranks
from steelyard.arena.stats.borda import FOLDS, WinRates, estimate_win_rates, to_strengths
from steelyard.arena.stats.comparisons import WinGraph
from steelyard.arena.votes import Clusters, Votes, find_vote_column
from steelyard.records.display import percent
from steelyard.records.errors import InputError, listing
from steelyard.records.results import Notice
from steelyard.stats.means import Codes, Floats

_MAX_CELLS = 5_000_000
_HEAVY_WEIGHT = 20
# A margin of more log-odds than this comes from the edge of what win rates allow, where strengths have no bound.
_MAX_MARGIN = 5.0


def rank_by_win_rate(
    votes: Votes, clusters: Clusters, contexts: Sequence[str], tie_rule: str, alpha: float, seed: int
) -> tuple[list[Strength], list[Notice], str]:
    """The rows, the warnings and a description of the method."""
    votes.require_connected("--method dml")
    size, columns = len(votes.models), [find_vote_column(votes, name, "--context") for name in contexts]
    context, sampled = _encode_contexts(votes, columns), _logged_propensities(votes)
    found = estimate_win_rates(votes.coded, context, _assign_folds(votes, clusters, seed), sampled, clusters.all)
    rates, (low, high) = found.rates, found.bounds(alpha)
    slack = np.maximum(found.guessed, found.unseen - found.guessed)
    graph = WinGraph.of(votes.coded.merge_rows().wins())
    strengths, se, reach = _implied_strengths(found, graph, slack, alpha)
    # Holm's first test is at this level.
    covariances = found.widen(2 * alpha / (size * (size - 1)))
    ranks = compute_ranks(rates, covariances, clusters, graph, alpha, slack)
    graph = replace(graph, open_below=low < 1e-9, open_above=high > 1 - 1e-9)
    rows = build_standings(votes, graph, strengths, se, reach, ranks)
    rows = [
        replace(row, win_rate=float(rate), win_rate_low=float(lower), win_rate_high=float(upper))
        for row, rate, lower, upper in zip(rows, rates.clip(0, 1), low, high, strict=True)
    ]
    notices = _notices(votes, found.unseen, found.heaviest, bool(np.isfinite(strengths).all()))
    method = (
        f"After DMLRank: each model's chance of beating a random opponent among these models, with {tie_rule}, "
        f"debiased and cross-fitted in {FOLDS} folds{f' within each {listing(columns)}' if columns else ''}. Pairs are "
        f"weighted by their {'share of the votes' if sampled is None else 'logged probability'}. Strengths are those "
        f"that would give the same win rates in a round robin. Intervals are {clusters.description}."
    )
    return rows, notices, method


def _implied_strengths(found: WinRates, graph: WinGraph, slack: Floats, alpha: float) -> tuple[Floats, Floats, Floats]:
    """Strengths, their errors and their margins, with NaN for any that the votes do not bound."""
    projected = None if graph.separated.any() else to_strengths(found.rates)
    if projected is None:
        unknown = np.full(len(slack), np.nan)
        return unknown, unknown, unknown
    strengths, jacobian = projected
    covariances = found.widen(alpha).transform(jacobian)
    reach = covariances.margin(alpha) + np.abs(jacobian) @ slack
    return strengths, covariances.se, np.where(reach <= _MAX_MARGIN, reach, np.nan)


def _encode_contexts(votes: Votes, columns: Sequence[str]) -> Codes:
    context = np.zeros(len(votes.table), np.int64)
    for column in columns:
        names, places = votes.labels(column)
        context = np.unique(context * len(names) + places, return_inverse=True)[1]
    if (context.max() + 1) * (len(votes.models) ** 2 + context.max()) > _MAX_CELLS:
        raise InputError(f"--context has {context.max() + 1:,} values, which is too many. Use a coarser column.")
    return context


def _logged_propensities(votes: Votes) -> Floats | None:
    """The logged probabilities, if every vote has one and they could be those of these pairs."""
    if not votes.has("propensity") or votes.table["propensity"].has_nulls():
        return None
    logged, size = votes.numbers("propensity", 1e-12, 1, "a probability above 0"), len(votes.models)
    # Weights average 1, unless the votes were filtered or the models changed.
    weights = 2 / (logged * size * (size - 1))
    return logged if abs(weights.mean() - 1) <= 0.05 + 4 * weights.std() / np.sqrt(len(weights)) else None


def _assign_folds(votes: Votes, clusters: Clusters, seed: int) -> Codes:
    units = clusters.all[0] if clusters.codes else np.arange(len(votes.table))
    if not units.any():
        raise InputError("--method dml predicts each vote from others, so it needs at least two.")
    return np.random.default_rng(seed).permutation(int(units.max()) + 1)[units] % FOLDS


def _notices(votes: Votes, unseen: Floats, heaviest: float, finite: bool) -> list[Notice]:
    found = []
    if unseen.any():
        message = (
            f"{percent(float(unseen.mean()))} of pairs (by context, if given) have no votes, and up to "
            f"{percent(float(unseen.max()))} of those of {votes.models[int(unseen.argmax())]}. Without a model of "
            "preferences nothing is known of them: the win rates use a guess, and the intervals allow any outcome."
        )
        found.append(Notice("unseen_pairs", message))
    if heaviest > _HEAVY_WEIGHT:
        message = f"Some pairs were drawn so rarely that one vote counts for {heaviest:,.0f}. Collect more of them."
        found.append(Notice("heavy_weights", message))
    if not finite:
        message = "Some models won or lost all of their votes against the rest, or nearly so. Read the win rates: "
        found.append(Notice("undefeated", message + "strengths have no bound."))
    return found
