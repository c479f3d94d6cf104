"""Draw a result's main table as LaTeX, for the booktabs package."""

from steelyard.records.display import Table
from steelyard.records.errors import printable
from steelyard.records.results import Result
from steelyard.views.markdown import holds_figures

_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},  # each would be an argument after \\
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def as_latex(result: Result) -> str:
    """The caption gives the method, and warnings become comments."""
    table = next(block for block in result.blocks() if isinstance(block, Table))
    columns = "".join("r" if holds_figures(table, column) else "l" for column in range(len(table.columns)))
    header, *rows = ("    " + " & ".join(map(_text, row)) + r" \\" for row in (table.columns, *table.rows))
    lines = [
        r"% Needs \usepackage{booktabs}.",
        *(f"% Warning: {_text(notice.message)}" for notice in result.warnings),
        r"\begin{table}",
        r"  \centering",
        rf"  \caption{{{_text(result.method)}}}",
        rf"  \begin{{tabular}}{{{columns}}}",
        r"    \toprule",
        header,
        r"    \midrule",
        *rows,
        r"    \bottomrule",
        r"  \end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def _text(text: str) -> str:
    return " ".join(printable(text).split()).translate(_ESCAPES)
