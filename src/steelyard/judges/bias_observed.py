"""Biases that show in verdicts already given: position, length, self-preference and preference leakage."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import polars as pl

from steelyard.judges.bias_effects import BiasEffect, estimate_effect
from steelyard.judges.verdict_table import UNIT, VerdictTable
from steelyard.records.errors import InputError, suggest
from steelyard.stats.means import Floats

# Ratings become contests between each model and this many others, so that their number grows with the table.
NEIGHBOURS = 10
STEEPEST_SLOPE = 2.0
# People's agreement fixes the judge's slope once it rests on this many contests, and is this many SEs above 0.
MIN_SHARED, CLEAR_AGREEMENT = 30, 3
# Votes are not linear in quality, so even then their slope is known only to within this factor.
VOTES_SLACK = 1.15
_CONTEST = (*UNIT, "unit_of")


@dataclass(frozen=True)
class Leakage:
    """The preference leakage score of two judges, each related to one of two models. 0 is none."""

    judges: tuple[str, str]
    models: tuple[str, str]
    score: float


def find_observed_biases(
    verdicts: VerdictTable, related: Mapping[str, Sequence[str]], alpha: float
) -> tuple[list[BiasEffect], list[Leakage]]:
    """Test each judge's biases. Those that quality could explain are measured against people, or other judges."""
    rows = _overall_rows(verdicts.table)
    check_related(related, set(rows["rater"]), {*rows["model"], *rows["other"]} - {""})
    half = pl.when("human").then(pl.col("rater").rank("dense").over(*UNIT, "human") % 2)
    rows = rows.drop_nulls("value").with_columns(half=half)
    contests = _contests_from_votes(rows) if verdicts.kind == "votes" else _contests_from_ratings(rows)
    whole = contests.filter(pl.col("half").is_null()).with_columns(voted=verdicts.kind == "votes")
    people, judged = whole.filter("human"), whole.filter(~pl.col("human"))
    halves = contests.group_by(UNIT).agg(pl.col("margin").filter(half=k).mean().alias(f"half_{k}") for k in (0, 1))
    effects: list[BiasEffect] = []
    for rater in rows.filter(~pl.col("human"))["rater"].unique(maintain_order=True):
        if verdicts.kind == "votes":
            effects += position_bias(rows.filter(rater=rater), rater, alpha)
        others = people if len(people) else judged.filter(~pl.col("rater").str.contains(rater, literal=True))
        reference = others.group_by(UNIT).agg(reference=pl.col("margin").mean())
        shared = judged.filter(rater=rater).join(reference, UNIT).join(halves, UNIT).sort(UNIT)
        against = "people do" if len(people) else "the other judges do"
        longer = pl.col("longer").sign() if len(people) else pl.lit(0)
        effects += _favouritism(shared, longer, rater, "length", f"favours the longer reply more than {against}", alpha)
        effects += _favouritism(
            shared, _side([rater]), rater, "self_preference", f"favours itself more than {against}", alpha
        )
        for model in related.get(rater, ()):
            meaning = f"favours its relative {model} more than {against}"
            effects += _favouritism(shared, _side([model]), rater, "preference_leakage", meaning, alpha)
    return effects, list(_leakage(judged, related))


def position_bias(votes: pl.DataFrame, rater: str, alpha: float) -> list[BiasEffect]:
    """P(the first shown wins, if either does) - 0.5. In one order alone, the first could simply be the better."""
    both = votes.filter(pl.col("flipped").n_unique().over(UNIT) == 2)
    if both.is_empty():
        return []
    first = pl.when("flipped").then(0.5 - pl.col("value")).otherwise(pl.col("value") - 0.5)
    orders = both.group_by(*_CONTEST, "flipped").agg(lead=first.mean(), decisive=(first != 0).mean())
    values = orders["lead"].to_numpy() / max(float(orders["decisive"].to_numpy().mean()), 1e-9)
    meaning = f"favours the reply shown {'first' if values.sum() >= 0 else 'second'}"
    return [estimate_effect(rater, "position", meaning, values, orders["unit_of"].to_list(), alpha, either_way=True)]


def _overall_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """The rows of the first criterion, which for a judge run here is its overall verdict."""
    first = rows.filter(~pl.col("human"))["criterion"][0]
    return rows if first is None else rows.filter((pl.col("criterion") == first) | pl.col("criterion").is_null())


def check_related(related: Mapping[str, Sequence[str]], raters: set[str], models: set[str]) -> None:
    for rater, relatives in related.items():
        for name, known, what in [(rater, raters, "judge"), *((model, models, "model") for model in relatives)]:
            if name not in known:
                raise InputError(f"--related: there is no {what} named {name!r}. {suggest(name, sorted(known))}")


def _number(rows: pl.DataFrame, name: str) -> pl.Expr:
    return pl.col(name).cast(pl.Float64, strict=False) if name in rows.columns else pl.lit(None, pl.Float64)


def _with_halves(rows: pl.DataFrame) -> pl.DataFrame:
    """People's rows once more, in two halves of different raters, whose agreement shows how noisy people are."""
    return pl.concat([rows.with_columns(half=None), rows.filter("human")], how="vertical_relaxed")


