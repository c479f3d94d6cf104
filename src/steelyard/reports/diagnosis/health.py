"""Diagnose a benchmark: the gaps that it can detect, its saturation, its noise and its suspect items."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Unpack

import numpy as np
import polars as pl

from steelyard.analysis.caveats import data_notices
from steelyard.analysis.inputs import (
    drop_sparse_models,
    load_usable_scores,
    model_means,
    order_models,
    to_unit_scale,
)
from steelyard.analysis.matrix import ScoreMatrix
from steelyard.analysis.noise import decompose_noise, pair_noise
from steelyard.analysis.scores import Scores
from steelyard.analysis.sources import Source
from steelyard.formats.writing import write_table
from steelyard.records.errors import InputError
from steelyard.records.options import check_at_least
from steelyard.records.results import Notice, check_alpha, finite
from steelyard.records.source_options import SourceKeywords
from steelyard.reports.diagnosis.irt import ItemResponse, fit_irt
from steelyard.reports.diagnosis.result import Diagnosis, ItemStatistics, SubsetSize
from steelyard.reports.diagnosis.shrinking import shrink_benchmark
from steelyard.reports.diagnosis.subsets import normal_mdad, resampled_mdad
from steelyard.reports.diagnosis.suspects import find_suspects
from steelyard.stats.items import (
    MIN_MODELS,
    MIN_RELIABILITY,
    SATURATION_BANDS,
    cronbach_alpha,
    item_rest_correlation,
    row_means,
    saturation_index,
)
from steelyard.stats.means import Design, Floats
from steelyard.stats.power import Noise, smallest_gap

MODELS_FOR_DISCRIMINATION = 30
_MODELS_FOR_RESAMPLING = 20
_SIZES = (10, 25, 50, 100, 250, 500, 1000, 2500, 5000)
_BUCKET, _POWER = 0.005, 0.8


def diagnose(
    source: Source = None,
    *,
    sizes: Sequence[int] | None = None,
    shrink: int | None = None,
    output: str | Path | None = None,
    item_table: str | Path | None = None,
    quick: bool = False,
    seed: int = 0,
    alpha: float = 0.05,
    **options: Unpack[SourceKeywords],
) -> Diagnosis:
    """Saturation, the gaps that subsets of `sizes` resolve, item statistics, suspect items and sources of noise.

    `shrink` chooses that many items and writes them to `output`. `item_table` is a file for every item's statistics.
    `quick` skips the item response fit and the resampling. Other options are those of `SourceOptions`.
    """
    check_at_least("shrink", shrink, 1, whole=True)
    if output is not None and shrink is None:
        raise InputError("--output is for the smaller benchmark, so give its size with --shrink N.")
    scores = drop_sparse_models(load_usable_scores(source, options, texts=True))
    result = diagnose_scores(scores, sizes=sizes, quick=quick, seed=seed, alpha=alpha)
    if shrink is not None:
        path, rng = Path(output) if output else None, np.random.default_rng(seed)
        subset, notices = shrink_benchmark(scores, shrink, path, alpha, rng)
        result = replace(result, subset=subset, warnings=(*result.warnings, *notices))
    if item_table is not None:
        result = replace(result, warnings=(*result.warnings, *write_table(_item_table(result), Path(item_table))))
    return result


def diagnose_scores(scores: Scores, *, sizes: Sequence[int] | None, quick: bool, seed: int, alpha: float) -> Diagnosis:
    """`diagnose`, for scores that are already loaded and have no empty or sparse models."""
    check_alpha(alpha)
    check_at_least("seed", seed, 0, whole=True)
    matrix = ScoreMatrix.of(scores)
    (models, items), order = matrix.values.shape, order_models(matrix)
    unit = to_unit_scale(matrix, "") if matrix.bounds else None
    enough, reliable = models >= MIN_MODELS, cronbach_alpha(matrix.values)
    ordered = enough and reliable >= MIN_RELIABILITY
    fit = fit_irt(unit) if unit is not None and enough and items > 1 and not quick else None
    correlation = item_rest_correlation(matrix.values)
    typical = _typical_noise(matrix, order)
    saturation = band = None
    if unit is not None and enough:
        best, fifth = model_means(replace(matrix, values=unit))[[order[0], order[4]]].clip(0, 1).tolist()
        saturation = saturation_index(best, fifth, items)
        band = next(name for name, top in SATURATION_BANDS.items() if saturation < top)
    return Diagnosis(
        method=(
            "Gaps found by a test are for new items like these, at 80% power, between typical neighbours in the "
            "ranking. MDAD is about this benchmark's own order, and is far weaker than significance. Saturation is "
            "an index, not a test. Suspect items are leads to read, not proof."
        ),
        alpha=alpha,
        warnings=(*data_notices(scores, matrix), *_check_limits(models, ordered, fit)),
        n_models=models,
        n_items=items,
        saturation=saturation,
        saturation_band=band,
        top_five_gap=_span(model_means(matrix)[order[:5]]) if enough else None,
        reliability=finite(reliable),
        detectable=smallest_gap(typical, items, alpha, _POWER, matrix.width) if typical else None,
        alike=typical is None and any(pair_noise(matrix, a, b) for a, b in pairwise(order)),
        mdad=_measure_subsets(matrix, order, _choose_sizes(sizes, items), quick, seed, alpha),
        noise=decompose_noise(scores, matrix),
        items=find_suspects(
            scores, matrix, unit, correlation, chances=fit.chances() if fit else None, label_alpha=ordered * alpha / 2
        ),
        abilities={matrix.models[row]: float(fit.ability[row]) for row in order} if fit else {},
        item_statistics=_item_statistics(matrix, correlation, fit),
    )


def _span(means: Floats) -> float:
    """Equal means can differ by rounding."""
    return 0.0 if np.allclose(means, means[0], rtol=1e-12, atol=0) else float(np.ptp(means))


def _typical_noise(matrix: ScoreMatrix, order: list[int]) -> Noise | None:
    noises = [noise for a, b in pairwise(order) if (noise := pair_noise(matrix, a, b)) and noise.variance > 0]
    return sorted(noises, key=lambda noise: noise.variance)[len(noises) // 2] if noises else None


def _choose_sizes(sizes: Sequence[int] | None, items: int) -> list[int]:
    for size in sizes or ():
        check_at_least("sizes", size, 1, whole=True)
        if size >= items:
            raise InputError(f"--sizes must be below the benchmark's {items:,} items, not {size}.")
    return sorted(set(sizes)) if sizes else [size for size in _SIZES if size < items]


def _measure_subsets(
    matrix: ScoreMatrix, order: list[int], sizes: list[int], quick: bool, seed: int, alpha: float
) -> list[SubsetSize]:
    # A subset draws items from every cluster, so whole clusters are not its unit.
    noise = _typical_noise(replace(matrix, design=Design()), order)
    if noise is None:
        return []
    formulas = found = [normal_mdad(noise.variance**0.5, size, len(matrix.items)) for size in sizes]
    if resampled := not quick and len(order) >= _MODELS_FOR_RESAMPLING:
        low, high = matrix.bounds or (np.nanmin(matrix.values), np.nanmax(matrix.values))
        found = resampled_mdad(matrix.values, sizes, _BUCKET * float(high - low), np.random.default_rng(seed))
    whole = _typical_noise(matrix, order) if matrix.design.clusters is not None else noise
    rows = []
    for size, gap, formula in zip(sizes, map(finite, found), map(finite, formulas), strict=True):
        subset = _subset_noise(whole, noise, size / len(matrix.items)) if whole else None
        detectable = smallest_gap(subset, size, alpha, _POWER, matrix.width) if subset else None
        rows.append(SubsetSize(items=size, mdad=gap, resampled=resampled, formula=formula, detectable=detectable))
    return rows


def _subset_noise(whole: Noise, independent: Noise, share: float) -> Noise:
    """The noise of a random share of the items: its clusters are smaller, and so is its design effect."""
    variance = independent.variance + share * (whole.variance - independent.variance)
    return replace(whole, variance=variance, cluster_size=max(whole.cluster_size * share, 1))


def _item_statistics(matrix: ScoreMatrix, correlation: Floats, fit: ItemResponse | None) -> list[ItemStatistics]:
    unknown = np.full(len(matrix.items), np.nan)
    slopes = fit.discrimination if fit and len(matrix.models) >= MODELS_FOR_DISCRIMINATION else unknown
    figures = np.column_stack([row_means(matrix.values.T), correlation, fit.difficulty if fit else unknown, slopes])
    return [
        ItemStatistics(
            item=item,
            task=task or None,
            mean=mean,
            correlation=finite(r),
            difficulty=finite(b),
            discrimination=finite(a),
        )
        for (task, item), (mean, r, b, a) in zip(matrix.items.rows(), figures.tolist(), strict=True)
    ]


def _item_table(result: Diagnosis) -> pl.DataFrame:
    reasons: dict[tuple[str | None, str], list[str]] = {}
    for suspect in result.items:
        reasons.setdefault((suspect.task, suspect.item), []).append(suspect.reason)
    rows = [{**vars(one), "suspect": " ".join(reasons.get((one.task, one.item), ()))} for one in result.item_statistics]
    return pl.DataFrame(rows, infer_schema_length=None)


def _check_limits(models: int, ordered: bool, fit: ItemResponse | None) -> Iterator[Notice]:
    if models < MIN_MODELS:
        yield Notice(
            "few_models",
            f"Saturation, item difficulty and the search for wrong labels need {MIN_MODELS} models, and there "
            f"{'is' if models == 1 else 'are'} {models}. With so few, many sound items are passed or failed by all.",
        )
    elif not ordered:
        yield Notice("similar_models", "The models differ too little, next to the noise, to search for wrong labels.")
    if fit and models < MODELS_FOR_DISCRIMINATION:
        yield Notice(
            "no_discrimination",
            f"With under {MODELS_FOR_DISCRIMINATION} models discrimination is mostly noise, so it is not given.",
        )
    if fit and not fit.converged:
        yield Notice("not_converged", "The item response fit did not settle, so item difficulties are rough.")
