"""What `confidence` returns, and how it is shown."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from steelyard.calibration.confidence.curves import Bin, RiskPoint, UtilityPoint
from steelyard.calibration.stats.discrimination import Statistic
from steelyard.records.display import (
    Block,
    Folded,
    Paragraph,
    Series,
    Table,
    XYChart,
    counted,
    interval,
    number,
    percent,
)
from steelyard.records.errors import listing
from steelyard.records.results import Result, finite
from steelyard.stats.means import Codes

_ROUNDING = 1e-9
_MAX_CHARTED = 6
_MAX_WITH_BANDS = 2
_COVERAGES = (0.2, 0.5, 0.8)


@dataclass(frozen=True)
class MetricDifference:
    """One model's figure minus another's. The verdict is about the first, and rests on `p_adjusted`."""

    diff: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None
    p_adjusted: float | None = None
    verdict: str = "unresolved"

    @classmethod
    def of(cls, difference: Statistic, units: Codes, alpha: float) -> "MetricDifference":
        if finite(difference.value) is None:
            return cls()
        found = difference.interval(units, alpha)
        return cls(difference.value, finite(found.low), finite(found.high), difference.p_value(units))

    def decided(self, adjusted: float, alpha: float, *, lower_is_better: bool = False) -> "MetricDifference":
        verdict = "better" if ((self.diff or 0) < 0) == lower_is_better else "worse"
        return replace(self, p_adjusted=finite(adjusted), verdict=verdict if adjusted <= alpha else "unresolved")

    def __str__(self) -> str:
        mark = "" if self.verdict == "unresolved" else " *"
        return f"{number(self.diff, signed=True)} {interval(self.low, self.high, signed=True)}{mark}"


@dataclass(frozen=True, kw_only=True)
class ConfidencePair:
    a: str
    b: str
    n: int
    brier: MetricDifference
    auroc: MetricDifference
    euro_gain: MetricDifference


@dataclass(frozen=True, kw_only=True)
class ModelConfidence:
    """`n` counts items, `missing` the rows with no score or no confidence, and `distinct` the different confidences.

    `accuracy_all` is over every scored item, with a confidence or not. `brier_compared` orders the models: it is over
    the items that all were scored on, with a blank counted as the model's mean confidence.
    """

    model: str
    n: int
    missing: int
    distinct: int
    accuracy: float
    accuracy_low: float | None
    accuracy_high: float | None
    accuracy_all: float
    mean_confidence: float
    mean_confidence_low: float | None
    mean_confidence_high: float | None
    brier: float
    brier_low: float | None
    brier_high: float | None
    brier_compared: float
    brier_base_rate: float
    brier_skill: float | None
    ece: float
    ece_low: float
    ece_high: float
    ece_floor: float
    ece_upper: float
    ece_binned: float
    ece_binned_upper: float
    calibration_p: float
    calibration_p_adjusted: float = 1.0
    miscalibrated: bool = False
    auroc: float | None
    auroc_low: float | None
    auroc_high: float | None
    auroc_chance: float | None
    aurc: float
    aurc_low: float | None
    aurc_high: float | None
    aurc_random: float
    euro: float
    euro_low: float | None
    euro_high: float | None
    euro_base_rate: float
    euro_gain: float
    euro_gain_low: float | None
    euro_gain_high: float | None
    reliability: Sequence[Bin]
    risk_coverage: Sequence[RiskPoint]
    utility: Sequence[UtilityPoint]

    def shown(self, name: str, *, signed: bool = False) -> str:
        value, low, high = (getattr(self, name + end) for end in ("", "_low", "_high"))
        return number(value, signed=signed) + ("" if low is None else f" {interval(low, high, signed=signed)}")

    def risk_at(self, coverage: float) -> str:
        """The error rate at this coverage. If ties force a larger coverage, that is shown too."""
        point = next(point for point in self.risk_coverage if point.coverage >= coverage)
        return percent(point.risk) + (f" at {point.coverage:.0%}" if point.coverage > coverage + 0.02 else "")


@dataclass(frozen=True, kw_only=True)
class Confidence(Result):
    """`models` are in order of Brier score on the `n_shared` items that all have.

    `risk` is the level at which utility is taken, or None for all.
    """

    risk: float | None
    n_shared: int
    models: Sequence[ModelConfidence]
    pairs: Sequence[ConfidencePair]

    @property
    def conclusion(self) -> str:
        best, several = self.models[0], len(self.models) > 1
        text = f"{best.model} "
        if several and self.n_shared:
            where = f", on the {counted(self.n_shared, 'item')} that all have" * self._uneven
            text += f"has the best Brier score, {number(best.brier_compared)}{where}. It "
        if abs(best.accuracy_all - best.accuracy) > _ROUNDING:
            text += f"is right on {percent(best.accuracy_all)} of all scored items. Where it gives a confidence, it "
        text += f"is right {percent(best.accuracy)} of the time at a mean confidence of {percent(best.mean_confidence)}"
        figures = f"error {number(best.ece)}, where noise alone gives {number(best.ece_floor)}"
        if best.miscalibrated:
            text += f", and is miscalibrated ({figures})."
        else:
            text += f", with no sign of poor calibration ({figures}; certified below {number(best.ece_upper)})."
        if (best.euro_gain_low or 0) > 0:
            text += " Acting on its confidence beats guessing the base rate."
        elif (best.auroc_low or 0) > 0.5:
            text += (
                f" Its confidence tells right from wrong (AUROC {number(best.auroc)}), but taken at face value is not "
                "shown to beat guessing the base rate: `steelyard policy fit` can recalibrate it or find a threshold."
            )
        else:
            text += " Its confidence is not shown to be of more use than guessing the base rate."
        if not self.n_shared:
            text += " No item is common to all the models, so none is named best."
        elif rivals := [pair.b for pair in self.pairs if pair.a == best.model and pair.brier.verdict != "better"]:
            text += f" The data do not settle its lead over {listing(rivals, 3)}."
        return text

    def blocks(self) -> list[Block]:
        charts = _charts(self.models[:_MAX_CHARTED], len(self.models))
        blocks: list[Block] = [self._calibration(), charts[0], self._ranking(), charts[1], self._utility(), charts[2]]
        if self.pairs:
            first = self.models[0].model
            rows = [(p.b, str(p.brier), str(p.auroc), str(p.euro_gain)) for p in self.pairs if p.a == first]
            title = f"{first} minus each other model (* significant)"
            blocks.append(Table(("model", "Brier", "AUROC", "euro gain"), rows, title))
        if len(self.models) > _MAX_WITH_BANDS:
            blocks += [Folded(f"Charts of {row.model}", _charts([row], 1)) for row in self.models[:50]]
        return [*blocks, Paragraph(self.method, aside=True)]

    @property
    def _uneven(self) -> bool:
        """Whether the models' own figures are over different answers."""
        return len(self.models) > 1 and any(row.missing or row.n != self.n_shared for row in self.models)

    def _calibration(self) -> Table:
        blanks = any(row.missing for row in self.models)
        rows = [
            (
                *(row.model, f"{row.n:,}", number(row.accuracy)),
                *[number(row.accuracy_all)] * blanks,
                number(row.mean_confidence),
                row.shown("ece") + (" *" if row.miscalibrated else ""),
                *(number(row.ece_floor), number(row.ece_upper)),
            )
            for row in self.models
        ]
        header = ("model", "items", "accuracy", *["of all"] * blanks, "confidence", "ECE", "floor", "at most")
        return Table(header, rows, "Calibration (* more error than noise explains)")

    def _ranking(self) -> Table:
        rows = [
            (row.model, row.shown("auroc"), number(row.auroc_chance), *map(row.risk_at, _COVERAGES))
            for row in self.models
        ]
        header = ("model", "AUROC", "by luck", *(f"top {share:.0%}" for share in _COVERAGES))
        return Table(header, rows, "Telling right from wrong, and the error among the most confident answers")

    def _utility(self) -> Table:
        rows = [
            (
                row.model,
                *[number(row.brier_compared)] * self._uneven,
                *(row.shown("brier"), number(row.brier_base_rate)),
                *(number(row.euro), row.shown("euro_gain", signed=True)),
            )
            for row in self.models
        ]
        where = "over all risk levels" if self.risk is None else f"at risk level {self.risk:g}"
        header = ("model", *["compared"] * self._uneven, "Brier", "base", "euro", "gain over base")
        return Table(header, rows, f"Against always guessing the base rate, {where}")


def _charts(models: Sequence[ModelConfidence], total: int) -> list[Block]:
    def banded(name: str, x: list[float], y: list[float], points: Sequence[Bin] | Sequence[RiskPoint]) -> Series:
        if len(models) > _MAX_WITH_BANDS:
            return Series(name, x, y)
        return Series(name, x, y, [point.low for point in points], [point.high for point in points])

    reliability, risks, gains = [], [], []
    for row in models:
        bins, points = row.reliability, row.risk_coverage
        reliability.append(banded(row.model, [b.confidence for b in bins], [b.accuracy for b in bins], bins))
        risks.append(banded(row.model, [p.coverage for p in points], [p.risk for p in points], points))
        gains.append(Series(row.model, [u.risk for u in row.utility], [u.euro - u.base_rate for u in row.utility]))
    which = f", for the first {len(models)} models" if total > len(models) else ""
    return [
        XYChart(f"Reliability diagram{which}", reliability, "confidence", "share right", diagonal=True),
        XYChart(f"Risk against coverage{which}", risks, "share answered, surest first", "error rate"),
        XYChart(f"Utility over the base rate's{which}", gains, "risk level: trust confidences above it", "euro gain"),
    ]
