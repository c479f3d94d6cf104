"""Read a sheet as a scores table."""

import polars as pl

from steelyard.formats import inference, layouts, vocabulary
from steelyard.formats.columns import (
    ROW_NUMBER,
    assign,
    assign_flags,
    assign_inferred,
    assign_names,
    assign_own_names,
    find_flagged,
    require,
    restore_types,
    set_types,
    warn_of_similar_names,
)
from steelyard.formats.duplicates import resolve_duplicates
from steelyard.formats.failed_calls import blank_failed_calls
from steelyard.formats.frames import as_text
from steelyard.formats.headers import SIDES, columns_for, fold_name, is_total, match_name
from steelyard.formats.inference import holds_numbers
from steelyard.formats.leaderboards import as_summary, set_summary_types
from steelyard.formats.nested_json import KEY_COLUMN, explode_samples
from steelyard.formats.predictions import infer_pair, score_predictions
from steelyard.formats.score_labels import apply_labels
from steelyard.formats.sheet import NeedsFlagsError, Sheet, UnclearError
from steelyard.formats.totals import drop_total_items, warn_of_total_models
from steelyard.records.errors import InputError, listing
from steelyard.records.source_options import SourceOptions
from steelyard.records.tables import SUMMARY

_ADVICE = "Name them with --model-column, --item-column and --score-column."
_OPTIONAL = ("task", "sample", "run", "metric", "confidence", "cost", "latency", "prompt", "output", "target")


def as_scores(sheet: Sheet, options: SourceOptions, model: str, *, replies: bool = False) -> None:
    """`model` names the rows of a file that has no column for it. With `replies`, outputs stand in for scores."""
    header = options.score_column or next(iter(columns_for(sheet.columns, "score")), "")
    _assign_pair(sheet, options, replies)
    assign_flags(sheet, options, "score")
    sides = [name for name in columns_for(sheet.columns, "model_a") if not holds_numbers(sheet, name)]
    if "model" not in sheet.columns and columns_for(sheet.columns, "winner") and sides:
        raise InputError(f"{sheet.name} holds votes between pairs of models. Rank those with `steelyard arena rank`.")
    _find_models_and_items(sheet, options)
    has_models = "model" in sheet.columns
    if replies:
        _reshape_replies(sheet, options, model)
    else:
        _reshape_scores(sheet, options, model, header)
    require(sheet, ("model", "item", "output" if replies else "score"), _ADVICE)
    if not replies:
        explode_samples(sheet)
        apply_labels(sheet, options.score_labels)
    if options.sample_column == ROW_NUMBER and "sample" not in sheet.columns:
        keys = [name for name in ("model", "item", "task", "metric") if name in sheet.columns]
        sheet.frame = sheet.frame.with_columns(sample=pl.int_range(pl.len()).over(keys))
    set_types(sheet, options, filled=("model", "item"), value="score")
    restore_types(sheet)
    if sheet.frame.is_empty():
        return
    _strip_float_ids(sheet)
    if "design" in sheet.columns and (sheet.frame["design"].cast(pl.String) == SUMMARY).any():
        set_summary_types(sheet, options)
    if not replies:
        drop_total_items(sheet)
        warn_of_total_models(sheet)
        if has_models or len(sheet.seen["model"]) == 1:
            blank_failed_calls(sheet)
        _check_placeholder(sheet, options)
        resolve_duplicates(sheet, has_models=has_models or len(sheet.seen["model"]) > 1)
    for name in ("model", "task"):
        warn_of_similar_names(sheet, name)


