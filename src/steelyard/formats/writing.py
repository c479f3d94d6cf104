"""Write a table to a file, in the format that its name asks for."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from steelyard.records.errors import InputError
from steelyard.records.results import Notice

_WRITERS: dict[str, Callable[[pl.DataFrame, Path], object]] = {
    ".csv": lambda table, path: table.write_csv(path),
    ".jsonl": lambda table, path: table.write_ndjson(path),
    ".parquet": lambda table, path: table.write_parquet(path),
}


def write_table(table: pl.DataFrame, path: Path) -> tuple[Notice, ...]:
    """Write `table`, and return warnings about anything that the format loses."""
    writer = _WRITERS.get(path.suffix.lower())
    if writer is None:
        raise InputError(f"Cannot tell a format from the name {path}. End it with one of {', '.join(_WRITERS)}.")
    with replacing(path) as draft:
        writer(table, draft)
    return ()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a draft path that takes the place of `path` only once it is whole."""
    draft = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        draft.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        if draft.exists():
            draft.unlink()
