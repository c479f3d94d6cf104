"""Give each claim a verdict, correcting for all of them together (Holm)."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias, Unpack

import numpy as np

from steelyard.analysis.caveats import data_notices
from steelyard.analysis.gates import find_gate_blocker
from steelyard.analysis.inputs import drop_unscored
from steelyard.analysis.scores import load_scores
from steelyard.analysis.sources import Source, load_table
from steelyard.records.display import Block, Estimate, Heading, IntervalChart, Paragraph, counted, p_value
from steelyard.records.options import build
from steelyard.records.results import Result, check_alpha, finite
from steelyard.records.source_options import SourceKeywords, SourceOptions
from steelyard.stats.multiplicity import holm
from steelyard.studies.claims.contrasts import ClaimContrast, ContrastBuilder
from steelyard.studies.claims.statements import ParsedClaim, parse_claim, read_statements
from steelyard.studies.claims.wording import suggest_measurement, write_strongest_claim

Verdict: TypeAlias = Literal["supported", "refuted", "open"]

_MAX_DRAWN = 30


@dataclass(frozen=True)
class ClaimPart:
    """One contrast of a claim, with an unadjusted interval. Against `b`, a positive estimate favours the subject."""

    where: str
    b: str | None
    n: int
    estimate: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True, kw_only=True)
class CheckedClaim:
    """`amount` is the claim's margin or threshold on the scores' scale.

    A `fragile` claim is supported, but would not be if its failed calls and lacking items had gone against it.
    """

    claim: str
    verdict: Verdict
    p: float
    p_adjusted: float
    amount: float
    fragile: bool
    strongest: str
    next_measurement: str | None
    more_items: int | None
    parts: Sequence[ClaimPart]


@dataclass(frozen=True, kw_only=True)
class ClaimsResult(Result):
    """`objection` says why a required set of claims cannot pass on these scores, whatever their verdicts."""

    claims: Sequence[CheckedClaim]
    required: bool = False
    objection: str | None = None

    @property
    def conclusion(self) -> str:
        counts = Counter(one.verdict for one in self.claims)
        fragile = any(one.fragile for one in self.claims)
        why = self.objection or ("missing scores could overturn a claim" if fragile else "not every claim is supported")
        return (
            f"Of {counted(len(self.claims), 'claim')}: {counts['supported']} supported, {counts['refuted']} refuted "
            f"and {counts['open']} open."
        ) + (f" The gate did not pass: {why}." if self.exit_status else "")

    @property
    def exit_status(self) -> int:
        unmet = any(one.verdict != "supported" or one.fragile for one in self.claims)
        return int(self.required and (unmet or self.objection is not None))

    def blocks(self) -> list[Block]:
        blocks: list[Block] = []
        for one in self.claims:
            text = f"Adjusted p {p_value(one.p_adjusted)}. What the data support: {one.strongest}"
            text += f"\nNext: {one.next_measurement}" if one.next_measurement else ""
            blocks += [Heading(f"{one.verdict.capitalize()}: {one.claim}"), Paragraph(text)]
            blocks += [_chart(one)] if any(part.n for part in one.parts) else []
        return [*blocks, Paragraph(self.method, aside=True)]


def claims(
    source: Source,
    statements: str | Path | Sequence[str],
    *,
    require: bool = False,
    alpha: float = 0.05,
    **options: Unpack[SourceKeywords],
) -> ClaimsResult:
    """Call each of the `statements`, a file or a list of sentences, supported, refuted or open.

    The chance of any wrong verdict is at most `alpha`. With `require`, the exit status is 1 unless all are supported.
    A source of None is the store. Other options are those of `SourceOptions`.
    """
    check_alpha(alpha)
    sentences = read_statements(statements)
    chosen = build(SourceOptions, options)
    scores = load_scores(load_table(source, "scores", chosen, gated=require), chosen)
    drop_unscored(scores)  # called only for its checks: rows of failed calls must stay
    slices = ContrastBuilder(scores)
    parsed = [parse_claim(place, text, slices.whole.models, scores.bounds) for place, text in sentences]
    contrasts = [slices.contrasts(statement) for statement in parsed]
    p_for = np.array([max(one.p_for for one in parts) for parts in contrasts])
    p_against = np.array([min(len(parts) * min(one.p_against for one in parts), 1) for parts in contrasts])
    p = np.minimum(p_for, p_against)
    adjusted = holm(p)
    objections = (find_gate_blocker(scores, name) for name in dict.fromkeys(statement.a for statement in parsed))
    verdicts = np.where(adjusted > alpha, "open", np.where(p_for < p_against, "supported", "refuted")).tolist()
    return ClaimsResult(
        method=(
            "A claim is supported if all of its parts pass compare's two-sided test or interval, and refuted if one "
            f"part fails after allowing for their number. Holm's correction keeps the chance of any wrong verdict at "
            f"{alpha:g}, for items like these. Open does not mean false."
        ),
        alpha=alpha,
        warnings=data_notices(scores, slices.whole),
        claims=[
            _report_claim(*row, alpha=alpha, family=len(parsed))
            for row in zip(parsed, contrasts, verdicts, p.tolist(), adjusted.tolist(), strict=True)
        ],
        required=require,
        objection=next(filter(None, objections), None) if require else None,
    )


def _report_claim(
    statement: ParsedClaim,
    contrasts: list[ClaimContrast],
    verdict: Verdict,
    p: float,
    adjusted: float,
    *,
    alpha: float,
    family: int,
) -> CheckedClaim:
    step, more = suggest_measurement(contrasts, alpha / family) if verdict == "open" else (None, None)
    share = max(alpha / family, p * (verdict != "open"))
    if fragile := verdict == "supported" and not all(one.withstands_failures(share) for one in contrasts):
        step = "Run again to retry the failed calls, or on the items that a model lacks: they could overturn it."
    return CheckedClaim(
        claim=statement.text,
        verdict=verdict,
        p=p,
        p_adjusted=adjusted,
        amount=statement.amount,
        fragile=fragile,
        strongest=write_strongest_claim(statement, contrasts, verdict == "supported", share),
        next_measurement=step,
        more_items=more,
        parts=[_claim_part(one, alpha) for one in contrasts],
    )


def _claim_part(contrast: ClaimContrast, alpha: float) -> ClaimPart:
    span = contrast.interval(alpha)
    return ClaimPart(contrast.where, contrast.b, contrast.n, finite(span.mean), finite(span.low), finite(span.high))


def _chart(checked: CheckedClaim) -> IntervalChart:
    paired = checked.parts[0].b is not None
    estimates = [
        Estimate(", ".join(filter(None, (part.b, part.where))) or "all items", part.estimate, part.low, part.high)
        for part in checked.parts[:_MAX_DRAWN]
    ]
    return IntervalChart("", estimates, "lead" if paired else "score", reference=0 if paired else checked.amount)
