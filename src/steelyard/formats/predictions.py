"""Score a column of predictions, or one for each model, against a column of right answers."""

import ast
import json
from contextlib import suppress
from itertools import product

import polars as pl

from steelyard.formats import vocabulary
from steelyard.formats.columns import assign, clean_labels
from steelyard.formats.headers import RESERVED, columns_for, fold_name
from steelyard.formats.json_text import cell_text
from steelyard.formats.numbers import loose_number, loose_numbers, numeric_share
from steelyard.formats.sheet import Sheet
from steelyard.records.errors import listing

_SAMPLE_ROWS, _MAX_TRIED = 1000, 4
_MAX_CLASSES, _MIN_AGREEMENT = 26, 0.2


def score_predictions(sheet: Sheet, prediction: str, answer: str) -> None:
    """Add the score. A blank prediction is 0 and `unparsed`, and a blank answer leaves the score absent."""
    given, right = sheet.frame[prediction], sheet.frame[answer]
    shares = match_shares(given, right)
    is_blank = clean_labels(given).is_null()
    status = pl.when(is_blank).then(pl.lit("unparsed")).otherwise(pl.lit("ok"))
    if "status" in sheet.columns:
        status = pl.coalesce(clean_labels(sheet.frame["status"]), status)
    assign(sheet, "target", answer)
    sheet.frame = sheet.frame.with_columns(shares.alias("__score"), status=status)
    assign(sheet, "score", "__score")
    sheet.notes.append(f"score from whether {prediction!r} equals {answer!r}")
    if not (shares > 0).any() or _are_replies(given, right):
        sheet.warn(
            "unmatched_predictions",
            f"In {sheet.name}, {prediction!r} is written unlike {answer!r}, and only equal cells count as right. "
            "If it holds whole replies, score them with `steelyard rescore`.",
        )


def match_shares(given: pl.Series, right: pl.Series) -> pl.Series:
    """1 where the two are equal as text or as numbers. Of two lists, the share of the parts that are."""
    pairs = list(zip(clean_labels(given), clean_labels(right), strict=True))
    shares = {pair: _share(*pair) for pair in set(pairs)}
    return pl.Series([shares[pair] for pair in pairs], dtype=pl.Float64)


def list_pairs(sheet: Sheet) -> list[tuple[str, str]]:
    """Each column of predictions with each of answers that it sometimes equals, the closest first."""
    head = sheet.frame.head(_SAMPLE_ROWS)
    predictions = [name for name in sheet.columns if vocabulary.names_a_prediction(name)][:_MAX_TRIED]
    answers = [name for name in sheet.columns if vocabulary.names_an_answer(name) or fold_name(name) == "label"]
    pairs = product(predictions, answers[:_MAX_TRIED])
    sums = {pair: match_shares(head[pair[0]], head[pair[1]]).sum() for pair in pairs if pair[0] != pair[1]}
    return sorted((pair for pair in sums if sums[pair]), key=lambda pair: -sums[pair])


def infer_pair(sheet: Sheet) -> tuple[str, str] | None:
    """The one pair that needs no flag: both hold options of one small set, or both hold whole numbers."""
    head = sheet.frame.head(_SAMPLE_ROWS)
    pairs = [pair for pair in list_pairs(sheet) if _are_comparable(head[pair[0]], head[pair[1]])]
    return pairs[0] if len(pairs) == 1 else None


def answer_columns(sheet: Sheet, numeric: list[str]) -> tuple[str, list[str]] | None:
    """The column of right answers and those of the models, if these hold answers. `numeric` could hold scores."""
    found = [
        *columns_for(sheet.columns, "target"),
        *columns_for(sheet.columns, "answer"),
        *columns_for(sheet.columns, "label"),
    ]
    if not found:
        return None
    answers = found[0]
    numeric = [name for name in numeric if not vocabulary.names_a_quality(name)]
    if len(numeric) > 1:
        return (answers, numeric) if _are_predictions(sheet, answers, numeric) else None
    models = [name for name in sheet.columns if name != answers and name not in RESERVED and _is_letters(sheet, name)]
    return (answers, models) if len(models) > 1 and _is_letters(sheet, answers) else None


