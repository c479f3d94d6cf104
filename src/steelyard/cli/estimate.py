from typing import Any

from cyclopts import App

import steelyard
from steelyard.cli.output import emit
from steelyard.cli.parameters import (
    OUTPUT,
    SOURCE,
    SOURCE_AND_RUN,
    Alpha,
    OutputFlags,
    SourceAndRunFlags,
    SourceFlags,
    Sources,
    keywords,
)
from steelyard.cli.race import Entrants, FailedCalls, Replayed, TaskFile

app = App(name="estimate", help="Estimate a score or a rare rate with fewer calls.")


@app.command(name="width")
def to_width(
    task_file: TaskFile = None,
    /,
    *,
    width: float,
    models: Entrants = None,
    replay: Replayed = None,
    history: list[str] | None = None,
    max_calls: int | None = None,
    failed: FailedCalls = "unknown",
    alpha: Alpha = 0.05,
    options: SourceAndRunFlags = SOURCE_AND_RUN,
    output: OutputFlags = OUTPUT,
) -> int:
    """Call each model only until its interval is narrow enough.

    Parameters
    ----------
    width
        The interval's whole width, on the scores' own scale: 0.1 is plus or minus 0.05.
    history
        Other models' scores on the same items, from which to predict these.
    max_calls
        Use at most this many calls, stored ones included.
    """
    settings: dict[str, Any] = {
        "width": width,
        "replay": replay,
        "history": history,
        "max_calls": max_calls,
        "failed": failed,
    }
    return emit(
        lambda: steelyard.estimate("width", task_file, models, alpha=alpha, **settings, **keywords(options)), output
    )


@app.command
def ppi(
    *sources: Sources, signal: str, alpha: Alpha = 0.05, options: SourceFlags = SOURCE, output: OutputFlags = OUTPUT
) -> int:
    """Sharpen a few scores with a cheap signal on many more items (PPI++).

    Parameters
    ----------
    signal
        A column with a number in every row. Leave the score blank where there is only the signal.
    """
    return emit(lambda: steelyard.estimate("ppi", sources, signal=signal, alpha=alpha, **keywords(options)), output)


@app.command
def one_step(
    *sources: Sources,
    signal: list[str],
    alpha: Alpha = 0.05,
    options: SourceFlags = SOURCE,
    output: OutputFlags = OUTPUT,
) -> int:
    """Sharpen scores with further draws of a signal, such as pairwise verdicts, on the same items.

    Parameters
    ----------
    signal
        A column of numbers or verdicts. An item's rows with a blank score are its further draws. Repeat it for more.
    """
    return emit(
        lambda: steelyard.estimate("one-step", sources, signal=signal, alpha=alpha, **keywords(options)), output
    )


@app.command
def rare(
    *sources: Sources,
    weight: str | None = None,
    log_weight: str | None = None,
    alpha: Alpha = 0.05,
    options: SourceFlags = SOURCE,
    output: OutputFlags = OUTPUT,
) -> int:
    """The rate of a rare event, from samples flagged 0 or 1 and their importance weights.

    Parameters
    ----------
    weight
        The column of p / q: a sample's probability under the model, over that under the proposal.
    log_weight
        The column of log p - log q, instead.
    """
    settings: dict[str, Any] = {"weight": weight, "log_weight": log_weight, "alpha": alpha, **keywords(options)}
    return emit(lambda: steelyard.estimate("rare", sources, **settings), output)
