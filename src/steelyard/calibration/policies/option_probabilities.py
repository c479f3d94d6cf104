"""Each option's probability for each item: from a table's columns, or from a run of the likelihood solver."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy import special

from steelyard.calibration.answers import ROUNDING
from steelyard.calibration.rows import Rows
from steelyard.records.errors import InputError, listing
from steelyard.records.items import LETTERS
from steelyard.stats.means import Floats
from steelyard.store.database import Store
from steelyard.store.episodes import read_episodes
from steelyard.store.runs import find_run

_PREFIX = re.compile(r"^(?:p|prob|probability)[_ ]", re.I)


def option_name(column: str) -> str:
    """The option whose probability a column holds: A for `p_A`."""
    return _PREFIX.sub("", column)


def load_stored_options(rows: Rows, store: Store) -> Rows:
    """One model's rows from a store, with `target` and a column `p_A`, `p_B` and so on for each option."""
    found = []
    for run, model in rows.table.select("run", "model").unique().rows():
        record = find_run(store, run)
        solver = record.definition.get("task", {}).get("solver")
        per_character = isinstance(solver, dict) and solver.get("normalize") and solver.get("of") == "text"
        for _, episode in read_episodes(store, record.id, model):
            if scores := episode.reply.loglikelihoods:
                item = episode.item
                lengths = [max(len(choice), 1) for choice in item.choices] if per_character else 1
                chances = dict(zip(LETTERS, special.softmax(np.divide(scores, lengths)).tolist(), strict=False))
                # Of several right options, a set holds one exactly when it holds the likeliest.
                target = max(item.targets, key=lambda letter: chances.get(letter, 0), default=None)
                row = {"model": model, "task": item.task, "item": item.id, "cluster": item.cluster, "target": target}
                tags = {name: str(value) for name, value in item.fields.items() if name in rows.sheet.columns}
                found.append(tags | row | {f"p_{letter}": chance for letter, chance in chances.items()})
    if not found:
        raise InputError("These runs hold no probability for each option. Give the task `solver: likelihood`.")
    return Rows.of(pl.from_dicts(found, infer_schema_length=None), rows.options, rows.notices)


def option_columns(rows: Rows, given: Sequence[str]) -> list[str]:
    columns = [rows.column(name) for name in given] or _detect_option_columns(rows)
    if len(columns) < 2:
        raise InputError(
            f"{rows.sheet.name} needs a column of probabilities for each option, such as p_A and p_B. "
            "Name other columns with --columns."
        )
    return columns


def _detect_option_columns(rows: Rows) -> list[str]:
    """Find columns named like p_A. One such as p_value is dropped if no target names it and it spoils the total."""
    columns = list(filter(_PREFIX.match, rows.sheet.columns))
    if len(columns) < 2:
        return columns
    targets = set(rows.text("target"))
    strays = [
        name
        for name in columns
        if not targets & {name, option_name(name)} and not re.fullmatch(r".|\d+", option_name(name))
    ]
    others = [name for name in columns if name not in strays]
    if not strays or len(others) < 2:
        return columns
    totals = np.nansum([rows.numbers(name) for name in columns], axis=0)
    if any(np.allclose(totals[totals > 0], whole, rtol=0.02) for whole in (1, 100)):
        return columns
    rows.warn("not_an_option", f"Not taken as options, since no target names them: {listing(strays)}. See --columns.")
    return others


def option_probabilities(rows: Rows, columns: Sequence[str]) -> Floats:
    """Items by options, with NaN for an option that an item lacks. Rows that sum to 100 are percentages."""
    values = np.column_stack([rows.numbers(name) for name in columns])
    if (outside := ((values < -ROUNDING) | (values > 100 * (1 + ROUNDING))).any(axis=1)).any():
        raise rows.sheet.error(
            pl.Series(np.asarray(outside)), "an option's probability is neither from 0 to 1 nor a percentage."
        )
    if not (large := (values > 1 + ROUNDING).any(axis=1)).any():
        return values.clip(0, 1)
    if (unclear := ~np.isnan(values).all(axis=1) & (np.abs(np.nansum(values, axis=1) - 100) > 5)).any():
        place = large if large.mean() < 0.5 else unclear
        raise rows.sheet.error(
            pl.Series(np.asarray(place)), "give every option as a chance, or all as percentages that sum to 100."
        )
    rows.warn("percentages", "The options' probabilities are read as percentages.")
    return (values / 100).round(14).clip(0, 1)
