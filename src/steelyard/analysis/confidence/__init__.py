"""Can a model's confidence be trusted? Calibration, discrimination and utility, each beside its floor."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from steelyard.analysis.confidence.answers import right_or_wrong, unit_codes, with_confidences
from steelyard.analysis.confidence.curves import reliability_bins, risk_points, utility_points
from steelyard.analysis.confidence.result import Confidence, ConfidencePair, Gap, ModelConfidence
from steelyard.analysis.contrasts import refuse_raced
from steelyard.analysis.matrix import ScoreMatrix
from steelyard.analysis.scores import Scores, load_scores
from steelyard.analysis.sources import Source
from steelyard.records.errors import InputError, listing
from steelyard.records.options import as_list, at_least, build
from steelyard.records.results import Notice, check_alpha, finite
from steelyard.records.source_options import SourceOptions
from steelyard.stats.confidence import calibration, discrimination
from steelyard.stats.confidence.discrimination import RISK_LEVELS, Statistic
from steelyard.stats.means import Codes, Design, Floats, Interval, mean_interval
from steelyard.stats.multiplicity import holm
from steelyard.stats.paired import paired_differences

MOST_MODELS_FOR_ALL_PAIRS = 20
_FEW_OF_A_CLASS = 10


@dataclass(frozen=True)
class _Answers:
    """One model's rows, in the order of their items."""

    p: Floats
    y: Floats
    items: Codes
    units: Codes

    def at(self, items: Codes) -> "_Answers":
        kept = np.isin(self.items, items, kind="table")
        return _Answers(self.p[kept], self.y[kept], self.items[kept], self.units[kept])

    def gain(self, levels: Floats) -> Statistic:
        return discrimination.euro(self.p, self.y, levels) - discrimination.base_rate_euro(self.y, levels)

    def item_mean(self, x: Floats, alpha: float) -> Interval:
        _, first, item_of = np.unique(self.items, return_index=True, return_inverse=True)
        design = Design(self.units[first] if len(np.unique(self.units)) < len(first) else None)
        return mean_interval(np.bincount(item_of, x) / np.bincount(item_of), design=design, bounds=(0, 1), alpha=alpha)


def confidence(
    source: Source = None,
    *,
    models: Any = None,
    risk: float | None = None,
    pass_at: float | None = None,
    alpha: float = 0.05,
    seed: int = 0,
    **options: Any,
) -> Confidence:
    """Judge the `confidence` column of a scores table, for every model or those named. The best Brier score is first.

    `risk` is the confidence above which you would trust an answer; without it, utility is averaged over all levels.
    Scores from `pass_at` up count as right. Other options are those of `SourceOptions`.
    """
    check_alpha(alpha)
    at_least("seed", seed, 0, whole=True)
    if risk is not None and not 0 < risk < 1:
        raise InputError(f"--risk must lie between 0 and 1, such as 0.9; it is {risk}.")
    levels = RISK_LEVELS if risk is None else np.array([risk])
    loaded = load_scores(source, build(SourceOptions, options), names=list(dict.fromkeys(as_list(models))))
    refuse_raced(loaded)
    scores = with_confidences(right_or_wrong(loaded, pass_at))
    table, totals = scores.table, dict(loaded.table["model"].value_counts().rows())
    coded = table.select("model", "confidence", "score").with_columns(
        item=unit_codes(table, None), unit=unit_codes(table, scores.cluster)
    )
    answers = {
        model: _Answers(*(column.to_numpy() for column in rows.sort("item")))
        for (model,), rows in coded.partition_by("model", as_dict=True, include_key=False).items()
    }
    rows = [_judge(model, own, totals[model], levels, alpha, seed) for model, own in answers.items()]
    adjusted = holm(np.array([row.calibration_p for row in rows])).tolist()
    rows = [
        replace(row, calibration_p_adjusted=p, miscalibrated=p <= alpha) for row, p in zip(rows, adjusted, strict=True)
    ]
    rows.sort(key=lambda row: row.brier)
    return Confidence(
        method=(
            "ECE is the smooth calibration error; its floor and test redraw each outcome from its own confidence. "
            "Its upper bound assumes that accuracy does not fall as confidence rises. Euro is utility over an "
            "oracle's. Intervals are for the wider population of such items, and pairs use the items that both have, "
            "with Holm's adjustment."
        ),
        alpha=alpha,
        warnings=(*scores.notices, *_notices(answers)),
        risk=risk,
        models=rows,
        pairs=_pairs(scores, [row.model for row in rows], answers, levels, alpha),
    )


