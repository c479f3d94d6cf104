from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import steelyard
from steelyard.cli.output import emit
from steelyard.cli.parameters import OUTPUT, SOURCE, OutputFlags, SourceFlags, Sources, keywords


def report(
    *sources: Sources,
    file: Annotated[Path, Parameter(name=["--output", "-o"])] = Path("report.html"),
    options: SourceFlags = SOURCE,
    output: OutputFlags = OUTPUT,
) -> int:
    """Write one HTML page to send to a colleague."""
    return emit(lambda: steelyard.report(sources, file, **keywords(options)), output)
