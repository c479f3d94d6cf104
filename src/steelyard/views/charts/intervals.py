"""Estimates and their intervals on one axis."""

import math
from collections.abc import Iterator

from steelyard.records.display import Estimate, IntervalChart, number
from steelyard.views.charts import svg
from steelyard.views.charts.scales import Scale
from steelyard.views.charts.svg import SMALL, element, is_finite, line, text

_STACKED_BELOW = 520
_ROWS_WITH_ONE_AXIS = 12
_ARROW, _ROOM_FOR_ARROWS = 8, 0.15


def draw_intervals(chart: IntervalChart, width: int, shown: int | None = None) -> str:
    """Draw the first `shown` rows. On a narrow page each label stands above its interval."""
    rows = list(chart.estimates)[:shown]
    values = [value for row in rows for value in (row.value, row.low, row.high) if is_finite(value)]
    if not values:
        return svg.nothing_to_draw(chart.title, width)
    stacked = width < _STACKED_BELOW
    any_marked = any(row.highlight for row in chart.estimates)
    size = svg.SIZE * (svg.BOLD if any_marked else 1)  # as labels and figures are measured
    longest, figures = svg.widest((row.label for row in rows), size), svg.widest((number(r.value) for r in rows), size)
    # A label above its interval leaves the rest of its line to the note.
    spare = width - longest - figures - 30
    notes = min(svg.widest((row.note for row in rows), SMALL), max(spare, width * 0.36) if stacked else width * 0.24)
    figures_end = width - notes - (14 if notes else 0)
    figures_start = figures_end - figures - 16
    room = figures_start if stacked else min(longest, width * 0.36)
    labels = svg.shorten_all([row.label for row in rows], room, size)
    references = [chart.reference] if is_finite(chart.reference) else []
    scale = Scale.over(
        _with_room([*values, *references], rows), *((12, width - 12) if stacked else (room + 20, figures_start - 4))
    )
    pitch, top = 40 if stacked else 26 if len(rows) <= 16 else 22, 22 if len(rows) > _ROWS_WITH_ONE_AXIS else 4
    bottom = top + pitch * len(rows)
    # On a narrow page, lines from top to bottom would run through the labels.
    spans = [(y + 22, y + 30) for y in range(top, bottom, pitch)] if stacked else [(top, bottom)]
    parts = [*_axis(chart, scale, top, bottom, spans)]
    parts += [_rule(scale(value), spans, "muted", stroke_dasharray="3 3") for value in references]
    for index, (row, label) in enumerate(zip(rows, labels, strict=True)):
        y = top + pitch * index + (10 if stacked else pitch / 2)
        weight = "bold" if row.highlight else None
        pieces = [
            element("rect", y=top + pitch * index, width=width, height=pitch, fill="grid", fill_opacity=0),
            text(label, 0, y, font_weight=weight)
            if stacked
            else text(label, room, y, anchor="end", font_weight=weight),
            line(0, y + 16, width, y + 16) if stacked else "",
            *_marks(row, scale, y + 16 * stacked, "c0" if row.highlight or not any_marked else "plain"),
            text(number(row.value), figures_end, y, anchor="end", font_weight=weight),
            text(svg.cut_end(row.note, notes, SMALL), width - notes, y, size=SMALL, fill="muted"),
        ]
        tip = f"{row.label}: {number(row.value)} {_describe_interval(row)} {row.note}"
        parts.append(element("g", "".join(pieces), tip=tip.strip(), data_row=index))
    return svg.document(chart.title, width, bottom + (44 if chart.axis else 24), parts)


def _axis(chart: IntervalChart, scale: Scale, top: int, bottom: int, spans: list[tuple[int, int]]) -> Iterator[str]:
    for x, label in scale.ticks(64):
        yield _rule(x, spans, "grid")
        for y in (bottom + 12, top - 12) if top > 12 else (bottom + 12,):
            yield text(label, x, y, anchor="middle", size=SMALL, fill="muted")
    name = svg.shorten(chart.axis, scale.end - scale.start, SMALL)
    yield text(name, (scale.start + scale.end) / 2, bottom + 32, anchor="middle", size=SMALL, fill="muted")


def _rule(x: float, spans: list[tuple[int, int]], colour: str, **more: object) -> str:
    return element("path", d="".join(f"M{x:.1f} {start}V{end}" for start, end in spans), stroke=colour, **more)


def _bounds(row: Estimate) -> tuple[float, float] | None:
    """The ends of the interval, which are infinite where it is open."""
    if row.low is None and row.high is None:
        return None
    low, high = -math.inf if row.low is None else row.low, math.inf if row.high is None else row.high
    return (low, high) if low <= high else None


def _describe_interval(row: Estimate) -> str:
    bounds = _bounds(row)
    return f"[{', '.join(number(end) if is_finite(end) else 'open' for end in bounds)}]" if bounds else ""


def _with_room(values: list[float], rows: list[Estimate]) -> list[float]:
    """Extend the axis on each open side, so that an open interval runs past every closed one."""
    ends, low, high = {end for row in rows for end in _bounds(row) or ()}, min(values), max(values)
    room = high * _ROOM_FOR_ARROWS - low * _ROOM_FOR_ARROWS
    return [low - room if -math.inf in ends else low, high + room if math.inf in ends else high]


def _marks(row: Estimate, scale: Scale, y: float, colour: str) -> Iterator[str]:
    if bounds := _bounds(row):
        heads = [side * _ARROW * math.isinf(end) for side, end in zip((1, -1), bounds, strict=True)]
        start, stop = (scale(end) + head for end, head in zip(bounds, heads, strict=True))
        yield line(start, y, stop, y, colour, stroke_width=4, stroke_opacity=0.45)
        for x, head in zip((start, stop), heads, strict=True):
            if head:
                yield element("path", d=f"M{x:.1f} {y - 5:.1f}v10l{-head} -5z", fill=colour, data_open="")
    if is_finite(row.value):
        yield element("circle", cx=scale(row.value), cy=y, r=3.5, fill=colour)
