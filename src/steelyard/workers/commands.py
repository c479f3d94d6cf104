"""The `merge` command."""

from pathlib import Path

from steelyard.cli.forwarding import forwards_to
from steelyard.records.source_options import DEFAULT_STORE


@forwards_to("merge")
def merge(*stores: Path, store: Path = DEFAULT_STORE) -> None:
    """Join stores that were made apart.

    Args:
        stores: The stores to copy from. They are not changed.
        store: The store to copy into.
    """
