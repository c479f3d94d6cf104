"""Estimate a score or a rare rate with fewer calls."""

from collections.abc import Callable
from typing import Any, Literal, Unpack

from steelyard.analysis.sources import Source
from steelyard.racing.course import Failed
from steelyard.racing.estimating.rare import rare
from steelyard.racing.estimating.signals import one_step, ppi
from steelyard.racing.history import History
from steelyard.racing.live import open_course
from steelyard.racing.measuring import Measurement, measure
from steelyard.records.errors import InputError as InputError
from steelyard.records.errors import suggest as suggest
from steelyard.records.options import SourceAndRunKeywords, SourceAndRunOptions, bind_method, build
from steelyard.records.results import Result, check_alpha
from steelyard.tasks.loading import TaskSpec


def estimate(method: Literal["width", "ppi", "one-step", "rare"], /, *arguments: Any, **options: Any) -> Result:
    """Estimate each model's mean score by one of these methods.

    - `estimate("width", task, models, width=0.05)` calls models until their intervals are that narrow. It takes
      `replay`, `history`, `max_calls` and `failed` as `race` does.
    - `estimate("ppi", source, signal="judge")` sharpens a few scores with a cheap signal on many more items.
    - `estimate("one-step", source, signal="verdict")` sharpens scores with further draws of a signal on the same items.
    - `estimate("rare", source, log_weight="log_w")` gives a rare rate from importance-weighted samples.
    """
    check_alpha(options.get("alpha", 0.05))
    return bind_method(_METHODS, method, options, len(arguments))(*arguments)


def to_width(
    task_file: TaskSpec | None = None,
    models: Any = None,
    *,
    width: float,
    replay: Source = None,
    history: Source = None,
    max_calls: int | None = None,
    failed: Failed = "unknown",
    alpha: float = 0.05,
    **options: Unpack[SourceAndRunKeywords],
) -> Measurement:
    course = open_course(task_file, models, replay, failed, build(SourceAndRunOptions, options))
    earlier = None if history is None else History.of(history, course)
    return measure(course, width, earlier, placing=False, max_calls=max_calls, alpha=alpha)


_METHODS: dict[str, Callable[..., Result]] = {"width": to_width, "ppi": ppi, "one-step": one_step, "rare": rare}
