"""Evaluate detectors where only some positives are known, and no negatives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from steelyard.analysis.sources import Source
from steelyard.calibration.confidence.result import MetricDifference
from steelyard.calibration.rows import Rows
from steelyard.calibration.stats.discrimination import Statistic
from steelyard.calibration.stats.unlabelled import accuracy_interval, proxy_accuracy, proxy_auroc, true_auroc
from steelyard.records.display import Block, Estimate, IntervalChart, Paragraph, Table, interval, number
from steelyard.records.errors import InputError
from steelyard.records.options import as_list, build
from steelyard.records.results import Result, check_alpha, finite
from steelyard.records.source_options import SourceKeywords, SourceOptions
from steelyard.stats.means import Codes, Interval
from steelyard.stats.multiplicity import holm

_FEW_POSITIVES = 30


@dataclass(frozen=True)
class ShareEstimate:
    value: float
    low: float | None
    high: float | None

    @classmethod
    def of(cls, found: Interval) -> "ShareEstimate":
        """Clip the estimate and its interval to [0, 1]."""
        value, low, high = np.clip([found.mean, found.low, found.high], 0, 1).tolist()
        return cls(value, finite(low), finite(high))

    def __str__(self) -> str:
        return f"{number(self.value)} {interval(self.low, self.high)}"


@dataclass(frozen=True)
class AtPrior:
    prior: float
    accuracy: ShareEstimate
    auroc: ShareEstimate


@dataclass(frozen=True, kw_only=True)
class Detector:
    """`naive_accuracy` calls every unlabelled item negative. `behind_best` is in proxy AUROC."""

    model: str
    positives: int
    unlabelled: int
    recall: ShareEstimate
    flagged: float
    proxy_auroc: ShareEstimate
    naive_accuracy: float
    priors: Sequence[AtPrior]
    behind_best: MetricDifference | None = None


@dataclass(frozen=True, kw_only=True)
class Unlabelled(Result):
    threshold: float
    models: Sequence[Detector]

    @property
    def conclusion(self) -> str:
        best = self.models[0]
        lead = "ranks best, with" if len(self.models) > 1 else "has"
        text = f"{best.model} {lead} a proxy AUROC of {best.proxy_auroc}."
        if len(self.models) > 1 and (gap := self.models[1].behind_best) and gap.verdict == "unresolved":
            text += f" The data do not settle its lead over {self.models[1].model}."
        if not best.priors:
            return f"{text} Accuracy and the true AUROC need the share of positives: give it with --prior."
        at = best.priors[len(best.priors) // 2]
        return (
            f"{text} If {at.prior:.1%} of the pool is positive, its accuracy is {at.accuracy} and its AUROC {at.auroc}."
        )

    def blocks(self) -> list[Block]:
        known = [
            (one.model, f"{one.positives:,}", f"{one.unlabelled:,}", str(one.recall), str(one.proxy_auroc))
            for one in self.models
        ]
        assumed = [
            (one.model, f"{at.prior:g}", str(at.accuracy), str(at.auroc), number(one.naive_accuracy))
            for one in self.models
            for at in one.priors
        ]
        estimates = [Estimate(one.model, **vars(one.proxy_auroc)) for one in self.models]
        header = ("model", "prior", "accuracy", "AUROC", "naive accuracy")
        return [
            Table(("model", "positives", "unlabelled", "recall", "proxy AUROC"), known, "Whatever the prior"),
            IntervalChart("Known positives against the pool", estimates, "proxy AUROC", 0.5),
            *([Table(header, assumed, "Given the share of positives")] if assumed else []),
            Paragraph(self.method, aside=True),
        ]


def unlabelled(
    source: Source,
    *,
    prior: Any = None,
    label: str = "label",
    threshold: float = 0.5,
    taken_out: bool = False,
    alpha: float = 0.05,
    **options: Unpack[SourceKeywords],
) -> Unlabelled:
    """Proxy accuracy and AUROC of the detectors in a table of `score`, in which `label` is 1 for a known positive.

    `prior` is the share of positives in the pool, or several such shares. With `taken_out`, the known positives were
    found in the pool, so they are put back. Other options are those of `SourceOptions`.
    """
    check_alpha(alpha)
    priors = sorted(set(as_list(prior)))
    if not all(0 < share < 1 for share in priors) or not np.isfinite(threshold):
        raise InputError("--prior must lie between 0 and 1, such as 0.3, and --threshold must be a finite number.")
    rows = Rows.read(source, build(SourceOptions, options))
    sign = -1 if rows.options.lower_is_better else 1
    rows = rows.drop_missing({"score": sign * rows.numbers("score"), label: np.nan_to_num(rows.binary(label))})
    names, units = rows.groups("model" if rows.find("model") else None), rows.units()
    found = []
    for name in names.unique().sort():
        own = (names == name).to_numpy()
        model = name if rows.find("model") else "The detector"
        judged = _evaluate_detector(
            model, rows.where(own), units[own], label, sign * threshold, priors, taken_out, alpha
        )
        found.append((*judged, units[own]))
    (best, lead, best_units), *rest = sorted(found, key=lambda entry: -entry[1].value)
    gaps = [
        MetricDifference.of(
            Statistic(area.value - lead.value, np.append(area.parts, -lead.parts)), np.append(own, best_units), alpha
        )
        for _, area, own in rest
    ]
    # The best was picked from the data, so Holm's family is every pair.
    adjusted = holm(np.array([gap.p for gap in gaps] + [1.0] * (len(rest) * (len(rest) - 1) // 2), float))
    others = [
        replace(one[0], behind_best=gap.decided(p, alpha)) for one, gap, p in zip(rest, gaps, adjusted, strict=False)
    ]
    pool = (
        "were taken out of the pool, and are put back" if taken_out else "were collected separately (see --taken-out)"
    )
    return Unlabelled(
        method=(
            f"Scores from {threshold:g} are flagged. The known positives are taken to be a random sample of all "
            f"positives, which {pool}. The prior is your assumption, and the intervals do not allow for error in it. "
            "Naive accuracy calls every unlabelled item negative."
        ),
        alpha=alpha,
        warnings=rows.notices,
        threshold=threshold,
        models=[best, *others],
    )


def _evaluate_detector(
    model: str, rows: Rows, units: Codes, label: str, cut: float, priors: list[float], taken_out: bool, alpha: float
) -> tuple[Detector, Statistic]:
    score, positive = rows.numbers("score"), rows.numbers(label) == 1
    known, flagged = int(positive.sum()), (score >= cut).astype(float)
    if known in (0, len(rows)):
        raise InputError(f"{model} needs both known positives (1 in the column {label!r}) and unlabelled items.")
    if known < _FEW_POSITIVES:
        rows.warn("few_items", f"{model} has under {_FEW_POSITIVES} known positives, so its intervals are rough.")
    pool = np.ones(len(rows), bool) if taken_out else ~positive
    area, at_priors = proxy_auroc(score, positive, pool), []
    proxy = area.interval(units, alpha, (0, 1), known)
    for prior in priors:
        accuracy = ShareEstimate.of(
            accuracy_interval(proxy_accuracy(flagged, positive, pool, prior), known, prior, units, alpha)
        )
        true_area = ShareEstimate.of(true_auroc(proxy, prior))
        if 1 in (accuracy.low, true_area.low) or (taken_out and prior < positive.mean()):
            rows.warn("implausible_prior", f"The figures of {model} are not possible with a prior of {prior:g}.")
        at_priors.append(AtPrior(prior, accuracy, true_area))
    detector = Detector(
        model=model,
        positives=known,
        unlabelled=len(rows) - known,
        recall=ShareEstimate.of(Statistic.mean(flagged[positive]).interval(units[positive], alpha, (0, 1), known)),
        flagged=float(flagged[pool].mean()),
        proxy_auroc=ShareEstimate.of(proxy),
        naive_accuracy=float(np.mean(flagged == positive)),
        priors=at_priors,
    )
    return detector, area
