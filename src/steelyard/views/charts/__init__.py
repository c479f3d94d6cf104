"""Charts as SVG, laid out for a given width so that text keeps its size on a phone."""

import re
from collections.abc import Iterable
from pathlib import Path

from steelyard.formats.writing import atomic_write
from steelyard.records.display import Block, Chart, Heatmap, IntervalChart, unfolded
from steelyard.views.charts.heatmap import draw_heatmap
from steelyard.views.charts.intervals import draw_intervals
from steelyard.views.charts.xy import draw_xy

WIDE, NARROW = 880, 340


def draw(chart: Chart, width: int = WIDE) -> str:
    """One SVG element that stands alone. It holds the light colours; a page's stylesheet may replace them."""
    if isinstance(chart, IntervalChart):
        return draw_intervals(chart, width)
    return draw_heatmap(chart, width) if isinstance(chart, Heatmap) else draw_xy(chart, width)


def save_charts(blocks: Iterable[Block], folder: Path) -> list[Path]:
    """Write each chart to `folder`, in a file named after its place and title."""
    paths = []
    for place, chart in enumerate((block for block in unfolded(blocks) if isinstance(block, Chart)), 1):
        paths.append(folder / f"{place:02}-{slug(chart.title) or 'chart'}.svg")
        with atomic_write(paths[-1]) as draft:
            draft.write_text(draw(chart), encoding="utf-8")
    return paths


def slug(title: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", title.lower()))[:60]
