"""What differs between kinds of model when they are called."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

_PLAIN_LAYERS = {DynamicLayer, DynamicSlidingWindowLayer}


def is_standard(model: Any) -> bool:
    """Whether it is one of transformers' own decoders. Other code may ignore a mask, so it gets no padding."""
    return type(model).forward.__module__.startswith("transformers.") and not model.config.is_encoder_decoder


def cache_name(model: Any) -> str | None:
    """What the model calls its keys and values, which depends on the release of transformers."""
    parameters = inspect.signature(model.forward).parameters
    return next((name for name in ("cache", "past_key_values") if name in parameters), None)


def can_branch(model: Any) -> bool:
    """Whether several endings can go on from one prompt's cache. A recurrent layer's state cannot be trusted to."""
    if not (is_standard(model) and cache_name(model)) or getattr(model, "_is_stateful", False):
        return False
    return {type(layer) for layer in DynamicCache(config=model.config).layers} <= _PLAIN_LAYERS


def padded(sequences: Sequence[Sequence[int]], device: Any, *, left: bool = True) -> tuple[torch.Tensor, torch.Tensor]:
    """Token ids and their attention mask. Rows are padded with their first token, which adds no repetition penalty."""
    width, tokens, mask = max(map(len, sequences)), [], []
    for sequence in sequences:
        gap = width - len(sequence)
        before, after = (gap, 0) if left else (0, gap)
        tokens.append([*[sequence[0]] * before, *sequence, *[sequence[0]] * after])
        mask.append([0] * before + [1] * len(sequence) + [0] * after)
    return torch.tensor(tokens, device=device), torch.tensor(mask, device=device)
