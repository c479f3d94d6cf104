"""How many items it takes to find a gap that the user declares, and what a given size can find."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from itertools import combinations, pairwise
from typing import Any, Unpack

import numpy as np

from steelyard.analysis.caveats import data_notices
from steelyard.analysis.inputs import check_range, drop_sparse_models, load_usable_scores, order_models
from steelyard.analysis.matrix import ScoreMatrix, Weight
from steelyard.analysis.ranking import MAX_MODELS_WITH_ALL_PAIRS
from steelyard.analysis.sources import Source
from steelyard.planning.basis import (
    Assumptions,
    PlanBasis,
    from_assumptions,
    from_one_model,
    from_pilot,
    planning_noise,
)
from steelyard.planning.result import Plan, PlannedPair, PowerPoint, SampleOption
from steelyard.records.errors import InputError
from steelyard.records.options import as_list, build, check_at_least
from steelyard.records.results import Notice, check_alpha, finite
from steelyard.records.source_options import SourceKeywords, SourceOptions
from steelyard.stats.power import MAX_ITEMS, Noise, items_needed_for, power_at, smallest_gap
from steelyard.store.database import is_store

_EXACT_PAIRS = 12
_GUESSED = Notice(
    "assumed", "There is no pilot, so this rests on default assumptions. Give results, or --accuracy and --correlation."
)


class PlanKeywords(SourceKeywords, total=False):
    """`SourceOptions` and `Assumptions` as keyword arguments."""

    accuracy: float | None
    correlation: float | None
    disagreement: float | None
    sd: float | None
    cluster_size: float | None
    icc: float | None
    sample_share: float | None


def plan(
    source: Source = None,
    *,
    detect: float | None = None,
    items: int | None = None,
    budget: float | None = None,
    pair: Sequence[str] | None = None,
    samples: int | None = None,
    call_cost: float | None = None,
    comparisons: int = 1,
    power: float = 0.8,
    weight: Weight = "items",
    alpha: float = 0.05,
    **options: Unpack[PlanKeywords],
) -> Plan:
    """The items at which `compare` finds a true gap of `detect`, and the smallest gap that `items` or `budget` finds.

    A pilot gives the spread of differences between `pair`, or its two leaders; its observed gap is never used.
    Without one, state the fields of `Assumptions`. Other options are those of `SourceOptions`.
    """
    check_alpha(alpha)
    if detect is not None and not 0 < detect < math.inf:
        raise InputError(f"--detect is the smallest gap that matters, above 0, such as 0.02; it is {detect}.")
    check_range("power", power, 0.5, 0.9999)
    for name, count in {"items": items, "samples": samples, "comparisons": comparisons}.items():
        check_at_least(name, count, 1, whole=True)
        check_range(name, count, 1, MAX_ITEMS)
    check_at_least("budget", budget, 0)
    check_at_least("call_cost", call_cost, 0)
    if items is not None and budget is not None:
        raise InputError("Give --items or --budget, not both.")

    reading: dict[str, Any] = dict(options)
    given = Assumptions(**{field.name: reading.pop(field.name, None) for field in fields(Assumptions)})
    stored = is_store(build(SourceOptions, reading).store)
    if given.stated and (as_list(source) or pair):
        raise InputError("A plan rests on a pilot or on stated assumptions. Leave out one of the two.")
    names: Sequence[str | None] = (None, None)
    pairs: list[PlannedPair] = []
    for_gap: Callable[[float], PlanBasis]
    if given.stated or not (as_list(source) or stored or pair):
        if detect is None and items is None and budget is None:
            raise InputError("Say what to plan for: --detect GAP, --items N or --budget USD.")
        for_gap, room = partial(from_assumptions, given), given.room
        basis = replace(for_gap(min(detect or 0, 1)), notices=() if given.stated else (_GUESSED,))
    else:
        pilot, matrix, order = _load_pilot(source, pair, weight, reading)
        for_gap, room, basis = pilot.for_gap, pilot.width, pilot.for_gap(detect or 0)
        names = [matrix.models[row] for row in order[:2]] if len(order) > 1 else names
        pairs = _plan_pairs(matrix, order, detect, alpha, power) if detect and detect <= basis.width else []
    if detect is not None and detect > basis.width:
        raise InputError(f"--detect {detect:g} is more than the scale's width. Two points of accuracy are 0.02.")
    if samples is not None and basis.sampling is None and samples != round(basis.samples):
        raise InputError("To plan for more --samples, give a pilot with repeated samples, or assume a --sample-share.")
    basis = basis if call_cost is None else replace(basis, call_cost=call_cost)
    samples, level = samples or round(basis.samples), alpha / comparisons
    noise, items = basis.at(samples), _affordable_items(basis, samples, budget) if budget is not None else items
    items = basis.items if items is None else items
    chosen = _plan_option(basis, samples, detect, level, power) if detect else None
    ends = [
        items_needed_for(replace(noise, variance=variance), detect, level, power) if detect else None
        for variance in basis.variance_range(noise.variance, alpha)
    ] or [None, None]
    if chosen and ends[1]:
        ends[1] = max(ends[1], chosen.items)
    counts = sorted({1, 2, 4, 8, samples}) if basis.sampling is not None else [samples]
    test = "exact McNemar test" if noise.step else "paired t test"
    family = f", with alpha shared among {comparisons:,} comparisons" if comparisons > 1 else ""

    def planned(gap: float) -> Noise:
        return for_gap(gap).planned(samples, level, power)

    return Plan(
        method=f"The power of compare's two-sided {test} at alpha {alpha:g}{family}. {basis.description}",
        alpha=alpha,
        warnings=basis.notices,
        detect=detect,
        power=power,
        comparisons=comparisons,
        a=names[0],
        b=names[1],
        sd=math.sqrt(noise.variance),
        samples=samples,
        items_needed=chosen.items if chosen else None,
        items_low=ends[0],
        items_high=ends[1],
        clusters_needed=round(chosen.items / noise.cluster_size) if chosen and noise.cluster_size > 1 else None,
        calls=chosen.calls if chosen else None,
        cost=chosen.cost if chosen else None,
        budget=budget,
        largest_gap=finite(room),
        cautious=basis.cautious,
        items=items,
        detectable=smallest_gap(planned, items, level, power, room) if items else None,
        resolution=items / chosen.items if chosen and items is not None else None,
        options=[_plan_option(basis, count, detect, level, power) for count in counts] if detect else [],
        curve=_power_curve(planned(detect), chosen.items, detect, level) if chosen and detect else [],
        pairs=pairs,
    )


def _load_pilot(
    source: Source, pair: Sequence[str] | None, weight: Weight, options: Mapping[str, Any]
) -> tuple[PlanBasis, ScoreMatrix, list[int]]:
    if pair is not None and (isinstance(pair, str) or len(pair) != 2 or pair[0] == pair[1]):
        raise InputError(f"--pair takes two different models, not {pair!r}.")
    scores = drop_sparse_models(load_usable_scores(source, options, names=pair or ()))
    matrix = ScoreMatrix.of(scores, weight)
    order = order_models(matrix)
    basis = from_pilot(scores, matrix, *order[:2]) if len(order) > 1 else from_one_model(scores, matrix)
    return replace(basis, notices=(*data_notices(scores, matrix), *basis.notices)), matrix, order


def _plan_option(basis: PlanBasis, samples: int, detect: float, alpha: float, power: float) -> SampleOption:
    items = items_needed_for(basis.planned(samples, alpha, power), detect, alpha, power)
    if items is None:
        raise InputError(f"A gap of {detect:g} would take over {MAX_ITEMS:,} items. Choose a larger --detect.")
    calls = round(items * samples * basis.calls)
    return SampleOption(samples=samples, items=items, calls=calls, cost=basis.call_cost and calls * basis.call_cost)


def _affordable_items(basis: PlanBasis, samples: int, budget: float) -> int:
    if not basis.call_cost:
        raise InputError("--budget needs a price: give --call-cost USD, or a pilot with a cost column.")
    return int(min(budget / (basis.call_cost * basis.calls * samples) + 1e-9, MAX_ITEMS))


def _power_curve(noise: Noise, needed: int, detect: float, alpha: float) -> list[PowerPoint]:
    sizes = sorted({math.ceil(needed * share) for share in (0.25, 0.5, 0.75, 1, 1.5, 2)})
    return [PowerPoint(size, power_at(noise, size, detect, alpha)) for size in sizes]


def _plan_pairs(matrix: ScoreMatrix, order: list[int], detect: float, alpha: float, power: float) -> list[PlannedPair]:
    level = alpha / max(math.comb(len(order), 2), 1)
    rows = list(pairwise(order))
    if len(order) <= MAX_MODELS_WITH_ALL_PAIRS:
        rows += sorted(set(combinations(order, 2)) - set(rows), key=lambda row: tuple(map(order.index, row)))
    noises = [planning_noise(matrix, a, b, detect, level, power) for a, b in rows]
    needed = _items_for_each([noise for noise in noises if noise], detect, level, power)
    planned = []
    for (a, b), noise in zip(rows, noises, strict=True):
        n, count = int(np.count_nonzero(matrix.scored[a] * matrix.scored[b])), needed[noise] if noise else None
        planned.append(
            PlannedPair(a=matrix.models[a], b=matrix.models[b], n=n, items_needed=count, resolution=count and n / count)
        )
    return planned


def _items_for_each(noises: list[Noise], detect: float, alpha: float, power: float) -> dict[Noise, int | None]:
    """The exact sum is slow and nearly linear in the variance, so among many pairs it is interpolated."""
    exact = sorted({noise for noise in noises if noise.step}, key=lambda noise: noise.variance)
    anchors = exact[:: len(exact) // _EXACT_PAIRS + 1] + exact[-1:]
    solved = [*anchors, *(noise for noise in noises if not noise.step)]
    needed = {noise: items_needed_for(noise, detect, alpha, power) for noise in solved}
    known = [noise.variance for noise in anchors], [needed[noise] or np.nan for noise in anchors]
    for noise in set(exact) - set(anchors):
        count = float(np.interp(noise.variance, *known))
        needed[noise] = None if math.isnan(count) else math.ceil(count)
    return needed
