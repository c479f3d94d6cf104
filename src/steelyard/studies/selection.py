"""Estimate the score of the winner of a search over prompts or models, without selection bias."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np
import polars as pl

from steelyard.analysis.inputs import load_usable_scores, make_rng, order_models
from steelyard.analysis.scores import Scores
from steelyard.analysis.sources import Source, resolve_column
from steelyard.records.display import Block, Estimate, IntervalChart, Paragraph, Table, interval, level, number, percent
from steelyard.records.errors import InputError, listing
from steelyard.records.options import as_list, check_at_least
from steelyard.records.results import Result, check_alpha, finite
from steelyard.records.source_options import SourceKeywords
from steelyard.stats.means import Floats, estimate_mean, mean_interval
from steelyard.stats.resampling import interval_from_se
from steelyard.studies.missing_scores import build_linked_matrix, imputation_notices, keep_comparable_rows
from steelyard.studies.stats.completion import pseudo_values
from steelyard.studies.stats.selection import SPLITS, SplitEstimate, joint_quantile, split_scores, winner_interval

_MIN_UNITS, _CANDIDATES_SHOWN = 6, 8


@dataclass(frozen=True)
class Candidate:
    """`share` is how much of the choice went to it, over all splits."""

    name: str
    mean: float
    share: float


@dataclass(frozen=True)
class Shortlist:
    """The corrected score of a search that stopped after this many candidates.

    The intervals hold jointly, both for the best of those candidates and for the choice on half of the items.
    """

    candidates: int
    mean: float
    low: float | None
    high: float | None


@dataclass(frozen=True, kw_only=True)
class Winner(Result):
    """`low` and `high` hold the winner's score on fresh items; `naive_mean` is its score on those that chose it.

    `mean` is what a choice on half of the items scores on the rest, which errs low, kept within the interval.
    `tied` holds the other candidates with the very same score, among which `winner` is only the first by name.
    """

    winner: str
    tied: Sequence[str]
    n: int
    mean: float
    low: float | None
    high: float | None
    naive_mean: float
    naive_low: float | None
    naive_high: float | None
    optimism: float
    candidates: Sequence[Candidate]
    shortlists: Sequence[Shortlist]

    @property
    def conclusion(self) -> str:
        lead = f"{self.winner} ties with {listing(self.tied, 3)} as" if self.tied else f"{self.winner} is"
        return (
            f"{lead} the best of {len(self.candidates):,} candidates, with {number(self.naive_mean)} on the items that "
            f"chose {'them' if self.tied else 'it'}. Allowing for the luck of winning, the {level(self.alpha)} "
            f"interval for {self.winner} on fresh items is {interval(self.low, self.high)}, and a cautious estimate is "
            f"{number(self.mean)}."
        )

    def blocks(self) -> list[Block]:
        estimates = [
            Estimate("corrected", self.mean, self.low, self.high, highlight=True),
            Estimate("naive", self.naive_mean, self.naive_low, self.naive_high),
            *(Estimate(f"first {one.candidates:,}", one.mean, one.low, one.high) for one in self.shortlists),
        ]
        figures = [(one.label, number(one.value), interval(one.low, one.high)) for one in estimates]
        leaders = [(one.name, number(one.mean), percent(one.share)) for one in self.candidates[:_CANDIDATES_SHOWN]]
        return [
            IntervalChart("The winner's score", estimates, "score"),
            Table(("estimate", "score", f"{level(self.alpha)} interval"), figures),
            Table(("candidate", "score", "chosen"), leaders, "The leading candidates"),
            Paragraph(self.method, aside=True),
        ]


def winner(
    source: Source = None,
    *,
    candidate: str | Sequence[str] | None = None,
    shortlists: Sequence[int] | None = None,
    seed: int = 0,
    alpha: float = 0.05,
    **options: Unpack[SourceKeywords],
) -> Winner:
    """What the best of many candidates will score on fresh items, free of the luck that helped it win.

    `candidate` names the columns that tell candidates apart: by default `model`, and `variant` if there is one.
    `shortlists` also scores a search of only the first k candidates. Other options are those of `SourceOptions`.
    """
    check_alpha(alpha)
    scores, rng = _as_candidates(load_usable_scores(source, options), as_list(candidate)), make_rng(seed)
    names = scores.table["model"].unique(maintain_order=True)
    scores = keep_comparable_rows(scores)
    matrix = build_linked_matrix(scores)
    tried, whole_rows = names.filter(names.is_in(matrix.models)).to_list(), pseudo_values(matrix.values, matrix.bounds)
    items, clusters = len(matrix.items), matrix.design.clusters
    units = np.arange(items) if clusters is None else clusters
    _check_sizes(len(tried), int(units.max()) + 1, shortlists or ())
    rows = {name: row for row, name in enumerate(matrix.models)}
    values = matrix.sign * whole_rows[[rows[name] for name in tried]]
    sizes, df = sorted(set(shortlists or ())), estimate_mean(values[0], matrix.design).df
    whole, *parts = split_scores(values, units, [len(tried), *sizes], rng)

    order, joint = order_models(matrix), joint_quantile(parts, alpha, df, rng)
    bounds = matrix.bounds and (matrix.bounds if matrix.sign > 0 else (-matrix.bounds[1], -matrix.bounds[0]))

    def best_of(size: int, share: float) -> Floats:
        places = (tried.index(matrix.models[row]) for row in order)
        found = winner_interval(values[:size], next(at for at in places if at < size), matrix.design, bounds, share)
        return np.sort(matrix.sign * np.array([found.low, found.high]) + 0.0)

    def shortlist(size: int, found: SplitEstimate) -> Shortlist:
        split = interval_from_se(matrix.sign * found.mean, found.se, joint, items, matrix.bounds)
        low, high = best_of(size, alpha / len(sizes))
        return Shortlist(size, split.mean, finite(np.fmin(low, split.low)), finite(np.fmax(high, split.high)))

    low, high = best_of(len(tried), alpha)
    mean = float(np.fmin(np.fmax(matrix.sign * whole.mean, low), high))
    means = whole_rows.mean(axis=1)
    naive = mean_interval(whole_rows[order[0]], design=matrix.design, bounds=matrix.bounds, alpha=alpha)
    shares = dict(zip(tried, whole.shares.tolist(), strict=True))
    return Winner(
        method=(
            "The interval is for the named candidate, given that it won. The estimate is after SIREN: "
            f"{SPLITS} times, choose softly on half of the {items:,} items and score the choice on the other half. "
            "Choosing on all the items does better than that when candidates truly differ. "
            "Items that were used to write the candidates still bias their scores upwards."
        ),
        alpha=alpha,
        warnings=imputation_notices(scores, matrix),
        winner=matrix.models[order[0]],
        tied=[matrix.models[row] for row in order[1:] if np.isclose(means[row], means[order[0]], rtol=1e-12, atol=0)],
        n=items,
        mean=mean,
        low=finite(low),
        high=finite(high),
        naive_mean=naive.mean,
        naive_low=finite(naive.low),
        naive_high=finite(naive.high),
        optimism=matrix.sign * (naive.mean - mean),
        candidates=[Candidate(matrix.models[r], float(means[r]), shares[matrix.models[r]]) for r in order],
        shortlists=[shortlist(size, part) for size, part in zip(sizes, parts, strict=True)],
    )


def _as_candidates(scores: Scores, names: Sequence[str]) -> Scores:
    table = scores.table
    columns = [resolve_column(table, name, "--candidate") for name in names]
    columns = columns or [name for name in ("model", "variant") if name in table.columns and table[name].n_unique() > 1]
    parts = [pl.col(name).cast(pl.String).fill_null("(blank)") for name in columns or ["model"]]
    return replace(scores, table=table.with_columns(model=pl.concat_str(parts, separator=" / ")))


def _check_sizes(candidates: int, units: int, shortlists: Sequence[int]) -> None:
    if candidates < 2:
        raise InputError("There is only one candidate, so nothing was selected. --candidate COLUMN tells them apart.")
    if units < _MIN_UNITS:
        raise InputError(f"Splitting takes at least {_MIN_UNITS} independent items or clusters; there are {units}.")
    for size in shortlists:
        check_at_least("shortlists", size, 1, whole=True)
        if size > candidates:
            raise InputError(f"--shortlists {size} is more than the {candidates} candidates.")
