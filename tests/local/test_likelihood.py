import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SIZES = {"vocab_size": 30, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
MODELS = {
    "llama": {**SIZES, "intermediate_size": 16},
    "mistral": {**SIZES, "intermediate_size": 16, "num_key_value_heads": 1, "sliding_window": 4},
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
                logits = model(torch.tensor([prompt + ending[:-1]])).logits[0, -len(ending) :]
                assert score == pytest.approx(float(logits.log_softmax(-1)[range(len(ending)), ending].sum()), abs=1e-3)
