"""Infer which columns hold scores or models, when no flag says so.

A score needs a name that says so, or values that are verdicts. A model needs a name like a model's, or a place among
columns of one kind of score. Being numeric is never enough. An `UnclearError` leads to `suggestions`.
"""

import re
from typing import Literal, TypeAlias

import polars as pl

from steelyard.formats import vocabulary
from steelyard.formats.columns import clean_labels
from steelyard.formats.failed_calls import find_failed_calls
from steelyard.formats.frames import as_text
from steelyard.formats.headers import RESERVED, columns_for, count_known_names, fold_name, is_total, statistics_named
from steelyard.formats.numbers import loose_number, loose_numbers, numeric_share
from steelyard.formats.predictions import infer_pair, list_pairs, match_shares
from steelyard.formats.sheet import UNNAMED, NoResultsError, Sheet, UnclearError
from steelyard.formats.totals import sums_across
from steelyard.records.errors import listing

ScoreKind: TypeAlias = Literal["binary", "share", "graded", "other"]

# Names for a score that are as often names for something else.
VAGUE = ("grade", "value", "points", "result", "outcome", "rating")
_SAMPLE_ROWS, _MAX_RUNS = 5000, 10
_PERCENTILES = ("p25", "p50", "p75", "p90", "p95", "p99")
_VERDICT = r"(?i)^\s*(pass(ed)?|(in)?correct|wrong|(un)?(re)?solved|[✓✔✅✗✘❌])([ _]answer)?\W*$"


def value_columns(sheet: Sheet) -> list[str]:
    """The columns of numbers that could be scores: they have no other role, and their names say nothing else."""
    free = [name for name in sheet.columns if name not in RESERVED and not UNNAMED.fullmatch(name)]
    free = [name for name in free if not vocabulary.names_metadata(name) and not is_total(name)]
    free = [name for name in free if holds_numbers(sheet, name) and not columns_for([name], "target")]
    free = [name for name in free if not _counts_up(sheet.frame[name])]
    if all(name.lower() in _PERCENTILES for name in free if re.fullmatch(r"(?i)p\d+", name)):  # and so not problems
        free = [name for name in free if name.lower() not in _PERCENTILES]
    totals = [name for name in free if statistics_named(name)]
    plain = [name for name in free if name not in totals]
    return [name for name in free if name not in totals or len(plain) < 2 or not sums_across(sheet, name, plain)]


def holds_numbers(sheet: Sheet, name: str) -> bool:
    return numeric_share(sheet.frame[name]) >= 0.5


def kind_of(sheet: Sheet, name: str) -> ScoreKind:
    """Right or wrong; from 0 to 1; up to 100; or none of those."""
    values = _numbers(sheet, name).drop_nulls()
    if values.is_in([0.0, 1.0]).all():
        return "binary"
    return "share" if values.is_between(0, 1 + 1e-9).all() else "graded" if values.is_between(0, 100).all() else "other"


def find_usual_scores(sheet: Sheet) -> list[str]:
    """The columns with one of the usual names for a score."""
    found = columns_for(sheet.columns, "score")
    if found and fold_name(found[0]) == "score":
        return found[:1]
    # 'result' or 'value' may as well hold the reply.
    numeric = [name for name in found if holds_numbers(sheet, name)]
    if "item" in sheet.columns:
        numeric = [name for name in numeric if not _is_count(sheet, name)]
    plain = [name for name in numeric if fold_name(name) not in VAGUE]
    numeric = [name for name in numeric if not plain or name in plain or kind_of(sheet, name) in ("binary", "share")]
    return numeric or [name for name in found[:1] if not clean_labels(sheet.frame[name].head(_SAMPLE_ROWS)).count()]


