from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from steelyard.cli.forwarding import forwards_to
from steelyard.cli.parameters import Alpha, SourceFlags, Sources


@forwards_to("diagnose", SourceFlags, file="output")
def diagnose(
    *sources: Sources,
    sizes: Annotated[list[int] | None, Parameter(consume_multiple=True)] = None,
    shrink: int | None = None,
    file: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    item_table: Path | None = None,
    quick: bool = False,
    seed: int = 0,
    alpha: Alpha = 0.05,
) -> None:
    """What a benchmark can and cannot show.

    Parameters
    ----------
    sizes
        The subset sizes for which to give the minimum detectable ability difference (MDAD).
    shrink
        Choose this many items as a smaller benchmark, and check them against random ones.
    file
        The file for the smaller benchmark's items.
    item_table
        A file for every item's difficulty, discrimination and suspicions.
    quick
        Skip the item response fit and the resampling.
    seed
        The seed for random subsets.
    """
