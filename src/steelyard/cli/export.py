from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import steelyard
from steelyard.cli.output import emit
from steelyard.cli.parameters import OUTPUT, SOURCE, OutputFlags, SourceFlags, Sources, keywords


def export(
    *sources: Sources,
    file: Annotated[Path, Parameter(name=["--output", "-o"])],
    table: Literal["scores", "votes", "ratings"] = "scores",
    run: str | None = None,
    format: str | None = None,
    options: SourceFlags = SOURCE,
    output: OutputFlags = OUTPUT,
) -> int:
    """Write results to a file.

    Parameters
    ----------
    file
        The file to write. Its ending sets the format: .csv, .tsv, .json, .jsonl, .parquet or .xlsx.
    table
        Which table to write.
    run
        Write this run, instead of each model's latest.
    format
        eee writes Every Eval Ever records into the folder that --output names.
    """
    return emit(
        lambda: steelyard.export(sources, file, table=table, run=run, format=format, **keywords(options)), output
    )
