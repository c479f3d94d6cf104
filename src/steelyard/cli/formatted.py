"""Show a result in the format that `--format` asks for."""

from collections.abc import Callable
from typing import Any

from steelyard.cli.output import computed, emit, save_files
from steelyard.cli.parameters import OutputOptions
from steelyard.records.errors import InputError
from steelyard.records.results import Result
from steelyard.views.junit import as_junit
from steelyard.views.latex import as_latex
from steelyard.views.markdown import as_comment, as_markdown

_VIEWS: dict[str, Callable[[Any], str]] = {
    "markdown": as_markdown,
    "latex": as_latex,
    "junit": as_junit,
    "comment": as_comment,
}


def emit_as(form: str, compute: Callable[[], Result], output: OutputOptions) -> int:
    if form == "text":
        return emit(compute, output)
    if output.json:
        raise InputError(f"--format {form} cannot be combined with --json.")
    result = computed(compute)
    print(_VIEWS[form](result))
    save_files(result, output)
    return result.exit_status
