from pathlib import Path

import steelyard
from steelyard.cli.output import emit
from steelyard.cli.parameters import OUTPUT, OutputFlags
from steelyard.records.source_options import DEFAULT_STORE


def merge(*stores: Path, store: Path = DEFAULT_STORE, output: OutputFlags = OUTPUT) -> int:
    """Join stores that were made apart.

    Parameters
    ----------
    stores
        The stores to copy from. They are not changed.
    store
        The store to copy into.
    """
    return emit(lambda: steelyard.merge(stores, store=store), output)
