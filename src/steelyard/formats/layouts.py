"""The shapes in which people lay out scores, each turned into a row for every model and item."""

import re

import polars as pl

from steelyard.formats.answer_sheets import agreement, answer_columns
from steelyard.formats.columns import assign, flagged, labels
from steelyard.formats.frames import as_text
from steelyard.formats.headers import RESERVED, is_total, key, named, statistics_named
from steelyard.formats.means import as_summary
from steelyard.formats.numbers import numeric_share
from steelyard.formats.sheet import ROW, UNNAMED, Sheet
from steelyard.formats.totals import sums_across
from steelyard.records.errors import InputError, listing
from steelyard.records.source_options import SourceOptions

# Columns of numbers that describe an item or a row, and are no model's scores.
_DESCRIPTIVE = re.compile(
    r"(?i)(.*[_ ])?(id|idx|index|no\.?|nr|number|count|tokens|length|len|year|date|time|seconds|ms|cost|latency)"
    r"|(n|num|max)[_ ].*|#|row|rank|difficulty|level|weight|label|gold|split|fold|temperature|grade level|parsed"
    r"|topic|category|subject|notes?|comments?|remarks?|min|max|median|std|diff|difference|delta"
    r"|(is|has|needs|requires|uses)([_ ]|(?-i:(?=[A-Z][a-z])))(?!.*(correct|pass|right|solved)).*"
    r"|hard|easy|verified|flag(ged)?|reviewed|valid|answerable|contaminated|include|exclude"
)
_ITEM_HEADER = re.compile(r"(?i)(q|question|item|i|p|problem|task|test|t|case)?[ _#/-]?\d+")


def value_columns(sheet: Sheet) -> list[str]:
    """The columns that hold scores under some name of their own."""
    free = [name for name in sheet.columns if name not in RESERVED and not UNNAMED.fullmatch(name)]
    free = [name for name in free if not _DESCRIPTIVE.fullmatch(name) and not is_total(name)]
    free = [name for name in free if numeric_share(sheet.frame[name]) >= 0.5 and not named([name], "target")]
    free = [name for name in free if not _counts_up(sheet.frame[name])]
    totals = [name for name in free if statistics_named(name)]
    plain = [name for name in free if name not in totals]
    return [name for name in free if name not in totals or len(plain) < 2 or not sums_across(sheet, name, plain)]


def unpivot(sheet: Sheet, columns: list[str], role: str, value: str = "score") -> None:
    """Stack `columns` into one of values, with their names under `role`."""
    frame = sheet.frame
    if not all(frame[name].dtype.is_numeric() for name in columns):
        frame = frame.with_columns(as_text(frame[name]) for name in columns)
    rest = [name for name in frame.columns if name not in (*columns, role, value)]
    stacked = frame.unpivot(columns, index=rest, variable_name="__name", value_name="__value")
    sheet.frame = stacked.rename({"__name": role, "__value": value})


def from_wide(sheet: Sheet, options: SourceOptions) -> None:
    """A row for each item and a column for each model."""
    if options.model_columns is not None:
        models = list(dict.fromkeys(flagged(sheet, one, "--model-columns") for one in options.model_columns.split(",")))
    elif _from_answer_sheet(sheet):
        return
    else:
        models = _without_strays(sheet, value_columns(sheet))
        _warn_of_flags(sheet, models)
        if not models or (len(models) == 1 and len(sheet.columns) > 2):
            raise InputError(
                f"{sheet.name} lacks the columns model, score. It has: {listing(sheet.columns, 20)}. Name them with "
                "--model-column and --score-column, or with --model-columns if each model has a column."
            )
    _find_items(sheet, models)
    others = [name for name in sheet.columns if name not in (*models, "item")]
    sheet.notes.append(f"a column for each model ({listing(models)})" + (f", not {listing(others)}" if others else ""))
    unpivot(sheet, models, "model")


def drop_row_totals(sheet: Sheet, scores: list[str]) -> None:
    """In a row for each model, drop the columns that sum up its items, which would pass for its score or count."""
    columns = [name for name in value_columns(sheet) if name not in scores and not named([name], "n")]
    if len(columns) < 2:
        return
    numbered = all(_ITEM_HEADER.fullmatch(name) for name in columns)
    binary = all(_is_binary(sheet, name) for name in columns)

    def sums_up(name: str) -> bool:
        return (numbered and (binary or key(name) in ("total", "average"))) or sums_across(sheet, name, columns)

    if scores and not ((numbered or binary) and all(map(sums_up, scores))):
        return
    if totals := [*scores, *filter(sums_up, named(sheet.columns, "n"))]:
        sheet.frame = sheet.frame.drop(totals)
        sheet.notes.append(f"the totals under {listing(map(repr, totals))} skipped")


