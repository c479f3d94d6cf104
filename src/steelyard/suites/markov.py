"""A Markov chain as an exact denoiser, and masked-diffusion samplers that draw from it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from steelyard.records.errors import InputError

Array: TypeAlias = NDArray[Any]
MASK = -1


@dataclass(frozen=True)
class Chain:
    """`powers[k]` is the k-step transition matrix. Sequences start from the `stationary` distribution."""

    powers: Array
    stationary: Array

    @classmethod
    def draw(cls, rng: np.random.Generator, vocabulary: int, length: int) -> "Chain":
        step = 0.95 * rng.dirichlet(np.full(vocabulary, 0.2), vocabulary) + 0.05 / vocabulary
        powers = [np.eye(vocabulary)]
        for _ in range(length):
            powers.append(powers[-1] @ step)
        return cls(np.array(powers), np.linalg.matrix_power(step, 1024)[0])

    @property
    def transitions(self) -> Array:
        step: Array = self.powers[1]
        return step

    def posteriors(self, tokens: Array) -> Array:
        """Each position's exact distribution, given the nearest revealed token on each side."""
        length = tokens.shape[1]
        place, shown = np.arange(length), tokens != MASK
        left = np.maximum.accumulate(np.where(shown, place, -1), 1)
        right = np.minimum.accumulate(np.where(shown, place, length)[:, ::-1], 1)[:, ::-1]
        forward = self.powers[place - left, np.take_along_axis(tokens, left.clip(0), 1)]
        backward = self.powers[right - place, :, np.take_along_axis(tokens, right.clip(max=length - 1), 1)]
        forward[left < 0], backward[right == length] = self.stationary, 1
        weights: Array = forward * backward
        weights /= weights.sum(2, keepdims=True)
        return weights


@dataclass(frozen=True)
class SamplerStep:
    """What a sampler sees. It returns the next `tokens`, with -1 at positions that stay masked.

    `tokens` is sequences by positions, and `posteriors` adds an axis for the vocabulary. `proposals` is one draw
    from each posterior. `index` counts from 0 to `steps` - 1.
    """

    tokens: Array
    posteriors: Array
    proposals: Array
    index: int
    steps: int
    rng: np.random.Generator

    def reveal(self, priority: Array) -> Array:
        """Keep the proposals at the masked positions of highest priority: this step's even share of them."""
        masked = self.tokens == MASK
        ranks = np.argsort(np.argsort(np.where(masked, -priority, np.inf), 1, kind="stable"), 1)
        share = np.ceil(masked.sum(1, keepdims=True) / (self.steps - self.index))
        return np.where(ranks < share, self.proposals, self.tokens)


Sampler: TypeAlias = Callable[[SamplerStep], Array]


def random(step: SamplerStep) -> Array:
    return step.reveal(step.rng.random(step.tokens.shape))


def confidence(step: SamplerStep) -> Array:
    """The likeliest proposals first, as in low-confidence remasking."""
    chances = np.take_along_axis(step.posteriors, step.proposals[..., None], 2)[..., 0]
    return step.reveal(chances + 1e-9 * step.rng.random(chances.shape))


def independent(step: SamplerStep) -> Array:
    """Each masked position by its own coin, as in ancestral sampling with a linear schedule."""
    now = (step.tokens == MASK) & (step.rng.random(step.tokens.shape) * (step.steps - step.index) < 1)
    return np.where(now, step.proposals, step.tokens)


def left_to_right(step: SamplerStep) -> Array:
    return step.reveal(-np.arange(step.tokens.shape[1], dtype=float))


def sample(
    chain: Chain, sampler: Sampler, sequences: int, steps: int, rng: np.random.Generator, temperature: float = 1
) -> Array:
    length, vocabulary = len(chain.powers) - 1, len(chain.stationary)
    tokens = np.full((sequences, length), MASK)
    for index in range(steps):
        laws = chain.posteriors(tokens)
        if temperature != 1:
            laws = (laws / laws.max(2, keepdims=True)) ** (1 / temperature)
            laws /= laws.sum(2, keepdims=True)
        proposals = (laws.cumsum(2) < rng.random((*tokens.shape, 1))).sum(2).clip(max=vocabulary - 1)
        tokens = np.asarray(sampler(SamplerStep(tokens, laws, proposals, index, steps, rng)))
        lowest = MASK if index < steps - 1 else 0
        shaped = tokens.shape == proposals.shape and tokens.dtype.kind == "i"
        if not shaped or tokens.min() < lowest or tokens.max() >= vocabulary:
            raise InputError(
                f"At step {index + 1} of {steps}, the sampler must return {sequences} by {length} whole numbers "
                f"from {lowest} to {vocabulary - 1}. -1 is a mask, and none may be left at the end."
            )
    return tokens


def divergences(chain: Chain, tokens: Array) -> tuple[float, float, float]:
    """The KL divergence and total variation of the observed transitions from the true, and their mean NLL."""
    size, truth = len(chain.stationary), chain.transitions
    pairs = np.bincount((tokens[:, :-1] * size + tokens[:, 1:]).ravel(), minlength=size**2).reshape(size, size)
    seen = pairs / pairs.sum()
    expected, met = seen.sum(1, keepdims=True) * truth, pairs > 0
    kl = (seen[met] * np.log(seen[met] / expected[met])).sum()
    return float(kl), float(np.abs(seen - expected).sum() / 2), float(-(seen * np.log(truth)).sum())


def exact_sample(chain: Chain, sequences: int, rng: np.random.Generator) -> Array:
    """Sequences from the chain itself."""
    size, cumulative = len(chain.stationary), chain.transitions.cumsum(1)
    columns = [rng.choice(size, sequences, p=chain.stationary / chain.stationary.sum())]
    for _ in range(len(chain.powers) - 2):
        columns.append((cumulative[columns[-1]] < rng.random((sequences, 1))).sum(1).clip(max=size - 1))
    return np.stack(columns, 1)
