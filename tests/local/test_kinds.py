"""Adapters, encoder-decoders, a model's own code, and models in memory."""

import json
import runpy
from pathlib import Path

import pytest

import steelyard

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")

OPTIONS = ["the cat sat", "the dog ran to"]
ROWS = [{"id": place, "q": text, "options": OPTIONS} for place, text in enumerate(["what ran?", "the cat sat on it"])]
TASK = {"data": ROWS, "id": "id", "prompt": "{{ q }}"}
OWN_CODE = """
import torch, transformers

class Config(transformers.PretrainedConfig):
    model_type = "running_mean"
    vocab_size, num_hidden_layers = 64, 1

class Model(transformers.PreTrainedModel, transformers.GenerationMixin):
    config_class = Config

    def __init__(self, config):
        super().__init__(config)
        self.table = torch.nn.Embedding(64, 64)
        self.post_init()

    def prepare_inputs_for_generation(self, input_ids, attention_mask=None, **ignored):
        return {"input_ids": input_ids}

    def forward(self, input_ids, attention_mask=None, **ignored):
        return transformers.modeling_outputs.CausalLMOutput(logits=self.table(input_ids).cumsum(1) * 50)
"""


@pytest.fixture(autouse=True)
def no_collection(monkeypatch):
    """Freeing a tiny model's memory would take longer than its test."""
    monkeypatch.setattr("steelyard.local.provider.gc.collect", lambda: 0)


def likelihood(episode):
    return steelyard.Score(0.5, extra={"found": json.dumps(episode.reply.loglikelihoods)})


def run(model, **keys):
    """The number of calls, the replies, and the options' log-likelihoods."""
    task, models = TASK | {"scorer": likelihood}, {"m": {"model": model, **keys}}
    written = steelyard.run(task, models, max_tokens=6)
    scored = steelyard.run(task | {"choices": "options", "solver": {"name": "likelihood", "of": "text"}}, models)
    assert written.failed == scored.failed == 0, written.warnings
    values = [value for text in scored.scores.sort("item")["found"] for value in json.loads(text)]
    return written.calls + scored.calls, written.scores.sort("item")["output"].to_list(), values


def plainly(model, tokenizer):
    """What `run` should give with no chat template, by transformers alone and one text at a time."""
    texts, values = [], []
    for row in ROWS:
        prompt = tokenizer(row["q"], return_tensors="pt").input_ids
        tokens = model.generate(input_ids=prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=6)[0]
        texts.append(tokenizer.decode(tokens[prompt.shape[1] :], skip_special_tokens=True))
        for option in row["options"]:
            whole = tokenizer(f"{row['q']} {option}", return_tensors="pt").input_ids
            ending = whole[0, prompt.shape[1] :]
            logprobs = model(whole).logits[0, -len(ending) - 1 : -1].log_softmax(-1)
            values.append(logprobs[range(len(ending)), ending].sum().item())
    return texts, pytest.approx(values, abs=1e-3)


def saved(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return f"hf/{folder}"


def lora(model):
    return peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", r=2, init_lora_weights=False))


def prompt_tuned(model):
    return peft.get_peft_model(model, peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3))


@pytest.mark.filterwarnings("ignore:Position ids are not supported")
@pytest.mark.parametrize("adapt", [lora, prompt_tuned])
def test_an_adapter_s_folder_is_keyed_by_its_base_too(tiny, adapt):
    model, tokenizer = tiny()
    base = run(saved("base", model, tokenizer), chat_template=False)
    adapted = adapt(transformers.AutoModelForCausalLM.from_pretrained("base")).eval()
    found = run(saved("adapter", adapted), chat_template=False)
    assert found == (4, *plainly(adapted, tokenizer))
    assert found[2] != pytest.approx(base[2], abs=0.01)
    assert run("hf/adapter", chat_template=False)[0] == 0
    saved("base", model)
    assert run("hf/adapter", chat_template=False)[0] == 4


