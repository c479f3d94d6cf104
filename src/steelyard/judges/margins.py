"""Margins are the gaps between models. Do people's ratings show any, and does a judge reproduce them?"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from steelyard.judges.stats.facets import SystemLevels, categories, fidelity, fit_rasch, place_systems
from steelyard.judges.verdict_table import UNIT, dense_codes
from steelyard.records.errors import InputError
from steelyard.records.results import finite
from steelyard.stats.means import Codes, Floats
from steelyard.stats.multiplicity import holm

MAX_SYSTEMS, MAX_RATERS = 500, 300
# A rater with fewer ratings has no severity of their own to estimate.
MIN_RATINGS = 5
# On margins from -1 to 1, this is five points of the chance of winning.
SMALLEST_MATERIAL_GAP = 0.1


@dataclass(frozen=True)
class SystemSummary:
    """Means are on each side's own scale, and levels on the shared one."""

    model: str
    human_mean: float
    judge_mean: float
    human_level: float
    judge_level: float


@dataclass(frozen=True)
class RaterFit:
    rater: str
    severity: float
    infit: float
    outfit: float


@dataclass(frozen=True, kw_only=True)
class Margins:
    """Of `pairs` of systems, people separate `separated`, after Holm's correction.

    `fidelity` is 1 for the human margins exactly and 0 for no margins. A judge that is steadier than people widens
    all margins alike; `stretch` is by how much, and `fidelity_unstretched` forgives as much of it as their noise can
    explain. `false_separation` is the share of the pairs that people do not separate and the judge does: those are
    unsupported, not wrong. `misjudged` are pairs whose margins are shown to differ.
    """

    pairs: int
    connected: bool = True
    separated: int = 0
    fidelity: float | None = None
    stretch: float | None = None
    fidelity_unstretched: float | None = None
    false_separation: float | None = None
    misjudged: Sequence[tuple[str, str]] = ()
    systems: Sequence[SystemSummary] = ()
    raters: Sequence[RaterFit] = ()


def rated_margins(human: pl.DataFrame, judged: pl.DataFrame, correlation: float, alpha: float) -> Margins:
    """Fit a Rasch scale to people's ratings, link the judge to it, and place each system by the judge's ratings.

    `judged` has one row for each unit, and both frames cover the same units.
    """
    names = _systems(human["model"])
    pairs = len(names) * (len(names) - 1) // 2
    if not pairs or human["value"].n_unique() < 2 or judged["value"].n_unique() < 2:
        return Margins(pairs=pairs)
    active = human["rater"].value_counts().filter(pl.col("count") >= MIN_RATINGS).sort("count", "rater")
    kept = pl.col("rater").is_in(active["rater"].tail(MAX_RATERS).to_list())
    human = human.with_columns(rater=pl.when(kept).then("rater").otherwise(pl.lit("(others)")))
    (y, systems, items, clusters), raters = _encode(human), dense_codes(human, "rater")
    if not _is_connected(systems, raters):
        return Margins(pairs=pairs, connected=False)
    rasch = fit_rasch(y, systems, items, raters, clusters)
    levels = rasch.systems.levels
    # People are placed in the same way as the judge, so that a judge who copies them is exact.
    by_people = place_systems(y, systems, -rasch.difficulty[items] - rasch.severity[raters], levels, clusters)
    y, systems, items, clusters = _encode(judged)
    by_judge = place_systems(y, systems, -rasch.difficulty[items], levels, clusters)
    judge_p = fit_rasch(y, systems, items, np.zeros_like(y), clusters).systems.p_values()
    means = [side.group_by("model").agg(pl.col("value").mean()).sort("model")["value"] for side in (human, judged)]
    fits = zip(human["rater"].unique().sort(), rasch.severity, rasch.infit, rasch.outfit, strict=True)
    return Margins(
        **_compare_margins(names, by_people, by_judge, rasch.systems.p_values(), judge_p, correlation, _margin, alpha),
        systems=[SystemSummary(*row) for row in zip(names, *means, by_people.levels, by_judge.levels, strict=True)],
        raters=[RaterFit(*row) for row in fits],
    )


