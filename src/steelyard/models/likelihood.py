"""The log-likelihood of given continuations under a local model."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from steelyard.models.decoding import left_padded

_TOKENS_PER_PASS = 4096

Tokens = tuple[int, ...]


def loglikelihoods(
    model: Any, prompts: Sequence[list[int]], endings: Sequence[Sequence[list[int]]]
) -> list[list[float]]:
    """For each prompt, the summed log-probability of each of its endings.

    Endings that differ only in their last token, such as option letters, share one pass.
    """
    readers: dict[Tokens, list[tuple[int, int]]] = {}
    for row, (prompt, options) in enumerate(zip(prompts, endings, strict=True)):
        for column, ending in enumerate(options):
            readers.setdefault((*prompt, *ending[:-1]), []).append((row, column))
    scores = [[0.0] * len(options) for options in endings]
    for inputs in _passes(sorted(readers, key=len, reverse=True)):
        tokens, mask = left_padded(inputs, model.device)
        longest = max(len(endings[row][column]) for read in inputs for row, column in readers[read])
        positions = (mask.cumsum(1) - 1).clamp(min=0)
        output = model(
            input_ids=tokens, attention_mask=mask, position_ids=positions, use_cache=False, logits_to_keep=longest
        )
        for read, logits in zip(inputs, output.logits, strict=True):
            logprobs = logits[-longest:].float().log_softmax(-1)
            for row, column in readers[read]:
                ending = endings[row][column]
                scores[row][column] = float(logprobs[torch.arange(-len(ending), 0), ending].sum())
    return scores


def _passes(longest_first: list[Tokens]) -> Iterator[list[Tokens]]:
    """Group inputs of like length, so that little of a pass is padding."""
    group: list[Tokens] = []
    for tokens in longest_first:
        if group and (len(tokens) < 0.85 * len(group[0]) or (len(group) + 1) * len(group[0]) > _TOKENS_PER_PASS):
            yield group
            group = []
        group.append(tokens)
    yield group
