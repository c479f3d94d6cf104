from pathlib import Path

import steelyard
from steelyard.cli.output import emit
from steelyard.cli.parameters import OUTPUT, SOURCE, Alpha, OutputFlags, SourceFlags, Sources, keywords


def claims(
    file: Path,
    /,
    *sources: Sources,
    require: bool = False,
    alpha: Alpha = 0.05,
    options: SourceFlags = SOURCE,
    output: OutputFlags = OUTPUT,
) -> int:
    """Check a file of statements against the results.

    Parameters
    ----------
    file
        One statement on each line, or a YAML list: "A beats B on every task", "A is within 1 point of B",
        "A is above 0.8 on each variant".
    require
        Exit with status 1 unless every claim is supported.
    """
    return emit(lambda: steelyard.claims(sources, file, require=require, alpha=alpha, **keywords(options)), output)
