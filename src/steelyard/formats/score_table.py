"""Read a sheet as a scores table."""

import polars as pl

from steelyard.formats import layouts
from steelyard.formats.columns import (
    assign,
    assign_flags,
    assign_names,
    assign_own_names,
    require,
    set_types,
    warn_of_similar_names,
)
from steelyard.formats.duplicates import settle_duplicates
from steelyard.formats.frames import as_text
from steelyard.formats.headers import is_total, key, named
from steelyard.formats.numbers import numeric_share
from steelyard.formats.sheet import Sheet
from steelyard.records.display import counted
from steelyard.records.errors import InputError, listing
from steelyard.records.source_options import SourceOptions
from steelyard.records.tables import SUMMARY

_ADVICE = "Name them with --model-column, --item-column and --score-column."
_VAGUE = ("grade", "value", "points", "result", "outcome", "rating")
_OPTIONAL = ("task", "sample", "run", "metric", "confidence", "cost", "latency", "prompt", "output", "target")


def as_scores(sheet: Sheet, options: SourceOptions, model: str, *, replies: bool = False) -> None:
    """`model` names the rows of a file that has no column for it. With `replies`, outputs stand in for scores."""
    header = options.score_column or next(iter(named(sheet.columns, "score")), "")
    assign_flags(sheet, options, "score")
    if "model" not in sheet.columns and named(sheet.columns, "winner") and named(sheet.columns, "model_a"):
        raise InputError(f"{sheet.name} holds votes between pairs of models. Rank those with `steelyard arena rank`.")
    _find_models_and_items(sheet, options)
    has_models = "model" in sheet.columns
    if replies:
        _lay_out_replies(sheet, options, model)
    else:
        _lay_out_scores(sheet, options, model, header)
    require(sheet, ("model", "item", "output" if replies else "score"), _ADVICE)
    set_types(sheet, options, filled=("model", "item"))
    if sheet.frame.is_empty():
        return
    _drop_points(sheet)
    if "design" in sheet.columns and (sheet.frame["design"].cast(pl.String) == SUMMARY).any():
        layouts.set_summary_types(sheet, options)
    if not replies:
        _drop_subtotals(sheet)
        settle_duplicates(sheet, "" if has_models else " No model column was found: see --model-column.")
    for name in ("model", "task"):
        warn_of_similar_names(sheet, name)


def _find_models_and_items(sheet: Sheet, options: SourceOptions) -> None:
    models = [] if options.model_columns else named(sheet.columns, "model")
    # In 'item, baseline, candidate', the last is a model's scores and not a column of names.
    if models and (key(models[0]) == "model" or named(sheet.columns, "score") or not _holds_numbers(sheet, models[0])):
        assign_names(sheet, ("model",))
    items = named(sheet.columns, "item")
    if len(items) > 1 and key(items[0]) != "item" and "model" in sheet.columns:
        # Models share items, so an `id` that never repeats only numbers the rows.
        for name in [name for name in items if as_text(sheet.frame[name]).n_unique() < len(sheet.frame)][:1]:
            if as_text(sheet.frame["model"]).n_unique() > 1:
                assign(sheet, "item", name)
    assign_names(sheet, ("item",))


def _holds_numbers(sheet: Sheet, name: str) -> bool:
    return numeric_share(sheet.frame[name]) >= 0.5


def _drop_points(sheet: Sheet) -> None:
    """pandas writes the ids 1, 2, 3 as 1.0, 2.0, 3.0 once their column has held a blank."""
    items = sheet.frame["item"]
    if items[0].endswith(".0") and items.str.contains(r"^\d+\.0$").all():
        sheet.notes.append("item ids without their '.0'")
        sheet.frame = sheet.frame.with_columns(items.str.strip_suffix(".0"))


def _lay_out_replies(sheet: Sheet, options: SourceOptions, model: str) -> None:
    assign_names(sheet, _OPTIONAL)
    assign_own_names(sheet)
    if "output" in sheet.columns and "target" not in sheet.columns and "answer" in sheet.columns:
        assign(sheet, "target", "answer")
    if "model" not in sheet.columns:
        if "output" in sheet.columns:
            _name_model(sheet, model)
        else:
            layouts.from_wide(sheet, options)
            if options.model_columns:
                assign(sheet, "output", "score")
    if "item" not in sheet.columns and "prompt" in sheet.columns:
        sheet.frame = sheet.frame.with_columns(item="prompt")


