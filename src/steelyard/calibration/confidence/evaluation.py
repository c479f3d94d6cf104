"""Can a model's confidence be trusted? Calibration, discrimination and utility, each beside its baseline."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Unpack

import numpy as np
import polars as pl

from steelyard.analysis.contrasts import refuse_raced
from steelyard.analysis.matrix import ScoreMatrix
from steelyard.analysis.scores import Scores, load_scores
from steelyard.analysis.sources import Source
from steelyard.calibration.answers import binarise_scores, require_confidences, unit_codes
from steelyard.calibration.confidence.curves import reliability_bins, risk_points, utility_points
from steelyard.calibration.confidence.result import Confidence, ConfidencePair, MetricDifference, ModelConfidence
from steelyard.calibration.stats import calibration, discrimination
from steelyard.calibration.stats.discrimination import RISK_LEVELS, Statistic
from steelyard.records.errors import InputError, listing
from steelyard.records.options import as_list, build, check_at_least
from steelyard.records.results import Notice, check_alpha, finite
from steelyard.records.source_options import SourceKeywords, SourceOptions
from steelyard.stats.means import Codes, Design, Floats, Interval, mean_interval
from steelyard.stats.multiplicity import holm
from steelyard.stats.paired import paired_differences

MAX_MODELS_FOR_ALL_PAIRS = 20
_FEW_OF_A_CLASS = 10


@dataclass(frozen=True)
class _Answers:
    """One model's rows, in the order of their items, and the risk `levels` at which their utility is taken."""

    p: Floats
    y: Floats
    items: Codes
    units: Codes
    levels: Floats

    @cached_property
    def w(self) -> Floats:
        """Each row's weight. The rows of one item sum to 1."""
        return 1 / np.bincount(self.items)[self.items]

    @cached_property
    def firsts(self) -> Codes:
        """Each item's first row."""
        return np.flatnonzero(np.diff(self.items, prepend=-1))

    @cached_property
    def auroc(self) -> Statistic:
        return discrimination.auroc(self.p, self.y, self.w)

    @cached_property
    def euro(self) -> Statistic:
        return discrimination.euro(self.p, self.y, self.levels, self.w)

    @cached_property
    def euro_gain(self) -> Statistic:
        return self.euro - discrimination.base_rate_euro(self.y, self.levels, self.w)

    def at(self, items: Codes) -> "_Answers":
        kept = np.isin(self.items, items, kind="table")
        if kept.all():
            return self
        return _Answers(self.p[kept], self.y[kept], self.items[kept], self.units[kept], self.levels)

    def item_mean(self, x: Floats, alpha: float) -> Interval:
        units = self.units[self.firsts]
        means = np.add.reduceat(x, self.firsts) / np.diff(self.firsts, append=len(x))
        design = Design(units if np.bincount(units).max() > 1 else None)
        return mean_interval(means, design=design, bounds=(0, 1), alpha=alpha)


def _split_by_model(table: pl.DataFrame, cluster: str | None, levels: Floats) -> dict[str, _Answers]:
    items = unit_codes(table, None)
    coded = table.select("model", "confidence", "score").with_columns(
        item=items, unit=unit_codes(table, cluster) if cluster else items
    )
    return {
        model: _Answers(*(column.to_numpy() for column in rows), levels=levels)  # type: ignore[misc]
        for (model,), rows in coded.sort("model", "item").partition_by("model", as_dict=True, include_key=False).items()
    }


