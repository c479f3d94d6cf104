import json
from collections.abc import Sequence
from typing import Any

import steelyard
from steelyard.cli.output import emit
from steelyard.cli.parameters import OUTPUT, SOURCE_AND_RUN, Alpha, OutputFlags, SourceAndRunFlags, Sources, keywords
from steelyard.records.errors import InputError


def rescore(
    *sources: Sources,
    scorer: list[str],
    option: list[str] | None = None,
    alpha: Alpha = 0.05,
    options: SourceAndRunFlags = SOURCE_AND_RUN,
    output: OutputFlags = OUTPUT,
) -> int:
    """Score existing replies again, without new calls.

    Parameters
    ----------
    scorer
        A scorer's name, or module:function. Repeat it for more.
    option
        NAME=VALUE for the scorer, such as tolerance=0.01. Repeat it for more.
    """
    scorers = [{"name": name, **named_values(option or ())} for name in scorer]
    return emit(lambda: steelyard.rescore(sources, scorer=scorers, alpha=alpha, **keywords(options)), output)


def named_values(pairs: Sequence[str]) -> dict[str, Any]:
    """NAME=VALUE flags as a mapping. A value that is JSON is read as JSON; any other is text."""
    values = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"Expected NAME=VALUE, not {pair!r}.")
        try:
            values[name] = json.loads(text)
        except ValueError:
            values[name] = text
    return values
