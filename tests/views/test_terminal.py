import io

import pytest
from rich.console import Console

import steelyard
from steelyard.views.terminal import print_result
from support.data import table


@pytest.mark.parametrize("width", [40, 80, 200])
def test_a_narrow_terminal_loses_no_column(width):
    names = [f"175b_a_long_name_for_a_model_{index}" for index in range(3)]
    result = steelyard.rank(table(dict(zip(names, ([1] * 30, [1] * 28 + [0] * 2, [0] * 30), strict=True))))
    console = Console(file=io.StringIO(), width=width, force_terminal=True, color_system=None)
    print_result(result, console)
    shown = console.file.getvalue()
    assert all(word in shown for word in ("unresolved", "<0.001", "[0.886, 1.000]"))
    assert width < 80 or max(map(len, shown.splitlines())) <= width + 5