def confirm_score(sheet: Sheet, name: str) -> None:
    """Raise `UnclearError` if a column has a score's name but its values or the other columns say otherwise."""
    kind, rivals = kind_of(sheet, name), _unusual_scores(sheet)
    if numeric_share(sheet.frame[name]) == 0:
        raise UnclearError(f"{sheet.name}: {name!r} holds no numbers or verdicts.", "score")
    if f"{name} (2)" in sheet.columns:
        raise UnclearError(f"{sheet.name} has more than one column named {name!r}.", "score")
    if _describes_question(sheet, name):
        raise UnclearError(f"{sheet.name}: {name!r} may describe the question, such as what it is worth.", "score")
    if kind != "binary" and (pair := infer_pair(sheet)) and _rewards_mistakes(sheet, name, pair):
        raise UnclearError(
            f"{sheet.name}: {name!r} is above 0 for every wrong {pair[0]!r}, like a confidence.", "score"
        )
    if (
        fold_name(name) in VAGUE
        and fold_name(name) != "rating"
        and not columns_for(sheet.columns, "metric")
        and _is_large(sheet, name)
    ):
        raise UnclearError(f"{sheet.name}: {name!r} goes beyond 100, and may be a size, a time or a count.", "score")
    if is_about_calls(sheet, name) and (rivals or any(map(vocabulary.names_part_of_a_call, sheet.columns))):
        raise UnclearError(f"{sheet.name}: {name!r} may only say that the call went through.", "score")
    if rivals and fold_name(name) in VAGUE and kind != "binary":
        raise UnclearError(f"{sheet.name}: any of {listing([name, *rivals], 10)} could be the score.", "score")


def warn_of_other_scores(sheet: Sheet, name: str) -> None:
    """Warn that other columns are also named like scores. The one with a usual name is used."""
    if fold_name(name) != "score" and (others := _unusual_scores(sheet)):
        message = (
            f"In {sheet.name}, {name!r} is taken as the score. --score-column picks another: {listing(others, 10)}."
        )
        sheet.warn("other_scores", message)


def is_about_calls(sheet: Sheet, name: str) -> bool:
    """Whether a column is a 'success' that holds in every row, apart from those whose call failed."""
    if fold_name(name) != "success":
        return False
    values = _numbers(sheet, name)
    is_explained = values.fill_null(1) == 1
    for reasons in find_failed_calls(sheet.frame.head(_SAMPLE_ROWS), ~is_explained).values():
        is_explained |= reasons.is_not_null()
    return bool(is_explained.all())


def infer_score(sheet: Sheet) -> str | None:
    """The score column of a table in which none has a usual name."""
    # In a row for each model, a tick says something about the model.
    is_board = "item" not in sheet.columns and as_text(sheet.frame["model"]).is_unique().all()
    verdicts = [name for name in sheet.columns if not is_board and _holds_verdicts(sheet, name)]
    found = list(dict.fromkeys([*_named_like_scores(sheet), *verdicts]))
    if len(found) > 1:
        raise UnclearError(f"{sheet.name}: any of {listing(found, 10)} could be the score.", "score")
    if found:
        is_filled = _numbers(sheet, found[0]).count() >= min(len(sheet.frame), _SAMPLE_ROWS) / 2
        return found[0] if is_filled and not _describes_question(sheet, found[0]) else None
    # In a table of only models, items and right or wrong, the last can be nothing else.
    rest = [name for name in sheet.columns if name not in ("model", "item", "task", "sample", "run", "metric")]
    is_alone = len(rest) == 1 and "item" in sheet.columns and rest == value_columns(sheet)
    return rest[0] if is_alone and kind_of(sheet, rest[0]) == "binary" and _varies(sheet, rest[0]) else None