def _judge(model: str, own: _Answers, total: int, levels: Floats, alpha: float, seed: int) -> ModelConfidence:
    p, y, units = own.p, own.y, own.units
    sizes, residual = np.bincount(units), Statistic.mean(y - p)
    independent = len(p) ** 2 / float(sizes @ sizes)
    alone, together = float(residual.parts @ residual.parts), residual.error(units)[0] ** 2
    inflation = len(p) / independent
    if inflation > 1 and alone > 1e-20 and np.isfinite(together):
        inflation = max(together / alone, 1.0)
    error = calibration.calibration_error(p, y, design_effect=inflation, alpha=alpha, seed=seed)
    accuracy, brier = own.item_mean(y, alpha), own.item_mean((p - y) ** 2, alpha)
    base = accuracy.mean * (1 - accuracy.mean)
    intervals = {
        "accuracy": accuracy,
        "mean_confidence": own.item_mean(p, alpha),
        "brier": brier,
        "ece": Interval(error.value, error.low, error.high, np.nan),
        "auroc": discrimination.auroc_interval(discrimination.auroc(p, y), y, units, alpha),
        "aurc": discrimination.aurc(p, y).interval(units, alpha, (0, 1)),
        "euro": discrimination.euro(p, y, levels).interval(units, alpha, (0, 1)),
        "euro_gain": own.gain(levels).interval(units, alpha),
    }
    figures: dict[str, Any] = {}
    for name, found in intervals.items():
        figures |= {name: finite(found.mean), f"{name}_low": finite(found.low), f"{name}_high": finite(found.high)}
    return ModelConfidence(
        model=model,
        n=len(np.unique(own.items)),
        missing=total - len(p),
        distinct=len(np.unique(p)),
        **figures,
        brier_base_rate=base,
        brier_skill=1 - brier.mean / base if base else None,
        ece_floor=error.floor,
        ece_upper=calibration.monotone_bound(p, y, independent, alpha),
        ece_binned=calibration.binned_ece(p, y, calibration.equal_width_bins(p)),
        ece_binned_upper=calibration.binned_bound(p, y, independent, alpha),
        calibration_p=error.p,
        auroc_chance=finite(discrimination.chance_auroc(y, alpha)),
        aurc_random=1 - float(y.mean()),
        euro_base_rate=discrimination.base_rate_euro(y, levels).value,
        reliability=reliability_bins(p, y, inflation, alpha),
        risk_coverage=risk_points(p, y, inflation, alpha),
        utility=utility_points(p, y),
    )


def _pairs(
    scores: Scores, order: list[str], answers: dict[str, _Answers], levels: Floats, alpha: float
) -> list[ConfidencePair]:
    """Every pair, or the first against the rest. The order came from the data, so the family is every pair."""
    squared = scores.table.with_columns(score=(pl.col("confidence") - pl.col("score")) ** 2)
    matrix, family = ScoreMatrix.of(replace(scores, table=squared)), len(order) * (len(order) - 1) // 2
    firsts = order if len(order) <= MOST_MODELS_FOR_ALL_PAIRS else order[:1]
    named = [(a, b) for place, a in enumerate(firsts) for b in order[place + 1 :]]
    whole = {model: _compared(own, levels) for model, own in answers.items()} if named else {}
    found: list[tuple[int, dict[str, Gap]]] = []
    for a, b in named:
        rows = matrix.values[[matrix.models.index(a), matrix.models.index(b)]]
        test = paired_differences(rows, design=matrix.design, bounds=(0, 1), alpha=alpha)
        gaps = {"brier": Gap(finite(test.diff[0]), finite(test.low[0]), finite(test.high[0]), finite(test.p[0]))}
        one, other, statistics = answers[a], answers[b], (whole[a], whole[b])
        if test.n[0] and not np.array_equal(one.items, other.items):
            one, other = one.at(other.items), other.at(one.items)
            statistics = (_compared(one, levels), _compared(other, levels))
        units = np.concatenate([one.units, other.units])
        for name, first in statistics[0].items():
            second = statistics[1][name]
            gap = Statistic(first.value - second.value, np.concatenate([first.parts, -second.parts]))
            gaps[name] = Gap.of(gap, units, alpha) if test.n[0] else Gap()
        found.append((int(test.n[0]), gaps))
    for name in ("brier", "auroc", "euro_gain"):
        p = np.array([gaps[name].p for _, gaps in found] + [1.0] * (family - len(found)), float)
        for (_, gaps), adjusted in zip(found, holm(p), strict=False):
            gaps[name] = gaps[name].decided(adjusted, alpha, lower_is_better=name == "brier")
    return [ConfidencePair(a=a, b=b, n=n, **gaps) for (a, b), (n, gaps) in zip(named, found, strict=True)]


def _compared(own: _Answers, levels: Floats) -> dict[str, Statistic]:
    return {"auroc": discrimination.auroc(own.p, own.y), "euro_gain": own.gain(levels)}


def _notices(answers: dict[str, _Answers]) -> list[Notice]:
    rarer = {model: min(own.y.sum(), len(own.y) - own.y.sum()) for model, own in answers.items()}
    cases = {
        ("constant_confidence", "Every confidence is the same, so it cannot tell right from wrong"): [
            model for model, own in answers.items() if not np.ptp(own.p)
        ],
        ("one_class", "The answers are all right or all wrong, so there is no AUROC"): [
            model for model, count in rarer.items() if not count
        ],
        ("few_items", f"Under {_FEW_OF_A_CLASS} answers are right, or are wrong, so the intervals are rough"): [
            model for model, count in rarer.items() if 0 < count < _FEW_OF_A_CLASS
        ],
    }
    return [Notice(code, f"{text}: {listing(models)}.") for (code, text), models in cases.items() if models]