def match_answers(given: pl.Series, right: pl.Series) -> pl.Series:
    """Whether each answer is the right one, as text or as a number."""
    same = (clean_labels(given) == clean_labels(right)) | (
        loose_numbers(given, words=False) == loose_numbers(right, words=False)
    )
    return same.fill_null(False)


def _is_letters(sheet: Sheet, name: str) -> bool:
    column = clean_labels(sheet.frame[name]).drop_nulls()
    return len(column) > 0 and bool(column.str.contains("^[A-Z]$").all())


def _are_predictions(sheet: Sheet, answers: str, models: list[str]) -> bool:
    right = sheet.frame[answers]
    if not numeric_share(right) >= 0.5:
        return False
    matches = sum(int(match_answers(sheet.frame[name], right).sum()) for name in models)
    agrees = matches >= _MIN_AGREEMENT * len(right) * len(models)
    like_scores = all(loose_numbers(sheet.frame[name]).is_between(0, 1).all() for name in models)
    if agrees and not like_scores:
        message = f"In {sheet.name}, {listing(models)} often equal {answers!r}, so they are scored against it."
        sheet.warn("scored_answers", f"{message} If they hold scores already, name them with --model-columns.")
        return True
    if not like_scores or (agrees and loose_numbers(right).is_between(0, 1).all()):
        sheet.warn(
            "possible_answers",
            f"In {sheet.name}, {listing(models)} are read as scores, but could be answers to check against "
            f"{answers!r}. If so, score them with `steelyard rescore --model-columns`; if not, give --model-columns.",
        )
    return False


def _are_comparable(given: pl.Series, right: pl.Series) -> bool:
    predictions, answers = (clean_labels(one).drop_nulls().str.to_lowercase() for one in (given, right))
    if predictions.str.contains("^[a-z]$").all() and answers.str.contains("^[a-z]$").all():
        return True
    if match_shares(given, right).sum() < _MIN_AGREEMENT * len(given) or answers.str.starts_with("[").any():
        return False
    if all((loose_numbers(one, words=False) % 1 == 0).fill_null(False).all() for one in (predictions, answers)):
        # Classes counted from 0 in one column and from 1 in the other would match by chance.
        lowest = {loose_numbers(one).min() for one in (predictions, answers)}
        return lowest != {0, 1} or answers.n_unique() > _MAX_CLASSES
    classes = answers.unique()
    return len(classes) <= min(_MAX_CLASSES, len(answers) / 2) and predictions.is_in(classes.implode()).all()


def _are_replies(given: pl.Series, right: pl.Series) -> bool:
    extra = clean_labels(given).str.len_chars().cast(pl.Int64) - 3 * clean_labels(right).str.len_chars().cast(pl.Int64)
    return (extra > 10).sum() > len(given) / 10


def _share(given: str | None, right: str | None) -> float | None:
    if right is None or given is None:
        return None if right is None else 0.0
    predictions, answers = _parts(given), _parts(right)
    if predictions is not None and answers:
        return sum(map(_same, predictions, answers)) / len(answers) if len(predictions) == len(answers) else 0.0
    one = predictions[0] if predictions is not None and len(predictions) == 1 else given
    return float(any(_same(one, answer) for answer in answers or [right]))


def _parts(text: str) -> list[str] | None:
    """The entries of a list, which a cell holds as JSON or as Python wrote it."""
    for parse in (json.loads, ast.literal_eval) if text.startswith("[") else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return [cell_text(part) or "" for part in parse(text)]
    return None


def _same(given: str, right: str) -> bool:
    if given.strip().casefold() == right.strip().casefold():
        return True
    return (number := loose_number(given, words=False)) is not None and number == loose_number(right, words=False)
