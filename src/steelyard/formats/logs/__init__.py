"""Logs of other evaluation tools, recognised by their content. Reading one needs none of those tools."""

from pathlib import Path

import polars as pl

from steelyard.formats.content import Content
from steelyard.formats.json_text import JsonFile
from steelyard.formats.limits import too_deep
from steelyard.formats.logs import every_eval_ever, helm, inspect_ai, lm_eval, promptfoo
from steelyard.formats.logs.log import Log
from steelyard.formats.sheet import Sheet
from steelyard.records.errors import InputError

# Each has NAME, `recognises(file)`, `read(file, log)` and `is_companion(path)`.
_TOOLS = (inspect_ai, lm_eval, helm, promptfoo, every_eval_ever)
# What a field of the wrong shape raises, wherever in a log it is.
_MISSHAPEN = (LookupError, TypeError, AttributeError, ValueError, ArithmeticError, pl.exceptions.PolarsError)


def read_log(content: Content, file: JsonFile | None, *, replies: bool = False) -> Sheet | None:
    """The scores table of a log, or None if the file is not one."""
    log = Log(content.name)
    try:
        if file and (tool := next((tool for tool in _TOOLS if tool.recognises(file)), None)):
            log.kind = tool.NAME
            tool.read(file, log)
        elif inspect_ai.is_archive(content):
            log.kind = inspect_ai.NAME
            inspect_ai.read_archive(content, log)
        elif promptfoo.is_csv(content):
            log.kind = promptfoo.NAME
            promptfoo.read_csv(content, log)
        else:
            return None
        return log.sheet(replies=replies)
    except RecursionError as error:
        raise too_deep(content.name) from error
    except _MISSHAPEN as error:
        cause = f"the field {error} is missing" if isinstance(error, KeyError) else f"a field is misshapen ({error})"
        raise InputError(f"{log.place} looks like {log.kind}, but {cause}.") from error


def is_companion(path: Path) -> bool:
    """Whether a file in a folder is read along with another one there, and so not by itself."""
    return any(tool.is_companion(path) for tool in _TOOLS)