def confidence(
    source: Source = None,
    *,
    models: Any = None,
    risk: float | None = None,
    pass_at: float | None = None,
    alpha: float = 0.05,
    seed: int = 0,
    **options: Unpack[SourceKeywords],
) -> Confidence:
    """Evaluate the `confidence` column of a scores table, for all models or those named, best Brier score first.

    `risk` is the confidence above which you would trust an answer; without it, utility is averaged over all levels.
    Scores from `pass_at` up count as right. Other options are those of `SourceOptions`.
    """
    check_alpha(alpha)
    check_at_least("seed", seed, 0, whole=True)
    if risk is not None and not 0 < risk < 1:
        raise InputError(f"--risk must lie between 0 and 1, such as 0.9; it is {risk}.")
    levels = RISK_LEVELS if risk is None else np.array([risk])
    loaded = load_scores(source, build(SourceOptions, options), names=list(dict.fromkeys(as_list(models))))
    refuse_raced(loaded)
    scores = require_confidences(binarise_scores(loaded, pass_at), keep_blanks=True)
    totals = dict(loaded.table["model"].value_counts().rows())
    answers = _split_by_model(scores.table.drop_nulls("confidence"), scores.cluster, levels)
    filled = answers
    if scores.table["confidence"].has_nulls():
        scores = _fill_blanks(scores, answers)
        filled = _split_by_model(scores.table, scores.cluster, levels)
    shared = np.flatnonzero(
        np.bincount(np.concatenate([own.items[own.firsts] for own in filled.values()])) == len(filled)
    )
    rows = [
        _evaluate_model(model, own, filled[model], shared, totals[model], alpha, seed) for model, own in answers.items()
    ]
    adjusted = holm(np.array([row.calibration_p for row in rows])).tolist()
    rows = [
        replace(row, calibration_p_adjusted=p, miscalibrated=p <= alpha) for row, p in zip(rows, adjusted, strict=True)
    ]
    rows.sort(key=lambda row: (round(row.brier_compared, 12), row.missing))
    return Confidence(
        method=(
            "Each item counts once, however many rows it has. "
            "ECE is the smooth calibration error; its noise floor and test come from simulating perfect calibration. "
            "Its upper bound assumes that accuracy does not fall as confidence rises. Euro is expected utility "
            "relative to an oracle's. "
            "Intervals are for the wider population of such items, and pairs use the items that both have, "
            "with Holm's adjustment over all pairs and measures. "
            "In the order and the pairs, a blank counts as the model's mean confidence."
        ),
        alpha=alpha,
        warnings=(*scores.notices, *_data_notices(answers), *_different_items_notices(filled, len(shared))),
        n_shared=len(shared),
        risk=risk,
        models=rows,
        pairs=_compare_pairs(scores, [row.model for row in rows], filled, alpha),
    )


def _fill_blanks(scores: Scores, answers: dict[str, _Answers]) -> Scores:
    """Fill blanks with the model's mean confidence. Dropping them would let it pick the items it is compared on."""
    means = {model: float(np.average(own.p, weights=own.w)) for model, own in answers.items()}
    table = scores.table.filter(pl.col("model").is_in(list(means)))
    return replace(
        scores, table=table.with_columns(pl.col("confidence").fill_null(pl.col("model").replace_strict(means)))
    )


def _evaluate_model(
    model: str, own: _Answers, filled: _Answers, shared: Codes, total: int, alpha: float, seed: int
) -> ModelConfidence:
    p, y, w, units = own.p, own.y, own.w, own.units
    compared = filled.at(shared) if len(shared) else filled
    sizes, residual = np.bincount(units, w), Statistic.mean(y - p, w)
    independent = float(w.sum() ** 2 / (sizes @ sizes))
    alone, together = float(residual.parts @ residual.parts), residual.error(units)[0] ** 2
    inflation = float(sizes @ sizes / (w @ w)) if np.count_nonzero(sizes) < len(p) else 1.0
    if inflation > 1 and alone > 1e-20 and np.isfinite(together):
        inflation = max(together / alone, 1.0)
    error = calibration.calibration_error(p, y, w, design_effect=inflation, alpha=alpha, seed=seed)
    accuracy, brier = own.item_mean(y, alpha), own.item_mean((p - y) ** 2, alpha)
    base = accuracy.mean * (1 - accuracy.mean)
    intervals = {
        "accuracy": accuracy,
        "mean_confidence": own.item_mean(p, alpha),
        "brier": brier,
        "ece": Interval(error.value, error.low, error.high, np.nan),
        "auroc": discrimination.auroc_interval(own.auroc, y, units, alpha, w),
        "aurc": discrimination.aurc(p, y, w).interval(units, alpha, (0, 1)),
        "euro": own.euro.interval(units, alpha, (0, 1)),
        "euro_gain": discrimination.euro_gain_interval(own.euro_gain, y, units, own.levels, alpha, w),
    }
    figures: dict[str, Any] = {}
    for name, found in intervals.items():
        figures |= {name: finite(found.mean), f"{name}_low": finite(found.low), f"{name}_high": finite(found.high)}
    return ModelConfidence(
        model=model,
        n=len(own.firsts),
        missing=total - len(p),
        distinct=len(np.unique(p)),
        **figures,
        accuracy_all=float(np.average(filled.y, weights=filled.w)),
        brier_compared=float(np.average((compared.p - compared.y) ** 2, weights=compared.w)),
        brier_base_rate=base,
        brier_skill=1 - brier.mean / base if base else None,
        ece_floor=error.floor,
        ece_upper=calibration.monotone_bound(p, y, independent, alpha, w),
        ece_binned=calibration.binned_ece(p, y, calibration.equal_width_bins(p), w),
        ece_binned_upper=calibration.binned_bound(p, y, independent, alpha, w),
        calibration_p=error.p,
        auroc_chance=finite(discrimination.chance_auroc(y, alpha, w)),
        aurc_random=1 - accuracy.mean,
        euro_base_rate=own.euro.value - own.euro_gain.value,
        reliability=reliability_bins(p, y, inflation, alpha, w),
        risk_coverage=risk_points(p, y, inflation, alpha, w),
        utility=utility_points(p, y, w),
    )


