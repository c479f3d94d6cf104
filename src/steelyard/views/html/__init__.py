"""Draw a result as HTML: a page that stands alone, or a fragment for a notebook."""

import base64
import hashlib
import re
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from steelyard import __version__
from steelyard.formats.writing import replacing
from steelyard.records import display
from steelyard.records.errors import printable
from steelyard.records.results import Result
from steelyard.views.html.blocks import contents, render_blocks

ASSETS = Path(__file__).parent / "assets"
_LONGEST_HEADLINE = 170


def save_page(result: Result, path: Path) -> None:
    page = page_html(result)
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")


def page_html(result: Result) -> str:
    """A whole page. Its policy lets it run its own script and load nothing."""
    script = _asset("charts.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'sha256-{digest}'"
    template = templates().get_template("document.html")
    return printable(template.render(result=result, style=_asset("theme.css"), script=script, policy=policy))


def notebook_html(result: Result) -> str:
    """A fragment with no script, whose styles touch nothing around it."""
    wrapper = Markup('<div class="sy notebook"><style>{}</style>{}</div>')
    return printable(str(wrapper.format(_asset("theme.css"), render_result(result, navigation=False))))


def render_result(result: Result, *, navigation: bool = True) -> Markup:
    """The conclusion, the warnings and the blocks."""
    headline, lede = _first_sentence(result.conclusion)
    blocks = result.blocks()
    template = templates().get_template("result.html")
    return Markup(
        template.render(
            headline=headline,
            long=len(headline) > _LONGEST_HEADLINE,
            lede=lede,
            warnings=result.warnings,
            contents=contents(blocks) if navigation else [],
            blocks=blocks,
        )
    )


@cache
def templates(*folders: Path) -> Environment:
    """Templates that escape every value, and can use `blocks`, `result` and the formats of `records.display`."""
    environment = Environment(
        loader=FileSystemLoader([*folders, Path(__file__).parent / "templates"]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    formats = ("number", "percent", "dollars", "counted")
    environment.filters |= {name: getattr(display, name) for name in formats}
    environment.filters |= {"blocks": render_blocks, "result": render_result}
    environment.globals["version"] = __version__
    return environment


def _first_sentence(text: str) -> tuple[str, str]:
    first, *rest = re.split(r"(?<=[.?!])\s+", text, maxsplit=1)
    return first, "".join(rest)


@cache
def _asset(name: str) -> Markup:
    return Markup((ASSETS / name).read_text(encoding="utf-8"))
