"""Measure how the two replies of each vote differ in style and position."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from steelyard.analysis.sources import Source, load_table
from steelyard.arena.stats.bradley_terry import find_identified_features
from steelyard.arena.votes import Votes
from steelyard.records.display import counted, percent
from steelyard.records.errors import InputError, listing, suggest
from steelyard.records.results import Notice
from steelyard.records.source_options import SourceOptions
from steelyard.stats.means import Floats, z_quantile

POSITION = "position"
# What is counted in a reply's text. Length is in characters.
PATTERNS = {
    "length": None,
    "headers": r"(?m)^#{1,6}\s",
    "bold": r"\*\*[^*\n]+\*\*|__[^_\n]+__",
    "lists": r"(?m)^[ \t]*(?:[-*+]|\d+[.)])\s",
}
_TEXT_COLUMNS = ("output", "response", "answer")
# Arena's battle logs keep these counts in conv_metadata, some as a count for each kind of mark.
_ARENA_KEYS = {
    "length": "sum_assistant_{}_tokens",
    "headers": "header_count_{}",
    "bold": "bold_count_{}",
    "lists": "list_count_{}",
}
# Standard errors of imbalance. If the first side wins 60%, each moves a strength by a fifth of its standard error.
_HARMFUL_IMBALANCE = 3
_FALSE_ALARM_RATE = 0.01


def add_style_features(
    votes: Votes, names: Sequence[str], replies: Source, options: SourceOptions
) -> tuple[Votes, list[str]]:
    """The votes with a feature (a - b) / (a + b) for each style and one for the first position, and their names.

    The features are not centred, so that swapping the sides flips their sign.
    """
    if replies is not None:
        votes = _with_replies(votes, replies, options)
    present = [name for name in PATTERNS if _is_given(votes, name)] if "all" in names else []
    wanted = [style for name in names for style in (present if name == "all" else [name]) if style != POSITION]
    wanted = list(dict.fromkeys(wanted))
    if "all" in names and (absent := [name for name in PATTERNS if name not in wanted]):
        message = f"There is no control for {listing(absent)}: the votes have no such counts, and no texts to count in."
        votes = votes.with_notices(Notice("style_absent", f"{message} --replies FILE gives the texts."))
    features = np.column_stack([*(_relative_difference(votes, name) for name in wanted), np.ones(len(votes.table))])
    known = ~np.isnan(features.sum(axis=1))
    if not known.any():
        raise InputError("--style: no vote has the style of both of its replies. Check the names of models and items.")
    if not known.all():
        message = f"Left out {counted(int((~known).sum()), 'vote')} for which a reply's style is unknown."
        votes = votes.select(known).with_notices(Notice("style_missing", message))
    coded, every = replace(votes.coded, features=features[known]), [*wanted, POSITION]
    kept = find_identified_features(coded)
    for place, name in enumerate(every):
        if place not in kept:
            message = f"There is no control for {name}: it does not vary apart from the models and the other styles."
            votes = votes.with_notices(Notice("style_confounded", message))
    return replace(votes, coded=replace(coded, features=coded.features[:, kept])), [every[place] for place in kept]


def position_notices(votes: Votes) -> list[Notice]:
    """Warn if some models are so often on one side that position bias could change their strengths."""
    coded = votes.coded
    first, second = (np.bincount(side, minlength=coded.models) for side in (coded.a, coded.b))
    imbalance = np.abs(first - second) / np.sqrt(first + second)
    uneven = imbalance > max(_HARMFUL_IMBALANCE, z_quantile(_FALSE_ALARM_RATE / coded.models))
    # A table of winners and losers does not say what was shown first.
    if not uneven.any() or (coded.y > 0).all():
        return []
    worst = np.argsort(-imbalance, kind="stable")[: uneven.sum()].tolist()
    shares = listing((f"{votes.models[m]} {percent(first[m] / (first[m] + second[m]))}" for m in worst), 4)
    message = (
        f"Some models are model_a far more or less than half of the time: {shares}. If that is the side shown first, "
        "position bias is mistaken for quality. Show pairs in both orders, or use `arena rank --style position`."
    )
    return [Notice("unbalanced_sides", message)]


def count_style(name: str, text: pl.Series) -> pl.Series:
    pattern = PATTERNS[name]
    return text.str.len_chars() if pattern is None else text.str.count_matches(pattern)


def _is_given(votes: Votes, name: str) -> bool:
    a, b = (_style_counts(votes, name, side) for side in "ab")
    return a is not None and b is not None and not np.isnan(a + b).all()


def _relative_difference(votes: Votes, name: str) -> Floats:
    a, b = (_style_counts(votes, name, side) for side in "ab")
    if a is None or b is None:
        raise InputError(
            f"--style {name} needs the columns {name}_a and {name}_b, the texts as output_a and output_b, "
            "or --replies FILE with model, item and output."
        )
    return np.asarray((a - b) / np.where(a + b == 0, 1, a + b))


def _style_counts(votes: Votes, name: str, side: str) -> Floats | None:
    columns = votes.table.columns
    if f"{name}_a" in columns and f"{name}_b" in columns:
        return votes.numbers(f"{name}_{side}", 0, np.inf, "a number of at least 0")
    if name not in PATTERNS:
        paired = [column[:-2] for column in columns if column.endswith("_a") and column != "model_a"]
        known = suggest(name, [*PATTERNS, POSITION, "all", *paired])
        raise InputError(f"--style: {name!r} is not built in, and there are no columns {name}_a and {name}_b. {known}")
    if "conv_metadata" in columns:
        return _read_arena_counts(votes.table["conv_metadata"], _ARENA_KEYS[name].format(side))
    for column in (f"{text}_{side}" for text in _TEXT_COLUMNS):
        if votes.table.schema.get(column) == pl.String:
            return count_style(name, votes.table[column]).cast(pl.Float64).to_numpy()
    return None


def _read_arena_counts(metadata: pl.Series, key: str) -> Floats:
    text = metadata.struct.json_encode() if metadata.dtype == pl.Struct else metadata.cast(pl.String, strict=False)
    counts = text.str.json_path_match(f"$.{key}").str.extract_all(r"(?:^|:)\s*\d+(?:\.\d+)?")
    return counts.list.eval(pl.element().str.strip_chars(": ").cast(pl.Float64)).list.sum().to_numpy()


def _with_replies(votes: Votes, replies: Source, options: SourceOptions) -> Votes:
    """Add the built-in styles of each side's reply, as the mean over samples where there are several."""
    if not votes.has("item"):
        raise InputError("--replies are matched to votes by model and item, and these votes have no item column.")
    texts = load_table(replies, "scores", SourceOptions(store=options.store), replies=True).table
    keys = ["item", *(["task"] if votes.has("task") and "task" in texts.columns else [])]
    styles = texts.select(
        "model", *keys, *(count_style(name, texts["output"].cast(pl.String)).alias(name) for name in PATTERNS)
    )
    styles, table = styles.group_by("model", *keys).mean(), votes.table
    for side in "ab":
        renamed = styles.rename({name: f"{name}_{side}" for name in ("model", *PATTERNS)})
        table = table.drop((f"{name}_{side}" for name in PATTERNS), strict=False)
        table = table.join(renamed, on=[f"model_{side}", *keys], how="left", maintain_order="left")
    return replace(votes, table=table)
