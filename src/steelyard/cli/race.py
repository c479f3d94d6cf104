from typing import Annotated, Any, Literal

from cyclopts import Parameter

import steelyard
from steelyard.cli.output import emit
from steelyard.cli.parameters import OUTPUT, SOURCE_AND_RUN, OutputFlags, SourceAndRunFlags, keywords

TaskFile = Annotated[str | None, Parameter(name="TASK", help="A task file, for live calls.")]
Entrants = Annotated[
    list[str] | None,
    Parameter(name=["--model", "-m"], help="A model to call, or to pick from a replayed table. Repeat it for more."),
]
Replayed = Annotated[list[str] | None, Parameter(help="A finished table of scores, to read in place of making calls.")]
FailedCalls = Annotated[
    Literal["unknown", "worst"],
    Parameter(help="A failed call could have had any score (unknown), or counts as the worst."),
]


def race(
    task_file: TaskFile = None,
    /,
    *,
    models: Entrants = None,
    replay: Replayed = None,
    top: int | None = None,
    margin: float | None = None,
    cheapest: bool = False,
    require: Literal["better", "no-worse"] | None = None,
    max_calls: int | None = None,
    schedule: Literal["halving", "fc2fb"] = "halving",
    history: list[str] | None = None,
    width: float | None = None,
    failed: FailedCalls = "unknown",
    alpha: float = 0.05,
    options: SourceAndRunFlags = SOURCE_AND_RUN,
    output: OutputFlags = OUTPUT,
) -> int:
    """Find the best model with a share of the calls.

    Parameters
    ----------
    top
        Find this many best models, in no order.
    margin
        Accept any model within this much of the best, on the scores' own scale.
    cheapest
        Find the cheapest model within the margin.
    require
        Exit with status 1 unless the first of two models is shown to be better, or no worse than the margin.
    max_calls
        Use at most this many calls, stored ones included, and give a best guess if that does not settle it.
    schedule
        How to spend --max-calls on finding the best model.
    history
        An earlier leaderboard on the same items, on which to place one new model.
    width
        With --history, stop at an interval this wide. The default is a tenth of the scale.
    alpha
        The most that the chance of a wrong decision may be.
    """
    goal: dict[str, Any] = {
        "top": top,
        "margin": margin,
        "cheapest": cheapest,
        "require": require,
        "history": history,
        "width": width,
    }
    means: dict[str, Any] = {
        "replay": replay,
        "max_calls": max_calls,
        "schedule": schedule,
        "failed": failed,
        "alpha": alpha,
    }
    return emit(lambda: steelyard.race(task_file, models, **goal, **means, **keywords(options)), output)
