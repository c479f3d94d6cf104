"""Read a 0 as an absent score where its row says that the call failed."""

import polars as pl

from steelyard.formats.columns import clean_labels
from steelyard.formats.headers import fold_name
from steelyard.formats.sheet import Sheet
from steelyard.records.display import counted

_BROKEN = (
    r"^((api|http|server|connection|network|request|provider)[ _-]?)?"
    r"(error(ed)?|exception|time[ _-]?out|timed[ _-]out)\b"
    r"|^(rate[ _-]?limit|cancell?ed|aborted|crashed|skipped|not[ _-]run|(http[ _]?)?(429|5\d\d)$)"
)
_FAILED = ("failed", "fail", "failure")
_PASSED = ("pass", "passed", "correct", "right", "solved", "resolved", "accepted")
_SUCCEEDED = ("success", "succeeded", "successful")
_ANSWERED = ("wrong", "incorrect", "unparsed", "truncated", "refused")
_ERROR_COLUMNS = ("error", "errors", "err", "errormessage", "errormsg", "exception", "apierror")
_NO_ERROR = ("false", "no", "none", "null", "nan", "n/a", "na", "-", "ok", "[]", "{}")
# A test's complaint about an answer.
_WRONG_ANSWER = r"assert|^expected|wrong|incorrect|mismatch"


def blank_failed_calls(sheet: Sheet) -> None:
    """Make such scores absent, with the reason. steelyard's own rows, which have a fingerprint, are right already."""
    frame = sheet.frame
    if "fingerprint" in sheet.columns or not (reasons := find_failed_calls(frame, frame["score"].eq_missing(0))):
        return
    reason = pl.select(pl.coalesce(reasons.values())).to_series()
    failed = reason.is_not_null()
    if not failed.any():
        return
    first = failed.arg_true()[0]
    column = next(name for name, texts in reasons.items() if texts[first] is not None)
    sheet.warn(
        "failed_calls",
        f"{sheet.place(first)}: the {column} {reason[first][:60]!r} marks a failed call, so its 0 is read as absent "
        f"({counted(int(failed.sum()), 'row')} in all). To count such rows as wrong, rename the column {column!r}.",
    )
    before = pl.col("reason") if "reason" in sheet.columns else pl.lit(None, pl.String)
    sheet.frame = frame.with_columns(score=pl.when(~failed).then("score"), reason=pl.coalesce(before, reason))


def find_failed_calls(frame: pl.DataFrame, zero: pl.Series) -> dict[str, pl.Series]:
    """For each column that can tell of a failed call, what it says of the rows that score `zero`. The rest are null."""
    reasons = {
        name: _error_texts(clean_labels(frame[name]), zero)
        for name in frame.columns
        if fold_name(name) in _ERROR_COLUMNS
    }
    if "status" in frame.columns:
        written = clean_labels(frame["status"])
        status = written.str.to_lowercase()
        reasons["status"] = written.set(~(status.str.contains(_BROKEN) | status.is_in(_FAILED)).fill_null(False), None)
        answered = status.is_in([*_ANSWERED, *(_FAILED if _failed_is_a_verdict(status, zero) else ())])
        zero = zero & ~answered.fill_null(False)
    return {name: texts.set(~zero, None) for name, texts in reasons.items()}


def _failed_is_a_verdict(status: pl.Series, zero: pl.Series) -> bool:
    """Whether 'failed' means a wrong answer: it does beside 'passed', or a 'success' that never scores 0."""
    if status.is_in(_PASSED).any() or (status.count() == len(status) and status.is_in(_FAILED).all()):
        return True
    succeeded = status.is_in(_SUCCEEDED)
    return bool(succeeded.any() and not (succeeded & zero).any())


def _error_texts(texts: pl.Series, zero: pl.Series) -> pl.Series:
    """The cells of an error column that tell of a failed call. A number there measures an error instead."""
    lowered = texts.str.to_lowercase()
    flags = lowered.is_in(["true", "yes"]).fill_null(False)
    number = lowered.cast(pl.Float64, strict=False)
    harmless = lowered.is_in(_NO_ERROR) | lowered.str.contains(_WRONG_ANSWER)
    if not number.is_in([429.0, 500.0, 502.0, 503.0, 504.0, 529.0]).all():
        harmless |= number.is_not_null()
    if (flags == zero).all():  # then it only says again which answers were wrong
        harmless |= flags
    return texts.set(harmless.fill_null(False), None)
