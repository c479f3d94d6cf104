"""Measure a diffusion language model's sampler, with a perfect denoiser in the model's place."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from steelyard.records.display import Block, Paragraph, Series, Table, XYChart, counted, number
from steelyard.records.errors import InputError, SteelyardError
from steelyard.records.options import as_list, check_at_least
from steelyard.records.plugins import Registry
from steelyard.records.results import Result, check_alpha
from steelyard.suites.markov import Array, Chain, Sampler, divergences, exact_sample, sample

SAMPLERS = Registry(
    "sampler",
    {
        name: f"steelyard.suites.markov:{name.replace('-', '_')}"
        for name in ("random", "confidence", "independent", "left-to-right")
    },
)

_MAX_CELLS = 50_000_000
_EXACT_SAMPLES = 200


@dataclass(frozen=True)
class Measured:
    """`kl`, `tv` and `nll` are for each transition. `distorted`: `kl` is above the limit for an exact sampler."""

    sampler: str
    steps: int
    kl: float
    tv: float
    nll: float
    distorted: bool


@dataclass(frozen=True, kw_only=True)
class SamplerCheck(Result):
    """`floor` and `true_nll` are an exact sampler's mean KL and NLL. `limit` allows for the number of rows."""

    samplers: Sequence[Measured]
    length: int
    floor: float
    limit: float
    true_nll: float

    @property
    def conclusion(self) -> str:
        return " ".join(self._verdict(name, rows) for name, rows in self._curves().items())

    def blocks(self) -> list[Block]:
        series = [
            Series(name, [row.steps for row in rows], [row.kl for row in rows]) for name, rows in self._curves().items()
        ]
        steps = sorted({row.steps for row in self.samplers})
        series.append(Series("exact", steps, [self.floor] * len(steps)))
        rows = [
            (row.sampler, str(row.steps), *map(number, (row.kl, row.tv, row.nll)), "yes" if row.distorted else "no")
            for row in self.samplers
        ]
        exact = ("exact", "-", number(self.floor), "-", number(self.true_nll), "-")
        return [
            XYChart("Error that the sampler adds", series, "steps", "KL for each transition", log_x=True),
            Table(("sampler", "steps", "KL", "TV", "NLL", "distorted"), [*rows, exact]),
            Paragraph(self.method, aside=True),
        ]

    def _curves(self) -> dict[str, list[Measured]]:
        return {one.sampler: [row for row in self.samplers if row.sampler == one.sampler] for one in self.samplers}

    def _verdict(self, name: str, rows: Sequence[Measured]) -> str:
        last = rows[-1]
        if not last.distorted:
            fewest = next(row for place, row in enumerate(rows) if not any(one.distorted for one in rows[place:]))
            return f"{name} shows no distortion from {counted(fewest.steps, 'step')} for {self.length} tokens."
        flattering = ", though its NLL looks better than the truth's" if last.nll < 0.95 * self.true_nll else ""
        return f"{name} still distorts the chain at {counted(last.steps, 'step')} (KL {number(last.kl)}){flattering}."


def suite_sampler(
    samplers: str | Sampler | Sequence[str | Sampler] = (),
    *,
    steps: Sequence[int] = (),
    vocabulary: int = 8,
    length: int = 32,
    sequences: int = 2000,
    temperature: float = 1,
    seed: int = 0,
    alpha: float = 0.05,
) -> SamplerCheck:
    """Compare each sampler's transitions with those of the Markov chain whose exact posteriors it was given.

    A sampler is a built-in name, `module:function`, or a function of a `SamplerStep`. The default `steps` double up to
    `length`.
    """
    check_alpha(alpha)
    check_at_least("temperature", temperature, 0.01)
    least = [("vocabulary", vocabulary, 2), ("length", length, 2), ("sequences", sequences, 1), ("seed", seed, 0)]
    for name, value, lowest in [*least, *(("steps", count, 1) for count in as_list(steps))]:
        check_at_least(name, value, lowest, whole=True)
    if max(sequences, vocabulary) * length * vocabulary > _MAX_CELLS:
        raise InputError(f"--sequences times --length times --vocabulary may be at most {_MAX_CELLS:,}.")
    counts = sorted(set(as_list(steps) or [length, *(2**power for power in range(length.bit_length()))]))
    chosen = {
        getattr(one, "__name__", str(one)): SAMPLERS.load(one) if isinstance(one, str) else one
        for one in as_list(samplers) or SAMPLERS.built_in
    }
    rng = np.random.default_rng(seed)
    chain = Chain.draw(rng, vocabulary, length)
    exact = np.array([divergences(chain, exact_sample(chain, sequences, rng)) for _ in range(_EXACT_SAMPLES)])
    limit = _limit(exact[:, 0], alpha / (len(chosen) * len(counts)))
    rows = []
    for name, sampler in chosen.items():
        for count in counts:
            try:
                tokens = sample(chain, sampler, sequences, count, np.random.default_rng([seed, count]), temperature)
            except SteelyardError:
                raise
            except Exception as error:
                raise InputError(f"The sampler {name} failed: {type(error).__name__}: {error}") from error
            kl, tv, nll = divergences(chain, tokens)
            rows.append(Measured(name, count, kl, tv, nll, kl > limit))
    return SamplerCheck(
        method=(
            f"{sequences:,} sequences of {length} tokens from a chain on {vocabulary} symbols, with its exact "
            f"posteriors as the denoiser. A row is distorted if its KL is above {number(limit)}, a limit "
            f"simulated so that exact samplers would have any row above it about {alpha:.1%} of the time."
        ),
        alpha=alpha,
        samplers=rows,
        length=length,
        floor=float(exact[:, 0].mean()),
        limit=limit,
        true_nll=float(exact[:, 2].mean()),
    )


def _limit(exact: Array, rate: float) -> float:
    """The KL that an exact sampler exceeds at `rate`.

    It is near a scaled chi-square, so a gamma fit to the simulated mean and variance reaches further into the
    tail than the simulation does.
    """
    from scipy.special import gammainccinv

    scale = exact.var(ddof=1) / exact.mean()
    return float(scale * gammainccinv(exact.mean() / scale, rate)) if scale else float(exact.max())
