"""Sentence embeddings from a local encoder."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steelyard.models.loading import quiet_loading
from steelyard.records.errors import InputError, import_extra

DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS = 256
_BATCH = 64


def embed(texts: Sequence[str], model: str = DEFAULT_EMBEDDER) -> NDArray[np.float32]:
    """One unit vector for each text: the mean over its first `MAX_TOKENS` tokens."""
    torch = import_extra("torch", extra="embed", purpose="Embedding text")
    tokenizer, encoder = _load(model)
    vectors = np.zeros((len(texts), encoder.config.hidden_size), dtype=np.float32)
    order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
    with torch.inference_mode():
        for start in range(0, len(order), _BATCH):
            rows = order[start : start + _BATCH]
            batch = [texts[row] for row in rows]
            tokens = tokenizer(batch, padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt")
            summed = (encoder(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(1)
            vectors[rows] = torch.nn.functional.normalize(summed.float(), dim=1).numpy()
    return vectors


def is_cut_short(texts: Sequence[str], model: str = DEFAULT_EMBEDDER) -> bool:
    return any(len(tokens) > MAX_TOKENS for tokens in _load(model)[0](list(texts), verbose=False)["input_ids"])


@lru_cache(maxsize=1)
def _load(model: str) -> tuple[Any, Any]:
    transformers = import_extra("transformers", extra="embed", purpose="Embedding text")
    try:
        with quiet_loading(transformers):
            return transformers.AutoTokenizer.from_pretrained(model), transformers.AutoModel.from_pretrained(
                model
            ).eval()
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot load the embedding model {model}: {str(error).splitlines()[0]}") from error
