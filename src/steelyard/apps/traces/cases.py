"""`export --format cases`: what users asked, as the data of a task."""

from pathlib import Path

import polars as pl

from steelyard.formats.writing import write_table
from steelyard.records.display import counted
from steelyard.records.errors import InputError
from steelyard.records.results import Notice

# Nobody has checked what the application did, so none of it gets a name that a scorer or a judge would read.
_RECORDED = ("output", "sources", "tool_calls", "error")
_TURNS = pl.List(pl.Struct({"role": pl.String, "content": pl.String}))


def write_cases(table: pl.DataFrame, path: Path) -> list[Notice]:
    """One row for each trace: `id`, `question`, its earlier turns as `history`, and `conversation`."""
    if (asked := _asked(table)).is_empty():
        raise InputError("These results hold no prompts, so they give no cases. Was their content recorded?")
    try:
        cases = asked.select(
            *(pl.col("item").alias("id"), pl.col("prompt").alias("question")),
            _column(table, "history").fill_null("[]").str.json_decode(_TURNS).alias("history"),
            pl.coalesce(_column(table, "cluster"), "item").alias("conversation"),
            *(pl.col(name).alias(f"recorded_{name}") for name in _RECORDED if name in table.columns),
        )
    except pl.exceptions.PolarsError as error:
        raise InputError("The column `history` is not a list of turns, so these results give no cases.") from error
    losses = [notice for notice in write_table(cases, path) if notice.code != "lossy_format" or path.suffix == ".xlsx"]
    if left_out := table["item"].n_unique() - len(asked):
        losses.append(Notice("no_prompt", f"Left out {counted(left_out, 'item')} with no prompt."))
    return losses


def _asked(table: pl.DataFrame) -> pl.DataFrame:
    asked = table.filter(_column(table, "prompt").str.strip_chars() != "")
    return asked.unique("item", keep="first", maintain_order=True)


def _column(table: pl.DataFrame, name: str) -> pl.Expr:
    return pl.col(name).cast(pl.String) if name in table.columns else pl.lit(None, pl.String)


write_cases.count_rows = lambda table: len(_asked(table))  # type: ignore[attr-defined]
