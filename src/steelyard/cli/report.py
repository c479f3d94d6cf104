from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import steelyard
from steelyard.cli.output import emit
from steelyard.cli.parameters import OUTPUT, SOURCE, Alpha, OutputFlags, SourceFlags, Sources, keywords


def report(
    *sources: Sources,
    file: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    run: str | None = None,
    by: str | None = None,
    weight: Literal["items", "tasks"] = "items",
    alpha: Alpha = 0.05,
    options: SourceFlags = SOURCE,
    output: OutputFlags = OUTPUT,
) -> int:
    """Write one HTML page to send to a colleague. It needs no other file and no network.

    Parameters
    ----------
    file
        The page to write. The default is report.html.
    run
        Report on this run, instead of each model's latest.
    by
        Slice by this column instead of by task.
    weight
        Give each item the same weight, or each task.
    """
    return emit(
        lambda: steelyard.report(sources, run=run, by=by, weight=weight, alpha=alpha, **keywords(options)),
        replace(output, html=file or output.html or Path("report.html")),
        brief=True,
    )
