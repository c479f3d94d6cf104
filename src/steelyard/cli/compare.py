from functools import partial
from typing import Literal

import steelyard
from steelyard.cli.output import emit
from steelyard.cli.parameters import OUTPUT, SOURCE, Alpha, OutputFlags, SourceFlags, Sources, keywords


def compare(
    a: str,
    b: str,
    /,
    *sources: Sources,
    margin: float | None = None,
    require: Literal["better", "no-worse"] | None = None,
    weight: Literal["items", "tasks"] = "items",
    alpha: Alpha = 0.05,
    format: Literal["text", "markdown", "comment", "junit"] = "text",
    options: SourceFlags = SOURCE,
    output: OutputFlags = OUTPUT,
) -> int:
    """Is A better than B? Also a gate for CI.

    Parameters
    ----------
    a
        A model, or MODEL@RUN for an earlier run. The difference is A minus B.
    b
        The model to compare it with.
    margin
        The smallest difference that matters, on the scores' own scale.
    require
        Exit with status 1 unless A is shown to be better, or no worse than the margin.
    weight
        Give each item the same weight, or each task.
    format
        Print text, Markdown, a pull-request comment or JUnit XML.
    """
    test = partial(steelyard.compare, sources, a, b, margin=margin, require=require, weight=weight, alpha=alpha)
    return emit(partial(test, **keywords(options)), output, format=format)
