"""The rules that turn a judge's agreement figures into a verdict (use, warn or refuse) and its reason."""

from collections.abc import Iterator
from dataclasses import replace

from steelyard.judges.checks import JudgeCheck
from steelyard.records.display import counted, percent

MIN_TO_JUDGE, MIN_TO_USE = 10, 30
# Agreement must stand this many standard errors above 0, so that a random judge is almost never let through.
ERRORS_ABOVE_CHANCE = 3
# How far below people's own agreement is still "about as well", and the bar where theirs is unknown.
SLACK, BAR = 0.1, 0.7
LEAST_FIDELITY = 0.8
MAX_MISSING = 0.05
MAX_POSITION_BIAS = 0.1


def decide_verdict(check: JudgeCheck) -> JudgeCheck:
    if refusal := next(_refusals(check), None):
        return replace(check, verdict="refuse", reason=refusal)
    if doubts := list(_warnings(check)):
        return replace(check, verdict="warn", reason=" ".join(doubts))
    name, value, theirs = _agreement(check)
    reason = f"It agrees with {_reference_name(check)} at {name} {value:.2f}"
    if theirs is not None:
        reason += f", where they reach {theirs:.2f} among themselves"
    if check.margins and check.margins.separated:
        reason += f", and recovers their margins (fidelity {check.margins.fidelity_unstretched:.2f})"
    return replace(check, verdict="use", reason=f"{reason}.")


def deciding_statistic(check: JudgeCheck) -> str:
    """The agreement figure that decides. Ranks ignore leniency, which cannot change an order of models."""
    return "kappa" if check.scale is None else "spearman"


def _agreement(check: JudgeCheck) -> tuple[str, float, float | None]:
    name, people = deciding_statistic(check), check.people
    theirs = getattr(people, name) if people and people.n >= MIN_TO_JUDGE else None
    return name.replace("spearman", "Spearman"), getattr(check, name) or 0.0, theirs


def _reference_name(check: JudgeCheck) -> str:
    return "the gold labels" if check.gold else "people"


def _refusals(check: JudgeCheck) -> Iterator[str]:
    if check.n < MIN_TO_JUDGE:
        yield f"Of its verdicts, {check.n} can be checked against a person's, and {MIN_TO_JUDGE} are needed."
    if check.constant:
        yield "It gives every reply the same verdict."
    name, value, _ = _agreement(check)
    if getattr(check, deciding_statistic(check)) is None:
        yield "People gave every reply the same rating, so there is nothing to check it against."
    if check.intervals[deciding_statistic(check)][0] is None:
        yield "The checked verdicts come from too few items or clusters to rule out chance."
    if not value > ERRORS_ABOVE_CHANCE * check.errors[deciding_statistic(check)]:
        yield f"Its agreement with {_reference_name(check)} ({name} {value:.2f}) is not clearly above chance."
    if (margins := check.margins) is None:
        return
    if not margins.connected:
        yield "Some models share no human rater with the rest, so a harsh rater cannot be told from a weak model."
    if margins.pairs and not margins.separated and not check.gold:
        yield "The human ratings separate no two models, so they cannot show that it ranks them correctly. Rate more."
    if margins.separated and margins.misjudged and (margins.fidelity_unstretched or 0) <= 0:
        yield (
            f"Its margins are further from people's than no margins at all (fidelity "
            f"{margins.fidelity_unstretched:.2f}), most of all between {' and '.join(margins.misjudged[0])}."
        )


def _warnings(check: JudgeCheck) -> Iterator[str]:
    name, value, theirs = _agreement(check)
    if theirs is not None and value < theirs - SLACK:
        yield f"It agrees with people less ({name} {value:.2f}) than they do with each other ({theirs:.2f})."
    if check.people and theirs is not None and theirs <= 2 * check.people.errors[deciding_statistic(check)]:
        yield f"People hardly agree with each other ({name} {theirs:.2f}), so matching them shows little."
    if theirs is None and value < BAR:
        second = "" if check.gold else " A second person's ratings would show whether people do better."
        yield f"Its agreement with {_reference_name(check)} ({name} {value:.2f}) is under {BAR}.{second}"
    if margins := check.margins:
        if not margins.pairs and not check.gold:
            yield "People rated only one model, so its margins between models are unchecked."
        if margins.misjudged:
            more = len(margins.misjudged) - 1
            rest = f", and {counted(more, 'more pair')}" if more else ""
            yield f"It misjudges the margin between {' and '.join(margins.misjudged[0])}{rest}."
        elif margins.separated and (margins.fidelity_unstretched or 0) < LEAST_FIDELITY:
            yield f"It is not shown to recover the human margins (fidelity {margins.fidelity_unstretched:.2f})."
    if (scale := check.scale) and scale.levels < min(scale.human_levels, 5) / 2:
        yield f"It collapses the scale to {scale.levels:.1f} points, where people use {scale.human_levels:.1f}."
    orders = check.orders
    if orders and orders.consistency is not None and abs((orders.first_shown or 0) - 0.5) > MAX_POSITION_BIAS:
        yield f"It picks the reply shown first {percent(orders.first_shown)} of the time."
    if (lost := (check.missing + check.off_scale) / check.rows) > MAX_MISSING:
        yield f"{percent(lost)} of its verdicts are missing or off the scale."
    if check.n < MIN_TO_USE:
        yield f"Only {check.n} of its verdicts were checked."
