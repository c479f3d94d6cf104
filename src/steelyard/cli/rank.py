from typing import Literal

import steelyard
from steelyard.cli.output import emit
from steelyard.cli.parameters import OUTPUT, SOURCE, Alpha, OutputFlags, SourceFlags, Sources, keywords


def rank(
    *sources: Sources,
    by: str | None = None,
    weight: Literal["items", "tasks"] = "items",
    all_pairs: bool = False,
    alpha: Alpha = 0.05,
    format: Literal["text", "markdown", "latex"] = "text",
    options: SourceFlags = SOURCE,
    output: OutputFlags = OUTPUT,
) -> int:
    """A leaderboard that says which differences are real.

    Parameters
    ----------
    by
        Also rank within each value of this column.
    weight
        Give each item the same weight, or each task.
    all_pairs
        Put every pair in the JSON, even beyond 50 models.
    format
        Print the leaderboard as text, Markdown or a LaTeX table.
    """
    return emit(
        lambda: steelyard.rank(sources, by=by, weight=weight, all_pairs=all_pairs, alpha=alpha, **keywords(options)),
        output,
        format=format,
    )
