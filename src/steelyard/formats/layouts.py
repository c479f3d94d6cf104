"""Reshape wide and row-per-model tables into one row for each model and item."""

import re

import polars as pl

from steelyard.formats.columns import assign, assign_inferred, clean_labels, find_flagged
from steelyard.formats.frames import as_text
from steelyard.formats.headers import columns_for, fold_name
from steelyard.formats.inference import infer_means, infer_model_columns, value_columns
from steelyard.formats.leaderboards import as_summary
from steelyard.formats.predictions import answer_columns, match_answers
from steelyard.formats.sheet import ROW, Sheet
from steelyard.formats.totals import sums_across
from steelyard.formats.vocabulary import names_a_fault, names_a_model, names_a_quality, names_a_result, names_a_score
from steelyard.records.errors import listing
from steelyard.records.source_options import SourceOptions

_ROW_KEYS = ("model", "task", "run", "sample", "metric")
_TRUTH_VALUE = "(?i)^(true|false|yes|no|y|n)$"
_ITEM_HEADER = re.compile(r"(?i)(q|question|item|i|p|problem|task|test|t|case)?[ _#/-]?\d+")


def unpivot(sheet: Sheet, columns: list[str], role: str, value: str = "score") -> None:
    """Stack `columns` into one of values, with their names under `role`."""
    frame = sheet.frame
    if not all(frame[name].dtype.is_numeric() for name in columns):
        frame = frame.with_columns(as_text(frame[name]) for name in columns)
    rest = [name for name in frame.columns if name not in (*columns, role, value)]
    stacked = frame.unpivot(columns, index=rest, variable_name="__name", value_name="__value")
    sheet.frame = stacked.rename({"__name": role, "__value": value})


def from_wide(sheet: Sheet, options: SourceOptions) -> bool:
    """A row for each item and a column for each model. False if nothing shows the table to be one."""
    if options.model_columns is not None:
        given = options.model_columns.split(",")
        models = list(dict.fromkeys(find_flagged(sheet, name, "--model-columns") for name in given))
        if options.answer_column is not None:
            return _from_answer_sheet(sheet, find_flagged(sheet, options.answer_column, "--answer-column"), models)
    elif found := answer_columns(sheet, value_columns(sheet)):
        sheet.record_inference(f"answers of the models {listing(found[1])}, scored against {found[0]!r}")
        return _from_answer_sheet(sheet, *found)
    elif models := infer_model_columns(sheet):
        _warn_of_flags(sheet, models)
        is_sure = any(map(names_a_model, models)) and not any(map(names_a_quality, models))
        flag = "" if is_sure else "--model-columns or --score-column"
        sheet.record_inference(f"models from the columns {listing(models, 20)}", flag)
    else:
        return False
    _find_items(sheet, models)
    others = [name for name in sheet.columns if name not in (*models, "item")]
    sheet.notes.append(f"a column for each model ({listing(models)})" + (f", not {listing(others)}" if others else ""))
    unpivot(sheet, models, "model")
    return True


def drop_row_totals(sheet: Sheet, scores: list[str]) -> None:
    """In a row for each model, drop the columns that sum up its items, which would pass for its score or count."""
    columns = [name for name in value_columns(sheet) if name not in scores and not columns_for([name], "n")]
    if len(columns) < 2:
        return
    numbered = all(_ITEM_HEADER.fullmatch(name) for name in columns)
    binary = all(_is_binary(sheet, name) for name in columns)

    def sums_up(name: str) -> bool:
        return (numbered and (binary or fold_name(name) in ("total", "average"))) or sums_across(sheet, name, columns)

    if scores and not ((numbered or binary) and all(map(sums_up, scores))):
        return
    if totals := [*scores, *filter(sums_up, columns_for(sheet.columns, "n"))]:
        sheet.frame = sheet.frame.drop(totals)
        sheet.notes.append(f"the totals under {listing(map(repr, totals))} skipped")


