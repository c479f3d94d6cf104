import inspect
import json
import re
from collections.abc import Sequence
from typing import Any

import steelyard
from steelyard.cli.output import emit
from steelyard.cli.parameters import OUTPUT, SOURCE_AND_RUN, Alpha, OutputFlags, SourceAndRunFlags, Sources, keywords
from steelyard.records.options import parse_pairs
from steelyard.tasks.scoring import SCORERS


def rescore(
    *sources: Sources,
    scorer: list[str],
    option: list[str] | None = None,
    alpha: Alpha = 0.05,
    options: SourceAndRunFlags = SOURCE_AND_RUN,
    output: OutputFlags = OUTPUT,
) -> int:
    """Score existing replies again, without new calls.

    Args:
        scorer: A scorer's name, or module:function. Repeat it for more.
        option: NAME=VALUE for the scorer, such as tolerance=0.01. Repeat it for more.
    """
    scorers = [{"name": name, **_options(name, option or ())} for name in scorer]
    return emit(lambda: steelyard.rescore(sources, scorer=scorers, alpha=alpha, **keywords(options)), output)


def _options(scorer: str, pairs: Sequence[str]) -> dict[str, Any]:
    """NAME=VALUE flags as a mapping. A value is read as JSON if it is JSON and the option takes it, else as text."""
    function, values = SCORERS.load(scorer), {}
    parameters = inspect.signature(function).parameters if pairs and callable(function) else None
    for name, text in parse_pairs(pairs, "--option"):
        try:
            values[name] = json.loads(text)
        except ValueError:
            values[name] = text
        if parameters and name in parameters and _wants_text(parameters[name], values[name]):
            values[name] = text
    return values


def _wants_text(parameter: inspect.Parameter, value: Any) -> bool:
    hint = parameter.annotation if parameter.annotation is not parameter.empty else type(parameter.default)
    written = hint.__name__ if isinstance(hint, type) else str(hint)
    kinds = set(re.findall(r"\w+", written)) - {"typing", "Optional", "None"}
    if isinstance(value, str | None) or "str" not in kinds:
        return False
    return kinds == {"str"} or (isinstance(value, int | float) and not kinds & {"int", "float", "bool", "Any"})
