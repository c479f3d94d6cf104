"""Flags that many commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Group, Parameter

from steelyard.records.options import RunOptions, SourceAndRunOptions
from steelyard.records.source_options import SourceOptions


@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    """How to show a result.

    Args:
        json: Print one JSON object instead of text.
        html: Also write the result to this file, as one page that opens offline.
        svg: Also write each chart to this folder, as an SVG file.
    """

    json: bool = False
    html: Path | None = None
    svg: Path | None = None


Sources = Annotated[
    str,
    Parameter(name="SOURCE", help="Files or folders of results. The default is the store.", allow_leading_hyphen=False),
]
Models = Annotated[
    list[str],
    Parameter(name=["--model", "-m"], help="PROVIDER/NAME, or a name from steelyard.toml. Repeat it for more."),
]
Alpha = Annotated[float, Parameter(help="The error rate: 0.05 gives 95% intervals.")]
Weight = Annotated[Literal["items", "tasks"], Parameter(help="Give each item the same weight, or each task.")]
OutputFile = Annotated[Path | None, Parameter(name=["--output", "-o"])]

SourceFlags = Annotated[SourceOptions, Parameter(name="*", group=Group("Reading results", sort_key=1))]
RunFlags = Annotated[RunOptions, Parameter(name="*", group=Group("Calling models", sort_key=2))]
SourceAndRunFlags = Annotated[
    SourceAndRunOptions, Parameter(name="*", group=Group("Reading results and calling models", sort_key=1))
]
OutputFlags = Annotated[OutputOptions, Parameter(name="*", group=Group("Output", sort_key=3))]

SOURCE, RUN, SOURCE_AND_RUN, OUTPUT = SourceOptions(), RunOptions(), SourceAndRunOptions(), OutputOptions()


def keywords(options: object) -> dict[str, Any]:
    """A group of flags as keyword arguments for the library."""
    return dict(vars(options))
