"""The interfaces that users' own code and the built-in parts share."""

from collections.abc import Awaitable, Callable, Mapping
from typing import TypeAlias

from steelyard.records.episodes import Episode, Score
from steelyard.records.messages import Reply, Request

Scored: TypeAlias = Score | float | bool | Mapping[str, Score | float | bool]

# Each takes one object that can gain fields. Keyword-only parameters of scorers and solvers are their options.
Model: TypeAlias = Callable[[Request], str | Reply | Awaitable[str | Reply]]
Scorer: TypeAlias = Callable[[Episode], Scored | Awaitable[Scored]]
Solver: TypeAlias = Callable[[Episode], Awaitable[object]]
