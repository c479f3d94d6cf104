"""Work out the scale of a ratings table, and set aside the ratings that are off it."""

import polars as pl

from steelyard.records.display import counted
from steelyard.records.errors import listing
from steelyard.records.results import Notice
from steelyard.stats.means import Bounds

_USUAL_TOPS = (3, 4, 5, 7, 10, 100)
# A judge that is outside an undeclared scale more often than this has a scale of its own.
MOST_STRAYS = 0.1
# Fewer human ratings may have missed an end of the scale, so only what is far outside them counts as off it.
ENOUGH_TO_SPAN = 100


def on_scale(table: pl.DataFrame, declared: Bounds | None, notices: list[Notice]) -> tuple[pl.DataFrame, Bounds | None]:
    """The table with off-scale values made null and marked `off_scale`, and the human scale if it is known.

    A row's own `scale_low` and `scale_high` come first, then `declared`, then the usual scale that people's
    ratings span.
    """
    for name in ("scale_low", "scale_high"):
        if name not in table.columns:
            table = table.with_columns(pl.lit(None, pl.Float64).alias(name))
    human = table.filter("human")
    bounds = declared or _stated(human) or _usual(human["value"].drop_nulls())
    low, high = (pl.lit(end, pl.Float64) for end in bounds or (None, None))
    low, high = pl.coalesce("scale_low", low), pl.coalesce("scale_high", high)
    off = ((pl.col("value") < low - 1e-9) | (pl.col("value") > high + 1e-9)).fill_null(False)
    if declared is None:
        plain = (pl.col("value") < 0) | (pl.col("value") > 2 * high) | (len(human) >= ENOUGH_TO_SPAN)
        off &= pl.col("scale_low").is_not_null() | (plain & (off.mean().over("rater") <= MOST_STRAYS))
    table = table.with_columns(off_scale=off, given=pl.col("value"))
    if not (strays := table.filter("off_scale")).is_empty():
        notices.append(_notice(strays, bounds, declared is None))
    return table.with_columns(value=pl.when(~pl.col("off_scale")).then("value")), bounds


def _stated(human: pl.DataFrame) -> Bounds | None:
    scales = human.select("scale_low", "scale_high").drop_nulls().unique().rows()
    return (scales[0][0], scales[0][1]) if len(scales) == 1 else None


def _usual(values: pl.Series) -> Bounds | None:
    if values.is_empty():
        return None
    low, high = float(values.to_numpy().min()), float(values.to_numpy().max())
    if low >= 0 and high <= 1:
        return 0.0, 1.0
    return (low, high) if low in (0, 1) and high in _USUAL_TOPS and (values == values.round()).all() else None


def _notice(strays: pl.DataFrame, bounds: Bounds | None, inferred: bool) -> Notice:
    counts = strays.group_by("rater").len().sort("len", "rater", descending=[True, False])
    names = listing((f"{rater} {count:,}" for rater, count in counts.rows()), 10)
    scale = f" of {bounds[0]:g} to {bounds[1]:g}" if bounds else ""
    first = strays.row(0, named=True)
    hint = "If the scale is another, give --bounds." if inferred else "scale_low and scale_high give a row its own."
    return Notice(
        "off_scale",
        f"Left out {counted(len(strays), 'rating')} off the scale{scale}: {names}. The first is {first['given']:g}, "
        f"for {first['model']} on item {first['item']}. {hint}",
    )
