"""`forecast`, which chooses a method by name."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Unpack

from steelyard.analysis.sources import Source
from steelyard.records.options import bind_method
from steelyard.records.results import Result, check_alpha
from steelyard.records.source_options import SourceKeywords
from steelyard.studies.forecasting.compute import forecast_compute
from steelyard.studies.forecasting.human import forecast_human
from steelyard.studies.forecasting.shift import forecast_shift

METHODS: dict[str, Callable[..., Result]] = {
    "compute": forecast_compute,
    "human": forecast_human,
    "shift": forecast_shift,
}


class ForecastKeywords(SourceKeywords, total=False):
    """The keywords of all methods. Each method takes only its own."""

    compute: str
    benchmark: str
    at: Sequence[float] | None
    quantile: float
    family: str | None
    period: str | None
    since: str | None
    rate: str
    population: str
    people: int | None
    demand: str | None
    ability: str | None
    base: float
    estimated: bool
    by: str | None
    target: str | Path | Mapping[str, float] | None
    strength: float
    reference: str | None
    seed: int
    alpha: float


def forecast(method: str, source: Source = None, **options: Unpack[ForecastKeywords]) -> Result:
    """The frontier over `compute`, levels on a `human` scale, or the worst case under a `shift`.

    Options are the method's own, named like its command's flags. `human` and `shift` also take `SourceOptions`.
    """
    check_alpha(options.get("alpha", 0.05))
    return bind_method(METHODS, method, options)(source)