def _compare_pairs(
    scores: Scores, order: list[str], answers: dict[str, _Answers], alpha: float
) -> list[ConfidencePair]:
    """Compare every pair, or the best with the rest. The data chose the best, so Holm's family is every pair."""
    squared = scores.table.with_columns(score=(pl.col("confidence") - pl.col("score")) ** 2)
    matrix, family = ScoreMatrix.of(replace(scores, table=squared)), len(order) * (len(order) - 1) // 2
    firsts = order if len(order) <= MAX_MODELS_FOR_ALL_PAIRS else order[:1]
    named = [(a, b) for place, a in enumerate(firsts) for b in order[place + 1 :]]
    found: list[tuple[int, dict[str, MetricDifference]]] = []
    for a, b in named:
        rows = matrix.values[[matrix.models.index(a), matrix.models.index(b)]]
        test = paired_differences(rows, design=matrix.design, bounds=(0, 1), alpha=alpha)
        gaps = {
            "brier": MetricDifference(
                finite(test.diff[0]), finite(test.low[0]), finite(test.high[0]), finite(test.p[0])
            )
        }
        one, other = answers[a], answers[b]
        if test.n[0]:
            one, other = one.at(other.items), other.at(one.items)
        units = np.concatenate([one.units, other.units])
        for name in ("auroc", "euro_gain"):
            first, second = getattr(one, name), getattr(other, name)
            gap = Statistic(first.value - second.value, np.concatenate([first.parts, -second.parts]))
            gaps[name] = MetricDifference.of(gap, units, alpha) if test.n[0] else MetricDifference()
        found.append((int(test.n[0]), gaps))
    tests = [(gaps, name) for _, gaps in found for name in gaps]
    p = np.array([gaps[name].p for gaps, name in tests] + [1.0] * (3 * family - len(tests)), float)
    for (gaps, name), adjusted in zip(tests, holm(p), strict=False):
        gaps[name] = gaps[name].decided(adjusted, alpha, lower_is_better=name == "brier")
    return [ConfidencePair(a=a, b=b, n=n, **gaps) for (a, b), (n, gaps) in zip(named, found, strict=True)]


def _different_items_notices(answers: dict[str, _Answers], shared: int) -> list[Notice]:
    if all(len(own.firsts) == shared for own in answers.values()):
        return []
    how = f"they are ordered on the {shared:,} that all have" if shared else "with none in common the order says little"
    return [Notice("different_items", f"The models were scored on different items, and {how}.")]


def _data_notices(answers: dict[str, _Answers]) -> list[Notice]:
    rarer = {model: min(discrimination.class_sizes(own.y, own.w)) for model, own in answers.items()}
    cases = {
        ("constant_confidence", "Every confidence is the same, so it cannot tell right from wrong"): [
            model for model, own in answers.items() if not np.ptp(own.p)
        ],
        ("one_class", "The answers are all right or all wrong, so there is no AUROC"): [
            model for model, count in rarer.items() if not count
        ],
        ("few_items", f"Under {_FEW_OF_A_CLASS} items are right, or are wrong, so the intervals are rough"): [
            model for model, count in rarer.items() if 0 < count < _FEW_OF_A_CLASS
        ],
    }
    return [Notice(code, f"{text}: {listing(models)}.") for (code, text), models in cases.items() if models]
