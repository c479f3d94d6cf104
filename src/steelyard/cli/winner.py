from typing import Annotated, Any

from cyclopts import Parameter

import steelyard
from steelyard.cli.output import emit
from steelyard.cli.parameters import OUTPUT, SOURCE, Alpha, OutputFlags, SourceFlags, Sources, keywords


def winner(
    *sources: Sources,
    candidate: list[str] | None = None,
    shortlists: Annotated[list[int] | None, Parameter(consume_multiple=True)] = None,
    seed: int = 0,
    alpha: Alpha = 0.05,
    options: SourceFlags = SOURCE,
    output: OutputFlags = OUTPUT,
) -> int:
    """The honest score of the winner of a search.

    Parameters
    ----------
    candidate
        A column that tells candidates apart. Repeat it for more. The default is model, and variant if there is one.
    shortlists
        Also score a search that stopped after this many candidates, in the order of the rows.
    seed
        The seed for splitting the items.
    """
    own: dict[str, Any] = {"candidate": candidate, "shortlists": shortlists, "seed": seed, "alpha": alpha}
    return emit(lambda: steelyard.winner(sources, **own, **keywords(options)), output)
