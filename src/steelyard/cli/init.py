from pathlib import Path

from steelyard.cli.forwarding import forwards_to


@forwards_to("init")
def init(folder: Path = Path(), /) -> None:
    """Write an example task to start from.

    Parameters
    ----------
    folder
        Where to write it. Files that exist are left alone.
    """