def _find_models_and_items(sheet: Sheet, options: SourceOptions) -> None:
    models = [] if options.model_columns else columns_for(sheet.columns, "model")
    # 'system' may hold the system prompt, and 'candidate' the text that was scored.
    models = [name for name in models if fold_name(name).startswith("model") or not _holds_prose(sheet, name)]
    # In 'item, baseline, candidate', the last is a model's scores and not a column of names.
    if models and (
        fold_name(models[0]) == "model" or columns_for(sheet.columns, "score") or not holds_numbers(sheet, models[0])
    ):
        if models[0] == columns_for(sheet.columns, "model")[0]:
            assign_names(sheet, ("model",))
        else:
            assign_inferred(sheet, "model", models[0])
    elif not options.model_columns and (found := inference.infer_model_column(sheet)):
        assign_inferred(sheet, "model", found, "--model-column")
    if options.item_column == ROW_NUMBER and "item" not in sheet.columns:
        return _number_items(sheet)
    items = columns_for(sheet.columns, "item")
    if len(items) > 1 and fold_name(items[0]) != "item" and "model" in sheet.columns:
        # Models share items, so an `id` that never repeats only numbers the rows.
        for name in [name for name in items if as_text(sheet.frame[name]).n_unique() < len(sheet.frame)][:1]:
            if as_text(sheet.frame["model"]).n_unique() > 1:
                assign_inferred(sheet, "item", name)
    # One wording may stand for several items, as with different pictures.
    is_worded = (
        "item" not in sheet.columns and columns_for(items[:1], "prompt") and not columns_for(sheet.columns, "sample")
    )
    if is_worded and not _tells_apart(sheet, items[0]) and (found := _find_id(sheet)):
        assign_inferred(sheet, "item", found)
    return assign_names(sheet, ("item",))


def _tells_apart(sheet: Sheet, name: str) -> bool:
    parts = [part for part in ("model", "metric", "run") if part in sheet.columns]
    return not sheet.frame.select(*parts, as_text(sheet.frame[name])).is_duplicated().any()


def _find_id(sheet: Sheet) -> str | None:
    """A column named like an id, such as `financebench_id`, that no model has twice and that models share."""
    has_several = "model" in sheet.columns and sheet.frame["model"].n_unique() > 1
    ids = [name for name in sheet.columns if name == KEY_COLUMN or vocabulary.names_an_item_id(name)]
    ids = [name for name in ids if not (has_several and as_text(sheet.frame[name]).is_unique().all())]
    return next((name for name in ids if _tells_apart(sheet, name)), None)


def _holds_prose(sheet: Sheet, name: str) -> bool:
    cells = as_text(sheet.frame[name].head(200)).drop_nulls()
    return (cells.str.count_matches(" ") > 6).sum() > len(cells) / 2


def _number_items(sheet: Sheet) -> None:
    number, groups = pl.int_range(1, pl.len() + 1), [name for name in ("model", "metric") if name in sheet.columns]
    sheet.frame = sheet.frame.with_columns(item=(number.over(groups) if groups else number).cast(pl.String))
    sheet.notes.append("each row an item")


def _assign_pair(sheet: Sheet, options: SourceOptions, replies: bool) -> None:
    """Act on --prediction-column and --answer-column."""
    if options.prediction_column is None:
        if options.answer_column is not None and replies:
            assign(sheet, "target", find_flagged(sheet, options.answer_column, "--answer-column"))
        elif options.answer_column is not None and options.model_columns is None:
            raise InputError("--answer-column needs --prediction-column, or --model-columns, to compare it with.")
        return
    if options.answer_column is None:
        raise InputError("--prediction-column needs --answer-column, the column of right answers.")
    prediction = find_flagged(sheet, options.prediction_column, "--prediction-column")
    answer = find_flagged(sheet, options.answer_column, "--answer-column")
    if prediction == answer:
        raise InputError(f"--prediction-column and --answer-column both name {answer!r}.")
    if replies:
        assign(sheet, "output", prediction)
        assign(sheet, "target", answer)
    else:
        score_predictions(sheet, prediction, answer)


def _check_placeholder(sheet: Sheet, options: SourceOptions) -> None:
    """Judges write -1 for no verdict. It is a score where the scale runs on through 0, as with negative marks."""
    score = sheet.frame["score"]
    if score.min() != -1 or options.bounds or options.score_labels or "scale_low" in sheet.columns:
        return
    others, place = score.filter(score != -1), sheet.place((score == -1).arg_true()[0])
    if (others >= 1).all() and (others.is_empty() or (others > 1).any()):
        raise NeedsFlagsError(
            f"{place}: -1 may stand for no score. Add whichever of these is meant:"
            "\n  --score-labels=-1=\n  --score-labels=-1=-1"
        )
    if (others >= 0).all() and (others > 1).any():
        sheet.warn(
            "possible_placeholder", f"{place}: -1 is counted as a score. If it means none, give --score-labels=-1="
        )


