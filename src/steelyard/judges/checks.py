"""Measure one judge's agreement with people, or with gold labels, on one criterion."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import polars as pl

from steelyard.judges.margins import Margins, rated_margins, voted_margins
from steelyard.judges.stats.agreement import agreement
from steelyard.judges.verdict_table import GOLD, UNIT, JudgeRows, dense_codes
from steelyard.records.errors import InputError, suggest
from steelyard.records.results import NOT_IN_JSON, finite
from steelyard.stats.means import Design, Floats, Interval, mean_interval
from steelyard.store.judgements import JudgementKind

# Pairs of raters grow with the square, so a unit's further ratings are left out of people's own agreement.
MAX_RATINGS_PAIRED = 30
MAX_SAMPLES = 32


@dataclass(frozen=True, kw_only=True)
class Agreement:
    """Agreement over `n` replies or pairs, comparing a rating with each single human rating of the same one."""

    n: int = 0
    accuracy: float | None = None
    kappa: float | None = None
    kappa_quadratic: float | None = None
    alpha_nominal: float | None = None
    alpha_ordinal: float | None = None
    alpha_interval: float | None = None
    pearson: float | None = None
    spearman: float | None = None
    intervals: Mapping[str, tuple[float | None, float | None]] = field(default_factory=dict)
    errors: Mapping[str, float] = field(default_factory=dict, metadata=NOT_IN_JSON)


@dataclass(frozen=True)
class OrderEffects:
    """`correct` counts agreement with gold when the names are in order and when reversed, of `pairs` each."""

    first_shown: float | None
    consistency: float | None
    pairs: int
    correct: tuple[int, int] | None
    correct_both: int | None


@dataclass(frozen=True)
class ScaleUse:
    """`levels` is the effective number of points used, and `distance` the earth mover's, on the raw ratings."""

    levels: float
    human_levels: float
    distance: float


@dataclass(frozen=True)
class BestPickRate:
    """How often the right reply has the strictly highest mean of the first `samples` ratings."""

    samples: int
    n: int
    accuracy: float


@dataclass(frozen=True, kw_only=True)
class JudgeCheck(Agreement):
    """`cost` is for each unit judged. `people` is their agreement with each other, on the same units."""

    rater: str
    criterion: str | None
    verdict: Literal["use", "warn", "refuse"] = "refuse"
    reason: str = ""
    rubric: str | None = None
    rows: int = 0
    missing: int = 0
    off_scale: int = 0
    cost: float | None = None
    constant: bool = False
    gold: bool = False
    people: Agreement | None = None
    margins: Margins | None = None
    scale: ScaleUse | None = None
    orders: OrderEffects | None = None
    picks: Sequence[BestPickRate] = ()


def check_against_people(part: JudgeRows, kind: JudgementKind, alpha: float) -> JudgeCheck:
    judged, human = part.judged.drop_nulls("value"), part.human.drop_nulls("value")
    units = judged.group_by(*UNIT, "unit_of", maintain_order=True).agg(pl.col("value").mean())
    units, human = units.join(human, UNIT, how="semi"), human.join(units, UNIT, how="semi")
    if units.is_empty():
        return JudgeCheck(**_counts(part))
    # One person's repeats are one rating; each vote stands, since a mean of votes is not a vote.
    if kind == "ratings":
        human = human.group_by(*UNIT, "unit_of", "rater", maintain_order=True).agg(pl.col("value").mean())
    theirs = human.select(*UNIT, theirs="value", weight=1 / pl.len().over(UNIT))
    paired = (units if kind == "ratings" else judged.select(*UNIT, "unit_of", "flipped", "value")).join(theirs, UNIT)
    if kind == "votes":
        paired = paired.with_columns(_as_shown("value"), _as_shown("theirs"))
    found = _agreement(paired, alpha)
    margins = rated_margins if kind == "ratings" else voted_margins
    gold = bool((human["rater"] == GOLD).all())
    return JudgeCheck(
        **_counts(part),
        **vars(found),
        constant=paired["value"].n_unique() == 1,
        gold=gold,
        people=_agreement_among_people(human, kind, alpha),
        margins=margins(human, units, np.nan if found.pearson is None else found.pearson, alpha),
        scale=_scale_use(units["value"].to_numpy(), human["value"].to_numpy()) if kind == "ratings" else None,
        orders=_order_effects(part.judged, part.human if gold else None) if kind == "votes" else None,
    )


