"""The options of every command that reads results, declared once for the command line and the library."""

import math
from dataclasses import dataclass
from pathlib import Path

from steelyard.records.errors import InputError

DEFAULT_STORE = Path(".steelyard")


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    """Which rows of a source to analyse, and what they mean.

    Parameters
    ----------
    store
        The store's folder, read when no source is given.
    metric
        The metric to analyse, where there are several. The default is the first.
    task
        Keep only this task.
    cluster
        A column of sampled units, such as passages, whose items are not independent. `none` ignores the task's own.
    bounds
        The lowest and highest possible score. Scores that all lie in [0, 1] are taken to have that scale.
    lower_is_better
        Treat a lower score as the better one.
    """

    store: Path = DEFAULT_STORE
    metric: str | None = None
    task: str | None = None
    cluster: str | None = None
    bounds: tuple[float, float] | None = None
    lower_is_better: bool = False

    def __post_init__(self) -> None:
        if self.bounds and not -math.inf < self.bounds[0] < self.bounds[1] < math.inf:
            raise InputError(f"--bounds takes a finite LOW below a finite HIGH, not {self.bounds}.")
