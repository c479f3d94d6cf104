"""Tiny models with random weights, and a tokenizer that joins letters into longer tokens."""

import pytest

TEXT = "the cat sat on the mat. Q: what is the answer?\nA: the dog ran to the park, and then the cats ran too.\n\n"
TEMPLATE = (
    "{% for m in messages %}{% if m.role == 'system' and m.content == 'no' %}{{ raise_exception('no') }}{% endif %}"
    "{{ m.role }}: {{ m.content }}</s>{% endfor %}{% if add_generation_prompt %}assistant:\n{% endif %}"
)
CONTEXT = 48
SIZES = {
    "llama": {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "initializer_range": 0.5},
    "gpt2": {"hidden_size": 16, "num_attention_heads": 2, "initializer_range": 0.5},
    "t5": {
        "d_model": 16,
        "d_ff": 16,
        "d_kv": 8,
        "num_heads": 2,
        "decoder_start_token_id": 2,
        "initializer_factor": 5.0,
    },
}


@pytest.fixture(scope="session")
def tiny():
    """Makes a (model, tokenizer) pair. Llama's tokenizer adds a start token, T5's an end token and GPT-2's neither."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

    def make(kind="llama", **options):
        core = Tokenizer(models.BPE())
        core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
        specials = ["<s>", "</s>", "<pad>", "<turn>"]
        trainer = trainers.BpeTrainer(vocab_size=64, special_tokens=specials, show_progress=False)
        core.train_from_iterator([TEXT, "user system assistant"], trainer)
        if form := {"llama": "<s> $A", "t5": "$A </s>"}.get(kind):
            core.post_processor = processors.TemplateProcessing(form, special_tokens=[("<s>", 0), ("</s>", 1)])
        tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=core,
            bos_token="<s>" if kind == "llama" else None,
            eos_token="</s>",
            pad_token="<pad>",
            model_max_length=CONTEXT,
            chat_template=None if kind == "t5" else TEMPLATE,
        )
        ids = {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2}
        limit = {} if kind == "t5" else {"max_position_embeddings": CONTEXT}
        sizes = {"num_layers" if kind == "t5" else "num_hidden_layers": 1, **SIZES.get(kind, {})}
        config = transformers.AutoConfig.for_model(kind, **sizes | ids | limit | options)
        torch.manual_seed(0)
        auto = transformers.AutoModelForSeq2SeqLM if kind == "t5" else transformers.AutoModelForCausalLM
        return auto.from_config(config).eval(), tokenizer

    return make
