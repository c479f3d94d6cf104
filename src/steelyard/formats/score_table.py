"""Read a sheet as a scores table."""

import polars as pl

from steelyard.formats import layouts
from steelyard.formats.columns import (
    assign,
    assign_flags,
    assign_names,
    assign_own_names,
    require,
    restore_types,
    set_types,
    warn_of_similar_names,
)
from steelyard.formats.duplicates import settle_duplicates
from steelyard.formats.failed_calls import blank_failed_calls
from steelyard.formats.frames import as_text
from steelyard.formats.headers import SIDES, is_total, key, matching, named
from steelyard.formats.means import as_summary, set_summary_types
from steelyard.formats.numbers import numeric_share
from steelyard.formats.sheet import Sheet
from steelyard.formats.totals import drop_total_items, warn_of_total_models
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
    sides = [name for name in named(sheet.columns, "model_a") if not _holds_numbers(sheet, name)]
    if "model" not in sheet.columns and named(sheet.columns, "winner") and sides:
        raise InputError(f"{sheet.name} holds votes between pairs of models. Rank those with `steelyard arena rank`.")
    _find_models_and_items(sheet, options)
    has_models = "model" in sheet.columns
    if replies:
        _lay_out_replies(sheet, options, model)
    else:
        _lay_out_scores(sheet, options, model, header)
    require(sheet, ("model", "item", "output" if replies else "score"), _ADVICE)
    set_types(sheet, options, filled=("model", "item"), value="score")
    restore_types(sheet)
    if sheet.frame.is_empty():
        return
    _drop_points(sheet)
    if "design" in sheet.columns and (sheet.frame["design"].cast(pl.String) == SUMMARY).any():
        set_summary_types(sheet, options)
    if not replies:
        drop_total_items(sheet)
        warn_of_total_models(sheet)
        if has_models or len(sheet.seen["model"]) == 1:
            blank_failed_calls(sheet)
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
    assign_own_names(sheet, _model_headers(sheet, options))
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
    if "model" in sheet.columns and "item" not in sheet.columns and not (options.score_column or options.count_column):
        layouts.drop_row_totals(sheet, _score_columns(sheet))
    scores = _score_columns(sheet)
    if "model" not in sheet.columns:
        # Beside several models' columns, one called 'average' sums them up, and 'correct' may hold the right answer.
        others = [name for name in layouts.value_columns(sheet) if name not in scores]
        is_aside = bool(scores) and (is_total(scores[0]) or not _holds_numbers(sheet, scores[0]))
        if options.model_columns or not scores or (len(others) > 1 and is_aside and not options.score_column):
            assign_names(sheet, ("task", "sample"))
            assign_own_names(sheet, _model_headers(sheet, options))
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


def _model_headers(sheet: Sheet, options: SourceOptions) -> list[str]:
    """The columns whose names are those of models, and so keep their spelling."""
    names = [*SIDES, *(options.model_columns or "").split(",")]
    return [found for name in names if (found := matching(sheet.columns, name.strip()))]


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
        return as_summary(sheet, options, header)
    if "prompt" in sheet.columns:
        sheet.notes.append("item from 'prompt'")
        sheet.frame = sheet.frame.with_columns(item="prompt")
    elif "task" in sheet.columns and not sheet.frame.select(*parts, "task").is_duplicated().any():
        assign(sheet, "item", "task")
    elif "sample" in sheet.columns and options.sample_column is None:
        assign(sheet, "item", "sample")
    return None
