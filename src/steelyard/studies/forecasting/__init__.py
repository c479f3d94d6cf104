"""Project scores beyond the table: over compute, onto a scale of people, or under a shift of the items."""

from collections.abc import Callable
from typing import Any

from steelyard.analysis.sources import Source
from steelyard.records.options import bind_method
from steelyard.records.results import Result
from steelyard.studies.forecasting.compute import over_compute
from steelyard.studies.forecasting.human import on_human_scale
from steelyard.studies.forecasting.shift import under_shift

METHODS: dict[str, Callable[..., Result]] = {"compute": over_compute, "human": on_human_scale, "shift": under_shift}


def forecast(method: str, source: Source = None, **options: Any) -> Result:
    """The frontier over `compute`, levels on a `human` scale, or the worst case under a `shift`.

    Options are the method's own, named like its command's flags. `human` and `shift` also take `SourceOptions`.
    """
    return bind_method(METHODS, method, options)(source)
