"""Other rankings of the same scores. None is the default: each answers a question of its own."""

from collections.abc import Callable
from typing import Any

from steelyard.analysis.sources import Source
from steelyard.records.options import bind_method
from steelyard.records.results import Result
from steelyard.studies.reranking.cost import by_item_cost
from steelyard.studies.reranking.deadline import under_deadline
from steelyard.studies.reranking.difficulty import by_difficulty
from steelyard.studies.reranking.frontier import cost_frontier

METHODS: dict[str, Callable[..., Result]] = {
    "difficulty": by_difficulty,
    "cost": by_item_cost,
    "deadline": under_deadline,
    "frontier": cost_frontier,
}


def rerank(method: str, source: Source = None, **options: Any) -> Result:
    """Rank by item `difficulty`, by the `cost` of errors, under a `deadline`, or on the cost-quality `frontier`.

    Options are the method's own, named like its command's flags, and those of `SourceOptions`.
    """
    return bind_method(METHODS, method, options)(source)
