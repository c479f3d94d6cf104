"""Readers of other tools' result files, which are tried before a file is read as a plain table."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

import polars as pl

from steelyard.formats.limits import too_deep
from steelyard.formats.log import Log
from steelyard.formats.result_file import ResultFile
from steelyard.formats.sheet import Sheet
from steelyard.records.errors import InputError
from steelyard.records.options import as_list
from steelyard.records.plugins import Registry

READERS = Registry("reader", {})

# What a field of the wrong shape raises, wherever in a log it is.
_MISSHAPEN = (LookupError, TypeError, AttributeError, ValueError, ArithmeticError, pl.exceptions.PolarsError)
_LAYOUT_OPTIONS = ("model_column", "model_columns", "sample_column", "count_column", "score_labels", "answer_column")


@dataclass(frozen=True)
class Reader:
    """Reads one tool's results. `name` completes "The file is ...", and `read` adds each row to the `Log`.

    A file that `is_table` can also be read as a plain table, so flags that name its columns overrule the reader.
    In a folder, `is_companion` marks a file that is read along with another, and `wants` a file that would be
    passed over for its name.
    """

    name: str
    recognises: Callable[[ResultFile], bool]
    read: Callable[[ResultFile, Log], None]
    _: KW_ONLY
    is_table: bool = False
    is_companion: Callable[[Path], bool] = lambda path: False
    wants: Callable[[Path], bool] = lambda path: False


def load_readers() -> list[Reader]:
    """The built-in readers, then the installed ones. The first that recognises a file reads it."""
    readers = []
    for name in READERS.names():
        for reader in as_list(READERS.load(name)):
            if not isinstance(reader, Reader):
                raise InputError(f"The reader {name!r} is a {type(reader).__name__}, not a steelyard.Reader.")
            readers.append(reader)
    return readers


def read_log(file: ResultFile, *, scores: bool = True, replies: bool = False) -> Sheet | None:
    """The scores table of a tool's results, or None if the file is none. Without `scores`, tables are left alone."""
    if file.options.rows_key is not None:
        return None
    log = Log(file.content.name)
    log.notices += file.content.notices
    is_overruled = not scores or any(getattr(file.options, name) is not None for name in _LAYOUT_OPTIONS)
    try:
        readers = (reader for reader in load_readers() if not (reader.is_table and is_overruled))
        if (reader := next((reader for reader in readers if reader.recognises(file)), None)) is None:
            return None
        log.kind = reader.name
        reader.read(file, log)
        if reader.is_table and (wanted := file.options.score_column) is not None:
            log.rows = [row for row in log.rows if wanted == (row["metric"] or log.score_column)]
            if not log.rows:
                return None
        return log.sheet(replies=replies)
    except RecursionError as error:
        raise too_deep(log.name) from error
    except _MISSHAPEN as error:
        cause = f"the field {error} is missing" if isinstance(error, KeyError) else f"a field is misshapen ({error})"
        raise InputError(f"{log.place} looks like {log.kind}, but {cause}.") from error
