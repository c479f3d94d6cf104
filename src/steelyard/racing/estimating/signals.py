"""Narrow each model's interval with a cheap signal that correlates with its score."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Unpack

import numpy as np
import polars as pl

from steelyard.analysis.caveats import few_clusters_notice, heavy_tail_notice
from steelyard.analysis.scores import Scores
from steelyard.analysis.sources import Source, resolve_column
from steelyard.racing.estimating.rows import load_sampled_scores, read_signal, split_by_model
from steelyard.racing.stats.one_step import FOLDS, one_step_scores
from steelyard.records.display import Block, Estimate, IntervalChart, Paragraph, Table, counted, interval, level, number
from steelyard.records.errors import InputError, listing
from steelyard.records.options import as_list, build
from steelyard.records.results import Notice, Result, finite
from steelyard.records.source_options import SourceKeywords, SourceOptions
from steelyard.stats.means import Design, Floats, Interval, mean_interval
from steelyard.stats.ppi import ppi_mean
from steelyard.stats.selection_bias import is_biased_sample

_MAX_CATEGORIES = 20
_POPULATION = "Intervals are for the wider population of such items."


@dataclass(frozen=True)
class SignalEstimate:
    """`n` items have a score, and `extra` items (ppi) or draws (one-step) only a signal.

    The `plain` figures ignore the signal. `gain` is the squared ratio of the plain interval's width to this one's.
    """

    model: str
    n: int
    extra: int
    mean: float | None
    low: float | None
    high: float | None
    plain_mean: float | None
    plain_low: float | None
    plain_high: float | None
    gain: float | None


@dataclass(frozen=True, kw_only=True)
class SignalEstimates(Result):
    signal: Sequence[str]
    models: Sequence[SignalEstimate]

    @property
    def conclusion(self) -> str:
        first = self.models[0]
        text = f"{first.model} scores {number(first.mean)}, {level(self.alpha)} interval "
        text += f"{interval(first.low, first.high)}."
        if any(notice.code == "not_random" for notice in self.warnings):
            text += " Do not rely on this yet: the scored rows do not look like a random sample."
        elif first.gain is not None and first.gain > 1:
            text += f" The signal makes its {first.n:,} scores worth about {first.n * first.gain:,.0f}."
        return text if len(self.models) == 1 else f"Of {len(self.models):,} models, the best estimate is this: {text}"

    def blocks(self) -> list[Block]:
        rows = self.models
        columns = {
            "model": [row.model for row in rows],
            "scored": [f"{row.n:,}" for row in rows],
            "signal only": [f"{row.extra:,}" for row in rows],
            "mean": [number(row.mean) for row in rows],
            f"{level(self.alpha)} interval": [interval(row.low, row.high) for row in rows],
            "scores alone": [interval(row.plain_low, row.plain_high) for row in rows],
            "gain": ["-" if row.gain is None else f"{row.gain:.2f}x" for row in rows],
        }
        chart = IntervalChart("Mean score", [Estimate(row.model, row.mean, row.low, row.high) for row in rows])
        return [
            chart,
            Table.from_columns(columns),
            Paragraph(self.method, aside=True),
        ]


def estimate_ppi(
    source: Source = None, *, signal: str, alpha: float = 0.05, **options: Unpack[SourceKeywords]
) -> SignalEstimates:
    """The column `signal` holds numbers, or true and false. A random sample of each model's items has a score."""
    scores = load_sampled_scores(source, build(SourceOptions, options))
    column = _signal_column(scores, signal)
    rows, biased, blanks, samples, tables = [], [], 0, {}, split_by_model(scores)
    for model, table in tables.items():
        items = _per_item(table.with_columns(__signal=read_signal(table, column)), pl.col("__signal").mean())
        blanks += items["__signal"].null_count()
        items = items.with_columns(__signal=_fill_blanks(items["__signal"]))
        scored, clusters = items["score"].is_not_null().to_numpy(), _design(items).clusters
        if is_biased_sample(items["__signal"].to_numpy(), scored, clusters, tests=len(tables)):
            biased.append(model)
        labelled, others = items.drop_nulls("score"), items.filter(pl.col("score").is_null())
        found = ppi_mean(
            labelled["score"].to_numpy(),
            labelled["__signal"].to_numpy(),
            others["__signal"].to_numpy(),
            bounds=scores.bounds,
            clusters=_design(pl.concat([labelled, others])).clusters,
            alpha=alpha,
        )
        rows.append(_model_row(model, labelled, len(others), found, scores, alpha))
        samples[model] = labelled
    method = "PPI++, allowing for skew and rare extremes. The scored items must be a random sample of the rows."
    notices = _bias_notices(biased, "The signal on the scored items is unlike that on the rest", "drawn at random")
    return _build_result(
        rows, scores, [column], method, alpha, [*notices, *_data_notices(samples, scores, blanks, "item")]
    )


