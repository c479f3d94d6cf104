"""The strongest sentence that the data support, and the measurement to make next."""

import math
from collections.abc import Sequence

from steelyard.records.display import counted
from steelyard.records.errors import listing
from steelyard.studies.claims.contrasts import ClaimContrast
from steelyard.studies.claims.statements import ParsedClaim


def write_strongest_claim(
    statement: ParsedClaim, contrasts: Sequence[ClaimContrast], supported: bool, alpha: float
) -> str:
    """The claim with the amount that the data support, and the parts on which it holds or fails as written.

    `alpha` is this claim's share of the family's error rate.
    """
    measured = [one for one in contrasts if not math.isnan(one.estimate.low)]
    if not measured:
        return "There are too few scores to say anything."
    intervals = [one.interval(alpha, for_a_margin=True) for one in measured]
    low, high = min(one.low for one in intervals), max(one.high for one in intervals)
    if supported:
        low, high = max(low, measured[0].floor), min(high, measured[0].ceiling)
    scope = f" on every {statement.every.removesuffix('s')}" if statement.every else _on(measured[0])
    scope += " that was measured" if len(measured) < len(contrasts) else ""
    each = alpha / len(contrasts)
    failed = [one for one in measured if one.p_against <= each]
    if len(contrasts) == 1 and failed:
        return f"{_describe_refuted(measured[0], low, high)}{scope}."
    text = f"{_restate_with_bounds(statement, low, high)}{scope}."
    if not supported and len(contrasts) > 1:
        for verb, parts in (("holds", [one for one in measured if one.p_for <= each]), ("fails", failed)):
            names = listing((_label(one, statement) for one in parts), 3)
            text += f" As written, it {verb} for {len(parts):,} of {len(contrasts):,}: {names}." if parts else ""
    return text


def suggest_measurement(contrasts: Sequence[ClaimContrast], alpha: float) -> tuple[str, int | None]:
    """What to run for an open claim, with the further items that its weakest part needs."""
    if absent := [one for one in contrasts if not one.n]:
        return f"This is unmeasured: run {_who(absent[0])}{_on(absent[0])}.", None
    if thin := [one for one in contrasts if math.isnan(one.estimate.low)]:
        return f"Run {_who(thin[0])} on more independent items{_of(thin[0])}: there is no spread to judge by.", None
    weakest = max(contrasts, key=lambda one: (one.p_for, -one.p_against))
    against = not weakest.floor < weakest.estimate.mean < weakest.ceiling
    needed = weakest.items_needed(alpha / len(contrasts) if against else alpha)
    if needed is None:
        cause = f"The estimate{_on(weakest)} lies on the claim's very edge"
        return f"{cause}, so no number of items would settle it: change the amount.", None
    more = needed - weakest.n
    outcome = "refute the claim" if against else "support this part" if len(contrasts) > 1 else "support the claim"
    run = f"Run {_who(weakest)} on about {counted(more, 'more item')}{_of(weakest)}"
    return f"{run}; if the estimate holds, that would {outcome}.", more


def _restate_with_bounds(statement: ParsedClaim, low: float, high: float) -> str:
    a, kind = statement.a, statement.kind
    if not statement.rivals:
        return f"{a} is above {_round_down(low)}" if kind == "above" else f"{a} is below {_round_up(high)}"
    b = statement.rivals[0] if len(statement.rivals) == 1 else "every other model"
    if kind == "within":
        return f"{a} is within {_round_up(max(-low, high))} of {b}"
    if kind == "trails":
        return _lead(a, "trails", b, -high) if high <= 0 else f"{a} is at most {_round_up(high)} better than {b}"
    return _lead(a, "beats", b, low) if low >= 0 else f"{a} is at most {_round_up(-low)} worse than {b}"


def _describe_refuted(contrast: ClaimContrast, low: float, high: float) -> str:
    a, b = contrast.a, contrast.b
    if b is None:
        return f"{a} is between {_round_down(low)} and {_round_up(high)}"
    if low > 0 or high < 0:
        verb, near, far = ("beats", low, high) if low > 0 else ("trails", -high, -low)
        return f"{a} {verb} {b} by {_round_down(near)} to {_round_up(far)}"
    if 0 in (contrast.floor, contrast.ceiling):
        return f"{a} {'beats' if contrast.estimate.mean > 0 else 'trails'} {b}"
    return f"{a} is within {_round_up(max(-low, high))} of {b}"


def _lead(a: str, verb: str, b: str, least: float) -> str:
    return f"{a} {verb} {b}" + (f" by at least {_round_down(least)}" if least > 0 else "")


def _round_down(value: float) -> str:
    """Three significant places, rounded so that a bound stays true."""
    step = 10.0 ** (math.floor(math.log10(abs(value))) - 2) if value else 1
    return f"{math.floor(value / step + 1e-9) * step + 0.0:g}"


def _round_up(value: float) -> str:
    return f"{-float(_round_down(-value)) + 0.0:g}"


def _label(contrast: ClaimContrast, statement: ParsedClaim) -> str:
    return f"{contrast.b}{_on(contrast)}" if len(statement.rivals) > 1 else contrast.where


def _who(contrast: ClaimContrast) -> str:
    return contrast.a if contrast.b is None else f"{contrast.a} and {contrast.b}"


def _on(contrast: ClaimContrast) -> str:
    return f" on {contrast.where}" if contrast.where else ""


def _of(contrast: ClaimContrast) -> str:
    return f" of {contrast.where}" if contrast.where else ""
