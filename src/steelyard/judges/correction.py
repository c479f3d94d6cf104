"""`judge correct`: each model's score on the human scale, from a few human ratings and many from a judge."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import polars as pl
from scipy import special

from steelyard.analysis.ranking import MOST_MODELS_WITH_ALL_PAIRS
from steelyard.analysis.sources import Source
from steelyard.judges.blind import assign, pick_items
from steelyard.judges.correction_report import Corrected, Correction, Difference
from steelyard.judges.tables import Opinions, Part, codes, load_opinions
from steelyard.records.display import level
from steelyard.records.errors import InputError, listing
from steelyard.records.options import as_list, at_least, build
from steelyard.records.results import Notice, check_alpha, finite
from steelyard.records.source_options import SourceOptions
from steelyard.stats.means import Bounds, Codes, Floats, t_quantile
from steelyard.stats.multiplicity import holm
from steelyard.stats.ppi import PoweredMean, labels_needed, plain_ppi_mean, ppi_mean
from steelyard.stats.representative import picked_unfairly

FEW_RATINGS = 30
DEFAULT_REACH = 0.05
# With this share of two models' human ratings on the same items, their difference is estimated item by item.
PAIRED_SHARE = 0.8
_ITEM = ["task", "item"]


@dataclass(frozen=True)
class _Grid:
    """Models by items. `judged` and `human` are NaN where absent, and `guesses` only where there is no reply."""

    models: Sequence[str]
    judged: Floats
    guesses: Floats
    human: Floats
    clusters: Codes | None
    bounds: Bounds | None
    plain: bool
    alpha: float

    def mean(self, labels: Floats, guesses: Floats, *, difference: bool = False) -> PoweredMean:
        rated, rest = ~np.isnan(labels), np.isnan(labels) & ~np.isnan(guesses)
        arrays = labels[rated], guesses[rated], guesses[rest]
        if self.plain:
            return plain_ppi_mean(*arrays, alpha=self.alpha)
        clusters = None if self.clusters is None else np.concatenate([self.clusters[rated], self.clusters[rest]])
        if difference and self.bounds:
            width = self.bounds[1] - self.bounds[0]
            return ppi_mean(*arrays, bounds=(-width, width), padding=0.5, clusters=clusters, alpha=self.alpha)
        return ppi_mean(*arrays, bounds=self.bounds, clusters=clusters, alpha=self.alpha)


def judge_correct(
    source: Source = None,
    *,
    judge: str | None = None,
    criterion: str | None = None,
    within: float | None = None,
    pick: int | None = None,
    seed: int = 0,
    plain: bool = False,
    alpha: float = 0.05,
    **options: Any,
) -> Correction:
    """Estimate what people would have scored each model, from a ratings table in which few rows are human (PPI++).

    The human ratings must be of items drawn at random. `pick` draws that many, and queues their replies for blind
    rating in `view`. `within` is the half-width wanted, for which the ratings needed are given; the default is 5%
    of the scale. `plain` gives the published large-sample interval. Other options are those of `SourceOptions`.
    """
    check_alpha(alpha)
    at_least("within", within, 1e-9)
    at_least("pick", pick, 1, whole=True)
    chosen = build(SourceOptions, options)
    opinions = load_opinions(source, chosen, kind="ratings", judges=as_list(judge), criterion=criterion)
    notices = list(opinions.notices)
    part = _one_part(opinions, notices)
    if pick is None and part.human["value"].is_null().all():
        raise InputError(
            "There are no human ratings to correct the judge with. Add rows with kind = human, or draw items to "
            "rate with --pick 100 and rate them in `steelyard view`."
        )
    grid = _grid(part, chosen.bounds or _judges_scale(part) or opinions.bounds, plain, alpha)
    reach = within or (DEFAULT_REACH * (grid.bounds[1] - grid.bounds[0]) if grid.bounds else None)
    means = [grid.mean(*rows) for rows in zip(grid.human, grid.guesses, strict=True)]
    sign = -1 if chosen.lower_is_better else 1
    order = sorted(range(len(means)), key=lambda row: np.nan_to_num(-sign * means[row].mean, nan=np.inf))
    picked = pick_items(part.judged, pick, seed) if pick else []
    return Correction(
        method=f"PPI++ for each model apart, with {level(alpha)} {'large-sample ' if plain else ''}intervals for the "
        "wider population of items like these. Verdicts allow for all pairs (Holm).",
        alpha=alpha,
        warnings=(*notices, *_notices(grid)),
        judge=part.rater,
        criterion=part.criterion,
        lower_is_better=chosen.lower_is_better,
        within=reach,
        models=[_corrected(grid, row, means[row], reach) for row in order],
        pairs=_differences(grid, means, [row for row in order if np.isfinite(means[row].mean)], sign),
        picked=picked,
        queued=assign(part, picked, source, chosen, seed) if picked else 0,
    )


def _one_part(opinions: Opinions, notices: list[Notice]) -> Part:
    """The first criterion that people rated, from the judge that rated most. A panel is filed after its members."""
    parts = list(opinions.parts())
    criteria = list(dict.fromkeys(part.criterion for part in [part for part in parts if len(part.human)] or parts))
    own = [part for part in parts if part.criterion == criteria[0]]
    part = max(
        own, key=lambda part: (part.judged.n_unique(["model", *_ITEM]), sum(one.rater in part.rater for one in own))
    )
    if len(criteria) > 1:
        message = f"Using the criterion {part.criterion}. --criterion picks another: {listing(criteria[1:], 10)}."
        notices.append(Notice("several_criteria", message))
    if len(own) > 1:
        others = listing((one.rater for one in own if one is not part), 10)
        notices.append(Notice("several_judges", f"Using the judge {part.rater}. --judge picks another: {others}."))
    return part


def _judges_scale(part: Part) -> Bounds | None:
    """A rubric's scale is also the one that people were given, if their ratings fit it."""
    low, high = part.judged.select("scale_low", "scale_high").row(0)
    return (low, high) if None not in (low, high) and part.human["value"].is_between(low, high).all() else None


