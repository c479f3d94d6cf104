"""Draw a result as text. Charts are left out: their figures are in the tables."""

import io
from collections.abc import Iterator

from rich import box
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table as RichTable
from rich.text import Text

from steelyard.records.display import Block, Heading, Paragraph, Table, Verbatim, holds_figures, unfolded
from steelyard.records.errors import printable
from steelyard.records.results import Notice, Result

_PROSE_WIDTH = 100
_UNLIMITED = 10_000
_NARROWEST_TEXT = 12


def as_text(result: Result) -> str:
    """The whole result, warnings first, without colour."""
    output = io.StringIO()
    console = Console(file=output, width=_UNLIMITED, force_jupyter=False, color_system=None)
    print_warnings(result.warnings, console)
    print_result(result, console)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())


def open_console(*, stderr: bool = False) -> Console:
    """A console that never folds a table unless it is a real terminal."""
    console = Console(stderr=stderr, highlight=False)
    if not console.is_terminal:
        console.width = _UNLIMITED
    return console


def print_result(result: Result, console: Console, *, brief: bool = False) -> None:
    _prose(console, result.conclusion, "bold")
    previous: Block | None = None
    for block in () if brief else unfolded(result.blocks()):
        parts = list(_draw_block(block, console.width))
        if parts and not (isinstance(previous, Heading | Verbatim) and isinstance(block, Verbatim | Paragraph)):
            console.print()
        for part in parts:
            console.print(part, soft_wrap=isinstance(part, Text) and not console.is_terminal, crop=False)
        previous = block if parts else previous
    if result.inferred and not brief:
        _prose(console, f"Inferred: {'; '.join(result.inferred)}.", "dim")


def print_warnings(warnings: tuple[Notice, ...], console: Console) -> None:
    for notice in warnings:
        _prose(console, f"warning: {notice.message}", "yellow")


def literal_text(text: str, style: str = "") -> Text:
    """Text that is shown as it is: neither markup nor control codes take effect."""
    return Text(printable(text), style)


def _prose(console: Console, text: str, style: str) -> None:
    console.print(literal_text(text, style), soft_wrap=not console.is_terminal, width=min(console.width, _PROSE_WIDTH))


def _draw_block(block: Block, room: int) -> Iterator[RenderableType]:
    if isinstance(block, Heading):
        yield literal_text(block.text, "bold underline")
    elif isinstance(block, Paragraph):
        yield literal_text(block.text, "dim" if block.aside else "")
    elif isinstance(block, Verbatim):
        if block.title:
            yield literal_text(block.title, "cyan")
        yield Padding(literal_text(block.text), (0, 0, 0, 2), expand=False)
    elif isinstance(block, Table):
        if block.title:
            yield literal_text(block.title, "bold")
        yield _table(block, room)


def _table(block: Table, room: int) -> RichTable:
    """Text columns fold to fit the room. A table that still does not fit runs over, so that no column is lost."""
    columns = [[row[index] for row in block.rows] for index in range(len(block.columns))]
    figures = [holds_figures(cells) for cells in columns]
    widths = [max(map(cell_len, [name, *cells])) for name, cells in zip(block.columns, columns, strict=True)]
    least = [
        max(map(cell_len, ["", *name.split(), *cells])) if is_figure else min(width, _NARROWEST_TEXT)
        for name, cells, is_figure, width in zip(block.columns, columns, figures, widths, strict=True)
    ]
    gaps = 2 * (len(widths) - 1)
    for group in (True, False):  # the headers of figures fold first, then the widest text
        members = [index for index, is_figure in enumerate(figures) if is_figure == group]
        while sum(widths) + gaps > room and (spare := [index for index in members if widths[index] > least[index]]):
            widths[max(spare, key=widths.__getitem__)] -= 1
    table = RichTable(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0), width=sum(widths) + gaps
    )
    for name, is_figure, width in zip(block.columns, figures, widths, strict=True):
        table.add_column(literal_text(name), justify="right" if is_figure else "left", overflow="fold", width=width)
    for row in block.rows:
        table.add_row(*map(literal_text, row))
    return table
