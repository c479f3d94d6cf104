"""The variance that a plan uses: measured on a pilot's two models, or derived from stated assumptions."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy import special

from steelyard.analysis.inputs import ITEM_KEY, check_range, numeric_column, right_or_wrong
from steelyard.analysis.matrix import ScoreMatrix
from steelyard.analysis.noise import pair_noise, sampling_noise
from steelyard.analysis.scores import Scores
from steelyard.records.display import counted
from steelyard.records.errors import InputError
from steelyard.records.options import check_at_least
from steelyard.records.results import Notice, finite
from steelyard.stats.means import Floats, unseen_share
from steelyard.stats.power import Noise, binary_variance, inflate_variance, variance_df

# A variance's degrees of freedom for each item, under the tails of a difference of two exponential scores.
_LONG_TAILED_DF = 0.4
_TOO_FEW_DIFFERING, _FEW_DIFFERING = 10, 20
# The variance of a difference under the default assumptions, on a scale of width 1; and the tail of a cautious bound.
_DEFAULT_VARIANCE, _CAUTION = 0.25, 0.025
_LEAST = Notice(
    "least_count",
    "The pilot's models disagree too seldom to differ by this gap, so this is the least count possible: every "
    "disagreement favours one model. For a rival that is less alike, state --disagreement.",
)


@dataclass(frozen=True, kw_only=True)
class Assumptions:
    """What to plan from when there is no pilot.

    Args:
        accuracy: The weaker model's share of right answers. The default is 0.5, which needs the most items.
        correlation: The correlation between the two models' right-or-wrong scores. The default is 0.5.
        disagreement: The share of items that just one of the two gets right, in place of accuracy and correlation.
        sd: For graded scores: the standard deviation of the difference on one item.
        cluster_size: Items in each cluster, such as questions on one passage.
        icc: The correlation between differences within a cluster.
        sample_share: The share of the difference's variance that comes from sampling replies, and so shrinks with
            --samples.
    """

    accuracy: float | None = None
    correlation: float | None = None
    disagreement: float | None = None
    sd: float | None = None
    cluster_size: float | None = None
    icc: float | None = None
    sample_share: float | None = None

    def __post_init__(self) -> None:
        for name in ("accuracy", "disagreement", "icc", "sample_share"):
            check_range(name, getattr(self, name))
        check_range("correlation", self.correlation, -1)
        check_range("sd", self.sd, 1e-100, 1e100)
        check_at_least("cluster_size", self.cluster_size, 1)
        if (self.cluster_size is None) != (self.icc is None):
            raise InputError("--cluster-size and --icc go together: give both.")
        ways = (self.accuracy is not None or self.correlation is not None, self.disagreement is not None, self.sd)
        if sum(map(bool, ways)) > 1:
            raise InputError("Give just one of --accuracy (with --correlation), --disagreement and --sd.")

    @property
    def stated(self) -> bool:
        return any(value is not None for value in vars(self).values())

    @property
    def room(self) -> float:
        """The largest gap that these assumptions allow."""
        if self.sd is not None:
            return np.inf
        return 1 - (self.accuracy or 0) if self.disagreement is None else self.disagreement


@dataclass(frozen=True, kw_only=True)
class PlanBasis:
    """The variance and the costs from which a plan is computed.

    `noise` is for `samples` replies to each item, and `sampling` is the part of its variance that more samples reduce.
    `step` is the scale's width if one reply for each item gets the exact test. `df` is the variance's degrees of
    freedom. One sample of one item takes `calls` calls over both models, at `call_cost` each.
    """

    noise: Noise
    description: str
    samples: float = 1
    sampling: float | None = None
    step: float | None = None
    width: float = np.inf
    df: float | None = None
    calls: float = 2
    call_cost: float | None = None
    items: int | None = None
    notices: tuple[Notice, ...] = ()
    differences: Floats | None = None
    cautious: bool = False

    def for_gap(self, gap: float) -> "PlanBasis":
        """This basis, with a cautious variance if too few of the pilot's items differ to estimate one."""
        if self.differences is None:
            return self
        if np.count_nonzero(self.differences) >= _TOO_FEW_DIFFERING:
            beyond = self.noise.step and self.noise.variance < gap * (self.noise.step - gap)
            return replace(self, notices=(*self.notices, _LEAST)) if beyond else self
        noise = _cautious_noise(self.noise, self.differences, self.width, gap)
        if not noise.variance > 0:
            raise InputError("The pilot's differences do not vary. Give --bounds LOW HIGH, or plan from --sd instead.")
        message = (
            f"The pilot shows a difference on {np.count_nonzero(self.differences)} of {len(self.differences):,} items, "
            "too few to measure the spread. To be cautious, this assumes a deviation of "
            f"{noise.variance**0.5:.3g} on one item. Run more first, or state --accuracy, --disagreement or --sd."
        )
        others = (notice for notice in self.notices if notice.code != "small_pilot")
        return replace(
            self,
            noise=noise,
            df=None,
            notices=(*others, Notice("small_pilot", message)),
            cautious=True,
            description="The spread of differences is a cautious bound, not the pilot's own.",
        )

    def at(self, samples: int) -> Noise:
        """The noise with this many replies for each item."""
        if self.sampling is None:
            return self.noise
        variance = self.noise.variance + self.sampling * (self.samples / samples - 1)
        grain = min(self.noise.grain * self.samples / samples, self.width)
        return replace(self.noise, variance=variance, step=self.step if samples == 1 else None, grain=grain)

    def planned(self, samples: int, alpha: float, power: float) -> Noise:
        """The noise with this many replies for each item, inflated for the pilot's uncertainty about the variance."""
        return inflate_variance(self.at(samples), self.df, alpha, power)

    def variance_range(self, variance: float, alpha: float) -> list[float]:
        """The upper end allows for extreme items that the pilot missed: at the scale's end, or else in a long tail."""
        if not self.df or not self.items:
            return []
        fewest = self.df if self.noise.room or self.step else min(self.df, self.items * _LONG_TAILED_DF)
        low, high = (
            variance * df / float(special.chdtri(df, p)) for df, p in ((self.df, alpha / 2), (fewest, 1 - alpha / 2))
        )
        return [low, max(high, variance + float(unseen_share(self.items, alpha)) * self.noise.room**2)]