def _grid(part: Part, bounds: Bounds | None, plain: bool, alpha: float) -> _Grid:
    columns = ("model", *_ITEM, "unit_of", "human", "value", "given")
    rows = pl.concat([part.judged.select(columns), part.human.drop_nulls("value").select(columns)])
    models, items = codes(rows, "model"), codes(rows, *_ITEM)
    shape, human = (int(models.max()) + 1, int(items.max()) + 1), rows["human"].to_numpy()
    cells = models * shape[1] + items

    def averaged(column: str, kept: Any) -> Floats:
        values = rows[column].to_numpy()
        kept = kept & ~np.isnan(values)
        counts = np.bincount(cells[kept], minlength=shape[0] * shape[1])
        return (np.bincount(cells[kept], values[kept], len(counts)) / np.where(counts, counts, np.nan)).reshape(shape)

    # A judge fails more on some replies than others, so they stay in, with a guess that people's ratings correct.
    judged, guesses = averaged("value", ~human), averaged("given", ~human)
    replied = np.bincount(cells, minlength=guesses.size).reshape(shape) > 0
    for row, known in enumerate(judged):
        known = known[~np.isnan(known)] if not np.isnan(known).all() else np.zeros(1)
        filled = np.clip(np.nan_to_num(guesses[row], nan=known.mean()), known.min(), known.max())
        guesses[row] = np.where(replied[row], filled, np.nan)
    clusters = np.zeros(shape[1], dtype=np.intp)
    clusters[items] = codes(rows, "unit_of")
    grouped = clusters if clusters.max() + 1 < shape[1] else None
    names = rows["model"].unique().sort().to_list()
    return _Grid(names, judged, guesses, averaged("value", human), grouped, bounds, plain, alpha)


def _mean(values: Floats) -> float | None:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else None


def _corrected(grid: _Grid, row: int, found: PoweredMean, reach: float | None) -> Corrected:
    rated = ~np.isnan(grid.human[row])
    labels, guesses, items = grid.human[row, rated], grid.guesses[row, rated], int(np.sum(~np.isnan(grid.guesses[row])))
    varied = len(labels) > 3 and np.ptp(labels) > 0
    correlation = float(np.corrcoef(labels, guesses)[0, 1]) if varied and np.ptp(guesses) > 0 else None
    alone = grid.mean(grid.human[row], np.where(rated, 0.0, np.nan))
    needed = None
    if reach and (varied or grid.bounds):
        # Before people's ratings vary, plan for the widest spread that the scale allows.
        variance = float(labels.var(ddof=1)) if varied else float(np.ptp(grid.bounds or (0, 0))) ** 2 / 4
        needed = labels_needed(variance, correlation or 0, items, reach, grid.alpha)
    return Corrected(
        model=grid.models[row],
        mean=finite(found.mean),
        low=finite(found.low),
        high=finite(found.high),
        judge_mean=_mean(grid.judged[row]),
        n=items,
        rated=len(labels),
        missing=items - int(np.sum(~np.isnan(grid.judged[row]))),
        human_mean=finite(alone.mean),
        human_low=finite(alone.low),
        human_high=finite(alone.high),
        weight=found.weight,
        correlation=correlation,
        ratings_needed=needed,
    )


