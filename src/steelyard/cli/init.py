from pathlib import Path

import steelyard
from steelyard.cli.output import emit
from steelyard.cli.parameters import OUTPUT, OutputFlags


def init(folder: Path = Path(), /, *, output: OutputFlags = OUTPUT) -> int:
    """Write an example task to start from.

    Parameters
    ----------
    folder
        Where to write it. Files that exist are left alone.
    """
    return emit(lambda: steelyard.init(folder), output)
