"""Call the library and show what it returns."""

import json
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout

from steelyard.cli.parameters import OutputOptions
from steelyard.engine.progress import watching
from steelyard.records.display import counted
from steelyard.records.errors import InputError, printable
from steelyard.records.results import RENDERERS, Result
from steelyard.views.progress import ProgressDisplay
from steelyard.views.terminal import open_console, print_result, print_warnings


def emit(compute: Callable[[], Result], output: OutputOptions, *, brief: bool = False, format: str = "text") -> int:
    """Show the result on standard output and all else on standard error, and return the exit status.

    With `brief`, the text is the conclusion alone. `format` names one of the `RENDERERS`.
    """
    if output.json and format != "text":
        raise InputError(f"--format {format} cannot be combined with --json.")
    if output.html:
        from steelyard.views.html import check_page_name

        check_page_name(output.html)
    result = computed(compute)
    if output.json:
        print(json.dumps(result.to_dict(), allow_nan=False))
    elif format != "text":
        print(RENDERERS.load(format)(result))
    else:
        print_result(result, open_console(), brief=brief)
    # Files come last, so that a result is never lost to a path that cannot be written.
    save_files(result, output)
    return result.exit_status


def save_files(result: Result, output: OutputOptions) -> None:
    """Write the page and the charts that `--html` and `--svg` ask for."""
    if output.html:
        result.save_html(output.html)
        print(printable(f"Wrote {output.html}."), file=sys.stderr)
    if output.svg:
        charts = counted(len(result.save_charts(output.svg)), "chart")
        print(printable(f"Wrote {charts} to {output.svg}."), file=sys.stderr)


def computed(compute: Callable[[], Result]) -> Result:
    """The result, with progress, notes and warnings shown on standard error."""
    errors = open_console(stderr=True)
    # A user's model or scorer may print, and standard output is for the result alone.
    with ProgressDisplay(errors) as display, watching(display), _showing_notes() as shown, redirect_stdout(sys.stderr):
        result = compute()
    print_warnings(tuple(one for one in result.warnings if f"warning: {one.message}" not in shown), errors)
    return result


class _Notes(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        self.shown.add(record.getMessage())
        print(printable(record.getMessage()), file=sys.stderr)


@contextmanager
def _showing_notes() -> Iterator[set[str]]:
    """The library says how it read a file through the `steelyard` logger."""
    logger, handler = logging.getLogger("steelyard"), _Notes()
    level, propagates = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield handler.shown
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagates
