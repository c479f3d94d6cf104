"""A statement as a list of contrasts, each tested as `compare` or `rank` would test it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from steelyard.analysis.matrix import ScoreMatrix
from steelyard.analysis.scores import Scores
from steelyard.analysis.sources import resolve_column
from steelyard.records.errors import InputError
from steelyard.stats.means import Interval, mean_interval, z_quantile
from steelyard.stats.paired import margin_limits, paired_differences
from steelyard.studies.claims.statements import ParsedClaim

MAX_CONTRASTS = 5000
_FARTHEST_Z = 8.0


@dataclass(frozen=True)
class ClaimContrast:
    """The claim that a quantity lies between `floor` and `ceiling` on one slice.

    The quantity is the mean of `a`, or its lead over `b`, which is positive when `a` is better.
    """

    matrix: ScoreMatrix | None
    where: str
    a: str
    b: str | None
    floor: float
    ceiling: float

    @cached_property
    def _shared(self) -> ScoreMatrix | None:
        names, matrix = [name for name in (self.a, self.b) if name is not None], self.matrix
        if matrix is None or not set(names) <= set(matrix.models):
            return None
        values = matrix.values[[matrix.models.index(name) for name in names][:: matrix.sign]]
        kept = ~np.isnan(values.sum(axis=0))
        return replace(matrix, values=values[:, kept], design=matrix.design.select(kept)) if kept.any() else None

    @property
    def n(self) -> int:
        return self._shared.values.shape[1] if self._shared else 0

    @cached_property
    def estimate(self) -> Interval:
        return self.interval(0.05)

    @cached_property
    def p_for(self) -> float:
        """The two-sided p value that the quantity is inside the range."""
        mean = self.estimate.mean
        return max(self._p_value(self.floor), self._p_value(self.ceiling)) if self.floor < mean < self.ceiling else 1.0

    @cached_property
    def p_against(self) -> float:
        mean = self.estimate.mean
        return (
            self._p_value(self.floor)
            if mean < self.floor
            else self._p_value(self.ceiling)
            if mean > self.ceiling
            else 1.0
        )

    def interval(self, alpha: float, *, for_a_margin: bool = False) -> Interval:
        return self._test(alpha, for_a_margin=for_a_margin)[0]

    def items_needed(self, alpha: float) -> int | None:
        """The items that would settle it either way with 80% power, if the estimate is the truth."""
        estimate = self.estimate
        slack = min(abs(estimate.mean - self.floor), abs(estimate.mean - self.ceiling))
        se = (estimate.high - estimate.low) / (2 * z_quantile(0.05))
        if not slack > 1e-6 * se:
            return None
        return max(math.ceil(self.n * ((z_quantile(alpha) + special.ndtri(0.8)) * se / slack) ** 2), self.n + 1)

    def withstands_failures(self, alpha: float) -> bool:
        """Whether it is supported however the failed calls, and the items that the favoured model lacks, had scored."""
        matrix = self.matrix
        rows = [matrix.models.index(name) for name in (self.a, self.b) if name is not None] if matrix else []
        if matrix and (self.b is None or math.isfinite(self.floor)):
            matrix = matrix.with_lacking_as_failed(*rows)
        if matrix and self.b is not None and math.isfinite(self.ceiling):
            matrix = matrix.with_lacking_as_failed(*reversed(rows))
        if matrix is None or not matrix.failed[rows].any():
            return True
        if matrix.bounds is None:
            return False
        names = [matrix.models[row] for row in rows]
        for end in (False, True):
            values = np.array([matrix.filled(row, best=end == (row == rows[0])) for row in rows])
            if replace(self, matrix=replace(matrix, models=names, values=values)).p_for > alpha:
                return False
        return True

    def _test(self, alpha: float, *, for_a_margin: bool = False) -> tuple[Interval, float]:
        if (shared := self._shared) is None:
            return Interval(np.nan, np.nan, np.nan, np.nan), np.nan
        if self.b is None:
            return mean_interval(shared.values[0], design=shared.design, bounds=shared.bounds, alpha=alpha), np.nan
        test = paired_differences(shared.values, design=shared.design, bounds=shared.bounds, alpha=alpha)
        low, high = margin_limits(test, shared.width, alpha) if for_a_margin else (test.low[0], test.high[0])
        return Interval(*map(float, (test.diff[0], low, high, test.se[0]))), float(test.p[0])

    def _p_value(self, edge: float) -> float:
        """The least alpha at which the interval leaves out `edge`."""
        from scipy.optimize import brentq

        def room(z: float) -> float:
            found = self.interval(2 * float(special.ndtr(-z)), for_a_margin=True)
            return found.low - edge if edge < found.mean else edge - found.high

        if math.isinf(edge):
            return 0.0
        if edge == 0 and self.b is not None:
            return float(np.nan_to_num(self._test(0.05)[1], nan=1))
        if not room(0.01) > 0:
            return 1.0
        z = _FARTHEST_Z if room(_FARTHEST_Z) > 0 else brentq(room, 0.01, _FARTHEST_Z, xtol=1e-5)
        return 2 * float(special.ndtr(-z))


class ContrastBuilder:
    """Turns statements into contrasts, building each slice's matrix once."""

    def __init__(self, scores: Scores) -> None:
        self.whole = ScoreMatrix.of(scores)
        self._scores, self._count = scores, 0
        self._by_column: dict[str, dict[str, ScoreMatrix]] = {}

    def contrasts(self, statement: ParsedClaim) -> list[ClaimContrast]:
        amount = statement.amount
        rivals: list[str | None] = [*statement.rivals] or [None]
        floor, ceiling = {
            "beats": (amount, math.inf),
            "trails": (-math.inf, -amount),
            "no_worse": (-amount, math.inf),
            "within": (-amount, amount),
            "above": (amount, math.inf),
            "below": (-math.inf, amount),
        }[statement.kind]
        parts = self._parts(statement)
        self._count += len(parts) * len(rivals)
        if self._count > MAX_CONTRASTS:
            raise InputError(f"{statement.place}: the claims come to over {MAX_CONTRASTS:,} comparisons. Make fewer.")
        return [
            ClaimContrast(part, where, statement.a, b, floor, ceiling) for where, part in parts.items() for b in rivals
        ]

    def _parts(self, statement: ParsedClaim) -> dict[str, ScoreMatrix | None]:
        table, place = self._scores.table, statement.place
        columns = {name.casefold() for name in table.columns}
        if statement.every:
            name = statement.every if statement.every.casefold() in columns else statement.every.removesuffix("s")
            if name.casefold() == "variant" and "variant" not in columns:
                return {"each variant, in a variant column": None}
            column = resolve_column(table, name, place)
            if column == "task" and not any(self.whole.items["task"]):
                return {"each task, in a task column": None}
            return {f"{column} {value}": part for value, part in self._split(column, place).items()}
        if statement.one:
            first, _, rest = statement.one.partition(" ")
            named = bool(rest) and first.casefold() in columns
            column, value = (resolve_column(table, first, place), rest) if named else ("task", statement.one)
            return {f"{column} {value}": self._split(column, place).get(value.strip("\"'`"))}
        return {"": self.whole}

    def _split(self, column: str, place: str) -> dict[str, ScoreMatrix]:
        if column not in self._by_column:
            if self._scores.table[column].n_unique() > MAX_CONTRASTS:
                raise InputError(f"{place}: the column {column} has over {MAX_CONTRASTS:,} values, too many to test.")
            self._by_column[column] = {name: ScoreMatrix.of(part) for name, part in self._scores.split(column).items()}
        return self._by_column[column]