def from_assumptions(given: Assumptions, gap: float) -> PlanBasis:
    if given.sd is not None:
        variance, words = given.sd**2, f"graded scores whose differences have a deviation of {given.sd:g}"
    elif given.disagreement is not None:
        if given.disagreement < gap:
            raise InputError(f"Models that disagree on {given.disagreement:g} of the items cannot differ by {gap:g}.")
        variance = given.disagreement - gap**2
        words = f"that the models disagree on {given.disagreement:g} of the items"
    else:
        accuracy, correlation = (0.5 if value is None else value for value in (given.accuracy, given.correlation))
        if given.accuracy is not None and accuracy + gap > 1 + 1e-12:
            raise InputError(f"An accuracy of {accuracy:g} leaves no room for a model that is {gap:g} better.")
        accuracy = max(min(accuracy, 1 - gap), 0)
        variance = binary_variance(accuracy, min(accuracy + gap, 1), correlation)
        words = f"an accuracy of {accuracy:g} and a correlation of {correlation:g} between the models"
    binary, size = given.sd is None, given.cluster_size or 1
    variance = max(variance, gap * (1 - gap) if binary else 0)
    step = 1.0 if binary and size == 1 else None
    words += f", in clusters of {size:g} with an ICC of {given.icc:g}" if size > 1 else ""
    if given.sample_share is not None and given.sample_share + (given.icc or 0) > 1:
        raise InputError("--sample-share and --icc are shares of one variance, so together they cannot exceed 1.")
    return PlanBasis(
        noise=Noise(variance * (1 + (size - 1) * (given.icc or 0)), step, size, grain=float(binary)),
        description=f"Assumes {words}.",
        sampling=None if given.sample_share is None else given.sample_share * variance,
        step=step,
        width=1 if binary else np.inf,
    )