def _strip_float_ids(sheet: Sheet) -> None:
    """pandas writes the ids 1, 2, 3 as 1.0, 2.0, 3.0 once their column has held a blank."""
    items = sheet.frame["item"]
    if items[0].endswith(".0") and items.str.contains(r"^\d+\.0$").all():
        sheet.notes.append("item ids without their '.0'")
        sheet.frame = sheet.frame.with_columns(items.str.strip_suffix(".0"))


def _reshape_replies(sheet: Sheet, options: SourceOptions, model: str) -> None:
    assign_names(sheet, _OPTIONAL)
    assign_own_names(sheet, _model_headers(sheet, options))
    if "output" in sheet.columns and "target" not in sheet.columns and "answer" in sheet.columns:
        assign(sheet, "target", "answer")
    if "model" not in sheet.columns:
        if "output" in sheet.columns:
            _name_model(sheet, model)
        elif layouts.from_wide(sheet, options) and "output" not in sheet.columns and options.model_columns:
            assign(sheet, "output", "score")
    if "item" not in sheet.columns and "prompt" in sheet.columns:
        sheet.frame = sheet.frame.with_columns(item="prompt")


def _reshape_scores(sheet: Sheet, options: SourceOptions, model: str, header: str) -> None:
    if "model" in sheet.columns and "item" not in sheet.columns and not (options.score_column or options.count_column):
        layouts.drop_row_totals(sheet, inference.find_usual_scores(sheet))
    scores, has_models = inference.find_usual_scores(sheet), "model" in sheet.columns
    is_told = bool(options.score_column or options.prediction_column or options.score_labels)
    if options.score_labels and not scores:
        scores = [*columns_for(sheet.columns, "score"), *columns_for(sheet.columns, "label")][:1]
    if not has_models:
        if _reshape_wide(sheet, options, scores, is_told):
            return
        _name_model(sheet, model)
    if scores and not is_told:
        inference.confirm_score(sheet, next((name for name in scores if fold_name(name) != "success"), scores[0]))
        inference.warn_of_other_scores(sheet, scores[0])
    _choose_scores(sheet, scores)
    pair = None if scores else infer_pair(sheet)
    names = sheet.columns
    are_calls = "run" not in names and any(
        inference.identifies_calls(sheet, name) for name in columns_for(names, "run")[:1]
    )
    assign_names(sheet, (role for role in _OPTIONAL if role != "run" or not are_calls))
    if "item" not in sheet.columns:
        counts = [
            role
            for role in ("n", "se")
            if any(holds_numbers(sheet, one) for one in columns_for(sheet.columns, role)[:1])
        ]
        assign_names(sheet, counts)
    assign_own_names(sheet)
    if not scores:
        is_board = has_models and not pair and {"item", "prompt", "output"}.isdisjoint(sheet.columns)
        if is_board and layouts.from_row_per_model(sheet, options):
            return
        header = _infer_score(sheet, pair, dict(zip(names, sheet.columns, strict=True)), has_models)
    if "item" not in sheet.columns:
        _infer_items(sheet, options, header, has_models)


def _reshape_wide(sheet: Sheet, options: SourceOptions, scores: list[str], is_told: bool) -> bool:
    # Beside several models' columns, one called 'average' sums them up, and 'correct' may hold the right answer.
    others = [name for name in inference.value_columns(sheet) if name not in scores]
    is_aside = bool(scores) and (is_total(scores[0]) or not holds_numbers(sheet, scores[0])) and not is_told
    if options.model_columns or not scores or (len(others) > 1 and is_aside):
        wide = sheet.copy()
        assign_names(wide, ("task", "sample"))
        assign_own_names(wide, _model_headers(wide, options))
        if is_wide := layouts.from_wide(wide, options):
            vars(sheet).update(vars(wide))
        return is_wide
    rivals = others if fold_name(scores[0]) in inference.VAGUE else list(filter(vocabulary.names_a_model, others))
    if len(rivals) > 1 and not is_told:
        message = f"either {scores[0]!r} is the score of one model, or {listing(rivals)} are models."
        raise UnclearError(f"{sheet.name}: {message}", "score")
    return False


