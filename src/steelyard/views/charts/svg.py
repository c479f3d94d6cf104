"""SVG elements, colours and the measuring of text."""

import html
import math
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from os.path import commonprefix
from typing import TypeGuard

from steelyard.records.errors import printable

FONT = "Helvetica, Arial, 'Liberation Sans', sans-serif"
SIZE, SMALL = 13, 11.5

# Each colour is written as an attribute, for a saved file, and as a class, for the page's dark theme.
# The series follow the palette of Okabe and Ito, which colour-blind readers can tell apart.
COLOURS = {
    "ink": "#1c2026",
    "muted": "#5d6673",
    "grid": "#e4e6ea",
    "paper": "#ffffff",
    "plain": "#7b8594",
    "c0": "#0b6bb0",
    "c1": "#cf5c00",
    "c2": "#00896a",
    "c3": "#b8609a",
    "c4": "#b98500",
    "c5": "#3f9fd6",
}

# Advance widths in ems, rounded up by group. Each is the wider of Arial's and DejaVu Sans's, which Linux falls back on.
_EMS = {
    **dict.fromkeys("ijl'I,. ", 0.31),
    **dict.fromkeys("/:;\\|f-t()[]r!", 0.4),
    **dict.fromkeys('"J*`szcL?_k', 0.56),
    **dict.fromkeys("vxyaeoFT0123456789bdghnpqu${}", 0.64),
    **dict.fromkeys("EKPSYABVXZ", 0.7),
    **dict.fromkeys("w#+<=>^~M", 0.86),
    **dict.fromkeys("%mW…—@", 1.0),
}
BOLD = 1.15  # how much wider bold text is


def escape(value: object) -> str:
    return html.escape(re.sub("[\ufffe\uffff]", "\ufffd", printable(str(value))))


def element(name: str, content: str = "", /, *, tip: object = "", **attributes: object) -> str:
    """`content` is markup, and all else is escaped. `fill` and `stroke` name one of COLOURS, or are 'none'."""
    classes, written = [], []
    for key, value in attributes.items():
        if key in ("fill", "stroke") and value in COLOURS:
            classes.append(f"{key[0]}-{value}")
            value = COLOURS[str(value)]
        if value is not None:
            shown = f"{round(value, 2):g}" if isinstance(value, int | float) else escape(value)
            written.append(f' {key.replace("_", "-")}="{shown}"')
    if classes:
        written.append(f' class="{" ".join(classes)}"')
    inside = f"<title>{escape(tip)}</title>{content}" if tip else content
    return f"<{name}{''.join(written)}>{inside}</{name}>" if inside else f"<{name}{''.join(written)}/>"


def text(
    words: str, x: float, y: float, *, anchor: str | None = None, size: float = SIZE, fill: str = "ink", **more: object
) -> str:
    """Text whose middle is at height y."""
    if not words:
        return ""
    return element("text", escape(words), x=x, y=y + size * 0.35, text_anchor=anchor, font_size=size, fill=fill, **more)


def line(x1: float, y1: float, x2: float, y2: float, stroke: str = "grid", **more: object) -> str:
    return element("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=stroke, **more)


def document(title: str, width: float, height: float, parts: Iterable[str]) -> str:
    width, height = math.ceil(width), math.ceil(height)
    return element(
        "svg",
        "".join(parts),
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {width} {height}",
        width=width,
        height=height,
        role="img",
        aria_label=title,
        font_family=FONT,
        text_rendering="geometricPrecision",  # or small letters are rounded to whole pixels, and outgrow their measure
    )


def nothing_to_draw(title: str, width: int) -> str:
    return document(title, width, 32, [text("No values to draw.", 0, 16, fill="muted")])


def is_finite(value: float | None) -> TypeGuard[float]:
    return value is not None and math.isfinite(value)


def measure(words: str, size: float = SIZE) -> float:
    return size * sum(map(_ems, words))


def widest(labels: Iterable[str], size: float = SIZE) -> float:
    return max((measure(label, size) for label in labels), default=0)


def shorten(words: str, room: float, size: float = SIZE) -> str:
    """Cut from the middle, because names of models differ at either end."""
    if len(words) < 400 and measure(words, size) <= room + 0.01:
        return words
    for kept in range(min(len(words) - 1, int(room / size / 0.3)), 1, -1):
        if measure(cut := f"{words[: kept // 2]}…{words[kept // 2 - kept :]}", size) <= room:
            return cut
    return "…"


def shorten_all(labels: list[str], room: float, size: float = SIZE) -> list[str]:
    """Shorten labels. Those that would end up alike show the part in which they differ instead."""
    alike: dict[str, list[str]] = {}
    for label in dict.fromkeys(labels):
        alike.setdefault(shorten(label, room, size), []).append(label)
    shown = {}
    for short, group in alike.items():
        start = max(len(commonprefix(group)) - 7, 0)  # noqa: RUF071 (these are labels, not paths)
        for label in group:
            shown[label] = short if len(group) == 1 else cut_end("…" * bool(start) + label[start:], room, size)
    return [shown[label] for label in labels]


def cut_end(words: str, room: float, size: float) -> str:
    if not words or (len(words) < 200 and measure(words, size) <= room + 0.01):
        return words
    cuts = (words[:kept] + "…" * (kept < len(words)) for kept in range(min(len(words), 200), 0, -1))
    return next((cut for cut in cuts if measure(cut, size) <= room), "…")


@lru_cache(4096)
def _ems(character: str) -> float:
    return _EMS.get(character) or (1.05 if unicodedata.east_asian_width(character) in "WF" else 0.79)