def confirm_pair(sheet: Sheet, pair: tuple[str, str]) -> None:
    """Raise `UnclearError` if a true/false column mostly matches whether the two are equal: it may be the score."""
    equal = _match(sheet, pair)
    for name in value_columns(sheet):
        if name not in pair and kind_of(sheet, name) == "binary" and _varies(sheet, name):
            agrees = _numbers(sheet, name) == equal
            keeps_right = int(agrees.filter(equal == 1).sum()) >= 0.9 * int((equal == 1).sum())
            if keeps_right and agrees.sum() > len(equal) / 2 and not agrees.all():
                message = f"{name!r} may be the score, and it differs from whether {pair[0]!r} equals {pair[1]!r}."
                raise UnclearError(f"{sheet.name}: {message}", "score")


def infer_model_column(sheet: Sheet) -> str | None:
    """A column that holds the names of several models, which share their items or have one row each."""
    items = [name for name in columns_for(sheet.columns, "item") if fold_name(name) != "index"]
    head = sheet.frame.head(100_000)
    for name in sheet.columns:
        if name in items or name in RESERVED or vocabulary.names_a_judge(name) or head[name].dtype != pl.String:
            continue
        names = head[name].head(_SAMPLE_ROWS).unique(maintain_order=True).drop_nulls().head(100).to_list()
        if len(names) < 2 or sum(map(vocabulary.is_known_model, names)) < 0.6 * len(names):
            continue
        if any(as_text(head[item]).is_duplicated().any() for item in items[:1]):
            return name
        if head[name].is_unique().all() and not columns_for(sheet.columns, "output"):
            return name
    return None


def infer_model_columns(sheet: Sheet) -> list[str]:
    """The columns of a wide table that are models. None, if the table may as well be one system's measurements."""
    columns = _drop_other_scales(sheet, value_columns(sheet))
    known = [name for name in columns if vocabulary.names_a_model(name)]
    unknown = [name for name in columns if name not in known]
    if (
        columns_for(sheet.columns, "output")
        or (len(columns) == 1 and len(sheet.columns) > 2)
        or _are_options(sheet, columns)
    ):
        return []
    if len(set(filter(None, map(vocabulary.score_words, columns)))) > 1:  # several metrics for each model
        return []
    if columns and not count_known_names(sheet.columns) and all(_is_headed_by_a_value(sheet, name) for name in columns):
        raise NoResultsError(f"{sheet.name}: its first row looks like data. Add a header, or give --model-columns.")
    if not unknown:
        return known
    kinds = {kind_of(sheet, name) for name in known} or {kind_of(sheet, unknown[0])}
    kinds |= {"binary"} if "share" in kinds else set()
    # Beside a model, a word such as 'pruned' is more likely another one.
    if len(sheet.frame) < 2 or any(map(vocabulary.names_a_result if known else vocabulary.names_a_quality, unknown)):
        return []
    if not all(kind_of(sheet, name) in kinds and _could_be_scores(sheet, name) for name in unknown):
        return []
    if kinds & {"graded", "other"} and not _are_alike(sheet, columns, bool(known)):
        return []
    return columns


def identifies_calls(sheet: Sheet, name: str) -> bool:
    """Whether a column such as `run_id` changes with nearly every item, and so stands for calls and not whole runs."""
    head = sheet.frame.head(_SAMPLE_ROWS)
    items = [one for one in sheet.columns if one == "item" or vocabulary.names_an_item_id(one)]
    runs, models = as_text(head[name]).n_unique(), as_text(head["model"]).n_unique()
    has_items = any(as_text(head[one]).n_unique() > 1 for one in items)
    return runs > len(head) / 2 and runs > models * (1 if has_items else _MAX_RUNS)


