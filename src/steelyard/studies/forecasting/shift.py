"""Scores on another mix of items, and their worst case if something unrecorded shifts too."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Unpack

import numpy as np
import polars as pl

from steelyard.analysis.inputs import check_range, item_column_values, load_usable_scores, numeric_column
from steelyard.analysis.matrix import ScoreMatrix
from steelyard.analysis.scores import Scores
from steelyard.analysis.sources import Source, resolve_column
from steelyard.formats.rows import read_frame
from steelyard.records.display import Block, Estimate, IntervalChart, Paragraph, Table, interval, level, number
from steelyard.records.errors import InputError, listing
from steelyard.records.options import parse_pairs
from steelyard.records.results import Notice, Result, finite
from steelyard.records.source_options import SourceKeywords
from steelyard.stats.adjustment import linked_groups
from steelyard.stats.means import Codes, Floats
from steelyard.studies.missing_scores import build_linked_matrix, imputation_notices, keep_comparable_rows
from steelyard.studies.stats.completion import pseudo_values
from steelyard.studies.stats.shift import ShiftEstimate, explained_strength, shifted_mean

_PAIRS_SHOWN, _MIN_OF_A_KIND = 5, 5


@dataclass(frozen=True, kw_only=True)
class ShiftedScore:
    """`worst_case` and `best_case` widen the interval by `bias`. `reference` is a known variable's strength."""

    model: str
    source_mean: float
    mean: float
    low: float | None
    high: float | None
    bias: float
    worst_case: float | None
    best_case: float | None
    reference: float | None


@dataclass(frozen=True, kw_only=True)
class ShiftedPair:
    """`overturned_at` is the strength that could erase `diff`; `unsettled_at` could bring its interval to 0."""

    a: str
    b: str
    diff: float
    low: float | None
    high: float | None
    overturned_at: float | None
    unsettled_at: float | None


@dataclass(frozen=True, kw_only=True)
class Shift(Result):
    reweighted: bool
    strength: float
    target: Mapping[str, float]
    n: int
    models: Sequence[ShiftedScore]
    pairs: Sequence[ShiftedPair]

    @property
    def conclusion(self) -> str:
        top, mix = self.models[0], "On the target mix, " if self.reweighted else "On items like these, "
        text = (
            f"{mix}{top.model} scores {number(top.mean)} ({level(self.alpha)} interval "
            f"{interval(top.low, top.high)}). If a hidden variable of strength {self.strength:g} shifts too, its worst "
            f"case is {number(top.worst_case)}."
        )
        if not self.pairs:
            return text
        pair = self.pairs[0]
        if abs(pair.diff) <= 1e-12 * abs(top.mean):
            return f"{text} It ties with {pair.b}."
        if pair.unsettled_at == 0 or pair.low is None:
            return f"{text} Its lead over {pair.b} is not settled even with nothing hidden."
        if pair.unsettled_at is None:
            return f"{text} It leads {pair.b} by the same amount on every item{' of a kind' * (len(self.target) > 1)}."
        return f"{text} Its lead over {pair.b} stands up to a strength of {pair.unsettled_at:.2f}."

    def blocks(self) -> list[Block]:
        span = f"{level(self.alpha)} interval"
        columns = {
            "model": [row.model for row in self.models],
            **({"as measured": [number(row.source_mean) for row in self.models]} if self.reweighted else {}),
            "on the target" if self.reweighted else "score": [number(row.mean) for row in self.models],
            span: [interval(row.low, row.high) for row in self.models],
            "worst to best": [interval(row.worst_case, row.best_case) for row in self.models],
        }
        if any(row.reference is not None for row in self.models):
            columns["reference strength"] = [number(row.reference) for row in self.models]
        estimates = [
            Estimate(row.model, row.mean, low, high)
            for row in self.models
            for low, high in [sorted((row.worst_case, row.best_case), key=lambda end: end or 0)]
        ]
        pairs = [
            (
                p.a,
                p.b,
                number(p.diff, signed=True),
                interval(p.low, p.high, signed=True),
                number(p.unsettled_at),
                number(p.overturned_at),
            )
            for p in self.pairs[:_PAIRS_SHOWN]
        ]
        header = ("A", "B", "A - B", span, "unsettled at", "overturned at")
        return [
            IntervalChart("From the worst case to the best", estimates, "score"),
            Table.from_columns(columns),
            *([Table(header, pairs, "The hidden strength that each lead withstands")] if pairs else []),
            Paragraph(self.method, aside=True),
        ]


