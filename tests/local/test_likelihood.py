import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SIZES = {"vocab_size": 30, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
MODELS = {
    "llama": {**SIZES, "intermediate_size": 16},
    "mistral": {**SIZES, "intermediate_size": 16, "num_key_value_heads": 1, "sliding_window": 4},
    "bloom": SIZES,
    "rwkv": {"vocab_size": 30, "hidden_size": 16, "num_hidden_layers": 2},
    "bart": {"vocab_size": 30, "d_model": 16, "decoder_layers": 1, "decoder_ffn_dim": 16, "init_std": 0.5},
    "gpt2": {**SIZES, "max_position_embeddings": 14, "bos_token_id": 0, "eos_token_id": 0},
}
PROMPTS = [[1, 2, 3, 4, 5, 6, 7, 8, 9, 10], [9, 8, 7, 6, 5, 4, 3], [5]]
ENDINGS = [[[3], [4, 5], [6, 7, 8, 9, 1]], [[1, 2, 3, 4, 5, 6], [1, 2, 9, 9, 9]], [[7], [8]]]


@pytest.mark.parametrize("kind", MODELS)
def test_endings_read_from_a_shared_cache_match_a_plain_forward_pass(kind):
    from steelyard.local.likelihood import loglikelihoods

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **MODELS[kind], initializer_range=0.5)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    with torch.inference_mode():
        for prompt, endings, found in zip(PROMPTS, ENDINGS, loglikelihoods(model, PROMPTS, ENDINGS), strict=True):
            for ending, score in zip(endings, found, strict=True):
                logits = model(torch.tensor([prompt + ending[:-1]]), use_cache=False).logits[0, -len(ending) :]
                plain = float(logits.log_softmax(-1)[range(len(ending)), ending].sum())
                assert score == (pytest.approx(plain, abs=1e-3), logits.argmax(-1).tolist() == ending)


def test_a_prompt_is_read_once_for_all_its_options(tiny):
    from steelyard.local.likelihood import loglikelihoods

    (model, _), read = tiny(max_position_embeddings=256), []
    model.get_input_embeddings().register_forward_hook(lambda _, tokens, __: read.append(tokens[0].numel()))
    with torch.inference_mode():
        loglikelihoods(model, [[5] * 200], [[[first, 6, 7] for first in range(4)]])
    assert sum(read) == 200 + 4 * 2
