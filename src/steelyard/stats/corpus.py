"""Figures of a whole corpus, from counts that are summed over its items: perplexity, BLEU, chrF, TER and macro-F1."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from steelyard.stats.jackknife import Combine, Counts, from_left_out
from steelyard.stats.means import Floats


@dataclass(frozen=True)
class Figure:
    """A combiner that knows its range. `limit(figure, end)` brings the end of an interval within it."""

    combine: Combine
    limit: Callable[[float, float], float]

    def __call__(self, counts: Mapping[str, Floats]) -> Floats:
        return self.combine(counts)


def _loss(counts: Mapping[str, Floats]) -> Floats:
    return -counts["loglikelihood"] / counts["length"]


def _on_log_scale(figure: float, end: float) -> float:
    return float(np.maximum(figure * np.exp(end / figure - 1), min(figure, 1)))


def _between(low: float, high: float) -> Callable[[float, float], float]:
    return lambda _, end: float(np.clip(end, low, high))


perplexity = Figure(lambda counts: np.exp(_loss(counts)), _on_log_scale)
bits_per_byte = Figure(lambda counts: _loss(counts) / math.log(2), _between(0, np.inf))


@cache
def _sacrebleu(name: str) -> Any:
    import sacrebleu

    return sacrebleu.CHRF(word_order=2) if name == "chrf++" else getattr(sacrebleu, name.upper())()


def overlap_counts(name: str, text: str, references: Sequence[str]) -> dict[str, float]:
    """sacrebleu's statistics of one text for bleu, chrf, chrf++ or ter, numbered in its order."""
    (statistics,) = _sacrebleu(name)._extract_corpus_statistics([text], [[reference] for reference in references])
    return {f"{name}{place}": count for place, count in enumerate(statistics)}


def overlap_score(name: str, counts: Counts) -> float:
    statistics = [round(counts[f"{name}{place}"], 9) for place in range(len(counts))]
    return float(_sacrebleu(name)._compute_score_from_stats(statistics).score)


def _overlap(name: str, most: float = 100) -> Figure:
    def combine(counts: Mapping[str, Floats]) -> Floats:
        rows = np.column_stack(list(counts.values())).tolist()
        return np.array([overlap_score(name, dict(zip(counts, row, strict=True))) for row in rows])

    return Figure(combine, _between(0, most))


bleu, chrf, chrf_plus_plus, ter = _overlap("bleu"), _overlap("chrf"), _overlap("chrf++"), _overlap("ter", np.inf)


class MacroF1:
    """The mean F1 of the classes that are wanted, from the counts `hits:CLASS`, `said:CLASS` and `wanted:CLASS`."""

    limit = staticmethod(_between(0, 1))

    def pseudo_values(self, items: Sequence[Counts]) -> Floats:
        """Leaving out an item changes only its own classes, so the time does not grow with their number."""
        total = Counter[str]()
        for counts in items:
            total.update(counts)
        whole = np.sum([self._class_f1(label, total, {}) for label in self._classes(total)], axis=0)
        changes = [
            np.sum([self._class_f1(one, total, own) - self._class_f1(one, total, {}) for one in self._classes(own)], 0)
            for own in items
        ]
        sums, classes = (whole + np.array(changes)).T
        return from_left_out(whole[0] / whole[1], sums / np.maximum(classes, 1))

    @staticmethod
    def _classes(counts: Counts) -> list[str]:
        return sorted({name.partition(":")[2] for name in counts})

    @staticmethod
    def _class_f1(label: str, total: Counts, less: Counts) -> Floats:
        """Its F1, and 1 if it counts as a class."""
        names = (f"{kind}:{label}" for kind in ("hits", "said", "wanted"))
        hits, said, wanted = (total[name] - less.get(name, 0) for name in names)
        return np.array([2 * hits / (said + wanted), 1]) if wanted > 1e-9 else np.zeros(2)


macro_f1 = MacroF1()