def infer_means(sheet: Sheet) -> list[str]:
    """In a row for each model, the columns that are its means on some benchmark or metric."""
    columns = value_columns(sheet)
    known = [name for name in columns if vocabulary.names_a_result(name)]
    # Beyond 100, a figure is more likely a sum or a count than a mean.
    known = [name for name in known if "n" in sheet.columns or not _is_count(sheet, name)]
    known = [name for name in known if kind_of(sheet, name) != "other" or {"elo", "rating"} & {*vocabulary.words(name)}]
    kinds = {kind_of(sheet, name) for name in known} or {"share", "graded"}
    like = [name for name in columns if kind_of(sheet, name) in kinds - {"other"} and _varies(sheet, name)]
    is_counted = "n" in sheet.columns or "se" in sheet.columns
    # Under unknown names, whole numbers may as well be sizes or counts, and unlike columns a list of measurements.
    are_alike = len(like) > max(1, len(sheet.columns) / 2) and len({kind_of(sheet, name) for name in like}) == 1
    is_plain = is_counted or (are_alike and any((_numbers(sheet, name) % 1 != 0).any() for name in like))
    return [name for name in columns if name in known or (name in like and (known or is_plain))]


def _numbers(sheet: Sheet, name: str) -> pl.Series:
    return loose_numbers(sheet.frame[name].head(_SAMPLE_ROWS))


def _match(sheet: Sheet, pair: tuple[str, str]) -> pl.Series:
    return match_shares(*(sheet.frame[name].head(_SAMPLE_ROWS) for name in pair))


def _rewards_mistakes(sheet: Sheet, name: str, pair: tuple[str, str]) -> bool:
    wrong = _numbers(sheet, name).filter(_match(sheet, pair) == 0).drop_nulls()
    return bool(wrong.n_unique() > 1 and (wrong > 0).all())


def _is_large(sheet: Sheet, name: str) -> bool:
    return bool((_numbers(sheet, name) > 100).any())


def _varies(sheet: Sheet, name: str) -> bool:
    return _numbers(sheet, name).drop_nulls().n_unique() > 1


def _could_be_scores(sheet: Sheet, name: str) -> bool:
    """One number in every row is a setting, unless it says that all are right or all are wrong."""
    return _varies(sheet, name) or kind_of(sheet, name) == "binary"


def _is_headed_by_a_value(sheet: Sheet, name: str) -> bool:
    header, values = loose_number(re.sub(r" \(\d+\)$", "", name)), _numbers(sheet, name)
    is_indexed = bool(UNNAMED.fullmatch(sheet.columns[0]))  # pandas numbers the columns that have no names
    return header is not None and not is_indexed and (values <= header).any() and (values >= header).any()


def _counts_up(column: pl.Series) -> bool:
    """Whether a column numbers the rows."""
    numbers = as_text(column.head(200)).cast(pl.Int64, strict=False)
    return len(numbers) > 5 and not numbers.has_nulls() and bool((numbers.diff() == 1).all())


def _named_like_scores(sheet: Sheet) -> list[str]:
    free = [name for name in sheet.columns if name not in RESERVED]
    found = [name for name in free if vocabulary.names_a_score(name) and holds_numbers(sheet, name)]
    return [name for name in found if not _is_count(sheet, name)]


def _unusual_scores(sheet: Sheet) -> list[str]:
    return [name for name in _named_like_scores(sheet) if not columns_for([name], "score")]


def _is_count(sheet: Sheet, name: str) -> bool:
    """Whether a column such as `tests_passed` says how many, and not whether. One row cannot show which."""
    values = _numbers(sheet, name)
    is_whole = vocabulary.names_a_count(name) and bool((values % 1 == 0).all())
    return is_whole and (bool((values > 1).any()) or (len(values) == 1 and not columns_for([name], "score")))


def _holds_verdicts(sheet: Sheet, name: str) -> bool:
    """'Correct' and 'pass' speak of an answer. 'True', 'yes' and 'success' may speak of anything."""
    is_free = (name not in RESERVED or name == "status") and not vocabulary.names_an_answer(name)
    return is_free and holds_numbers(sheet, name) and as_text(sheet.frame[name].head(200)).str.contains(_VERDICT).any()


