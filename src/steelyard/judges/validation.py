"""`judge validate`: check judges against people, and say whether to use them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Unpack

import polars as pl

from steelyard.analysis.scores import natural_sort_key
from steelyard.analysis.sources import Source, resolve_column
from steelyard.judges.caveats import save_verdict
from steelyard.judges.checks import JudgeCheck, check_against_best, check_against_people
from steelyard.judges.storage import find_store
from steelyard.judges.validation_report import ValidatedJudge, Validation
from steelyard.judges.verdict_rules import decide_verdict, deciding_statistic
from steelyard.judges.verdict_table import VerdictTable, load_verdicts
from steelyard.records.display import level
from steelyard.records.errors import InputError
from steelyard.records.options import build
from steelyard.records.results import check_alpha
from steelyard.records.source_options import SourceKeywords, SourceOptions
from steelyard.store.database import Store, is_store

MAX_SLICES = 50
_WORST_FIRST = ("refuse", "warn", "use")


def judge_validate(
    source: Source = None,
    *,
    judges: Any = None,
    criterion: str | None = None,
    table: Literal["ratings", "votes"] | None = None,
    best: str | None = None,
    by: str | None = None,
    alpha: float = 0.05,
    **options: Unpack[SourceKeywords],
) -> Validation:
    """Check each judge in a table of ratings or votes against the people in it, or against its `gold` column.

    `judges` names the raters to check, where no `kind` column marks them. `best` names a model whose reply is the
    right one on every item, in place of human ratings. `by` also checks within each value of a column. The verdict
    on a judge from `judge run` is kept in the store, and later scores from that judge and rubric carry it. Other
    options are those of `SourceOptions`.
    """
    check_alpha(alpha)
    chosen = build(SourceOptions, options)
    verdicts = load_verdicts(source, chosen, kind="ratings" if best else table, judges=judges, criterion=criterion)
    if best is None and not verdicts.table["human"].any():
        raise InputError(
            "There is nothing to check the judges against. Add rows with kind = human or a gold column, name the "
            "judges among the raters with --judge, or pick replies to rate with `steelyard judge correct --pick 50`."
        )
    found = _check_judges(verdicts, best, alpha)
    slices = {name: _check_judges(part, best, alpha) for name, part in _split(verdicts, by).items()} if by else {}
    # One criterion of several says too little about the rubric as a whole.
    whole = [one for one in found if criterion is None or (one.rubric or "").startswith(f"{criterion}@")]
    _save_verdicts(whole, verdicts, find_store(source, chosen))
    return Validation(
        method=_method(verdicts, best, alpha),
        alpha=alpha,
        warnings=verdicts.notices,
        table=verdicts.kind,
        judges=found,
        by=by,
        slices=slices,
    )


def _check_judges(verdicts: VerdictTable, best: str | None, alpha: float) -> list[ValidatedJudge]:
    checks: dict[str, list[JudgeCheck]] = {}
    for part in verdicts.parts():
        check = check_against_best(part, best, alpha) if best else check_against_people(part, verdicts.kind, alpha)
        checks.setdefault(part.rater, []).append(decide_verdict(check))
    # A criterion that no person rated says nothing about the judge.
    judges = [_combine_checks([check for check in own if check.n] or own[:1]) for own in checks.values()]
    return sorted(judges, key=lambda judge: (_verdict_order(judge), judge.rater), reverse=True)


def _verdict_order(check: JudgeCheck) -> tuple[int, float]:
    return _WORST_FIRST.index(check.verdict), getattr(check, deciding_statistic(check)) or 0


def _combine_checks(checks: Sequence[JudgeCheck]) -> ValidatedJudge:
    """A judge is only as good as its weakest criterion, but is refused outright only if all are."""
    weakest = min(checks, key=_verdict_order)
    if len(checks) > 1:
        mixed = weakest.verdict == "refuse" and any(check.verdict != "refuse" for check in checks)
        lead = "Refused on" if mixed else "On its weakest criterion,"
        reason = f"{lead} {weakest.criterion}: {weakest.reason[0].lower()}{weakest.reason[1:]}"
        weakest = replace(weakest, verdict="warn" if mixed else weakest.verdict, reason=reason)
    return replace(ValidatedJudge(**vars(weakest)), criteria=checks if len(checks) > 1 else ())


def _split(verdicts: VerdictTable, by: str) -> dict[str, VerdictTable]:
    rows = verdicts.table
    labels = rows[resolve_column(rows, by, "--by")].cast(pl.String)
    names = sorted(labels.filter(~rows["human"]).drop_nulls().unique(), key=natural_sort_key)
    if len(names) > MAX_SLICES:
        raise InputError(f"--by: the column {by} has {len(names):,} values, and at most {MAX_SLICES} can be checked.")
    return {
        name: replace(verdicts, table=rows.filter((labels == name) | (labels.is_null() & rows["human"])))
        for name in names
    }


def _save_verdicts(judges: Sequence[ValidatedJudge], verdicts: VerdictTable, folder: Path) -> None:
    rubrics: dict[tuple[str, str], list[JudgeCheck]] = {}
    for check in (check for judge in judges for check in judge.criteria or [judge]):
        if check.rubric and check.n:
            rubrics.setdefault((check.rater, check.rubric), []).append(check)
    if not rubrics or not is_store(folder):
        return
    with Store(folder, writable=True) as store:
        for (rater, rubric), checks in rubrics.items():
            seen = verdicts.table.filter(rater=rater, rubric=rubric)["judge_version"].drop_nulls().unique()
            versions = sorted({version for cell in seen for version in cell.split(", ")})
            summed = _combine_checks(checks)
            save_verdict(store, rater, rubric, summed.verdict, summed.reason, versions)


def _method(verdicts: VerdictTable, best: str | None, alpha: float) -> str:
    if best:
        return (
            f"Accuracy is how often {best} has the strictly highest mean rating, over the items on which every reply "
            f"has one; kappa corrects it for chance. {level(alpha)} intervals."
        )
    margins = (
        "with a many-facet Rasch model, one system left out at a time" if verdicts.kind == "ratings" else "in win rates"
    )
    return (
        f"Each judge against each single human verdict, with {level(alpha)} intervals from resampling items. "
        f"Margins between models are compared {margins}."
    )
