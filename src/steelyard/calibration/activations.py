"""Read a local model's hidden states over a text."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# What the `hf` provider's `loaded()` gives.
LoadedModel: TypeAlias = Any

MAX_LAYERS = 6


@dataclass(frozen=True)
class Activations:
    """`vectors` has a row for each layer and pooling in `layer_views`. `logprob` is the mean over the text's tokens."""

    vectors: NDArray[np.float32]
    logprob: float


def layer_views(model: LoadedModel) -> list[tuple[int, str]]:
    """Evenly spaced layers, each read at the text's last token and as the mean over its tokens."""
    depth = model.model.config.get_text_config().num_hidden_layers
    layers = np.unique(np.ceil(depth * np.arange(1, MAX_LAYERS + 1) / MAX_LAYERS).astype(int)).tolist()
    return [(layer, pooling) for layer in layers for pooling in ("last", "mean")]


def read_activations(model: LoadedModel, context: str, text: str) -> Activations | None:
    """The activations over `text` where it follows `context`. None if it is empty or does not fit."""
    import torch

    tokens = model.encode(context + text)
    # The first token has no probability, and in most models activations far larger than the rest.
    start = max(min(len(model.encode(context)), len(tokens) - 1), 1)
    if not text or not start < len(tokens) <= model.context:
        return None
    ids, length = torch.tensor([tokens], device=model.model.device), len(tokens) - start
    with torch.inference_mode():
        output = model.model(input_ids=ids, output_hidden_states=True, use_cache=False, logits_to_keep=length + 1)
        logprobs = output.logits[0, -length - 1 : -1].float().log_softmax(-1).gather(1, ids[0, start:, None])
        spans = [(output.hidden_states[layer][0, start:].float(), pooling) for layer, pooling in layer_views(model)]
        vectors = torch.stack([span[-1] if pooling == "last" else span.mean(0) for span, pooling in spans])
    return Activations(vectors.cpu().numpy(), float(logprobs.mean()))
