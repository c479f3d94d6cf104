"""Read a sheet as votes or as ratings."""

import polars as pl

from steelyard.formats.columns import (
    assign,
    assign_flags,
    assign_names,
    assign_own_names,
    clean_labels,
    find_flagged,
    require,
    set_types,
    warn_of_similar_names,
)
from steelyard.formats.headers import SIDES, columns_for, fold_name, match_name
from steelyard.formats.inference import value_columns
from steelyard.formats.layouts import unpivot
from steelyard.formats.numbers import read_numbers
from steelyard.formats.sheet import Sheet
from steelyard.records.display import counted
from steelyard.records.errors import InputError, listing
from steelyard.records.source_options import SourceOptions
from steelyard.records.tables import REQUIRED, WINNERS

_SPELLINGS = {
    fold_name(spelling): winner
    for winner, spellings in {
        "model_a": "model_a a left first 1 model_1 system_a response_a answer_a a_wins a_is_better leftvote",
        "model_b": "model_b b right second 2 model_2 system_b response_b answer_b b_wins b_is_better rightvote",
        "tie": "tie tied draw equal same both both_good tievote =",
        "both_bad": "both_bad tie_bothbad neither both_are_bad bothbad_vote",
        None: "- na n/a nan null error invalid unparsed skip skipped",
    }.items()
    for spelling in spellings.split()
}
_KINDS = {
    **dict.fromkeys(("human", "person", "crowd", "expert"), "human"),
    **dict.fromkeys(("model", "llm", "ai"), "model"),
}


def as_votes(sheet: Sheet, options: SourceOptions) -> None:
    assign_flags(sheet, options, "winner")
    if options.model_columns is not None:
        sides = [find_flagged(sheet, name, "--model-columns") for name in options.model_columns.split(",")]
        if len(set(sides)) != 2 or len(sides) != 2:
            raise InputError("For votes, --model-columns names two columns, as in --model-columns left,right.")
        for role, column in zip(("model_a", "model_b"), sides, strict=True):
            assign(sheet, role, column)
    assign_names(sheet, ("model_a", "model_b"))
    if not match_name(sheet.columns, "winner"):
        _from_one_hot(sheet)
        _from_both_orders(sheet)
    assign_names(sheet, ("winner", "item", "rater", "task", "criterion", "kind"))
    assign_own_names(sheet)
    require(sheet, REQUIRED["votes"], "Name them with --model-columns LEFT,RIGHT and --score-column.")
    set_types(sheet, options, filled=("model_a", "model_b"))
    sheet.frame = sheet.frame.with_columns(_read_winners(sheet))
    _normalise_kinds(sheet)
    warn_of_similar_names(sheet, "model_a", "model_b")
    if "anony" in sheet.columns and (shown := (clean_labels(sheet.frame["anony"]).str.to_lowercase() == "false").sum()):
        message = f"{counted(int(shown), 'vote')} in {sheet.name} had the models' names in view (anony is false)."
        sheet.warn("not_anonymous", f"{message} They are kept, though names can sway a voter.")


def as_ratings(sheet: Sheet, options: SourceOptions) -> None:
    """Ratings that lie off their scale are kept: only the analysis knows the scale."""
    assign_flags(sheet, options, "rating")
    assign_names(sheet, ("rater", "model", "item", "rating", "task", "criterion", "kind", "sample"))
    assign_own_names(sheet)
    if "rating" not in sheet.columns and (columns := value_columns(sheet)):
        role = "criterion" if "rater" in sheet.columns else "rater"
        if role not in sheet.columns:
            sheet.notes.append(f"a column for each {role} ({listing(columns)})")
            unpivot(sheet, columns, role, "rating")
    require(sheet, REQUIRED["ratings"], "Name them with --item-column, --model-column, --rater-column, --score-column.")
    set_types(sheet, options, filled=("item", "model", "rater"), value="rating")
    _normalise_kinds(sheet)
    for name in ("model", "criterion"):
        warn_of_similar_names(sheet, name)


def _normalise_kinds(sheet: Sheet) -> None:
    if "kind" in sheet.columns:
        kinds = sheet.frame["kind"]
        meant = {text: _KINDS.get(fold_name(text), text) for text in sheet.seen["kind"]}
        sheet.frame = sheet.frame.with_columns(kinds.replace(meant))
    warn_of_similar_names(sheet, "rater")


def _read_winners(sheet: Sheet) -> pl.Series:
    frame = sheet.frame
    written = frame["winner"]
    seen = sheet.seen["winner"].to_list()
    if set(seen) <= set(WINNERS):
        return written
    meanings = {
        text: _SPELLINGS.get(fold_name(text), "?") for text in seen if not text.lstrip("-").startswith(("0", "."))
    }
    meanings |= {text: "?" for text in seen if text not in meanings or (text[0] == "-" and len(text) > 1)}
    winner, lowered = pl.col("winner"), pl.col("winner").str.to_lowercase()
    # A model's own name outranks a spelling: with models called A and B, 'A' may be on the right.
    exact = [pl.when(winner == pl.col(side)).then(pl.lit(side)) for side in SIDES]
    any_case = [pl.when(lowered == pl.col(side).str.to_lowercase()).then(pl.lit(side)) for side in SIDES]
    spelt = winner.replace_strict(meanings, default=None, return_dtype=pl.String)
    winners = frame.select(pl.coalesce(pl.when(winner.is_in(WINNERS)).then(winner), *exact, *any_case, spelt))["winner"]
    if (unknown := winners == "?").any():
        cause = f"the winner {written.filter(unknown)[0][:60]!r} is neither one of the row's two models"
        raise sheet.error(unknown, f"{cause} nor one of {', '.join(WINNERS)}. Leave it blank if there was no verdict.")
    return winners


def _from_one_hot(sheet: Sheet) -> None:
    """Arena's 55k release has a column of 0 or 1 for each outcome."""
    found = {outcome: name for outcome in WINNERS if (name := match_name(sheet.columns, f"winner_{outcome}"))}
    if not {"model_a", "model_b"} <= set(found):
        return
    marks = pl.DataFrame({one: read_numbers(sheet, name).fill_null(0) != 0 for one, name in found.items()})
    if (several := marks.cast(pl.Int8).sum_horizontal() > 1).any():
        raise sheet.error(several, f"more than one of {listing(found.values())} is set.")
    winner = marks.select(winner=pl.coalesce(pl.when(outcome).then(pl.lit(outcome)) for outcome in found))
    sheet.frame = sheet.frame.drop(*found.values()).with_columns(winner.to_series())
    sheet.notes.append(f"winner from {listing(found.values())}")


def _from_both_orders(sheet: Sheet) -> None:
    """An MT-Bench judgment holds two games. The second shows the models swapped, but names them as the first does."""
    if not {"model_a", "model_b", "g1_winner", "g2_winner"} <= set(sheet.columns):
        return
    frame = sheet.frame.drop(columns_for(sheet.columns, "winner"))
    back = pl.col("g2_winner").replace({"model_1": "model_2", "model_2": "model_1"})
    sides = [name for name in frame.columns if name.endswith("_a") and f"{name[:-1]}b" in frame.columns]
    swapped = {f"{name[:-1]}{side}": f"{name[:-1]}{other}" for name in sides for side, other in ("ab", "ba")}
    games = frame.with_columns(winner="g1_winner"), frame.with_columns(winner=back, **swapped)
    sheet.frame = pl.concat(games).drop("g1_winner", "g2_winner")
    sheet.notes.append("a vote for each of the two orders")
