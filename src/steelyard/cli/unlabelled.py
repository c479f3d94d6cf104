from typing import Annotated, Any

from cyclopts import Parameter

import steelyard
from steelyard.cli.output import emit
from steelyard.cli.parameters import OUTPUT, SOURCE, Alpha, OutputFlags, SourceFlags, keywords


def unlabelled(
    source: str,
    /,
    *,
    prior: Annotated[list[float] | None, Parameter(consume_multiple=True)] = None,
    label: str = "label",
    threshold: float = 0.5,
    taken_out: bool = False,
    alpha: Alpha = 0.05,
    options: SourceFlags = SOURCE,
    output: OutputFlags = OUTPUT,
) -> int:
    """Evaluate a detector with only positive and unlabelled examples.

    Parameters
    ----------
    source
        A table with a detector's `score` for each `item`, and a `model` column if there are several detectors.
    prior
        The share of positives in the pool. Give several values to see how much rests on it.
    label
        The column that holds 1 for a known positive, and 0 or a blank for an unlabelled item.
    threshold
        The score from which an item is flagged.
    taken_out
        The known positives were found in the pool and taken out of it, not gathered apart.
    """
    given: dict[str, Any] = {
        "prior": prior,
        "label": label,
        "threshold": threshold,
        "taken_out": taken_out,
        **keywords(options),
    }
    return emit(lambda: steelyard.unlabelled(source, alpha=alpha, **given), output)