def _lay_out_scores(sheet: Sheet, options: SourceOptions, model: str, header: str) -> None:
    scores = _score_columns(sheet)
    if "model" not in sheet.columns:
        # Beside several models' columns, one called 'average' sums them up, and 'correct' may hold the right answer.
        others = [name for name in layouts.value_columns(sheet) if name not in scores]
        is_aside = bool(scores) and (is_total(scores[0]) or not _holds_numbers(sheet, scores[0]))
        if options.model_columns or not scores or (len(others) > 1 and is_aside and not options.score_column):
            assign_names(sheet, ("task", "sample"))
            assign_own_names(sheet)
            return layouts.from_wide(sheet, options)
        if len(others) > 1 and key(scores[0]) in _VAGUE:
            raise InputError(
                f"{sheet.name}: either {scores[0]!r} is the score of one model, or {listing(others)} are models. "
                "Say which with --score-column or --model-columns."
            )
        _name_model(sheet, model)
    _choose_scores(sheet, scores)
    assign_names(sheet, _OPTIONAL)
    if "item" not in sheet.columns:
        assign_names(sheet, ("n", "se"))
    assign_own_names(sheet)
    if "item" not in sheet.columns:
        return _without_items(sheet, options, header)
    if "score" not in sheet.columns:
        found = layouts.value_columns(sheet)
        if len(found) > 1:
            raise InputError(f"{sheet.name}: any of {listing(found, 10)} could be the score. Pick with --score-column.")
        if found:
            assign(sheet, "score", found[0])
        elif "status" in sheet.columns and _holds_numbers(sheet, "status"):
            assign(sheet, "score", "status")
        elif "output" in sheet.columns:
            raise InputError(f"{sheet.name} holds replies but no scores. Score them with `steelyard rescore`.")
    return None


def _score_columns(sheet: Sheet) -> list[str]:
    found = named(sheet.columns, "score")
    if found and key(found[0]) == "score":
        return found[:1]
    # 'result' or 'value' may as well hold the reply.
    return [name for name in found if _holds_numbers(sheet, name)] or found[:1]


def _choose_scores(sheet: Sheet, scores: list[str]) -> None:
    if len(scores) > 1 and not named(sheet.columns, "metric"):
        sheet.notes.append(f"a column for each metric ({listing(scores)})")
        layouts.unpivot(sheet, sorted(scores, key=sheet.columns.index), "metric")
    elif scores and key(scores[0]) == "score":
        assign_names(sheet, ("score",))
    elif scores:
        assign(sheet, "score", scores[0])
        if key(scores[0]) == "rating" and not named(sheet.columns, "metric"):
            for criterion in named(sheet.columns, "criterion")[:1]:
                assign(sheet, "metric", criterion)


def _name_model(sheet: Sheet, model: str) -> None:
    sheet.notes.append(f"no model column, so the model is {model!r}")
    sheet.frame = sheet.frame.select(pl.lit(model).alias("model"), pl.all())


def _without_items(sheet: Sheet, options: SourceOptions, header: str) -> None:
    if "score" not in sheet.columns:
        return layouts.from_row_per_model(sheet, options)
    parts = [name for name in ("model", "metric", "run") if name in sheet.columns]
    one_each = not sheet.frame.select(parts).is_duplicated().any()
    if "n" in sheet.columns or (one_each and not sheet.frame["model"].has_nulls()):
        return layouts.as_summary(sheet, options, header)
    if "prompt" in sheet.columns:
        sheet.notes.append("item from 'prompt'")
        sheet.frame = sheet.frame.with_columns(item="prompt")
    elif "task" in sheet.columns and not sheet.frame.select(*parts, "task").is_duplicated().any():
        assign(sheet, "item", "task")
    elif "sample" in sheet.columns and options.sample_column is None:
        assign(sheet, "item", "sample")
    return None


def _drop_subtotals(sheet: Sheet) -> None:
    """An item called 'Total' or 'Average' goes if it is, for every model, the sum or the mean of the rest."""
    items = sheet.seen["item"]
    words = [text for text in items.filter(items.str.contains(r"(?i)^[a-z .:]{3,24}$")) if is_total(text)]
    if not words:
        return
    marked, score = pl.col("item").is_in(words), pl.col("score")
    rest = score.filter(~marked)
    sums_up = pl.any_horizontal(
        (score.filter(marked) - total).abs() <= 0.0051 * pl.max_horizontal(total.abs(), 1)
        for total in (rest.sum(), rest.mean(), 100 * rest.mean())
    )
    if sheet.frame.group_by("model").agg(sums_up.all().alias("all"))["all"].all() and len(items) > len(words) + 1:
        kept = sheet.frame.filter(~marked)
        sheet.notes.append(f"{counted(len(sheet.frame) - len(kept), 'row')} of totals skipped")
        sheet.frame = kept
    else:
        place = sheet.place(sheet.frame["item"].is_in(words).arg_true()[0])
        sheet.warn("possible_total", f"{place}: {words[0]!r} is read as an item. If it is a total, remove it.")
