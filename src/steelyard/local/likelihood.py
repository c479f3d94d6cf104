"""The log-likelihood of given continuations under a local model."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from transformers.modeling_outputs import BaseModelOutput

from steelyard.local.network import cache_name, can_branch, is_standard, padded

_TOKENS_PER_PASS = 4096
# Each ending in a pass has its own copy of its prompt's keys and values.
_CACHED_TOKENS_PER_PASS = 8192

Tokens = tuple[int, ...]
Endings = Sequence[Sequence[list[int]]]


class Likelihood(NamedTuple):
    """The summed log-probability of some tokens, and whether each was the likeliest."""

    logprob: float = 0.0
    greedy: bool = True

    def then(self, later: "Likelihood") -> "Likelihood":
        return Likelihood(self.logprob + later.logprob, self.greedy and later.greedy)


def loglikelihoods(model: Any, prompts: Sequence[list[int]], endings: Endings) -> list[list[Likelihood]]:
    """For each prompt, the likelihood of each of its endings.

    A prompt is read once: option letters need no more than that, and longer endings go on from its cache.
    """
    if model.config.is_encoder_decoder:
        return [_read_encoded(model, prompt, options) for prompt, options in zip(prompts, endings, strict=True)]
    branching = any(len({tuple(ending[:-1]) for ending in options}) > 1 for options in endings)
    if not (branching and can_branch(model)):
        return _read_whole(model, prompts, endings)
    scores: dict[int, list[Likelihood]] = {}
    for rows in _passes([len(prompt) for prompt in prompts], 0.6):
        found = _read_from_cache(model, [prompts[row] for row in rows], [endings[row] for row in rows])
        scores.update(zip(rows, found, strict=True))
    return [scores[row] for row in range(len(prompts))]


def _read_whole(model: Any, prompts: Sequence[list[int]], endings: Endings) -> list[list[Likelihood]]:
    """Endings that differ only in their last token share one pass."""
    readers: dict[Tokens, list[tuple[int, int]]] = {}
    for row, (prompt, options) in enumerate(zip(prompts, endings, strict=True)):
        for column, ending in enumerate(options):
            readers.setdefault((*prompt, *ending[:-1]), []).append((row, column))
    scores, texts = [[Likelihood()] * len(options) for options in endings], list(readers)
    standard = is_standard(model)
    for group in _passes([len(text) for text in texts], 0.85 if standard else 1):
        inputs = [texts[index] for index in group]
        longest = max(len(endings[row][column]) for read in inputs for row, column in readers[read])
        tokens, mask = padded(inputs, model.device)
        if standard:
            output = _forward(model, tokens, mask, use_cache=False, logits_to_keep=longest)
        else:
            output = model(tokens, **({"use_cache": False} if cache_name(model) else {}))
        for read, logits in zip(inputs, output.logits, strict=True):
            for row, column in readers[read]:
                ending = endings[row][column]
                scores[row][column] = _summed(logits[-len(ending) :], ending)
    return scores


def _read_from_cache(model: Any, prompts: Sequence[list[int]], endings: Endings) -> list[list[Likelihood]]:
    (tokens, mask), name = padded(prompts, model.device), cache_name(model)
    start = _forward(model, tokens, mask, use_cache=True, logits_to_keep=1)
    scores = [
        [_summed(logits[-1:], ending[:1]) for ending in options]
        for logits, options in zip(start.logits, endings, strict=True)
    ]
    longer = [
        (row, column, ending)
        for row, options in enumerate(endings)
        for column, ending in enumerate(options)
        if len(ending) > 1
    ]
    most = max(_CACHED_TOKENS_PER_PASS // tokens.shape[1], 1)
    for group in _passes([len(ending) - 1 for _, _, ending in longer], 0.7, most):
        chosen = [longer[index] for index in group]
        rows, width = torch.tensor([row for row, _, _ in chosen], device=model.device), len(chosen[0][2]) - 1
        cache = copy.deepcopy(getattr(start, name))
        cache.reorder_cache(rows)
        # Padding that comes after an ending cannot change it, so it needs no mask.
        tails = tokens.new_tensor([[*ending[:-1], *[0] * width][:width] for _, _, ending in chosen])
        seen = torch.cat([mask[rows], mask.new_ones(tails.shape)], 1)
        output = _forward(model, tails, seen, use_cache=True, **{name: cache})
        for (row, column, ending), logits in zip(chosen, output.logits, strict=True):
            scores[row][column] = scores[row][column].then(_summed(logits[: len(ending) - 1], ending[1:]))
    return scores


def _read_encoded(model: Any, prompt: list[int], endings: Sequence[list[int]]) -> list[Likelihood]:
    """The encoder reads the prompt once, and the decoder reads the endings."""
    tokens = torch.tensor([prompt], device=model.device)
    states, scores = model.get_encoder()(input_ids=tokens).last_hidden_state, [Likelihood()] * len(endings)
    for group in _passes([len(ending) for ending in endings], 0, max(_CACHED_TOKENS_PER_PASS // len(prompt), 1)):
        labels, _ = padded([endings[index] for index in group], model.device, left=False)
        encoded = BaseModelOutput(last_hidden_state=states.expand(len(group), -1, -1))
        output = model(encoder_outputs=encoded, labels=labels, use_cache=False)
        for index, logits in zip(group, output.logits, strict=True):
            scores[index] = _summed(logits[: len(endings[index])], endings[index])
    return scores


def _forward(model: Any, tokens: Any, mask: Any, **options: Any) -> Any:
    last = getattr(model.config.get_text_config(), "max_position_embeddings", None) or 2**31
    positions = (mask.cumsum(1) - 1).clamp(0, last - 1)[:, -tokens.shape[1] :]
    return model(input_ids=tokens, attention_mask=mask, position_ids=positions, **options)


def _summed(logits: Any, tokens: list[int]) -> Likelihood:
    logprob = logits.float().log_softmax(-1)[torch.arange(len(tokens)), tokens].sum()
    return Likelihood(float(logprob), logits.argmax(-1).tolist() == tokens)


def _passes(lengths: Sequence[int], least_share: float, most: int = _TOKENS_PER_PASS) -> Iterator[list[int]]:
    """Group the indices of inputs of like length, longest first, so that little of a pass is padding."""
    group: list[int] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        width = lengths[group[0]] if group else 0
        if lengths[index] < least_share * width or (len(group) + 1) * width > _TOKENS_PER_PASS or len(group) == most:
            yield group
            group = []
        group.append(index)
    if group:
        yield group