def _infer_score(sheet: Sheet, pair: tuple[str, str] | None, renamed: dict[str, str], has_models: bool) -> str:
    """Find the score of a table in which no column has a usual name for it, and return that column's name."""
    found = inference.infer_score(sheet)
    if found and not (pair and found == renamed[pair[1]]):
        assign_inferred(sheet, "score", found, "--score-column")
        return found
    if not pair:
        lacking = "score" if has_models else "model, score"
        raise UnclearError(f"{sheet.name} lacks the columns {lacking}: no name or value shows which is meant.", "score")
    inference.confirm_pair(sheet, (renamed[pair[0]], renamed[pair[1]]))
    score_predictions(sheet, renamed[pair[0]], renamed[pair[1]])
    sheet.record_inference(f"score from whether {pair[0]!r} equals {pair[1]!r}", "--score-column")
    return ""


def _model_headers(sheet: Sheet, options: SourceOptions) -> list[str]:
    """The columns whose names are those of models, and so keep their spelling."""
    names = [*SIDES, *(options.model_columns or "").split(",")]
    return [found for name in names if (found := match_name(sheet.columns, name.strip()))]


def _choose_scores(sheet: Sheet, scores: list[str]) -> None:
    if len(scores) > 1 and not columns_for(sheet.columns, "metric"):
        sheet.notes.append(f"a column for each metric ({listing(scores)})")
        sheet.record_inference(f"metrics from the columns {listing(scores)}")
        # The first is the default. Beside 'correct', 'success' may only say that the call went through.
        is_marked = any(fold_name(name) in ("correct", "iscorrect") for name in scores)
        last = [
            name
            for name in scores
            if (is_marked and fold_name(name) == "success") or inference.is_about_calls(sheet, name)
        ]
        layouts.unpivot(sheet, sorted(scores, key=lambda name: (name in last, sheet.columns.index(name))), "metric")
    elif scores and fold_name(scores[0]) == "score":
        assign_names(sheet, ("score",))
    elif scores:
        assign_inferred(sheet, "score", scores[0])
        if fold_name(scores[0]) == "rating" and not columns_for(sheet.columns, "metric"):
            for criterion in columns_for(sheet.columns, "criterion")[:1]:
                assign(sheet, "metric", criterion)


def _name_model(sheet: Sheet, model: str) -> None:
    sheet.notes.append(f"no model column, so the model is {model!r}")
    sheet.frame = sheet.frame.select(pl.lit(model).alias("model"), pl.all())


def _has_several_answers(sheet: Sheet) -> bool:
    """Whether one wording stands for different items, each asked once."""
    if "target" not in sheet.columns or not {"sample", "run"}.isdisjoint(sheet.columns):
        return False
    return sheet.frame["prompt"].n_unique() < sheet.frame.n_unique(["prompt", "target"]) == len(sheet.frame)


def _infer_items(sheet: Sheet, options: SourceOptions, header: str, has_models: bool) -> None:
    parts = [name for name in ("model", "metric", "run") if name in sheet.columns]
    one_each = not sheet.frame.select(parts).is_duplicated().any()
    is_judged = bool(options.score_labels) or "status" in sheet.columns or inference.kind_of(sheet, "score") == "binary"
    are_replies = is_judged or "output" in sheet.columns or bool(options.prediction_column)
    if "n" in sheet.columns and not has_models and not one_each and "task" not in sheet.columns:
        raise UnclearError(f"{sheet.name} lacks the columns model: it holds several means, but not whose.", "item")
    if "n" in sheet.columns or (one_each and not sheet.frame["model"].has_nulls()):
        as_summary(sheet, options, header)
    elif "prompt" in sheet.columns and _has_several_answers(sheet) and sheet.frame["model"].n_unique() == 1:
        _number_items(sheet)
    elif "prompt" in sheet.columns:
        sheet.notes.append("item from 'prompt'")
        sheet.frame = sheet.frame.with_columns(item="prompt")
    elif "task" in sheet.columns and _tells_apart(sheet, "task"):
        assign_inferred(sheet, "item", "task")
    elif "sample" in sheet.columns and options.sample_column is None:
        assign_inferred(sheet, "item", "sample")
    elif (has_models or are_replies) and (found := _find_id(sheet)):
        assign_inferred(sheet, "item", found)
    elif are_replies and (options.score_column or options.prediction_column) and sheet.frame["model"].n_unique() == 1:
        _number_items(sheet)
        sheet.record_inference("each row is an item")
    else:
        raise UnclearError(f"{sheet.name} lacks the columns item: nothing shows what a row stands for.", "item")
