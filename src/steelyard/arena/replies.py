"""Load existing replies as one table, for voting and peer prediction."""

from pathlib import Path

import polars as pl

from steelyard.analysis.sources import Source, filter_table, load_table
from steelyard.formats.rows import read_rows
from steelyard.records.errors import InputError, suggest
from steelyard.records.jsonio import digest
from steelyard.records.reasoning import REASONING_TAGS, without_reasoning
from steelyard.records.source_options import SourceOptions
from steelyard.records.tables import Loaded

QUESTION = ("task", "item", "variant")
_COLUMNS = ("model", *QUESTION, "sample", "cluster", "prompt", "output", "answer", "via")


def load_replies(source: Source, options: SourceOptions) -> Loaded:
    """A row for each reply that arrived, without its reasoning. All columns are text, and null where unknown."""
    loaded = load_table(source, "scores", options, replies=True)
    table = filter_table(loaded.table, options)
    if "status" in table.columns:
        table = table.filter(pl.col("status").ne_missing("failed") | pl.col("output").fill_null("").ne(""))
    table = table.select(
        (pl.col(name) if name in table.columns else pl.lit(None)).cast(pl.String).alias(name) for name in _COLUMNS
    )
    # Each metric's rows repeat the same reply.
    table = table.drop_nulls("output").unique(
        ["model", *QUESTION, "sample", "output"], keep="first", maintain_order=True
    )
    texts = [without_reasoning(text, REASONING_TAGS).strip() for text in table["output"]]
    return Loaded(table.with_columns(pl.Series("output", texts, pl.String)), loaded.notices)


def sample_shared_questions(replies: pl.DataFrame, limit: int | None, seed: int) -> pl.DataFrame:
    """The replies to a seeded sample of the questions that two or more models answered."""
    replies = replies.filter(pl.col("model").n_unique().over(QUESTION) > 1)
    if limit is None:
        return replies
    questions = replies.select(QUESTION).unique()
    order = pl.Series([digest([seed, *key]).hex() for key in questions.rows()], dtype=pl.String)
    chosen = questions.sort(order).head(limit)
    return replies.join(chosen, on=QUESTION, how="semi", nulls_equal=True, maintain_order="left")


def add_routers(replies: pl.DataFrame, path: Path) -> pl.DataFrame:
    """Add each router as a model whose reply to an item is that of the model it chose, which `via` names."""
    models, choices = set(replies["model"]), dict[tuple[str, str, str], str]()
    for place, row in read_rows(path):
        if any(row.get(name) in (None, "") for name in ("router", "item", "model")):
            raise InputError(f"{place}: a route needs a router, an item and the model that it chose.")
        router, item, model = (str(row[name]) for name in ("router", "item", "model"))
        if router in models:
            raise InputError(f"{place}: the router {router} has the name of a model. Give it one of its own.")
        if model not in models:
            raise InputError(f"{place}: there are no replies from {model!r}. {suggest(model, sorted(models))}")
        if choices.setdefault((router, str(row.get("task") or ""), item), model) != model:
            raise InputError(f"{place}: {router} has already chosen another model for the item {item}.")
    schema = dict.fromkeys(("router", "of_task", "item", "model"), pl.String)
    routes = pl.DataFrame([(*key, model) for key, model in choices.items()], schema=schema, orient="row")
    routed = replies.join(routes, on=["item", "model"], maintain_order="left")
    routed = routed.filter((pl.col("of_task") == "") | (pl.col("of_task") == pl.col("task")))
    if idle := sorted(set(routes["router"]) - set(routed["router"])):
        raise InputError(f"{path}: none of the choices of {idle[0]} matches a reply. Check its items.")
    return pl.concat([replies, routed.with_columns(model="router", via="model").select(replies.columns)])