def estimate_one_step(
    source: Source = None, *, signal: str | Sequence[str], alpha: float = 0.05, **options: Unpack[SourceKeywords]
) -> SignalEstimates:
    """A scored row has the signal drawn with its answer. An item's unscored rows hold further draws of the signal.

    Each `signal` column holds numbers, or categories such as the verdicts of a pairwise comparison.
    """
    scores = load_sampled_scores(source, build(SourceOptions, options))
    if not (columns := [_signal_column(scores, name) for name in dict.fromkeys(as_list(signal))]):
        raise InputError("Name the column of the signal: --signal COLUMN.")
    rows, biased, blanks, samples, tables = [], [], 0, {}, split_by_model(scores)
    for model, table in tables.items():
        read = _features(table, columns)
        blanks += int(np.any([series.is_null() for series in read], axis=0).sum())
        features = [_fill_blanks(series).alias(f"__z{at}") for at, series in enumerate(read)]
        own, extra = pl.col("score").is_not_null(), pl.col("score").is_null()
        items = _per_item(
            table.with_columns(features),
            pl.col(r"^__z\d+$").filter(own).mean().name.suffix("own"),
            pl.col(r"^__z\d+$").filter(extra).mean().name.suffix("extra"),
            extra.sum().alias("__draws"),
        ).drop_nulls("score")
        if _drawn_differently(items, len(tables)):
            biased.append(model)
        found = _one_step_interval(items, scores, alpha)
        rows.append(_model_row(model, items, int(items["__draws"].sum()), found, scores, alpha))
        samples[model] = items
    method = (
        f"A one-step estimator, linear in the signal and cross-fitted in {FOLDS} folds. An item's further draws must "
        "be made just as the one with its scored answer was."
    )
    notices = _bias_notices(biased, "The signal on the scored rows is unlike its further draws", "made in the same way")
    return _build_result(
        rows, scores, columns, method, alpha, [*notices, *_data_notices(samples, scores, blanks, "row")]
    )


def _drawn_differently(items: pl.DataFrame, tests: int) -> bool:
    items = items.filter(pl.col("__draws") > 0)
    own, extra = (items.select(rf"^__z\d+{kind}$").to_numpy() for kind in ("own", "extra"))
    clusters, is_own = _design(items).clusters, np.arange(2 * len(items)) < len(items)
    clusters = None if clusters is None else np.tile(clusters, 2)
    return any(is_biased_sample(z, is_own, clusters, tests=tests * own.shape[1]) for z in np.vstack([own, extra]).T)


def _fill_blanks(signal: pl.Series) -> pl.Series:
    """Any fill value keeps the estimate valid, whereas dropping the blank rows would change the population."""
    return signal.fill_null(strategy="mean").fill_null(0)


def _bias_notices(models: list[str], symptom: str, assumption: str) -> list[Notice]:
    advice = f"If they were not {assumption}, neither the estimate nor its interval holds."
    return [Notice("not_random", f"{symptom}, for {listing(models)}. {advice}")] if models else []