def forecast_shift(
    source: Source = None,
    *,
    by: str | None = None,
    target: str | Path | Mapping[str, float] | None = None,
    strength: float = 0.2,
    reference: str | None = None,
    alpha: float = 0.05,
    **options: Unpack[SourceKeywords],
) -> Shift:
    check_range("strength", strength)
    if target is not None and by is None:
        raise InputError("--target gives shares for the values of a column, so name it with --by COLUMN.")
    scores = keep_comparable_rows(load_usable_scores(source, options))
    matrix = build_linked_matrix(scores)
    names, strata = _strata(scores, matrix, by, "--by")
    shares = np.bincount(strata) / len(strata) if target is None else _target_shares(target, by or "", names)
    finer = strata + len(names) * _strata(scores, matrix, reference, "--reference")[1] if reference else None
    notices = (*imputation_notices(scores, matrix), *_unseen_notices(matrix, names, strata, shares))
    matrix = replace(matrix, values=_fill_gaps(matrix, strata))
    found = [shifted_mean(row, strata, shares, matrix.design, matrix.bounds, alpha) for row in matrix.values]
    order = sorted(range(len(found)), key=lambda row: -matrix.sign * found[row].estimate.mean)
    width = matrix.width if matrix.bounds else None
    # The data chose which models are neighbours, so their intervals allow for all pairs.
    each, span = alpha / max(math.comb(len(order), 2), 1), (-width, width) if width else None
    references = [None if finer is None else explained_strength(row, strata, finer) for row in matrix.values]

    def shift_lead(a: int, b: int) -> ShiftEstimate:
        return shifted_mean(matrix.values[a] - matrix.values[b], strata, shares, matrix.design, span, each)

    mix = f"The mix of {by} is held as it is. " if by else ""
    mix = mix if target is None else f"Items are reweighted by {by}. "
    return Shift(
        method=(
            f"{mix}A hidden variable of strength C explains C² of the remaining "
            "variance of scores, and raises the mean squared weight by C²; it moves a score by at most σνC². The "
            "strength is an assumption, which the data cannot check. Intervals of leads allow for all pairs."
        ),
        alpha=alpha,
        warnings=notices,
        reweighted=target is not None,
        strength=strength,
        target=dict(zip(names, shares.tolist(), strict=True)),
        n=len(strata),
        models=[_model_row(matrix, row, found[row], strength, references[row]) for row in order],
        pairs=[_pair_row(matrix, a, b, shift_lead(a, b)) for a, b in pairwise(order)],
    )


def _strata(scores: Scores, matrix: ScoreMatrix, column: str | None, flag: str) -> tuple[list[str], Codes]:
    if column is None:
        return ["all items"], np.zeros(len(matrix.items), dtype=np.intp)
    values = item_column_values(
        scores.table, scores.table[resolve_column(scores.table, column, flag)].cast(pl.String), matrix
    )
    values = values.replace("", None).fill_null("(blank)")
    return values.unique().sort().to_list(), values.rank("dense").to_numpy().astype(np.intp) - 1


def _fill_gaps(matrix: ScoreMatrix, strata: Codes) -> Floats:
    """A model may be better at one kind of item, so a kind's gaps are filled from that kind where it has enough."""
    values = pseudo_values(matrix.values, matrix.bounds).copy()
    for kind in np.unique(strata[~matrix.scored.all(axis=0)]):
        part = matrix.values[:, strata == kind]
        if np.count_nonzero(~np.isnan(part), axis=1).min() >= _MIN_OF_A_KIND and not linked_groups(part).any():
            values[:, strata == kind] = pseudo_values(part, matrix.bounds)
    return values


def _unseen_notices(matrix: ScoreMatrix, names: list[str], strata: Codes, shares: Floats) -> tuple[Notice, ...]:
    unseen = [
        f"{model} on {names[kind]}"
        for model, scored in zip(matrix.models, matrix.scored, strict=True)
        for kind in np.flatnonzero((np.bincount(strata, scored) == 0) & (shares > 0))
    ]
    message = f"There is no score for {listing(unseen)}. Other kinds stand in, which the intervals do not allow for."
    return (Notice("unseen_kind", message),) if unseen else ()


def _target_shares(target: str | Path | Mapping[str, float], by: str, names: list[str]) -> Floats:
    schema = [(by, pl.String), ("share", pl.String)]
    if isinstance(target, str) and "=" in target and not os.path.isfile(target):
        pairs = parse_pairs(filter(str.strip, target.split(",")), "--target", "VALUE=SHARE", last=True)
        table = pl.DataFrame(pairs, schema, orient="row")
    elif isinstance(target, Mapping):
        table = pl.DataFrame([(str(kind), str(share)) for kind, share in target.items()], schema, orient="row")
    else:
        table = read_frame(Path(target))
    kinds = table[resolve_column(table, by, "--target")].cast(pl.String).fill_null("(blank)")
    given = numeric_column(table, "share", "--target", (0, np.inf)).fill_null(0) if "share" in table.columns else 1.0
    totals = dict(kinds.to_frame("kind").with_columns(share=given).group_by("kind").sum().rows())
    if unseen := sorted(kind for kind, share in totals.items() if share and kind not in names):
        raise InputError(
            f"--target: no item has the {by} {listing(map(repr, unseen))}. The items have: {listing(names, 20)}."
        )
    shares = np.array([totals.get(name, 0.0) for name in names])
    if not shares.sum() > 0:
        raise InputError("--target: the shares add up to 0. Write them like easy=0.3,hard=0.7.")
    return np.asarray(shares / shares.sum())


def _model_row(
    matrix: ScoreMatrix, row: int, found: ShiftEstimate, strength: float, reference: float | None
) -> ShiftedScore:
    estimate, bias = found.estimate, found.exposure * strength**2
    ends = np.clip([estimate.low - bias, estimate.high + bias], *(matrix.bounds or (-np.inf, np.inf)))[:: matrix.sign]
    return ShiftedScore(
        model=matrix.models[row],
        source_mean=float(matrix.values[row].mean()),
        mean=estimate.mean,
        low=finite(estimate.low),
        high=finite(estimate.high),
        bias=bias,
        worst_case=finite(ends[0]),
        best_case=finite(ends[1]),
        reference=finite(reference),
    )


def _pair_row(matrix: ScoreMatrix, a: int, b: int, found: ShiftEstimate) -> ShiftedPair:
    def strength(room: float) -> float | None:
        return 0.0 if room <= 0 else finite(math.sqrt(room / found.exposure)) if found.exposure else None

    estimate = found.estimate
    return ShiftedPair(
        a=matrix.models[a],
        b=matrix.models[b],
        diff=estimate.mean,
        low=finite(estimate.low),
        high=finite(estimate.high),
        overturned_at=strength(abs(estimate.mean)),
        unsettled_at=strength(estimate.low if matrix.sign > 0 else -estimate.high),
    )
