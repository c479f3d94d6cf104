from typing import Any

import steelyard
from steelyard.cli.output import emit
from steelyard.cli.parameters import OUTPUT, SOURCE, OutputFlags, SourceFlags, Sources, keywords


def show(
    *sources: Sources,
    run: str | None = None,
    model: str | None = None,
    item: str | None = None,
    status: str | None = None,
    limit: int = 10,
    options: SourceFlags = SOURCE,
    output: OutputFlags = OUTPUT,
) -> int:
    """List runs, or read prompts and replies.

    Parameters
    ----------
    run
        Show the rows of this run, instead of each model's latest.
    model
        Show this model's rows.
    item
        Show this item's rows.
    status
        Show the rows that are wrong, missing, unparsed, truncated, refused or ok.
    limit
        The most rows to show.
    """
    filters: dict[str, Any] = {"run": run, "model": model, "item": item, "status": status, "limit": limit}
    return emit(lambda: steelyard.show(sources, **filters, **keywords(options)), output)
