from steelyard.cli.forwarding import forwards_to
from steelyard.cli.parameters import SourceFlags, Sources


@forwards_to("show", SourceFlags)
def show(
    *sources: Sources,
    run: str | None = None,
    model: str | None = None,
    item: str | None = None,
    status: str | None = None,
    limit: int = 10,
) -> None:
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
