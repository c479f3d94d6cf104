from typing import Any, Literal

from cyclopts import App

import steelyard
from steelyard.cli.output import emit
from steelyard.cli.parameters import OUTPUT, SOURCE, Alpha, OutputFlags, SourceFlags, Sources, keywords

app = App(
    name="rerank", help="Other rankings: by difficulty, item cost, deadline or price. To rank by slice, use rank --by."
)


@app.command(sort_key=0)
def difficulty(
    *sources: Sources,
    seed: int = 0,
    alpha: Alpha = 0.05,
    options: SourceFlags = SOURCE,
    output: OutputFlags = OUTPUT,
) -> int:
    """Give more credit for items that strong models fail.

    Parameters
    ----------
    seed
        The seed for resampling.
    """
    return emit(lambda: steelyard.rerank("difficulty", sources, seed=seed, alpha=alpha, **keywords(options)), output)


@app.command(sort_key=1)
def cost(
    *sources: Sources,
    item_cost: str | None = None,
    ratings: str | None = None,
    threshold: float | None = None,
    alpha: Alpha = 0.05,
    options: SourceFlags = SOURCE,
    output: OutputFlags = OUTPUT,
) -> int:
    """Weight each error by what it costs.

    Parameters
    ----------
    item_cost
        The column that says what an error on each item costs.
    ratings
        A ratings table: an item costs more, the further its mean rating is from the threshold.
    threshold
        The cost is the distance from this value, such as 0.5 for a share of votes. For ratings, the default is the
        middle of their range.
    """
    own: dict[str, Any] = {"item_cost": item_cost, "ratings": ratings, "threshold": threshold, "alpha": alpha}
    return emit(lambda: steelyard.rerank("cost", sources, **own, **keywords(options)), output)


@app.command(sort_key=2)
def deadline(
    *sources: Sources,
    utility: Literal["stream", "decay", "budget"] = "stream",
    seconds: float | None = None,
    interval: float | None = None,
    fallback: float = 0.0,
    seed: int = 0,
    alpha: Alpha = 0.05,
    options: SourceFlags = SOURCE,
    output: OutputFlags = OUTPUT,
) -> int:
    """Make late answers worth less, and show where the leader changes.

    Parameters
    ----------
    utility
        A hard deadline on a stream of items, a worth that decays with latency, or a total budget of time.
    seconds
        The deadline, the latency that halves an answer's worth, or the total budget. The default is the median
        latency for each item.
    interval
        Seconds between the stream's items. The default is the deadline.
    fallback
        What an item earns once the budget is spent, from 0 to 1.
    seed
        The seed for ordering and resampling items.
    """
    own: dict[str, Any] = {
        "utility": utility,
        "seconds": seconds,
        "interval": interval,
        "fallback": fallback,
        "seed": seed,
    }
    return emit(lambda: steelyard.rerank("deadline", sources, alpha=alpha, **own, **keywords(options)), output)


@app.command(sort_key=3)
def frontier(
    *sources: Sources,
    against: str = "cost",
    seed: int = 0,
    alpha: Alpha = 0.05,
    options: SourceFlags = SOURCE,
    output: OutputFlags = OUTPUT,
) -> int:
    """Find the models that no other beats on both quality and cost.

    Parameters
    ----------
    against
        The column to keep low, such as cost or latency.
    seed
        The seed for resampling.
    """
    own: dict[str, Any] = {"against": against, "seed": seed, "alpha": alpha}
    return emit(lambda: steelyard.rerank("frontier", sources, **own, **keywords(options)), output)
