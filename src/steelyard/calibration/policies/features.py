"""Columns as the standardised inputs of a linear model."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field
from scipy import special

from steelyard.calibration.rows import Rows
from steelyard.records.validation import Section
from steelyard.stats.means import Floats

_NEAREST_EDGE = 1e-12


class Feature(Section):
    """A column of probabilities is clipped to at least `edge` from 0 and 1, then turned into log-odds."""

    column: str
    edge: float | None = Field(default=None, gt=0, lt=0.5)
    centre: float = 0.0
    scale: float = Field(default=1.0, gt=0)

    @classmethod
    def learn(cls, rows: Rows, column: str, *, is_chance: bool) -> "Feature":
        edge = None
        if is_chance:
            values = rows.probabilities(column)
            gaps = np.minimum(values, 1 - values)
            edge = max(float(gaps[gaps > 0].min(initial=0.5)) / 2, _NEAREST_EDGE)
        raw = cls(column=column, edge=edge).values(rows)
        return cls(column=column, edge=edge, centre=float(raw.mean()), scale=float(raw.std()) if np.ptp(raw) else 1.0)

    def values(self, rows: Rows) -> Floats:
        if self.edge is None:
            return (rows.numbers(self.column) - self.centre) / self.scale
        log_odds = special.logit(np.clip(rows.probabilities(self.column), self.edge, 1 - self.edge))
        return np.asarray((log_odds - self.centre) / self.scale)


class Term(Feature):
    weight: float


class LinearModel(Section):
    intercept: float
    terms: list[Term] = Field(min_length=1)

    @classmethod
    def of(cls, features: Sequence[Feature], weights: Floats) -> "LinearModel":
        pairs = zip(features, weights[1:].tolist(), strict=True)
        return cls(intercept=float(weights[0]), terms=[Term(**one.model_dump(), weight=w) for one, w in pairs])

    @property
    def columns(self) -> list[str]:
        return [term.column for term in self.terms]

    def values(self, rows: Rows) -> Floats:
        """NaN for a row that lacks a feature."""
        return np.asarray(self.intercept + sum(term.weight * term.values(rows) for term in self.terms))


def drop_missing_features(rows: Rows, columns: Sequence[str]) -> Rows:
    """The rows that have every feature."""
    return rows.drop_missing(
        {name: rows.probabilities(name) if name == "confidence" else rows.numbers(name) for name in columns}
    )


def learn_features(training: Rows, whole: Rows, columns: Sequence[str]) -> tuple[list[Feature], Floats]:
    """The features, and their matrix for the training rows. A column wholly in [0, 1] is taken as probabilities."""
    chances = {name: bool(np.all(np.abs(whole.numbers(name) - 0.5) <= 0.5)) for name in columns}
    features = [Feature.learn(training, name, is_chance=chances[name]) for name in columns]
    return features, np.column_stack([feature.values(training) for feature in features])