def _data_notices(samples: dict[str, pl.DataFrame], scores: Scores, blanks: int, unit: str) -> list[Notice]:
    """Warn of blank signals, and of few clusters or heavy tails among each model's scored items."""
    values = np.full((len(samples), max(1, *map(len, samples.values()))), np.nan)
    for row, items in zip(values, samples.values(), strict=True):
        row[: len(items)] = items["score"].to_numpy()
    clusters = [(codes, None) for items in samples.values() if (codes := _design(items).clusters) is not None]
    found = (
        few_clusters_notice(scores.cluster, clusters, scores.bounds),
        heavy_tail_notice(list(samples), values, scores.bounds),
    )
    message = f"The signal is blank for {counted(blanks, unit)}, so the model's mean signal stands in there."
    return [notice for notice in (Notice("blank_signal", message) if blanks else None, *found) if notice]


def _one_step_interval(items: pl.DataFrame, scores: Scores, alpha: float) -> Interval:
    own, extra = (items.select(rf"^__z\d+{kind}$").to_numpy() for kind in ("own", "extra"))
    design, adjusted = _design(items), items["score"].to_numpy()
    if len(items):
        units = np.arange(len(items)) if design.clusters is None else design.clusters
        adjusted = one_step_scores(adjusted, own, np.where(np.isnan(extra), own, extra), units % FOLDS)
    found = mean_interval(adjusted, design=design, bounds=scores.bounds, alpha=alpha)
    ends: Floats = np.clip([found.mean, found.low, found.high], *(scores.bounds or (-np.inf, np.inf)))
    return Interval(ends[0], ends[1], ends[2], found.se)


def _signal_column(scores: Scores, name: str) -> str:
    if (column := resolve_column(scores.table, name, "--signal")) in ("score", "model", "item"):
        raise InputError(f"--signal names a column beside model, item and score, not {column!r}.")
    if (scores.table[column].cast(pl.String).str.strip_chars().fill_null("") == "").all():
        raise InputError(f"The column {column!r} is blank in every row, so it holds no signal.")
    return column


def _features(table: pl.DataFrame, columns: Sequence[str]) -> list[pl.Series]:
    features = []
    for column in columns:
        text = table[column].cast(pl.String).str.strip_chars().replace("", None)
        given = text.drop_nulls()
        if given.cast(pl.Float64, strict=False).null_count() and given.n_unique() <= _MAX_CATEGORIES:
            features += [(text == value).cast(pl.Float64) for value in given.unique().sort()]
        else:
            features.append(read_signal(table, column))
    return features


def _per_item(table: pl.DataFrame, *more: pl.Expr) -> pl.DataFrame:
    return table.group_by("__unit").agg(pl.col("score").mean(), pl.col("^__cluster$").first(), *more).sort("__unit")


def _design(items: pl.DataFrame) -> Design:
    return Design(items["__cluster"].to_numpy() if "__cluster" in items.columns else None)


def _model_row(
    model: str, items: pl.DataFrame, extra: int, found: Interval, scores: Scores, alpha: float
) -> SignalEstimate:
    plain = mean_interval(items["score"].to_numpy(), design=_design(items), bounds=scores.bounds, alpha=alpha)
    gain = ((plain.high - plain.low) / (found.high - found.low)) ** 2 if found.high > found.low else None
    figures = (found.mean, found.low, found.high, plain.mean, plain.low, plain.high, gain)
    return SignalEstimate(model, len(items), extra, *map(finite, figures))


def _build_result(
    rows: list[SignalEstimate], scores: Scores, signal: list[str], method: str, alpha: float, caveats: list[Notice]
) -> SignalEstimates:
    if not any(row.n for row in rows):
        raise InputError("No row has a score. A signal narrows the interval of scores, but cannot replace them.")
    sign, notices = 1 if scores.lower_is_better else -1, [*caveats, *scores.notices]
    rows.sort(key=lambda row: np.inf if row.mean is None else sign * row.mean)
    if bare := [row.model for row in rows if not row.extra]:
        message = f"{listing(bare)}: no rows with a signal and a blank score, so the signal adds nothing."
        notices.append(Notice("no_extra_signal", message))
    if wider := [row.model for row in rows if row.extra and row.gain is not None and row.gain < 1]:
        message = (
            f"The signal did not narrow the interval of {listing(wider)}. Picking the narrower one now would lower "
            "its coverage."
        )
        notices.append(Notice("no_gain", message))
    return SignalEstimates(
        method=f"{method} {_POPULATION}", alpha=alpha, warnings=tuple(notices), signal=signal, models=rows
    )