def check_against_best(part: JudgeRows, best: str, alpha: float) -> JudgeCheck:
    """Where one model's reply is known to be right on every item: how often does the judge rate it highest?"""
    if best not in part.judged["model"]:
        raise InputError(f"--best: there is no model named {best!r}. {suggest(best, part.judged['model'].unique())}")
    draw = pl.coalesce(pl.col("sample").cast(pl.Int64, strict=False), pl.int_range(pl.len()).over(UNIT))
    rows = part.judged.with_columns(draw=draw).with_columns(pl.col("draw").rank("dense"))
    counts = range(1, min(int(rows["draw"].to_numpy().max()), MAX_SAMPLES) + 1)
    means = rows.group_by(*UNIT, "unit_of").agg(
        pl.when(pl.col("draw") <= count).then("value").mean().alias(str(count)) for count in counts
    )
    right = pl.col("model") == best
    items = means.group_by("task", "item", "unit_of").agg(
        pl.len().alias("replies"),
        *(
            pl.when(mean.null_count() == 0).then(pl.when(right).then(mean).max() > pl.when(~right).then(mean).max())
            for mean in map(pl.col, map(str, counts))
        ),
    )
    items = items.sort("task", "item")
    picks = [
        BestPickRate(count, len(won), float(won.to_numpy().mean()))
        for count in counts
        if len(won := items[str(count)].drop_nulls())
    ]
    if not picks:
        return JudgeCheck(**_counts(part), gold=True)
    items = items.drop_nulls(str(picks[-1].samples))
    clusters = dense_codes(items, "unit_of")
    design = Design(clusters if clusters.max() + 1 < len(items) else None)
    hits = items[str(picks[-1].samples)].cast(pl.Float64).to_numpy()
    found = mean_interval(hits, design=design, bounds=(0, 1), alpha=alpha)
    chance = float(np.mean(1 / items["replies"].to_numpy()))
    kappa = Interval(
        *(np.array([found.mean - chance, found.low - chance, found.high - chance, found.se]) / (1 - chance))
    )
    return JudgeCheck(
        **_counts(part),
        **vars(_to_agreement(len(items), {"accuracy": found, "kappa": kappa})),
        constant=part.judged["value"].drop_nulls().n_unique() == 1,
        gold=True,
        picks=picks,
    )


def _counts(part: JudgeRows) -> dict[str, Any]:
    rows = part.judged
    off_scale = int(rows["off_scale"].sum()) if "off_scale" in rows.columns else 0
    priced = "cost" in rows.columns and not rows["cost"].has_nulls()
    return {
        "rater": part.rater,
        "criterion": part.criterion,
        "rubric": rows["rubric"][0],
        "rows": len(rows),
        "missing": rows["value"].null_count() - off_scale,
        "off_scale": off_scale,
        "cost": float(rows["cost"].sum()) / rows.n_unique(UNIT) if priced else None,
    }


def _agreement(paired: pl.DataFrame, alpha: float) -> Agreement:
    x, y, weights = (paired[name].to_numpy() for name in ("value", "theirs", "weight"))
    return _to_agreement(paired.n_unique(UNIT), agreement(x, y, dense_codes(paired, "unit_of"), weights, alpha=alpha))


def _to_agreement(n: int, found: Mapping[str, Interval]) -> Agreement:
    values: Any = {name: finite(one.mean) for name, one in found.items()}
    intervals = {name: (finite(one.low), finite(one.high)) for name, one in found.items()}
    return Agreement(n=n, **values, intervals=intervals, errors={name: one.se for name, one in found.items()})


def _as_shown(name: str) -> pl.Expr:
    """A vote as 2 for the reply shown first, 1 for a tie and 0 for the second."""
    return (2 * pl.when("flipped").then(1 - pl.col(name)).otherwise(name)).alias(name)


def _agreement_among_people(human: pl.DataFrame, kind: JudgementKind, alpha: float) -> Agreement | None:
    rows = human.sort("rater").with_columns(place=pl.int_range(pl.len()).over(UNIT))
    rows = rows.filter(pl.col("place") < MAX_RATINGS_PAIRED).with_columns(weight=1 / (pl.len().over(UNIT) - 1))
    others = rows.select(*UNIT, theirs="value", later="place", who="rater")
    paired = rows.join(others, UNIT).filter(pl.col("place") < pl.col("later"), pl.col("rater") != pl.col("who"))
    if kind == "votes":
        paired = paired.with_columns(_as_shown("value"), _as_shown("theirs"))
    return _agreement(paired, alpha) if len(paired) else None


def _scale_use(judged: Floats, human: Floats) -> ScaleUse:
    def levels(values: Floats) -> float:
        shares = np.unique(values, return_counts=True)[1] / len(values)
        return float(np.exp(-shares @ np.log(shares)))

    points = np.unique(np.concatenate([judged, human]))
    below = [np.searchsorted(np.sort(values), points[:-1], "right") / len(values) for values in (judged, human)]
    return ScaleUse(levels(judged), levels(human), float(np.abs(below[0] - below[1]) @ np.diff(points)))


def _order_effects(judged: pl.DataFrame, gold: pl.DataFrame | None) -> OrderEffects:
    decisive = judged.filter(pl.col("value") != 0.5).select(_as_shown("value") / 2)["value"]
    there, back = (pl.col("value").filter(pl.col("flipped") == flipped).mean() for flipped in (False, True))
    units = judged.group_by(UNIT).agg(there=there, back=back)
    same = (units["there"] == units["back"]).drop_nulls()
    first_shown, consistency = (float(one.to_numpy().mean()) if len(one) else None for one in (decisive, same))
    if gold is None:
        return OrderEffects(first_shown, consistency, len(units), None, None)
    units = units.join(gold.unique(UNIT).select(*UNIT, "value"), UNIT)
    right = units["there"] == units["value"], units["back"] == units["value"]
    correct = int(right[0].sum()), int(right[1].sum())
    return OrderEffects(first_shown, consistency, len(units), correct, int((right[0] & right[1]).sum()))