def from_row_per_model(sheet: Sheet, options: SourceOptions) -> bool:
    """A row for each model, and a column for each item or for each benchmark. False if the table is neither."""
    columns = value_columns(sheet)
    numbered = all(_ITEM_HEADER.fullmatch(name) for name in columns)
    one_each = not sheet.frame.select(name for name in _ROW_KEYS if name in sheet.columns).is_duplicated().any()
    # Among other fields, or under a score's name, 0 and 1 are facts about a run.
    is_grid = one_each and len(columns) >= len(sheet.columns) / 2 and not any(map(names_a_score, columns))
    is_grid = is_grid and all(_is_binary(sheet, one) for one in columns)
    if len(columns) > 1 and "n" not in sheet.columns and (numbered or is_grid):
        sheet.notes.append("a row for each model and a column for each item")
        sheet.record_inference(f"items from the columns {listing(columns)}")
        unpivot(sheet, columns, "item")
        return True
    if not (one_each or "n" in sheet.columns) or not (columns := infer_means(sheet)):
        return False
    # Shares come first, so that a column of model sizes is not the default metric.
    is_upside_down = {name: names_a_fault(name) and not options.lower_is_better for name in columns}
    columns.sort(key=lambda name: (is_upside_down[name], not _plain(sheet.frame[name]).is_between(0, 1).all()))
    if is_upside_down[columns[0]]:
        return False
    flag = "" if names_a_result(columns[0]) else "--score-column"
    sheet.record_inference(f"means from the columns {listing(columns)}", flag)
    if "metric" in sheet.columns and len(columns) > 1:  # each figure is then known by both names
        unpivot(sheet, columns, "__column")
        both = pl.concat_str("metric", "__column", separator=",")
        sheet.frame = sheet.frame.with_columns(metric=both).drop("__column")
    elif "metric" in sheet.columns:
        assign(sheet, "score", columns[0])
    else:
        unpivot(sheet, columns, "metric")
    sheet.frame = sheet.frame.filter(clean_labels(sheet.frame["score"]).is_not_null())
    as_summary(sheet, options, "")
    return True


def _plain(column: pl.Series) -> pl.Series:
    """The cells that are plainly numbers, for a first look."""
    return as_text(column).cast(pl.Float64, strict=False)


def _is_binary(sheet: Sheet, name: str) -> bool:
    values = _plain(sheet.frame[name])
    return bool(values.is_in([0.0, 1.0]).all()) and not as_text(sheet.frame[name]).str.contains("[%,]").any()


def _warn_of_flags(sheet: Sheet, models: list[str]) -> None:
    """True and False beside columns of numbers more likely describe the items."""
    words = [name for name in models if as_text(sheet.frame[name].head(200)).str.contains(_TRUTH_VALUE).all()]
    if words and len(models) - len(words) >= max(2, len(words)):
        message = f"In {sheet.name}, {listing(words)} is read as a model, though it is written unlike the rest."
        sheet.warn("possible_flag", f"{message} If it describes the items, name the models with --model-columns.")


def _find_items(sheet: Sheet, models: list[str]) -> None:
    if "item" in sheet.columns:
        return
    others = [name for name in sheet.columns if name not in models]
    for name in others:
        if clean_labels(sheet.frame[name]).drop_nulls().n_unique() == len(sheet.frame):
            assign_inferred(sheet, "item", name)
            return
    sheet.notes.append("each row an item")
    sheet.frame = sheet.frame.with_columns(item=pl.col(ROW).rank("dense").cast(pl.String))


def _from_answer_sheet(sheet: Sheet, answers: str, models: list[str]) -> bool:
    assign(sheet, "target", answers)
    _find_items(sheet, models)
    unpivot(sheet, models, "model", "output")
    chosen = clean_labels(sheet.frame["output"])
    status = pl.when(chosen.is_null()).then(pl.lit("unparsed")).otherwise(pl.lit("ok"))
    score = match_answers(chosen, sheet.frame["target"]).cast(pl.Float64)
    sheet.frame = sheet.frame.with_columns(score=score, status=status)
    sheet.notes.append("a column of answers for each model, scored against the target")
    return True
