from typing import Annotated

from cyclopts import Group, Parameter

from steelyard.cli.forwarding import forwards_to
from steelyard.cli.parameters import Alpha, SourceFlags, Sources, Weight
from steelyard.planning.basis import Assumptions

AssumptionFlags = Annotated[Assumptions, Parameter(name="*", group=Group("Without a pilot", sort_key=0))]


@forwards_to("plan", AssumptionFlags, SourceFlags)
def plan(
    *sources: Sources,
    detect: float | None = None,
    items: int | None = None,
    budget: float | None = None,
    pair: tuple[str, str] | None = None,
    samples: int | None = None,
    call_cost: float | None = None,
    comparisons: int = 1,
    power: float = 0.8,
    weight: Weight = "items",
    alpha: Alpha = 0.05,
) -> None:
    """How many items it takes to detect a difference.

    Args:
        detect: The smallest gap that matters, on the scores' scale: 0.02 is two points of accuracy.
        items: Give the smallest gap that this many items can detect.
        budget: Give the smallest gap that this many US dollars can detect.
        pair: The pilot's two models to plan for. The default is its two leaders.
        samples: Replies to draw for each item. The default is the pilot's.
        call_cost: US dollars for one call. The default is the pilot's mean cost.
        comparisons: How many comparisons will share the error rate.
        power: The chance of finding the gap if it is real.
    """
