from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from steelyard.cli.forwarding import forwards_to
from steelyard.cli.parameters import SourceFlags, Sources


@forwards_to("export", SourceFlags, file="output")
def export(
    *sources: Sources,
    file: Annotated[Path, Parameter(name=["--output", "-o"])],
    table: Literal["scores", "votes", "ratings"] = "scores",
    run: str | None = None,
    format: str | None = None,
) -> None:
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
