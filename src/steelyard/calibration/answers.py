"""Answers that are right or wrong, each with a confidence from 0 to 1."""

from dataclasses import replace

import numpy as np
import polars as pl

from steelyard.analysis.scores import Scores
from steelyard.records.display import counted, percent
from steelyard.records.errors import InputError, listing
from steelyard.records.results import Notice
from steelyard.stats.means import Codes

_HIGHEST_RATING = 10
#: Single-precision arithmetic may leave a probability this far outside its range.
ROUNDING = 1e-6


def binarise_scores(scores: Scores, pass_at: float | None) -> Scores:
    """The same rows with a score of 1 for right and 0 for wrong."""
    table, score = scores.table, pl.col("score")
    if pass_at is None:
        ends = scores.bounds or (0.0, 1.0)
        if not (between := table.filter(~score.is_in(list(ends)))).is_empty():
            row = between.row(0, named=True)
            raise InputError(
                f"{row['model']} scores {row['score']:g} on item {row['item']}, but a confidence is the chance of "
                "being right, so each score must be right or wrong. Say which scores count as right with --pass-at."
            )
        pass_at = ends[not scores.lower_is_better]
    right = score <= pass_at if scores.lower_is_better else score >= pass_at
    return replace(scores, table=table.with_columns(right.cast(pl.Float64)), bounds=(0, 1), lower_is_better=False)


def is_percentage(values: pl.Series) -> bool:
    return bool((values > 1 + ROUNDING).any())


def to_probabilities(
    values: pl.Series, places: pl.Series, owner: str, notices: list[Notice], *, percentages: bool = False
) -> pl.Series:
    """Values from 0 to 1. A column of percentages is divided by 100; any other scale, or a mix of two, is refused.

    With `percentages` the scale is known, and nothing is guessed from the values.
    """

    def refuse(rows: pl.Series, cause: str) -> InputError:
        row = rows.arg_true()[0]
        return InputError(f"{owner} is {values[row]:.10g} on {places[row]}, {cause}")

    if (outside := ~values.is_between(-ROUNDING, 100 * (1 + ROUNDING))).any():
        raise refuse(outside, "which is neither a chance from 0 to 1 nor a percentage. Correct it or leave it blank.")
    if not percentages and not is_percentage(values):
        return values.clip(0, 1)
    # Rounding gives the number that 0.857 would, so that a threshold treats both ways of writing it alike.
    chances, large = (values / 100).round(14).clip(0, 1), values > 1 + ROUNDING
    if percentages:
        return chances
    if not (values > _HIGHEST_RATING).any():
        raise refuse(large, "which is over 1. Give chances from 0 to 1, or percentages with their % sign.")
    small = values.is_between(0, 1, closed="right")
    if small.sum() > max(values.is_between(1, _HIGHEST_RATING, closed="right").sum(), 0.02 * values.count()):
        odd = small if small.sum() < large.sum() else large
        raise refuse(odd, "so some values look like chances and others like percentages. Write them all one way.")
    notices.append(Notice("percentages", f"{owner} is read as a percentage, so 85 is 0.85."))
    return chances


def require_confidences(scores: Scores, *, keep_blanks: bool = False) -> Scores:
    """The rows that have both a score and a confidence, with a warning for what that leaves out.

    With `keep_blanks`, it is for the caller to leave out the scored rows that have no confidence.
    """
    table, notices = scores.table, list(scores.notices)
    if "confidence" not in table.columns or table["confidence"].null_count() == len(table):
        _refuse_text(scores)
        raise InputError(
            "These results have no confidences. Add a `confidence` column, or record one with "
            "`steelyard run --confidence stated`, `logprobs` or `agreement`."
        )
    table, rescaled = table.with_columns(pl.col("confidence").cast(pl.Float64)).sort("model", maintain_order=True), []
    if not table["confidence"].is_between(0, 1).all():
        parts = []
        for (model,), rows in table.partition_by("model", as_dict=True).items():
            read: list[Notice] = []
            chances = to_probabilities(rows["confidence"], "item " + rows["item"], f"{model}'s confidence", read)
            parts.append(rows.with_columns(chances))
            rescaled += [model] * len(read)
        table = pl.concat(parts)
    scored, blank = table.drop_nulls("score"), pl.col("confidence").is_null()
    blanks = scored.group_by("model", maintain_order=True).agg(
        blank.sum(), pl.len(), pl.col("score").filter(blank).mean()
    )
    gaps = [
        f"{count:,} of {total:,} for {model} ({percent(right)} of them right)"
        for model, count, total, right in blanks.rows()
        if count
    ]
    if rescaled:
        notices.append(Notice("percentages", f"The confidences of {listing(rescaled)} are read as percentages."))
    if gaps:
        notices.append(Notice("missing_confidence", f"Left out answers that have no confidence: {listing(gaps)}."))
    if unscored := table["score"].null_count():
        notices.append(Notice("missing_scores", f"Left out {counted(unscored, 'row')} with no score."))
    kept = scored if keep_blanks else scored.drop_nulls("confidence")
    if kept["confidence"].is_null().all():
        raise InputError("No row has both a score and a confidence.")
    return replace(scores, table=kept, notices=tuple(notices))


def _refuse_text(scores: Scores) -> None:
    """Refuse confidences that are text, quoting the reader's warning, which names the place and the value."""
    if "confidence_text" not in scores.table.columns or not len(words := scores.table["confidence_text"].drop_nulls()):
        return
    told = [one.message for one in scores.notices if one.code == "unread_column" and "confidence_text" in one.message]
    cause = told[0].partition(" The column is kept")[0] if told else f"The confidences are text, such as {words[0]!r}."
    raise InputError(f"{cause} A confidence must be a chance from 0 to 1 or a percentage.")


def unit_codes(table: pl.DataFrame, cluster: str | None) -> Codes:
    """Number each row's sampling unit (its cluster, or else its item), whatever the order of the rows."""
    names = [pl.col(name).cast(pl.String).fill_null("") for name in ("task", "item") if name in table.columns]
    unit = pl.concat_str(pl.lit("item"), *names, separator="\0")
    if cluster:
        unit = pl.coalesce(pl.col(cluster).cast(pl.String).str.strip_chars().replace("", None), unit)
    return table.select(unit.rank("dense")).to_series().to_numpy().astype(np.int64) - 1