def voted_margins(human: pl.DataFrame, judged: pl.DataFrame, correlation: float, alpha: float) -> Margins:
    """The same comparison for votes, with each model's win rate on the shared pairs as its level."""
    people = human.group_by(*UNIT, "unit_of").agg(pl.col("value").mean())
    names = _systems(pl.concat([people["model"], people["other"]]))
    by_people, by_judge = _win_rates(people), _win_rates(judged)
    tests = by_people.p_values(), by_judge.p_values()
    levels = by_people.levels, by_judge.levels
    return Margins(
        **_compare_margins(names, by_people, by_judge, *tests, correlation, lambda gaps: gaps, alpha),
        systems=[SystemSummary(*row) for row in zip(names, *levels, *levels, strict=True)],
    )


def _compare_margins(
    names: Sequence[str],
    people: SystemLevels,
    judge: SystemLevels,
    human_p: Floats,
    judge_p: Floats,
    correlation: float,
    margin: Callable[[Floats], Floats],
    alpha: float,
) -> dict[str, Any]:
    gaps = people.gaps()
    stretch = float(judge.gaps() @ gaps / (gaps @ gaps)) if gaps @ gaps > 1e-12 else np.nan
    # A judge with no noise at all would stretch the margins by 1 / its correlation with one person.
    forgiven = min(stretch, 1 / max(correlation, 0.1)) if stretch > 1 and np.isfinite(correlation) else 1
    contrast = SystemLevels(judge.levels / forgiven - people.levels, judge.influence / forgiven - people.influence)
    human, steady = margin(gaps), margin(judge.gaps() / forgiven)
    wrong = np.flatnonzero((holm(contrast.p_values()) <= alpha) & (np.abs(steady - human) >= SMALLEST_MATERIAL_GAP))
    a, b = np.triu_indices(len(names), 1)
    unsupported = judge_p[human_p > alpha] <= alpha
    return {
        "pairs": len(gaps),
        "separated": int(np.sum(holm(human_p) <= alpha)),
        "fidelity": finite(fidelity(margin(judge.gaps()), human)),
        "stretch": finite(stretch),
        "fidelity_unstretched": finite(fidelity(steady, human)),
        "false_separation": float(unsupported.mean()) if len(unsupported) else None,
        "misjudged": [(names[a[pair]], names[b[pair]]) for pair in wrong[np.argsort(-np.abs(steady - human)[wrong])]],
    }


def _margin(gaps: Floats) -> Floats:
    return np.tanh(gaps / 2)


def _systems(models: pl.Series) -> list[str]:
    if len(names := models.unique().sort()) > MAX_SYSTEMS:
        raise InputError(f"People rated {len(names):,} models, and at most {MAX_SYSTEMS} can be compared at once.")
    return names.to_list()


def _encode(rows: pl.DataFrame) -> tuple[Codes, Codes, Codes, Codes]:
    return (
        categories(rows["value"].to_numpy()),
        dense_codes(rows, "model"),
        dense_codes(rows, "task", "item"),
        dense_codes(rows, "unit_of"),
    )


def _is_connected(systems: Codes, raters: Codes) -> bool:
    met = sparse.csr_array((np.ones(len(systems)), (systems, raters)))
    return bool(connected_components(met @ met.T)[0] == 1)


def _win_rates(votes: pl.DataFrame) -> SystemLevels:
    lost = votes.select("unit_of", model="other", value=1 - pl.col("value"))
    sides = pl.concat([votes.select("unit_of", "model", "value"), lost])
    systems, clusters, won = dense_codes(sides, "model"), dense_codes(sides, "unit_of"), sides["value"].to_numpy()
    counts = np.bincount(systems)
    rates = np.bincount(systems, won) / counts
    return SystemLevels(
        rates, sparse.coo_array(((won - rates[systems]) / counts[systems], (clusters, systems))).toarray()
    )
