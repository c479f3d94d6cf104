"""Load a model and its tokenizer from files."""

import warnings
from pathlib import Path
from typing import Any

import transformers
from transformers.quantizers import AutoQuantizationConfig

from steelyard.local.linear import speed_up
from steelyard.local.locating import Location
from steelyard.models.config import ModelConfig
from steelyard.models.loading import quiet_loading

# The keys of `load` that say which files to read, and so are the tokenizer's too.
_FILE_KEYS = ("trust_remote_code", "code_revision", "cache_dir", "local_files_only", "gguf_file")


def load(location: Location, config: ModelConfig, device: str) -> tuple[Any, Any]:
    # Left unset, transformers would ask at the terminal whether to run a model's code.
    options = {"trust_remote_code": False, **config.load}
    files, base = {name: options[name] for name in _FILE_KEYS if name in options}, location.base or location
    with quiet_loading(transformers):
        try:
            model = _load_model(base, config, device, options, files)
        except ValueError as error:
            if "trust_remote_code" not in str(error) or options["trust_remote_code"]:
                raise
            advice = "If you trust it, set load = { trust_remote_code = true } in steelyard.toml."
            raise ValueError(f"{base.name} runs its own code. {advice}") from error
        words = location if location.base and _has_tokenizer(location) else base
        tokenizer = checked(transformers.AutoTokenizer.from_pretrained(words.name, revision=words.revision, **files))
        model = _add_adapter(model, location, len(tokenizer)) if location.base else model
    speed_up(model)
    return model.eval(), tokenizer


def checked(tokenizer: Any) -> Any:
    """For a folder with no tokenizer, transformers may make an empty one."""
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
        raise ValueError(f"{tokenizer.name_or_path} has no tokenizer. Save the tokenizer there too.")
    return tokenizer


def _load_model(
    location: Location, config: ModelConfig, device: str, options: dict[str, Any], files: dict[str, Any]
) -> Any:
    # Half precision on a CPU is slow on most chips, and makes replies depend on the batch.
    dtype = config.dtype or ("float32" if device.startswith("cpu") else "auto")
    own = transformers.AutoConfig.from_pretrained(location.name, revision=location.revision, **files)
    if isinstance(table := options.get("quantization_config"), dict):
        options = options | {"quantization_config": AutoQuantizationConfig.from_dict(dict(table))}
    if table or getattr(own, "quantization_config", None):  # quantised weights cannot be moved once loaded
        options = {"device_map": device} | options
    auto = transformers.AutoModelForSeq2SeqLM if own.is_encoder_decoder else transformers.AutoModelForCausalLM
    model = auto.from_pretrained(location.name, revision=location.revision, dtype=dtype, **options)
    return model if "device_map" in options else model.to(device)


def _has_tokenizer(adapter: Location) -> bool:
    if Path(adapter.name).is_dir():
        return Path(adapter.name, "tokenizer_config.json").is_file()
    return bool(transformers.utils.has_file(adapter.name, "tokenizer_config.json", revision=adapter.revision))


def _add_adapter(model: Any, adapter: Location, vocabulary: int) -> Any:
    import peft

    if vocabulary > model.get_input_embeddings().num_embeddings:  # the adapter holds the rows of its new tokens
        model.resize_token_embeddings(vocabulary, mean_resizing=False)
    with warnings.catch_warnings():
        # PEFT only warns, and leaves those layers as the base model's.
        warnings.filterwarnings("error", message=".*missing adapter keys")
        return peft.PeftModel.from_pretrained(model, adapter.name, revision=adapter.revision)
