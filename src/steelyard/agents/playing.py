"""Open an environment for an episode, and judge it at the end."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from steelyard.agents.environment import Environment
from steelyard.records.episodes import Episode
from steelyard.records.errors import ScoringError, SteelyardError
from steelyard.records.items import Item
from steelyard.records.results import jsonable

E = TypeVar("E", bound=Environment)


@contextmanager
def opened(make: Callable[[Item], E], item: Item) -> Iterator[E]:
    with _own_faults():
        environment = make(item)
    try:
        yield environment
    finally:
        environment.close()


async def finish(episode: Episode, environment: Environment) -> None:
    """Leave the final state and its measures in the episode, where scorers read them."""
    with _own_faults():
        measures = await environment.judge(episode)
        episode.state["measures"] = {name: float(value) for name, value in measures.items()}
        episode.state["goals"] = {name: bool(holds) for name, holds in environment.goals().items()}
        episode.state["final"] = jsonable(environment.snapshot())


@contextmanager
def _own_faults() -> Iterator[None]:
    try:
        yield
    except SteelyardError:
        raise
    except Exception as error:
        raise ScoringError(f"the environment failed: {type(error).__name__}: {error}"[:400]) from error
