"""The files that a command has read, so that it never writes over one."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from steelyard.records.errors import InputError

_READ: ContextVar[set[Path] | None] = ContextVar("read", default=None)


@contextmanager
def protecting_inputs() -> Iterator[None]:
    """Within this block or decorated function, a file that was read cannot be written."""
    token = _READ.set(set() if (outer := _READ.get()) is None else outer)
    try:
        yield
    finally:
        _READ.reset(token)


def note_input(path: Path) -> None:
    if (read := _READ.get()) is not None:
        read.add(path.resolve())


def refuse_if_input(path: Path) -> None:
    if path.resolve() in (_READ.get() or ()):
        raise InputError(f"{path} is one of this command's inputs, and would be lost. Write to another file.")
