from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

import steelyard
from steelyard.cli.output import emit
from steelyard.cli.parameters import OUTPUT, SOURCE, Alpha, OutputFlags, SourceFlags, Sources, keywords

app = App(name="forecast", help="Project scores over compute, people or a shift.")


@app.command(name="compute", sort_key=0)
def over_compute(
    table: Path,
    /,
    *,
    compute: str = "compute",
    benchmark: str = "score",
    at: Annotated[list[float] | None, Parameter(consume_multiple=True)] = None,
    quantile: float = 0.98,
    family: str | None = None,
    period: str | None = None,
    since: str | None = None,
    bounds: tuple[float, float] = (0.0, 1.0),
    seed: int = 0,
    alpha: Alpha = 0.05,
    output: OutputFlags = OUTPUT,
) -> int:
    """The score that the best models reach for a given training compute.

    Parameters
    ----------
    table
        A file with one row for each model.
    compute
        The column of training compute, in any unit.
    benchmark
        The column of scores.
    at
        Amounts of compute to forecast for, in that column's unit.
    quantile
        The share of models that the frontier lies above.
    family
        A column of base models or families, whose members are not independent.
    period
        A column of years or ISO dates, to check whether the frontier has moved.
    since
        The first value of the later period.
    bounds
        The lowest and highest possible score.
    seed
        The seed for resampling.
    """
    columns: dict[str, Any] = {"compute": compute, "benchmark": benchmark, "family": family, "period": period}
    own: dict[str, Any] = {
        "at": at,
        "quantile": quantile,
        "since": since,
        "bounds": bounds,
        "seed": seed,
        "alpha": alpha,
    }
    return emit(lambda: steelyard.forecast("compute", table, **columns, **own), output)


@app.command(sort_key=1)
def human(
    *sources: Sources,
    rate: str = "human_rate",
    population: str = "people",
    people: int | None = None,
    demand: str | None = None,
    ability: str | None = None,
    base: float = 10.0,
    estimated: bool = False,
    alpha: Alpha = 0.05,
    options: SourceFlags = SOURCE,
    output: OutputFlags = OUTPUT,
) -> int:
    """Place models on a scale set by how many people solve each item.

    Parameters
    ----------
    rate
        The column with the share of people who solve each item.
    population
        Who those people are, for the report.
    people
        How many people tried each item.
    demand
        A column of rubric levels, from which to fit the scale's base.
    ability
        A column with each item's main ability, each of which gets its own scale.
    base
        How many times fewer people solve an item one level up, if it is not fitted.
    estimated
        Mark the rates as a model's estimates, not measurements.
    """
    columns: dict[str, Any] = {"rate": rate, "demand": demand, "ability": ability}
    own: dict[str, Any] = {
        "population": population,
        "people": people,
        "base": base,
        "estimated": estimated,
        "alpha": alpha,
    }
    return emit(lambda: steelyard.forecast("human", sources, **columns, **own, **keywords(options)), output)


@app.command(sort_key=2)
def shift(
    *sources: Sources,
    by: str | None = None,
    target: str | None = None,
    strength: float = 0.2,
    reference: str | None = None,
    alpha: Alpha = 0.05,
    options: SourceFlags = SOURCE,
    output: OutputFlags = OUTPUT,
) -> int:
    """Scores on another mix of items, and their worst case if something unrecorded shifts too.

    Parameters
    ----------
    by
        The column whose mix changes.
    target
        The new mix, such as easy=0.3,hard=0.7, or a file with that column: a sample of the new items, or one row
        for each value with its share.
    strength
        The assumed strength of a hidden variable, from 0 to 1.
    reference
        A known column, whose strength is reported to judge that assumption by.
    """
    own: dict[str, Any] = {"by": by, "target": target, "strength": strength, "reference": reference, "alpha": alpha}
    return emit(lambda: steelyard.forecast("shift", sources, **own, **keywords(options)), output)
