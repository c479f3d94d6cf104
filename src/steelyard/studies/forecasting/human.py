"""Scores on a scale set by how many people can solve each item."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np
import polars as pl
from numpy.typing import NDArray

from steelyard.analysis.caveats import data_notices
from steelyard.analysis.inputs import check_range, item_column_values, load_usable_scores, numeric_column, to_unit_scale
from steelyard.analysis.matrix import ScoreMatrix
from steelyard.analysis.sources import Source, resolve_column
from steelyard.records.display import Block, Estimate, IntervalChart, Paragraph, Table, interval, level, number, percent
from steelyard.records.errors import InputError
from steelyard.records.options import check_at_least
from steelyard.records.results import Notice, Result, finite
from steelyard.records.source_options import SourceKeywords
from steelyard.stats.means import Floats, estimate_mean, t_quantile
from steelyard.studies.stats.curves import fit_half_point

Mask = NDArray[np.bool_]

_MIN_BASE, _MIN_SOLVERS, _MIN_ITEMS = 1.2, 5, 5
_ESTIMATED = Notice("model_labelled", "The human rates are model-labelled estimates, not measurements of people.")


@dataclass(frozen=True, kw_only=True)
class HumanLevel:
    """The model solves half of the items at `level`, which a share `people` of the population solve.

    Where the items do not bracket that point, there is no level and `note` says why.
    """

    model: str
    ability: str | None
    base: float
    n: int
    mean: float | None
    human_mean: float | None
    level: float | None = None
    low: float | None = None
    high: float | None = None
    people: float | None = None
    note: str = ""


@dataclass(frozen=True, kw_only=True)
class HumanScale(Result):
    population: str
    models: Sequence[HumanLevel]

    @property
    def conclusion(self) -> str:
        top = next((row for row in self.models if row.level is not None), None)
        if top is None:
            return f"No model can be placed on this scale: for {self.models[0].model}, {self.models[0].note}."
        unplaced = sum(row.level is None for row in self.models)
        return (
            f"{top.model} reaches level {number(top.level)}{f' in {top.ability}' if top.ability else ''} "
            f"({level(self.alpha)} interval {interval(top.low, top.high)}): it solves half of the items that "
            f"{percent(top.people)} of {self.population} solve."
        ) + (f" {unplaced} of the {len(self.models)} rows cannot be placed; see their notes." if unplaced else "")

    def blocks(self) -> list[Block]:
        rows = self.models
        labels = [f"{row.model}, {row.ability}" if row.ability else row.model for row in rows]
        columns = {
            "model": labels,
            "score": [number(row.mean) for row in rows],
            "people's score": [number(row.human_mean) for row in rows],
            "base": [number(row.base) for row in rows],
            "level": [number(row.level) for row in rows],
            f"{level(self.alpha)} interval": [interval(row.low, row.high) for row in rows],
            "people there": [percent(row.people) for row in rows],
            "": [row.note for row in rows],
        }
        estimates = [Estimate(label, row.level, row.low, row.high) for label, row in zip(labels, rows, strict=True)]
        table = Table.from_columns(columns)
        return [IntervalChart("Level", estimates, "level"), table, Paragraph(self.method, aside=True)]


def forecast_human(
    source: Source = None,
    *,
    rate: str = "human_rate",
    population: str = "people",
    people: int | None = None,
    demand: str | None = None,
    ability: str | None = None,
    base: float = 10.0,
    estimated: bool = False,
    alpha: float = 0.05,
    **options: Unpack[SourceKeywords],
) -> HumanScale:
    check_at_least("people", people, 1, whole=True)
    check_range("base", base, _MIN_BASE, 1e6)
    scores = load_usable_scores(source, options)
    matrix, table = ScoreMatrix.of(scores), scores.table
    rates = item_column_values(table, numeric_column(table, rate, "--rate", (0, 1)), matrix).to_numpy()
    rates = rates if people is None else (rates * people + 0.5) / (people + 1)
    demands = (
        item_column_values(table, numeric_column(table, demand, "--demand"), matrix).to_numpy() if demand else None
    )
    abilities = pl.repeat("", len(rates), eager=True)
    if ability:
        abilities = item_column_values(
            table, table[resolve_column(table, ability, "--ability")].cast(pl.String), matrix
        )
    known, solved, rows = (rates > 0) & abilities.is_not_null().to_numpy(), to_unit_scale(matrix, "A human scale"), []
    if np.count_nonzero(known) < _MIN_ITEMS:
        raise InputError(f"A human scale takes at least {_MIN_ITEMS} items whose {rate} is above 0.")
    for name in abilities.filter(known).unique().sort():
        kept = known & (abilities == name).fill_null(False).to_numpy()
        own = base if demands is None else _fit_base(rates[kept], demands[kept], people, name)
        placed = [_place_model(matrix, solved, row, kept, rates, own, name, alpha) for row in range(len(solved))]
        rows += sorted(placed, key=lambda row: (row.level is None, -(row.level or row.mean or 0)))
    return HumanScale(
        method=(
            f"An item's level is -log(share of {population} who solve it), to the base "
            "shown, and a model's level is where its fitted chance of success is a half. Intervals are for items "
            "like these, and take the human rates and the base as exact."
        ),
        alpha=alpha,
        warnings=(*data_notices(scores, matrix), *_notices(known, rate, estimated)),
        population=population,
        models=rows,
    )


def _fit_base(rates: Floats, demands: Floats, people: int | None, ability: str) -> float:
    means = {step: -np.log10(rates[demands == step]).mean() for step in np.unique(demands[~np.isnan(demands)])}
    # A sample of people cannot tell rare from very rare, which would flatten the line.
    means = {step: mean for step, mean in means.items() if not people or 10**-mean >= _MIN_SOLVERS / people}
    where = f" for {ability}" if ability else ""
    if len(means) < 2:
        raise InputError(
            f"Fitting a base{where} takes two levels of --demand that enough people solve. Give --base instead."
        )
    base = float(10 ** np.polyfit(list(means), list(means.values()), 1)[0])
    if base < _MIN_BASE:
        raise InputError(
            f"People do about as well at every level of --demand{where} (base {base:.2f}), so it sets no scale."
        )
    return base


def _place_model(
    matrix: ScoreMatrix, solved: Floats, row: int, kept: Mask, rates: Floats, base: float, ability: str, alpha: float
) -> HumanLevel:
    kept = kept & (matrix.scored[row] > 0)
    levels, success = -np.log(rates[kept]) / np.log(base), solved[row, kept]
    mean, human = (float(values.mean()) if kept.any() else None for values in (success, rates[kept]))
    unplaced = HumanLevel(
        model=matrix.models[row], ability=ability or None, base=base, n=len(levels), mean=mean, human_mean=human
    )
    if len(levels) < _MIN_ITEMS or np.ptp(levels) < 1e-9:
        return replace(unplaced, note="too few items of different levels")
    crossing = fit_half_point(levels, success)
    if crossing is None and 0 < success.mean() < 1:
        return replace(unplaced, note="it does no worse on items that people find hard")
    if crossing is None or not levels.min() <= crossing.level <= levels.max():
        return replace(unplaced, note="above the hardest item" if success.mean() > 0.5 else "below the easiest item")
    error = estimate_mean(crossing.influence, matrix.design.select(kept))
    reach = t_quantile(alpha, error.df) * np.sqrt(error.variance)
    low, high = finite(crossing.level - reach), finite(crossing.level + reach)
    return replace(unplaced, level=crossing.level, low=low, high=high, people=base**-crossing.level)


def _notices(known: Mask, rate: str, estimated: bool) -> Iterator[Notice]:
    if estimated:
        yield _ESTIMATED
    if not known.all():
        yield Notice(
            "no_human_rate",
            f"Left out {np.count_nonzero(~known):,} of {len(known):,} items, whose {rate} or ability is blank or whose "
            "rate is 0. With --people N, a rate of 0 counts as under one in N.",
        )