def _differences(grid: _Grid, means: Sequence[PoweredMean], order: Sequence[int], sign: int) -> list[Difference]:
    everything = list(combinations(order, 2))
    found = [_difference(grid, means, a, b) for a, b in everything]
    adjusted = holm(np.array([np.nan if one.p is None else one.p for one in found]))
    shown = set(everything if len(order) <= MOST_MODELS_WITH_ALL_PAIRS else pairwise(order))
    return [
        replace(one, p_adjusted=finite(p), verdict=_verdict(one, p <= grid.alpha, sign))
        for pair, one, p in zip(everything, found, adjusted, strict=True)
        if pair in shown
    ]


def _verdict(found: Difference, settled: bool, sign: int) -> str:
    return "unresolved" if not settled else "better" if sign * found.diff > 0 else "worse"


def _difference(grid: _Grid, means: Sequence[PoweredMean], a: int, b: int) -> Difference:
    labels = grid.human[a] - grid.human[b]
    both, most = np.sum(~np.isnan(labels)), max(np.sum(~np.isnan(grid.human[row])) for row in (a, b))
    if paired := bool(both >= PAIRED_SHARE * most):
        found = grid.mean(labels, grid.guesses[a] - grid.guesses[b], difference=True)
        diff, low, high, df = found.mean, found.low, found.high, found.df
    else:
        first, second = means[a], means[b]
        diff, df = first.mean - second.mean, first.df + second.df
        low = diff - float(np.hypot(first.mean - first.low, second.high - second.mean))
        high = diff + float(np.hypot(first.high - first.mean, second.mean - second.low))
    # From the interval's own reach toward 0, so that the test and the interval never disagree.
    reach = max(diff - low if diff > 0 else high - diff, 1e-12)
    p = 2 * special.stdtr(df, -abs(diff) / reach * t_quantile(grid.alpha, df)) if np.isfinite(low) else np.nan
    judged = _mean(grid.judged[a] - grid.judged[b])
    return Difference(grid.models[a], grid.models[b], diff, finite(low), finite(high), finite(p), judged, paired)


def _notices(grid: _Grid) -> Iterator[Notice]:
    counts = dict(zip(grid.models, np.sum(~np.isnan(grid.human), axis=1), strict=True))
    if not any(counts.values()):
        return
    if none := [model for model, count in counts.items() if not count]:
        message = f"No person rated {listing(none)}. A judge's bias differs by model, so no estimate is given."
        yield Notice("no_human_ratings", message)
    if np.isnan(grid.judged + grid.human).all():
        yield Notice("no_shared_items", "No reply has both a human rating and the judge's, so the judge adds nothing.")
    if few := [f"{model} {count}" for model, count in counts.items() if 0 < count < FEW_RATINGS]:
        message = f"With so few human ratings, intervals are rough and the judge may not narrow them: {listing(few)}."
        yield Notice("few_human_ratings", message)
    if grid.bounds is None and not grid.plain:
        message = "The human scale is unknown, so intervals assume no rare extremes. Declare it with --bounds LOW HIGH."
        yield Notice("unknown_scale", message)
    if odd := [model for row, model in enumerate(grid.models) if _picked_unfairly(grid, row)]:
        yield Notice(
            "not_random",
            f"The judge scores the items that people rated unlike the rest, for {listing(odd)}. If they were not "
            "drawn at random, these intervals do not hold. --pick draws them.",
        )


def _picked_unfairly(grid: _Grid, row: int) -> bool:
    return picked_unfairly(grid.guesses[row], ~np.isnan(grid.human[row]), grid.clusters, tests=len(grid.models))
