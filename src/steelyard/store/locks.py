"""Keep two commands from paying for the same calls at once."""

import asyncio
import logging
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from steelyard.records.jsonio import digest

if sys.platform != "win32":
    import fcntl

_LOOK_AGAIN_SECONDS = 0.1


@asynccontextmanager
async def exclusive_run(folder: Path, task: str, model: str) -> AsyncIterator[None]:
    """Wait until no other command runs this model on this task. The system frees the lock of one that is killed."""
    if sys.platform == "win32":
        yield
        return
    path, told = folder / f"run-{digest([task, model]).hex()[:16]}.lock", False
    while True:
        with path.open("ab") as lock:
            if _take(lock.fileno(), path):
                try:
                    yield
                finally:
                    path.unlink(missing_ok=True)
                return
        if not told:
            told = True
            logging.getLogger("steelyard").warning("Waiting for another command that is running %s on %s.", model, task)
        await asyncio.sleep(_LOOK_AGAIN_SECONDS)


def _take(lock: int, path: Path) -> bool:
    with suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return os.path.samestat(os.fstat(lock), path.stat())  # its last holder may have just removed it
    return False
