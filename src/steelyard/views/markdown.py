"""Draw a result as Markdown, for a README or a pull request. Text from the data stays text."""

import re

from steelyard.analysis.comparison import Comparison
from steelyard.records.display import Block, Heading, Paragraph, Table, Verbatim
from steelyard.records.errors import printable
from steelyard.records.results import Result

# A workflow can look for this to update its earlier comment instead of adding one.
COMMENT_MARK, RUN_MARK = "<!-- steelyard compare -->", "<!-- steelyard run -->"

_FIGURE = re.compile(r"[-+<\[]{0,2}\d[\d.,e%+\- ]*\]?|-|")
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")
# GitHub turns these into mentions and links even when they are escaped, but never within code.
_LINKED = re.compile(r"(?<!\S)(\S*?(?:@\w|#\d|://|www\.)\S*)")


def as_markdown(result: Result) -> str:
    return _joined(f"**{_text(result.conclusion)}**", *_warnings(result), *map(_block, result.blocks()))


def as_comment(result: Result) -> str:
    """The verdict and the findings first, then the tables, folded."""
    mark, title = RUN_MARK, "steelyard: " + ("not passed" if result.exit_status else "passed")
    if isinstance(result, Comparison):
        outcome = result.verdict if result.gate is None else "gate passed" if result.gate.passed else "gate not passed"
        mark, title = COMMENT_MARK, f"{_text(result.a)} against {_text(result.b)}: {outcome}"
    blocks, leading = list(map(_block, result.blocks())), len(list(result.leading_blocks()))
    return _joined(
        mark,
        f"### {title}",
        _text(result.conclusion),
        *blocks[:leading],
        *_warnings(result),
        "<details><summary>Figures and method</summary>",
        *blocks[leading:],
        "</details>",
    )


def holds_figures(table: Table, column: int) -> bool:
    return all(_FIGURE.fullmatch(row[column]) for row in table.rows)


def _joined(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def _warnings(result: Result) -> list[str]:
    return [f"> Warning: {_text(notice.message)}" for notice in result.warnings]


def _text(text: str) -> str:
    pieces = _LINKED.split(" ".join(printable(text).split()))
    for index, piece in enumerate(pieces):
        if index % 2:
            pieces[index] = "`" + piece.replace("`", "'").replace("\\", "/").replace("|", "\\|") + "`"
        else:
            pieces[index] = _MARKUP.sub(r"\\\g<0>", piece).replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"^([#>]|[-+](?= ))", r"\\\1", "".join(pieces))


def _block(block: Block) -> str:
    if isinstance(block, Heading):
        return f"#### {_text(block.text)}"
    if isinstance(block, Paragraph):
        return f"*{_text(block.text)}*" if block.aside else _text(block.text)
    if isinstance(block, Verbatim):
        return _joined(_text(block.title), "\n".join(f"    {line}" for line in printable(block.text).splitlines()))
    return _table(block) if isinstance(block, Table) else ""


def _table(table: Table) -> str:
    figures = [holds_figures(table, column) for column in range(len(table.columns))]
    rows = [
        list(map(_text, table.columns)),
        ["---:" if right else "---" for right in figures],
        *([cell if right else _text(cell) for cell, right in zip(row, figures, strict=True)] for row in table.rows),
    ]
    return _joined(table.title and f"**{_text(table.title)}**", "\n".join(f"| {' | '.join(row)} |" for row in rows))