def _follows_answers(sheet: Sheet, name: str) -> bool | None:
    """Whether a column is higher where the answer is right. None if nothing shows right and wrong answers."""
    values = _numbers(sheet, name)
    marks = [one for one in columns_for(sheet.columns, "score") if fold_name(one) != "success" and one != name]
    right = [_numbers(sheet, one) for one in marks if holds_numbers(sheet, one) and kind_of(sheet, one) == "binary"]
    right += [_match(sheet, pair) for pair in list_pairs(sheet)[:1]]
    for shares in right:
        good, bad = (values.filter(rows).drop_nulls().to_numpy() for rows in (shares == 1, shares < 1))
        if len(good) and len(bad):
            return bool(bad.min() <= 0 or bad.mean() < 0.9 * good.mean())
    return None


def _describes_question(sheet: Sheet, name: str) -> bool:
    """Whether a column describes the question, such as its points: it ignores the model and the answer."""
    head, values = sheet.frame.head(_SAMPLE_ROWS), _numbers(sheet, name)
    is_graded, is_fixed = kind_of(sheet, name) in ("graded", "other"), not _varies(sheet, name)
    if len(head) < 2 or not (is_graded or is_fixed) or columns_for(sheet.columns, "n"):
        return False
    if _follows_answers(sheet, name) is False or (is_fixed and fold_name(name) in ("points", "value", "grade")):
        return True
    if not is_graded:
        return False
    has_answers = any(map(vocabulary.names_an_answer, sheet.columns))
    if "item" in sheet.columns and (repeated := as_text(head["item"]).is_duplicated()).any():
        rows = pl.DataFrame({"item": as_text(head["item"]), "value": values}).filter(repeated)
        if as_text(head["model"]).n_unique() > 1:
            return rows.n_unique() == rows["item"].n_unique() and (fold_name(name) in VAGUE or has_answers)
    if fold_name(name) in VAGUE and fold_name(name) != "rating":
        return fold_name(name) == "points" or has_answers
    # A score comes after the reply. What stands before the question, and is never low, was set with it.
    later = sheet.columns[sheet.columns.index(name) :]
    is_early = bool(columns_for(later, "prompt")) and bool((values > 1).all())
    return has_answers and (is_early or (is_fixed and len(head) > 9))


def _drop_other_scales(sheet: Sheet, columns: list[str]) -> list[str]:
    """Drop columns that lie mostly above 1, if the others hold scores from 0 to 1."""
    values = {name: _numbers(sheet, name) for name in columns}
    above = {name: (values[name] > 1).sum() for name in columns}
    strays = [name for name in columns if above[name] > values[name].count() / 2]
    if not strays or sum(not count for count in above.values()) < max(2, len(strays)):
        return columns
    message = f"In {sheet.name}, {listing(strays)} is on another scale than the rest, so it is not taken for a model."
    sheet.warn("ignored_columns", f"{message} --model-columns names the models.")
    return [name for name in columns if name not in strays]


def _are_options(sheet: Sheet, columns: list[str]) -> bool:
    """Whether the columns are a question's options or their probabilities: the answer names one of them."""
    answers = [name for name in sheet.columns if vocabulary.names_an_answer(name) and name not in columns]
    return any(
        (cells := clean_labels(sheet.frame[name]).drop_nulls()).len() and cells.is_in(columns).all() for name in answers
    )


def _are_alike(sheet: Sheet, columns: list[str], beside_models: bool) -> bool:
    """Whether columns beyond 0 to 1 look like models: similar in size, with model-like names or whole grades."""
    tops = [float(_numbers(sheet, name).drop_nulls().abs().to_numpy().max(initial=0)) for name in columns]
    are_fields = any(re.fullmatch(r"[a-z]+(_[a-z]+)+|[a-z]+([A-Z][a-z]+)+", name) for name in columns)
    are_grades = max(tops) <= 10 and all((_numbers(sheet, name) % 1 == 0).all() for name in columns)
    is_graded = len(columns) > 1 and (are_grades or not are_fields) and kind_of(sheet, columns[0]) == "graded"
    return (beside_models or is_graded) and max(tops) <= 3 * min(tops)