def test_an_adapter_that_does_not_fit_its_base_is_refused(tiny):
    saved("base", *tiny())
    saved("adapter", lora(transformers.AutoModelForCausalLM.from_pretrained("base")))
    saved("base", *tiny(num_hidden_layers=2))
    with pytest.raises(steelyard.SteelyardError, match="missing adapter keys"):
        run("hf/adapter")


def test_a_model_s_own_code_runs_only_if_trusted_and_gets_no_padding(tiny):
    Path("own").mkdir()
    Path("own/running.py").write_text(OWN_CODE)
    code, tokenizer = runpy.run_path("own/running.py", run_name=__name__), tiny()[1]
    model = code["Model"](code["Config"](auto_map={"AutoConfig": "running.Config"}))
    model.config.auto_map["AutoModelForCausalLM"] = "running.Model"
    with pytest.raises(steelyard.SteelyardError, match=r"load = { trust_remote_code = true }"):
        run(saved("own", model, tokenizer))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(Path("modules").resolve()))
        assert run("hf/own", chat_template=False, load={"trust_remote_code": True}) == (4, *plainly(model, tokenizer))


def test_the_load_table_reaches_the_loader_and_the_key(tiny):
    plain = run(name := saved("base", *tiny()))
    changed = run(name, load={"hidden_act": "tanh"})
    assert (changed[0], changed[2] != plain[2], run(name, load={})[0]) == (4, True, 0)
    with pytest.raises(steelyard.SteelyardError, match="HF_TOKEN"):
        run(name, load={"token": "hf_secret"})
    with pytest.raises(steelyard.SteelyardError, match="load_in_3bit"):
        run(name, load={"load_in_3bit": True})


@pytest.mark.parametrize("form", ["alone", "pair", "pipeline"])
def test_a_model_in_memory_gives_what_its_folder_gives(tiny, form):
    saved("base", *(pair := tiny()))
    model = transformers.AutoModelForCausalLM.from_pretrained("base")
    given = {"alone": lambda: model, "pair": lambda: pair}.get(form, lambda: transformers.pipeline(task, "base"))
    task, counting = "text-generation", TASK | {"scorer": lambda episode: 1}
    outputs = [
        steelyard.run(counting, models, max_tokens=4).scores.sort("item")["output"].to_list()
        for models in ("hf/base", given(), [given()], {"named": given()})
    ]
    assert outputs == [outputs[0]] * 4 != [["", ""]] * 4


def test_training_makes_new_calls_and_goes_on_undisturbed(tiny):
    model, tokenizer = tiny(attention_dropout=0.5, use_cache=False)
    model = lora(model).train()
    model.get_input_embeddings().eval()
    tokenizer.backend_tokenizer.enable_truncation(7)

    def state():
        modes = [module.training for module in model.modules()]
        return modes, tokenizer.backend_tokenizer.to_str(), torch.get_rng_state().tolist()

    before, first = state(), run((model, tokenizer), chat_template=False)
    assert (state(), run((model, tokenizer), chat_template=False)[0]) == (before, 0)
    with model.disable_adapter():
        assert run((model, tokenizer), chat_template=False)[2] != first[2]
    model(tokens := torch.tensor([[5, 6, 7]]), labels=tokens).loss.backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    trained = run((model, tokenizer), chat_template=False)
    assert trained == (4, *plainly(model.eval(), tiny()[1]))
    model.get_input_embeddings().register_forward_hook(lambda _, __, output: output * 2)
    assert run((model, tokenizer), chat_template=False)[2] != trained[2]


def test_what_is_no_language_model_is_refused_before_any_call(tiny):
    model, tokenizer = tiny()
    with pytest.raises(steelyard.SteelyardError, match=r"\(model, tokenizer\)"):
        run(model)
    with pytest.raises(steelyard.SteelyardError, match="cannot write text"):
        run((model.model, tokenizer))
    with pytest.raises(steelyard.SteelyardError, match="dtype"):
        run((model, tokenizer), dtype="float16")
