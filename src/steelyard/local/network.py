"""What differs between kinds of model when they are called."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

# Where taking positions is no guide: the first two get theirs from the mask, and padding leaks into the last's state.
_IGNORES_PADDING = {"bloom": True, "mpt": True, "recurrent_gemma": False}
_LIBRARIES = ("torch.", "transformers.", "peft.", "accelerate.")


def without_wrapper(model: Any) -> Any:
    """A LoRA's layers sit inside the base model, which can then take the fast paths. Other adapters need PEFT's own."""
    adapter = getattr(model, "active_peft_config", None)
    is_plain = getattr(adapter, "peft_type", "") == "LORA" and not getattr(adapter, "alora_invocation_tokens", None)
    return model.get_base_model() if is_plain else model


@contextmanager
def evaluating(model: Any, *, borrowed: bool) -> Iterator[None]:
    """No dropout and no gradients, and then each layer's mode as it was."""
    training = [part for part in model.modules() if part.training] if borrowed else []
    for part in training:
        part.training = False
    try:
        # A buffer that is made in inference mode could not be trained through.
        with torch.no_grad() if borrowed else torch.inference_mode():
            yield
    finally:
        for part in training:
            part.training = True


def is_standard(model: Any) -> bool:
    """Whether it is a decoder of transformers' that padding leaves unchanged. Others get texts of one length."""
    if not type(model).forward.__module__.startswith("transformers.") or model.config.is_encoder_decoder:
        return False
    if any(hasattr(part, "create_position_ids_from_input_ids") for part in model.modules()):
        return False  # RoBERTa's positions do not start at 0
    takes_positions = "position_ids" in inspect.signature(model.forward).parameters
    return bool(cache_name(model)) and _IGNORES_PADDING.get(model.config.model_type, takes_positions)


def cache_name(model: Any) -> str:
    """What the model calls its keys and values, which depends on the release of transformers."""
    parameters = inspect.signature(model.forward).parameters
    return next((name for name in ("cache", "past_key_values") if name in parameters), "")


def stable_length(model: Any) -> int:
    """Beyond this length some models treat every token differently, so a longer text can share nothing."""
    config = model.config.get_text_config()
    rope = getattr(config, "rope_parameters", None) or {}
    limits = [getattr(config, "attention_chunk_size", None), 2**62]
    if getattr(config, "attn_temperature_tuning", False):  # Llama 4's, which counts padding among the positions
        limits.append(config.floor_scale - 1)
    for table in (rope, *rope.values()):
        if isinstance(table, dict) and (table.get("rope_type") == "longrope" or table.get("llama_4_scaling_beta")):
            limits.append(table.get("original_max_position_embeddings", 1))
    return int(min(filter(None, limits)))


def own_code(model: Any) -> list[Any]:
    """The layers and hooks that are no library's."""
    return [
        function
        for part in model.modules()
        for function in (type(part).forward, *part._forward_pre_hooks.values(), *part._forward_hooks.values())
        if not str(getattr(function, "__module__", "")).startswith(_LIBRARIES)
    ]


def padded(sequences: Sequence[Sequence[int]], device: Any, *, left: bool = True) -> tuple[torch.Tensor, torch.Tensor]:
    """Token ids and their attention mask. Rows are padded with their first token, which adds no repetition penalty."""
    width, tokens, mask = max(map(len, sequences)), [], []
    for sequence in sequences:
        gap = width - len(sequence)
        before, after = (gap, 0) if left else (0, gap)
        tokens.append([*[sequence[0]] * before, *sequence, *[sequence[0]] * after])
        mask.append([0] * before + [1] * len(sequence) + [0] * after)
    return torch.tensor(tokens, device=device), torch.tensor(mask, device=device)
