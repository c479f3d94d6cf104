"""Cross-validate probes on activations, and compare them with a baseline."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from steelyard.calibration.confidence.result import MetricDifference
from steelyard.calibration.stats.calibration import smooth_ece
from steelyard.calibration.stats.discrimination import Statistic, auroc, auroc_interval, base_rate_euro, euro
from steelyard.calibration.stats.learning import balanced_folds, cross_validated_probe
from steelyard.records.errors import InputError
from steelyard.records.results import finite
from steelyard.stats.logistic import FOLDS, cross_fit_logistic
from steelyard.stats.means import Codes, Floats

MIN_OF_A_CLASS = 2 * FOLDS
# Each pair of folds meets twice, once with each as the training data, which up to doubles the variance.
_OVERLAP = np.sqrt(2)


@dataclass(frozen=True)
class PredictorMetrics:
    auroc: float
    low: float | None
    high: float | None
    brier: float
    ece: float
    euro_gain: float


@dataclass(frozen=True)
class LayerAuroc:
    """`chosen` counts the folds whose training items preferred this view."""

    layer: int
    pooling: str
    auroc: float
    chosen: int


@dataclass(frozen=True, kw_only=True)
class ProbeFindings:
    """`lead` is the probe's AUROC minus the baseline's."""

    probe: PredictorMetrics
    baseline: PredictorMetrics
    lead: MetricDifference
    layers: Sequence[LayerAuroc]
    chances: Floats


def check_classes(y: Floats, units: Codes, label: str) -> None:
    counts = [len(np.unique(units[y == value])) for value in (1, 0)]
    if min(counts) < MIN_OF_A_CLASS:
        raise InputError(
            f"A probe needs at least {MIN_OF_A_CLASS} independent items on each side, and {label} has "
            f"{counts[0]:,} for yes and {counts[1]:,} for no. Use more items."
        )


def evaluate_probes(
    vectors: Floats,
    views: Sequence[tuple[int, str]],
    baseline: Floats,
    y: Floats,
    units: Codes,
    alpha: float,
    seed: int,
) -> ProbeFindings:
    """`vectors` is views by rows by features, and `baseline` has one number for each row."""
    folds = balanced_folds(y, units, np.random.default_rng(seed))
    probed = cross_validated_probe(vectors, y, folds)
    plain = cross_fit_logistic(((baseline - baseline.mean()) / (baseline.std() or 1))[:, None], y, folds)
    areas, predictors = [], []
    for p in (probed.chances, plain):
        area = auroc(p, y)
        areas.append(Statistic(area.value, area.parts * _OVERLAP))
        found, gain = auroc_interval(areas[-1], y, units, alpha), euro(p, y) - base_rate_euro(y)
        brier = float(np.mean((p - y) ** 2))
        predictors.append(
            PredictorMetrics(area.value, finite(found.low), finite(found.high), brier, smooth_ece(p, y), gain.value)
        )
    lead = MetricDifference.of(areas[0] - areas[1], units, alpha)
    return ProbeFindings(
        probe=predictors[0],
        baseline=predictors[1],
        lead=lead.decided(np.nan if lead.p is None else lead.p, alpha),
        layers=[
            LayerAuroc(*view, auroc(probed.by_view[index], y).value, probed.chosen.count(index))
            for index, view in enumerate(views)
        ],
        chances=probed.chances,
    )
