"""The score that the best models reach for a given training compute."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from steelyard.analysis.inputs import check_range, make_rng, numeric_column
from steelyard.analysis.sources import Source, resolve_column
from steelyard.formats.frames import sheet_from_frame
from steelyard.formats.rows import read_frame
from steelyard.records.display import Block, Paragraph, Series, Table, XYChart, interval, level, number, percent
from steelyard.records.errors import InputError, listing
from steelyard.records.results import NOT_IN_JSON, Notice, Result, finite
from steelyard.records.source_options import SourceOptions
from steelyard.stats.means import Bounds, Floats, mean_interval, t_quantile, z_quantile
from steelyard.stats.resampling import bootstrap_counts
from steelyard.studies.stats.curves import fit_frontier, frontier, refit_frontier

_MIN_MODELS, _DRAWS, _POINTS = 10, 100, 25
# With fewer models than this expected above the curve, it rests on a handful of records. No resample can
# show a record that the table lacks, so an interval would be too narrow, and none is given.
_FEW_ABOVE = 10


@dataclass(frozen=True)
class FrontierPoint:
    """The frontier at one compute. It is None outside the range of the data, and has no interval from few models."""

    compute: float
    score: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True, kw_only=True)
class Drift:
    """The share of `n` later models under the curve of the earlier ones. `advanced` if it is clearly too small."""

    n: int
    under: float
    low: float
    high: float
    advanced: bool


@dataclass(frozen=True, kw_only=True)
class ComputeFrontier(Result):
    benchmark: str
    compute: str
    quantile: float
    n: int
    under: float
    forecasts: Sequence[FrontierPoint]
    curve: Sequence[FrontierPoint]
    drift: Drift | None
    observed: Series = field(metadata=NOT_IN_JSON)

    @property
    def conclusion(self) -> str:
        at = next((one for one in self.forecasts if one.score is not None), self.curve[-1])
        span = f"{level(self.alpha)} interval {interval(at.low, at.high)}"
        span = "too few models for an interval" if at.low is None else span
        text = (
            f"At a compute of {at.compute:,.5g}, {100 * self.quantile:g}% of models score below {number(at.score)} on "
            f"{self.benchmark} ({span}), going by {self.n:,} models."
        )
        if self.drift:
            verdict = "the frontier has advanced" if self.drift.advanced else "no advance is shown"
            text += f" Of {self.drift.n:,} later models, {percent(self.drift.under)} lie under the old curve"
            text += f": {verdict}."
        return text

    def blocks(self) -> list[Block]:
        x, y, low, high = zip(*(vars(point).values() for point in self.curve), strict=True)
        shown = self.forecasts or self.curve[::4]
        rows = [(f"{one.compute:,.5g}", number(one.score), interval(one.low, one.high)) for one in shown]
        series = [self.observed, Series("frontier", x, y) if None in low else Series("frontier", x, y, low, high)]
        return [
            XYChart("The frontier over compute", series, self.compute, self.benchmark, log_x=True),
            Table((self.compute, "frontier", f"{level(self.alpha)} interval"), rows),
            Paragraph(self.method, aside=True),
        ]


def forecast_compute(
    source: Source,
    *,
    compute: str = "compute",
    benchmark: str = "score",
    at: Sequence[float] | None = None,
    quantile: float = 0.98,
    family: str | None = None,
    period: str | None = None,
    since: str | None = None,
    bounds: Bounds = (0.0, 1.0),
    seed: int = 0,
    alpha: float = 0.05,
) -> ComputeFrontier:
    check_range("quantile", quantile, 0.5, 0.999)
    SourceOptions(bounds=bounds)
    if (period is None) != (since is None):
        raise InputError("--period COLUMN and --since VALUE go together: give both.")
    whole, width = _read_table(source), bounds[1] - bounds[0]
    used = whole.with_columns(
        __x=numeric_column(whole, compute, "--compute", (1e-300, np.inf)),
        __y=numeric_column(whole, benchmark, "--benchmark", bounds),
    ).drop_nulls(["__x", "__y"])
    flops, y = used["__x"].to_numpy(), (used["__y"].to_numpy() - bounds[0]) / width
    _check_size(flops, "with both a compute and a score")

    def standardise(values: Floats) -> Floats:
        return np.asarray((np.log(values) - np.log(flops).mean()) / np.log(flops).std())

    asked = np.array(at or (), dtype=float)
    inside = (asked >= flops.min()) & (asked <= flops.max())
    x, points = standardise(flops), np.append(np.geomspace(flops.min(), flops.max(), _POINTS), asked[inside])
    fit = fit_frontier(x, y, quantile)
    families, rng, enough = _encode_families(used, family), make_rng(seed), _allows_interval(len(x), quantile)
    middle, reach = frontier(fit, standardise(points)), np.full(len(points), np.nan)
    if enough:
        counts = bootstrap_counts(len(x), families, _DRAWS, rng)
        draws = frontier(refit_frontier(fit, x, y, counts, quantile), standardise(points))
        # The spread is known only as well as the models above the curve show it.
        reach = t_quantile(alpha, len(x) * (1 - quantile)) * np.std(draws, axis=0, ddof=1)
    figures = bounds[0] + width * np.clip([middle, middle - reach, middle + reach], 0, 1)
    curve = [FrontierPoint(point, *map(finite, row)) for point, row in zip(points.tolist(), figures.T, strict=True)]
    resampled = f"Intervals come from resampling {f'each {family}' if family else 'the models'}. " if enough else ""
    known = {one.compute: one for one in curve[_POINTS:]}
    later = _is_later(used, period, since) if period and since is not None else None
    model_column = next((name for name in used.columns if name.lower() == "model"), None)
    names = used[model_column].cast(pl.String).fill_null("").to_list() if model_column else None
    return ComputeFrontier(
        method=(
            f"After prescriptive scaling: a sigmoid in log compute, fitted to the {quantile:g} quantile of scores. "
            f"{resampled}It describes models like these, and is never extended beyond their range of compute."
        ),
        alpha=alpha,
        warnings=tuple(_notices(len(whole) - len(used), len(used), quantile, asked[~inside], flops)),
        benchmark=benchmark,
        compute=compute,
        quantile=quantile,
        n=len(used),
        under=float(np.mean(y <= frontier(fit, x))),
        forecasts=[known.get(value, FrontierPoint(value, None, None, None)) for value in asked.tolist()],
        curve=curve[:_POINTS],
        drift=None if later is None else _measure_drift(later, x, y, quantile, alpha),
        observed=Series("models", flops.tolist(), used["__y"].to_list(), labels=names, line=False),
    )


def _read_table(source: Source) -> pl.DataFrame:
    if isinstance(source, str | Path):
        return read_frame(Path(source))
    if isinstance(source, pl.DataFrame) or hasattr(source, "isna"):
        return sheet_from_frame(source).frame
    raise InputError("Give one table, as a path or a frame, with a row for each model: its compute and its score.")


def _encode_families(table: pl.DataFrame, family: str | None) -> np.ndarray | None:
    if family is None:
        return None
    codes = table[resolve_column(table, family, "--family")].cast(pl.String).fill_null("").rank("dense")
    if (count := codes.n_unique()) < 5:
        raise InputError(f"--family: the column {family} has {count} values, and resampling takes at least 5.")
    return codes.to_numpy()


def _check_size(compute: Floats, which: str) -> None:
    if len(compute) < _MIN_MODELS or len(np.unique(compute)) < 4:
        raise InputError(
            f"A frontier takes at least {_MIN_MODELS} models {which}, at 4 levels of compute; there are "
            f"{len(compute)}, at {len(np.unique(compute))}."
        )


def _is_later(table: pl.DataFrame, period: str, since: str) -> pl.Series:
    column = table[resolve_column(table, period, "--period")].cast(pl.String).replace("", None)
    values = pl.concat([column, pl.Series([str(since)])])
    if (numeric := values.cast(pl.Float64, strict=False)).null_count() == values.null_count():
        values = numeric
    return values.head(-1) >= values.tail(1)


def _measure_drift(later: pl.Series, x: Floats, y: Floats, quantile: float, alpha: float) -> Drift:
    old, new = (~later).fill_null(False).to_numpy(), later.fill_null(False).to_numpy()
    _check_size(x[old], "from before --since")
    if not (new := new & (x >= x[old].min()) & (x <= x[old].max())).any():
        raise InputError("No model from --since on lies within the earlier models' range of compute.")
    under = (y[new] <= frontier(fit_frontier(x[old], y[old], quantile), x[new])).astype(float)
    share = mean_interval(under, bounds=(0, 1), alpha=alpha)
    # The earlier curve is itself an estimate: its four parameters can each hold one more model above it.
    expected = quantile - 4 / old.sum() - z_quantile(alpha) * np.sqrt(quantile * (1 - quantile) / old.sum())
    return Drift(n=len(under), under=share.mean, low=share.low, high=share.high, advanced=bool(share.high < expected))


def _allows_interval(models: int, quantile: float) -> bool:
    return models * (1 - quantile) >= _FEW_ABOVE - 1e-9


def _notices(dropped: int, used: int, quantile: float, outside: Floats, compute: Floats) -> Iterator[Notice]:
    if dropped:
        message = f"Left out {dropped:,} of {dropped + used:,} rows, which lack a compute or a score."
        yield Notice("incomplete_rows", message)
    if not _allows_interval(used, quantile):
        highest = (100 * (used - _FEW_ABOVE)) // used / 100
        advice = f" --quantile {highest:g} or lower has one." if highest >= 0.5 else ""
        yield Notice(
            "few_models",
            f"The {quantile:g} quantile takes about {_FEW_ABOVE / (1 - quantile):,.0f} models. With {used:,}, the "
            f"curve follows a few records and tends to lie too low, so no interval is given.{advice}",
        )
    if len(outside):
        yield Notice(
            "outside_range",
            f"No forecast is given at {listing(f'{value:g}' for value in outside)}: the models' compute runs from "
            f"{compute.min():g} to {compute.max():g}.",
        )
