from dataclasses import replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import steelyard
from steelyard.cli.forwarding import forwards_to
from steelyard.cli.output import emit
from steelyard.cli.parameters import (
    OUTPUT,
    SOURCE,
    Alpha,
    OutputFile,
    OutputFlags,
    SourceFlags,
    Sources,
    Weight,
    keywords,
)


@forwards_to("diagnose", SourceFlags, file="output")
def diagnose(
    *sources: Sources,
    sizes: Annotated[list[int] | None, Parameter(consume_multiple=True)] = None,
    shrink: int | None = None,
    file: OutputFile = None,
    item_table: Path | None = None,
    quick: bool = False,
    seed: int = 0,
    alpha: Alpha = 0.05,
) -> None:
    """What a benchmark can and cannot show.

    Args:
        sizes: The subset sizes for which to give the minimum detectable ability difference (MDAD).
        shrink: Choose this many items as a smaller benchmark, and check them against random ones.
        file: The file for the smaller benchmark's items.
        item_table: A file for every item's difficulty, discrimination and suspicions.
        quick: Skip the item response fit and the resampling.
        seed: The seed for random subsets.
    """


def report(
    *sources: Sources,
    file: OutputFile = None,
    run: str | None = None,
    by: str | None = None,
    weight: Weight = "items",
    alpha: Alpha = 0.05,
    options: SourceFlags = SOURCE,
    output: OutputFlags = OUTPUT,
) -> int:
    """Write one HTML page to send to a colleague. It needs no other file and no network.

    Args:
        file: The page to write. The default is report.html.
        run: Report on this run, instead of each model's latest.
        by: Slice by this column instead of by task.
    """
    return emit(
        lambda: steelyard.report(sources, run=run, by=by, weight=weight, alpha=alpha, **keywords(options)),
        replace(output, html=file or output.html or Path("report.html")),
        brief=True,
    )
