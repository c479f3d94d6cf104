"""Sets of options that hold the right one at a guaranteed rate: split conformal prediction."""

from typing import Any

import numpy as np
import polars as pl
from pydantic import Field

from steelyard.calibration.confidence.rows import Rows
from steelyard.calibration.policies.base import Fitted, Job, Policy, ceilings_by_group, shortfall, thresholds_of
from steelyard.calibration.policies.options_table import option_chances, option_columns, option_name
from steelyard.calibration.stats.thresholds import conformal_ceiling, fewest_for_coverage, shifted_ceiling
from steelyard.records.display import number, percent
from steelyard.records.errors import InputError, listing, suggest
from steelyard.stats.means import Codes, Floats

_MOST_GROUPS_CHECKED = 30


class Sets(Policy):
    """Keeps the options whose probability reaches their group's threshold. With no threshold it keeps them all."""

    takes = ("error", "model", "columns", "group", "shares")

    columns: list[str] = Field(min_length=2)
    group: str | None = None
    thresholds: dict[str, float | None]

    @classmethod
    def fit(cls, job: Job) -> Fitted:
        (rows, model), options = job.table(choices=True), job.options
        columns, error, mix = option_columns(rows, options.names), options.error, options.mix
        chances = option_chances(rows, columns)
        rows = rows.with_numbers(dict(zip(columns, chances.T, strict=True)))
        rows = _with_targets(rows)
        rows = job.independent(rows.complete({"the right option's probability": _of_target(rows, columns)}))
        fitting, held = job.split(rows)
        doubts, known = -_of_target(fitting, columns), rows.groups(options.group)
        groups = fitting.groups(options.group)
        if mix:
            ceilings = {"all": _for_mix(doubts, fitting, known, job)}
        else:
            ceilings = ceilings_by_group(doubts, groups, known, lambda values: conformal_ceiling(values, error))
        where = " when the groups have the shares given" if mix else " in each group" if options.group else ""
        guarantee, needed = f"On average over fits, at most {percent(error)} of sets miss the answer{where}.", None
        if None in ceilings.values():
            fewest = fewest_for_coverage(error)
            thin = {name: None for name in mix if mix[name] and (groups == name).sum() < fewest}
            text, needed = shortfall(job, thin or ceilings, known, fewest)
            guarantee = f"{text} With fewer items, a set holds every option."
        policy = cls(
            model=model,
            certified=needed is None,
            guarantee=guarantee,
            columns=columns,
            group=None if mix else options.group,
            thresholds={name: None if value is None else -value for name, value in ceilings.items()},
        )
        kept = policy._kept(held)
        missed, groups = ~kept[np.arange(len(held)), _targets(held, columns)], held.groups(options.group)
        drawn = _resembling(groups, mix, job) if mix else np.arange(len(held))
        overall, sizes = missed[drawn], kept.sum(axis=1)[drawn]
        checks = [
            job.rate("error", "sets that miss the answer", overall, error),
            job.mean("size", f"options in a set, of {len(columns)}", sizes),
            job.rate("single", "sets of one option", sizes == 1),
            job.rate("empty", "empty sets", sizes == 0),
        ]
        for name in groups.unique().sort()[:_MOST_GROUPS_CHECKED] if options.group else ():
            own = missed[(groups == name).to_numpy()]
            checks.append(job.rate(f"error:{name}", f"misses in {name}", own, None if mix else error))
        weighted = ", with each group weighted by the share that you gave, on which the guarantee rests" * bool(mix)
        return Fitted(
            policy=policy,
            method=f"Split conformal prediction on the right option's probability{weighted}.",
            fitted_on=fitting,
            checked_on=held,
            checks=checks,
            outcome=f"a set holds {number(checks[1].value)} options, and {percent(checks[0].value)} of sets miss",
            needed=needed,
        )

    def decide(self, rows: Rows) -> dict[str, Any]:
        kept, names = self._kept(rows), list(map(option_name, self.columns))
        sets = [[name for name, keep in zip(names, row, strict=True) if keep] for row in kept.tolist()]
        return {"set_size": kept.sum(axis=1), "set": pl.Series(sets, dtype=pl.List(pl.String))}

    def summary(self, decided: pl.DataFrame) -> str:
        sizes = decided["set_size"].to_numpy()
        return f"A set holds {number(float(sizes.mean()))} options on average, and {np.sum(sizes == 0):,} are empty."

    def _kept(self, rows: Rows) -> Any:
        chances = option_chances(rows, self.columns)
        kept = chances >= thresholds_of(rows, self.group, self.thresholds, 0.0)[:, None]
        return kept | np.isnan(chances).all(axis=1, keepdims=True)


def _with_targets(rows: Rows) -> Rows:
    if (blanks := rows.text("target").null_count()) == len(rows):
        raise InputError(f"{rows.sheet.name}: every target is blank.")
    if blanks:
        rows.warn("missing_values", f"Left out the rows with no target: {blanks:,}.")
    return rows.where(rows.text("target").is_not_null())


def _targets(rows: Rows, columns: list[str]) -> Codes:
    places = {name: place for place, column in enumerate(columns) for name in (option_name(column), column)}
    targets = rows.text("target")
    if (unknown := ~targets.is_in(list(places))).any():
        options = listing(map(option_name, columns), 10)
        raise rows.sheet.error(unknown, f"the target {targets.filter(unknown)[0]!r} is none of the options: {options}.")
    return targets.replace_strict(places, return_dtype=pl.Int64).to_numpy()


def _of_target(rows: Rows, columns: list[str]) -> Floats:
    chances = option_chances(rows, columns)
    found = chances[np.arange(len(rows)), _targets(rows, columns)]
    # Dropping just these rows would leave out the very items on which the model does worst.
    if (lacking := np.isnan(found) & ~np.isnan(chances).all(axis=1)).any():
        raise rows.sheet.error(pl.Series(lacking), "the right option has no probability. If it has none, write 0.")
    return found


def _for_mix(doubts: Floats, fitting: Rows, known: pl.Series, job: Job) -> float | None:
    if not job.options.group:
        raise InputError("--shares needs --group, the column that says which group a row is in.")
    mix, names = job.options.mix, known.unique().sort().to_list()
    for name in set(mix) - set(names):
        raise InputError(f"--shares: there is no group named {name!r}. {suggest(name, names)}")
    codes = fitting.groups(job.options.group).cast(pl.Enum(names)).to_physical().to_numpy()
    return shifted_ceiling(doubts, codes, np.array([mix.get(name, 0.0) for name in names]), job.options.error)


def _resembling(groups: pl.Series, mix: dict[str, float], job: Job) -> Codes:
    """As many of the rows as can be drawn, without repeats, in the given shares."""
    members = {name: np.flatnonzero((groups == name).to_numpy()) for name, share in mix.items() if share}
    total = min(len(rows) / mix[name] for name, rows in members.items())
    return np.concatenate([job.rng.permutation(rows)[: round(total * mix[name])] for name, rows in members.items()])
