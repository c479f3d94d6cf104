"""Work out the scale of a ratings table, and set aside the ratings that are off it."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from steelyard.records.display import counted
from steelyard.records.errors import listing
from steelyard.records.results import Notice
from steelyard.stats.means import Bounds, Floats

_USUAL_TOPS = (3, 4, 5, 7, 10, 100)
# A judge that is outside an undeclared scale more often than this has a scale of its own.
MAX_OFF_SCALE = 0.1
# Fewer human ratings may have missed an end of the scale, so only what is far outside them counts as off it.
ENOUGH_TO_SPAN = 100
# Error codes and typos take few distinct values. A gap between them and the scale shows only with enough ratings.
MAX_CODES, ENOUGH_FOR_A_GAP = 5, 20
# An end of the scale that people used less often than this may not be its end.
OFTEN = 5


def drop_off_scale(
    table: pl.DataFrame, declared: Bounds | None, notices: list[Notice]
) -> tuple[pl.DataFrame, Bounds | None]:
    """The table with off-scale values made null and marked `off_scale`, and the human scale if it is known.

    A row's own `scale_low` and `scale_high` come first, then `declared`, then the usual scale that people's
    ratings span once error codes are set aside.
    """
    for name in ("scale_low", "scale_high"):
        if name not in table.columns:
            table = table.with_columns(pl.lit(None, pl.Float64).alias(name))
    stated = declared or _stated_scale(table.filter("human"))
    coded = pl.repeat(False, len(table), eager=True) if declared else _find_error_codes(table)
    human, judged = (table.filter(~coded & (table["human"] == side)) for side in (True, False))
    bounds = stated or _infer_scale(human["value"].drop_nulls(), judged["value"])
    low, high = (pl.lit(end, pl.Float64) for end in bounds or (None, None))
    low, high = pl.coalesce("scale_low", low), pl.coalesce("scale_high", high)
    off = ((pl.col("value") < low - 1e-9) | (pl.col("value") > high + 1e-9)).fill_null(False)
    if declared is None:
        plain = (pl.col("value") < 0) | (pl.col("value") > 2 * high) | (len(human) >= ENOUGH_TO_SPAN)
        off &= pl.col("scale_low").is_not_null() | (plain & (off.mean().over("rater") <= MAX_OFF_SCALE))
    table = table.with_columns(off_scale=off | pl.lit(coded), given=pl.col("value"))
    if not (outside := table.filter("off_scale")).is_empty():
        notices.append(_notice(outside, bounds, declared is None))
    return table.with_columns(value=pl.when(~pl.col("off_scale")).then("value")), bounds


def list_rater_counts(rows: pl.DataFrame) -> str:
    """Each rater with their number of rows, most first, for a message."""
    counts = rows.group_by("rater").len().sort("len", "rater", descending=[True, False])
    return listing((f"{rater} {count:,}" for rater, count in counts.rows()), 10)


def _stated_scale(human: pl.DataFrame) -> Bounds | None:
    scales = human.select("scale_low", "scale_high").drop_nulls().unique().rows()
    return (scales[0][0], scales[0][1]) if len(scales) == 1 else None


def _infer_scale(values: pl.Series, judged: pl.Series) -> Bounds | None:
    if values.is_empty():
        return None
    low, high = float(values.to_numpy().min()), float(values.to_numpy().max())
    if low >= 0 and high <= 1:
        return 0.0, 1.0
    if low not in (0, 1) or high not in _USUAL_TOPS or not (values == values.round()).all():
        return None
    # On a long scale, it is easy for nobody to have given the 0.
    missed = high == 100 or (high == 10 and (values == 1).sum() < OFTEN and (judged == 0).any())
    return 0.0 if missed else low, high


def _find_error_codes(table: pl.DataFrame) -> pl.Series:
    """Which rows with no scale of their own hold an error code. People share a scale; each judge may have its own."""
    values, coded = table["value"].to_numpy(), np.zeros(len(table), dtype=bool)
    rows = table.select("value", "scale_low", who=pl.when(~pl.col("human")).then("rater")).with_row_index()
    for group in rows.filter(pl.col("value").is_not_null(), pl.col("scale_low").is_null()).partition_by("who"):
        places = group["index"].to_numpy()
        far = _far_outliers(np.abs(values[places]))
        coded[places[far]] = True
        coded[places[~far]] = _stray_negatives(values[places[~far]])
    return pl.Series(coded)


def _far_outliers(sizes: Floats) -> NDArray[np.bool_]:
    """A minority, such as 99 among 1 to 5, that is further from the rest than the rest are wide."""
    points = np.unique(sizes)
    for place in range(max(len(points) - MAX_CODES, 2), len(points)):
        top, first, far = points[place - 1], points[place], sizes >= points[place]
        gap, width, nines = first - top, top - points[0], first in (9, 99, 999, 9999)
        if first < 9 or gap < width or (gap == width and not nines) or (top > 10 and first <= 100) or top > 100:
            continue
        if first <= 10:  # it could be the top of a scale to 10
            plain = len(sizes) >= ENOUGH_TO_SPAN and far.mean() <= MAX_OFF_SCALE
        else:
            plain = far.mean() < 0.5 and (nines or len(sizes) >= ENOUGH_FOR_A_GAP)
        if plain:
            return np.asarray(far, dtype=bool)
    return np.zeros(len(sizes), dtype=bool)


def _stray_negatives(values: Floats) -> NDArray[np.bool_]:
    """A minority, such as -1 among 1 to 5, that is not the lower half of a scale around 0."""
    negative = values < 0
    below, above = np.unique(-values[negative]), np.unique(values[values > 0])
    if not len(above) or not 0 < len(below) <= MAX_CODES or negative.mean() >= 0.5 or (below % 1).any():
        return np.zeros(len(values), dtype=bool)
    through_zero = (values == 0).any() and below[0] <= above[0] and 3 * below[-1] >= above[-1]
    mirrored = below[-1] == above[-1] and below[0] <= above[0]
    return np.zeros(len(values), dtype=bool) if through_zero or mirrored else negative


def _notice(outside: pl.DataFrame, bounds: Bounds | None, inferred: bool) -> Notice:
    names = list_rater_counts(outside)
    scale = f" of {bounds[0]:g} to {bounds[1]:g}" if bounds else ""
    first = outside.row(0, named=True)
    hint = "If the scale is another, give --bounds." if inferred else "scale_low and scale_high give a row its own."
    return Notice(
        "off_scale",
        f"Left out {counted(len(outside), 'rating')} off the scale{scale}: {names}. The first is {first['given']:g}, "
        f"for {first['model']} on item {first['item']}. {hint}",
    )