def from_row_per_model(sheet: Sheet, options: SourceOptions) -> None:
    """A row for each model, and a column for each item or for each benchmark."""
    columns = value_columns(sheet)
    if not columns:
        return
    numbered = all(_ITEM_HEADER.fullmatch(name) for name in columns)
    if len(columns) > 1 and "n" not in sheet.columns and (numbered or all(_is_binary(sheet, one) for one in columns)):
        sheet.notes.append("a row for each model and a column for each item")
        unpivot(sheet, columns, "item")
        return
    # Shares come first, so that a column of model sizes is not the default metric.
    columns.sort(key=lambda name: not _plain(sheet.frame[name]).is_between(0, 1).all())
    unpivot(sheet, columns, "metric")
    sheet.frame = sheet.frame.filter(labels(sheet.frame["score"]).is_not_null())
    as_summary(sheet, options, "")


def _plain(column: pl.Series) -> pl.Series:
    """The cells that are plainly numbers, for a first look."""
    return as_text(column).cast(pl.Float64, strict=False)


def _counts_up(column: pl.Series) -> bool:
    """Whether a column numbers the rows."""
    numbers = as_text(column.head(200)).cast(pl.Int64, strict=False)
    return len(numbers) > 5 and not numbers.has_nulls() and bool((numbers.diff() == 1).all())


def _is_binary(sheet: Sheet, name: str) -> bool:
    values = _plain(sheet.frame[name])
    return bool(values.is_in([0.0, 1.0]).all()) and not as_text(sheet.frame[name]).str.contains("[%,]").any()


def _without_strays(sheet: Sheet, columns: list[str]) -> list[str]:
    """Beside scores from 0 to 1, a column that lies mostly above 1 is something else."""
    above = {name: (_plain(sheet.frame[name]) > 1).sum() for name in columns}
    strays = [name for name in columns if above[name] > sheet.frame[name].count() / 2]
    if not strays or sum(not count for count in above.values()) < max(2, len(strays)):
        return columns
    message = f"In {sheet.name}, {listing(strays)} is on another scale than the rest, so it is not taken for a model."
    sheet.warn("ignored_columns", f"{message} --model-columns names the models.")
    return [name for name in columns if name not in strays]


def _warn_of_flags(sheet: Sheet, models: list[str]) -> None:
    """True and False beside columns of numbers more likely describe the items."""
    words = [
        name
        for name in models
        if as_text(sheet.frame[name].head(200)).str.contains("(?i)^(true|false|yes|no|y|n)$").all()
    ]
    if words and len(models) - len(words) >= max(2, len(words)):
        message = f"In {sheet.name}, {listing(words)} is read as a model, though it is written unlike the rest."
        sheet.warn("possible_flag", f"{message} If it describes the items, name the models with --model-columns.")


def _find_items(sheet: Sheet, models: list[str]) -> None:
    if "item" in sheet.columns:
        return
    others = [name for name in sheet.columns if name not in models]
    if unique := next(
        (name for name in others if labels(sheet.frame[name]).drop_nulls().n_unique() == len(sheet.frame)), None
    ):
        assign(sheet, "item", unique)
        return
    sheet.notes.append("each row an item")
    sheet.frame = sheet.frame.with_columns(item=pl.col(ROW).rank("dense").cast(pl.String))


def _from_answer_sheet(sheet: Sheet) -> bool:
    if (found := answer_columns(sheet, value_columns(sheet))) is None:
        return False
    answers, models = found
    assign(sheet, "target", answers)
    _find_items(sheet, models)
    unpivot(sheet, models, "model", "output")
    chosen = labels(sheet.frame["output"])
    status = pl.when(chosen.is_null()).then(pl.lit("unparsed")).otherwise(pl.lit("ok"))
    score = agreement(chosen, sheet.frame["target"]).cast(pl.Float64)
    sheet.frame = sheet.frame.with_columns(score=score, status=status)
    sheet.notes.append("a column of answers for each model, scored against the target")
    return True