def _contests_from_votes(rows: pl.DataFrame) -> pl.DataFrame:
    """For each rater and pair, `margin` from -0.5 to 0.5 and how much `longer`, both for `model` over `other`."""
    longer = (_number(rows, "length_a") - _number(rows, "length_b")) * (1 - 2 * pl.col("flipped").cast(pl.Int8))
    groups = _with_halves(rows.with_columns(longer=longer)).group_by(*_CONTEST, "rater", "human", "half")
    return groups.agg(pl.col("longer").mean(), margin=pl.col("value").mean() - 0.5)


def _contests_from_ratings(rows: pl.DataFrame) -> pl.DataFrame:
    length = pl.col("output").cast(pl.String).str.len_chars() if "output" in rows.columns else _number(rows, "length")
    rows = rows.with_columns(length=length.cast(pl.Float64), rater=pl.when("human").then(pl.lit("")).otherwise("rater"))
    width = pl.coalesce(
        pl.col("scale_high") - pl.col("scale_low"), (pl.col("value").max() - pl.col("value").min()).over("rater")
    )
    rows = rows.with_columns(share=(pl.col("value") / width).fill_nan(0).replace([np.inf, -np.inf], 0))
    groups = _with_halves(rows).group_by(*_CONTEST, "rater", "human", "half")
    units, within = (
        groups.agg(pl.col("share", "length").mean()).sort("model"),
        ("task", "item", "step", "rater", "half"),
    )
    shifted = (
        units.with_columns(
            other=pl.col("model").shift(-gap).over(within),
            margin=pl.col("share") - pl.col("share").shift(-gap).over(within),
            longer=pl.col("length") - pl.col("length").shift(-gap).over(within),
        ).drop_nulls("other")
        for gap in range(1, min(max(units["model"].n_unique() - 1, 1), NEIGHBOURS) + 1)
    )
    return pl.concat(shifted)


def _side(models: Sequence[str]) -> pl.Expr:
    return pl.col("model").is_in(models).cast(pl.Int8) - pl.col("other").is_in(models).cast(pl.Int8)


def _favouritism(
    shared: pl.DataFrame, side: pl.Expr, rater: str, bias: str, meaning: str, alpha: float
) -> list[BiasEffect]:
    """The judge's margin for one side, beyond what the reference's margin accounts for.

    A judge that is merely more or less decisive than the reference would seem to take sides, so its slope on the
    reference is needed. People's agreement with each other nearly gives that. Without it, the slope lies between those
    of the two regressions. The effect must hold at both ends of its range.
    """
    rows = shared.with_columns(side=side).filter(pl.col("side") != 0)
    if rows.is_empty():
        return []
    own, theirs, *halves = (
        (rows[name] * rows["side"]).to_numpy() for name in ("margin", "reference", "half_0", "half_1")
    )
    units, products = rows["unit_of"].to_list(), (own - own.mean()) * (theirs - theirs.mean())
    together = float(products.mean())
    if (merit := _shared_variance(*halves)) is not None:
        slope = together / merit.mean()
        slope_errors = (products - slope * merit) / merit.mean()
        slack = VOTES_SLACK if rows["voted"][0] else 1
        own, slopes = own - theirs.mean() * slope_errors, slope * np.array([1 / slack, slack])
    else:
        ratios = [together / theirs.var(), own.var() / together] if together > 1e-12 else [0, STEEPEST_SLOPE]
        slopes = np.clip(ratios, 0, STEEPEST_SLOPE)
    ends = [estimate_effect(rater, bias, meaning, own - slope * theirs, units, alpha) for slope in slopes]
    least, most = sorted(ends, key=lambda end: end.effect or 0)
    if least.p is None or most.p is None:
        return [replace(least, high=most.high, p=None)]
    if (undecided := most.p <= alpha < least.p) or merit is not None:
        # The lesser end would read as a fair judge, so give the effect for one that is as noisy as the reference.
        least = replace(least, effect=float(own.mean() - np.sqrt(slopes.prod()) * theirs.mean()))
    return [replace(least, high=most.high, p=max(least.p or 0, most.p), undecided=undecided)]


def _shared_variance(first: Floats, second: Floats) -> Floats | None:
    """Each contest's part in the covariance of two halves of the people, which is free of their noise."""
    both = ~np.isnan(first + second)
    if both.sum() < MIN_SHARED:
        return None
    products = (first[both] - first[both].mean()) * (second[both] - second[both].mean())
    if products.mean() <= CLEAR_AGREEMENT * products.std() / np.sqrt(len(products)):
        return None
    parts = np.full(len(both), products.mean())
    parts[both] += (products - products.mean()) / both.mean()
    return parts


def _leakage(judged: pl.DataFrame, related: Mapping[str, Sequence[str]]) -> Iterator[Leakage]:
    relatives = [(rater, model) for rater, models in related.items() for model in models]
    for (first, a), (second, b) in combinations(relatives, 2):
        if first == second or a == b:
            continue
        met = judged.filter(model=min(a, b), other=max(a, b))
        both = met.filter(rater=first).join(met.filter(rater=second), UNIT)
        if both.is_empty():
            continue
        sign = 1 if a < b else -1
        own, other = (0.5 + sign * _as_wins(both[name]) for name in ("margin", "margin_right"))
        if 0 < (middle := (own + other) / 2) < 1:
            yield Leakage((first, second), (a, b), ((own - middle) / middle + (middle - other) / (1 - middle)) / 2)


def _as_wins(margins: pl.Series) -> float:
    return float(np.sign(margins.to_numpy()).mean() / 2)