def from_pilot(scores: Scores, matrix: ScoreMatrix, a: int, b: int) -> PlanBasis:
    names = [matrix.models[a], matrix.models[b]]
    noise = pair_noise(matrix, a, b)
    if noise is None:
        raise InputError(f"{names[0]} and {names[1]} share fewer than two items or clusters, which is no pilot.")
    both = replace(scores, table=scores.table.filter(pl.col("model").is_in(names)).drop_nulls("score"))
    d, _ = matrix.differences(a, b)
    sampled = sampling_noise(both)
    samples = float(sampled["samples"].to_numpy().mean())
    calls, width = _calls(both), matrix.width
    clustered = f", clustered by {scores.cluster}" if scores.cluster else ""
    differing = int(np.count_nonzero(d))
    rough = f"The two models differ on only {counted(differing, 'pilot item')}, so the plan is rough. Run more first."
    return PlanBasis(
        noise=noise,
        description=f"The spread of differences is that of the pilot's {counted(len(d), 'shared item')}{clustered}, "
        "raised for the chance that a pilot of this size understates it.",
        samples=samples,
        sampling=None if sampled["variance"].has_nulls() else min(float(sampled["variance"].sum()), noise.variance),
        step=width if right_or_wrong(both) and matrix.design.simple and calls == 2 else None,
        width=width,
        df=_pair_df(matrix, a, b, noise),
        calls=calls,
        call_cost=_call_cost(both.table),
        items=len(d),
        notices=(Notice("small_pilot", rough),) if differing < _FEW_DIFFERING else (),
        differences=d,
    )


def from_one_model(scores: Scores, matrix: ScoreMatrix) -> PlanBasis:
    """Assume a similar rival at a correlation of 0.5. The difference then has the variance of one model's score."""
    floor = np.full_like(matrix.values, matrix.bounds[0] if matrix.bounds else 0)
    noise = pair_noise(replace(matrix, values=np.vstack([matrix.values, floor])), 0, 1)
    if noise is None or not noise.variance:
        raise InputError(f"Only {matrix.models[0]} has scores, with no spread to plan from. Run a second model.")
    message = "The pilot has one model, so a correlation of 0.5 with its rival is assumed. Run a second to measure it."
    return PlanBasis(
        noise=noise,
        description=f"The spread of differences is that of {matrix.models[0]}'s own scores.",
        samples=float(sampling_noise(scores)["samples"][0]),
        width=matrix.width,
        calls=_calls(scores),
        call_cost=_call_cost(scores.table),
        items=len(matrix.items),
        notices=(Notice("assumed", message),),
        differences=matrix.values[0] - np.quantile(matrix.values[0], 0.5, method="lower"),
    )


def planning_noise(matrix: ScoreMatrix, a: int, b: int, detect: float, alpha: float, power: float) -> Noise | None:
    if (noise := pair_noise(matrix, a, b)) is None:
        return None
    noise = inflate_variance(noise, _pair_df(matrix, a, b, noise), alpha, power)
    noise = _cautious_noise(noise, matrix.differences(a, b)[0], matrix.width, detect)
    return noise if noise.variance > 0 or noise.step else None


def _cautious_noise(noise: Noise, differences: Floats, width: float, gap: float) -> Noise:
    """Where too few items differ, the largest spread that the pilot leaves likely, up to the default assumptions'.

    The pilot's disagreements may all cancel out, so those that make up the `gap` come on top of them.
    """
    n, differing = len(differences), int(np.count_nonzero(differences))
    if differing >= _TOO_FEW_DIFFERING:
        return noise
    if np.isinf(width):
        df = max(differing - 1, 1)
        return replace(noise, variance=noise.variance * df / float(special.chdtri(df, 1 - _CAUTION)))
    share = float(special.betaincinv(differing + 1, n - differing, 1 - _CAUTION)) if differing < n else 1.0
    own = float(differences.var(ddof=1))
    design_effect = max(noise.variance / own, 1) if own > 0 else noise.cluster_size
    variance = min(share + gap / width, _DEFAULT_VARIANCE) * width**2 * design_effect
    return replace(noise, variance=max(variance, noise.variance))


def _calls(scores: Scores) -> float:
    cells = ["model", *ITEM_KEY]
    variants = [*cells, "variant"] if "variant" in scores.table.columns else cells
    return 2 * scores.table.n_unique(variants) / scores.table.n_unique(cells)


def _call_cost(table: pl.DataFrame) -> float | None:
    return finite(numeric_column(table, "cost", "cost", (0, np.inf)).mean()) if "cost" in table.columns else None


def _pair_df(matrix: ScoreMatrix, a: int, b: int, noise: Noise) -> float | None:
    """The degrees of freedom of a pair's variance, or None if too few items differ to estimate it."""
    d, design = matrix.differences(a, b)
    return variance_df(d, design.clusters, noise) if np.count_nonzero(d) >= _TOO_FEW_DIFFERING else None
