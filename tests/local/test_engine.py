"""Every path of the engine, against one text at a time with no padding and no cache."""

from collections import Counter
from types import SimpleNamespace

import pytest

import steelyard
from steelyard.records.errors import Fault
from steelyard.records.messages import Message, Request
from support.local import answer, engine_for

torch = pytest.importorskip("torch")

SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.5}
LLAMA = SIZES | {"intermediate_size": 16, "num_key_value_heads": 1, "max_position_embeddings": 2048}
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "factor": 4.0}
# Each kind's configuration, and whether its rows share keys and values.
KINDS = {
    "llama": (LLAMA, True),
    "gpt2": (SIZES | {"max_position_embeddings": 64}, True),
    "mistral": (LLAMA | {"sliding_window": 4}, True),
    "gemma2": (LLAMA | {"sliding_window": 4, "head_dim": 8, "attn_logit_softcapping": None}, True),
    "bloom": (SIZES | {"max_position_embeddings": 64}, True),
    "phi3": (LLAMA | {"original_max_position_embeddings": 32, "rope_parameters": LONG_ROPE}, True),
    "llama4_text": (LLAMA | {"floor_scale": 8, "no_rope_layers": [0, 1], "head_dim": 8, "moe_layers": []}, True),
    "rwkv": ({"hidden_size": 16, "num_hidden_layers": 2, "max_position_embeddings": 64}, False),
    "lfm2": (LLAMA | {"layer_types": ["conv", "full_attention"]}, False),
}
SHOT = "Q: what is the answer?\nA: the dog ran to the park, and then the cats ran too.\n\n"
PROMPTS = [f"{SHOT}the cat sat on the mat.", "a", f"{SHOT}Q:", "the dog ran", f"{SHOT}Q:", f"{SHOT}the cat sat on it"]
OPTIONS = [" the", " the dog ran to the park", " cats ran", " cats sat"]


def request(prompt, continuations=(), **settings):
    return Request([Message("user", prompt)], settings, continuations=continuations, raw=True)


def logprobs(model, tokens):
    with torch.no_grad():
        return model(torch.tensor([tokens]), use_cache=False).logits[0].log_softmax(-1)


def written(model, tokenizer, prompt, most):
    """The greedy tokens, and the log-probability of each."""
    tokens, found = tokenizer(prompt).input_ids, []
    while len(found) < most and (best := logprobs(model, tokens)[-1].max(0)).indices != tokenizer.eos_token_id:
        tokens.append(int(best.indices))
        found.append((tokenizer.decode(tokens[-1:]), pytest.approx(float(best.values), abs=1e-3)))
    return found


def tokens_of(reply):
    return [(one["token"], one["logprob"]) for one in reply.logprobs or ()]


def watch(model, most_rows=None, error=torch.OutOfMemoryError):
    """The shape of each pass's input. A pass with more than `most_rows` fails."""
    shapes, embedding = [], model.get_input_embeddings()

    def forward(tokens, plain=embedding.forward):
        if most_rows is not None and len(tokens) > most_rows:
            raise error("too much")
        shapes.append(tokens.shape)
        return plain(tokens)

    embedding.forward = forward
    return shapes


@pytest.fixture
def llama(tiny):
    """It never writes its end token."""
    model, tokenizer = tiny("llama", **LLAMA)
    model.lm_head.weight.data[tokenizer.eos_token_id] = 0
    return model, tokenizer


@pytest.mark.parametrize("kind", KINDS)
def test_replies_and_likelihoods_are_those_of_each_text_alone(tiny, kind, monkeypatch):
    monkeypatch.setattr("steelyard.local.batch._GROWTH", 3)
    monkeypatch.setattr("steelyard.local.engine._JOIN_EVERY", 2)
    model, tokenizer = tiny(kind, **KINDS[kind][0])
    # Memory that is used without being set would then show.
    monkeypatch.setattr(torch.Tensor, "new_empty", lambda like, *shape: like.new_full(shape, torch.nan))
    engine, caps = engine_for(model, tokenizer, batch_size=3), [9, 2, 5, 12, 1, 7]
    assert bool(engine._batch) == KINDS[kind][1]
    asked = [request(prompt, max_tokens=cap, logprobs=0) for prompt, cap in zip(PROMPTS, caps, strict=True)]
    replies = answer(engine, [*asked, *(request(prompt, OPTIONS) for prompt in PROMPTS)])
    for prompt, cap, reply, scored in zip(PROMPTS, caps, replies, replies[len(caps) :], strict=False):
        assert tokens_of(reply) == written(model, tokenizer, prompt, cap)
        for option, value, greedy in zip(OPTIONS, scored.loglikelihoods, scored.greedy, strict=True):
            tokens = tokenizer(prompt + option).input_ids
            ending = tokens[len(tokenizer(prompt).input_ids) :]
            plain = logprobs(model, tokens[:-1])[-len(ending) :]
            assert value == pytest.approx(float(plain[range(len(ending)), ending].sum()), abs=1e-3)
            assert greedy == (plain.argmax(-1).tolist() == ending)


@pytest.mark.parametrize("continuations", [(), [" a", " the"], OPTIONS])
def test_a_few_shot_task_reads_under_twice_the_least_tokens(llama, continuations):
    (model, tokenizer), words = llama, SHOT.split()
    prompts = [f"{SHOT * 8}Q: {' '.join(words[at : at + 2 + at % 5])}\nA:" for at in range(16)] * 2
    engine, shapes = engine_for(*llama, batch_size=8), watch(model)
    replies = answer(engine, [request(prompt, continuations, max_tokens=3) for prompt in prompts])
    texts = [tokenizer(prompt + option).input_ids for prompt in prompts for option in continuations or [""]]
    starts = {tuple(text[:end]) for text in texts for end in range(1, len(text) + (not continuations))}
    least = len(starts) + (0 if continuations else sum(reply.usage.output - 1 for reply in replies))
    assert least <= sum(shape.numel() for shape in shapes) < 2 * least < sum(map(len, texts)) / 4


def test_a_further_turn_reads_only_what_is_new(llama):
    engine = engine_for(*llama)
    row = engine.add(Request([Message(role, SHOT) for role in ("user", "assistant", "user")], {"max_tokens": 20}))
    answer(engine, [])
    shapes, following = watch(llama[0]), engine.add(request(SHOT, max_tokens=1, logprobs=0))
    following.prompt = (*row.prompt, *row.tokens, 7, 8)
    answer(engine, [])
    assert shapes == [(1, 3)]
    expected = float(logprobs(llama[0], following.prompt)[-1].max())
    assert following.logprobs[0]["logprob"] == pytest.approx(expected, abs=1e-3)


def test_the_prefix_store_keeps_what_was_used_last_within_its_bound():
    from steelyard.local.prefixes import PrefixStore

    store = PrefixStore(8 * 4)
    for text in [(1, 2), (1, 2, 3), (4, 5, 6)]:
        store.put(text, torch.zeros(len(text)))
    store.get((1, 2, 3))
    store.put((7, 8, 9), torch.zeros(3))
    store.put((0,) * 9, torch.zeros(9))
    assert [store.find(text)[0] for text in [(1, 2, 9), (4, 5, 6), (7, 8, 9, 1), (0,)]] == [2, 0, 3, 0]


def test_a_reply_comes_when_its_row_ends_and_another_row_takes_its_place(llama):
    engine, ended = engine_for(*llama, batch_size=2), []
    shapes = watch(llama[0])
    for cap in (60, 2, 3, 4):
        engine.add(request("the cat", max_tokens=cap)).reply.add_done_callback(lambda _: ended.append(len(shapes)))
    dropped = engine.add(request("the cat", max_tokens=900))
    while not getattr(dropped, "tokens", None):
        engine.step()
    dropped.reply.cancel()
    answer(engine, [])
    assert ended[0] == 2 < ended[1] < ended[2] < 30
    assert (ended[3], max(rows for rows, _ in shapes)) == (len(shapes), 2)


def test_sampled_tokens_follow_each_row_s_own_distribution(llama, monkeypatch):
    from scipy.stats import chisquare
    from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

    from steelyard.local.sampling import choose

    monkeypatch.setattr("steelyard.local.sampling._LIKELIEST", 10)
    engine, draws = engine_for(*llama), 3000
    logits = torch.randn(1, 70, generator=torch.Generator().manual_seed(0))
    cases = [(1.5, 70, 1), (0.7, 70, 0.8), (2, 5, 1), (2, 20, 0.5), (0, 70, 1)]
    rows = [engine.add(request("a", temperature=t, top_k=k, top_p=p, seed=0)) for t, k, p in cases]
    for row in rows:
        row.start()
    chosen = choose(rows * draws, logits.expand(len(rows) * draws, -1))
    for place, (temperature, top_k, top_p) in enumerate(cases):
        scores = TemperatureLogitsWarper(float(temperature or 1e-6))(None, logits)
        chances = TopPLogitsWarper(top_p)(None, TopKLogitsWarper(top_k)(None, scores))[0].double().softmax(0)
        counts, possible = Counter(int(token) for (token,) in chosen[place :: len(rows)]), chances.nonzero()[:, 0]
        assert set(counts) == set(possible.tolist())
        if temperature:
            assert chisquare([counts[int(token)] for token in possible], chances[possible] * draws).pvalue > 0.001


def test_a_seeded_draw_depends_on_its_request_alone_and_others_are_independent(llama):
    def texts(prompts, **settings):
        asked = [request(prompt, temperature=2, top_p=0.9, max_tokens=12, **settings) for prompt in prompts]
        return [reply.text for reply in answer(engine_for(*llama), asked)]

    assert texts(PROMPTS, seed=1) == [texts([prompt], seed=1)[0] for prompt in PROMPTS] != texts(PROMPTS, seed=2)
    assert len({*texts(["a"] * 3), *texts(["a"] * 3)}) == 6


def test_a_stop_string_ends_a_reply_at_once_without_decoding_it_at_each_token(llama):
    engine, tokenizer = engine_for(*llama), llama[1]
    pieces = [one["token"] for one in answer(engine, [request(SHOT, max_tokens=60, logprobs=0)])[0].logprobs]
    whole, lengths = "".join(pieces), []
    tokenizer.decode = lambda ids, plain=tokenizer.decode, **options: lengths.append(len(ids)) or plain(ids, **options)
    stops = [whole[at : at + 5] for at in range(0, len(whole) - 5, 7)]
    for stop, reply in zip(stops, answer(engine, [request(SHOT, stop=[one]) for one in stops]), strict=True):
        needed = next(count for count in range(61) if stop in "".join(pieces[:count]))
        assert (reply.finish, reply.usage.output) == ("stop", needed)
    assert 0 < sum(length > 9 for length in lengths) <= 2 * len(stops)


def test_the_batch_fills_the_free_memory(llama, monkeypatch):
    row_bytes = (2 + 30) * 2 * 2 * 8 * 4 + 40 * len(llama[1])
    for fits, batch_size, expected in [(5.5, None, 5), (5.5, 3, 3), (0, None, 1), (1000, None, 20)]:
        monkeypatch.setattr("steelyard.local.engine.free_memory", lambda _, fits=fits: 4 * fits * row_bytes)
        engine, shapes = engine_for(*llama, batch_size), watch(llama[0])
        answer(engine, [request("a", max_tokens=30)] * 20)
        assert max(rows for rows, _ in shapes) == expected


@pytest.mark.parametrize("continuations", [(), OPTIONS])
def test_the_batch_halves_when_memory_runs_out_and_the_replies_stay_the_same(llama, continuations):
    asked = [request(SHOT[at:], continuations, max_tokens=5, temperature=1, seed=0) for at in range(16)]
    expected, engine = answer(engine_for(*llama), asked), engine_for(*llama)
    shapes = watch(llama[0], most_rows=5)
    for reply, other in zip(answer(engine, asked), expected, strict=True):
        assert (reply.text, reply.loglikelihoods) == (other.text, pytest.approx(other.loglikelihoods, abs=1e-3))
    assert max(rows for rows, _ in shapes) > 1


@pytest.mark.parametrize(("most_rows", "error"), [(1, ValueError), (0, ValueError), (0, torch.OutOfMemoryError)])
def test_rows_that_fail_together_are_tried_alone(llama, most_rows, error):
    engine = engine_for(*llama)
    watch(llama[0], most_rows, error)
    rows = [engine.add(request(prompt, options, max_tokens=3)) for prompt in PROMPTS for options in ((), OPTIONS)]
    while engine.busy:
        engine.step()
    assert {str(row.reply.exception(0)) for row in rows} == {"None" if most_rows else f"{error.__name__}: too much"}


@pytest.mark.parametrize("temperature", [0, 1])
def test_logits_that_are_no_numbers_give_no_reply(llama, temperature):
    llama[0].lm_head.weight.data[9] = torch.nan
    assert answer(engine_for(*llama), [request("a", temperature=temperature, top_p=0.9)])[0].fault is Fault.REJECTED


def test_the_user_s_own_hook_sees_whole_prompts(llama):
    """One that changes the last token would otherwise change the end of a shared prefix too."""
    task = {"data": [{"q": SHOT}, {"q": f"{SHOT}a"}], "prompt": "{{ q }}", "raw": True, "scorer": lambda _: 1}
    llama[0].model.embed_tokens.register_forward_hook(lambda _module, _inputs, states: states)
    shapes = watch(llama[0])
    steelyard.run(task, llama, max_tokens=1)
    assert shapes == [(2, len(llama[1](f"{SHOT}a").input_ids))]


async def own_solver(episode):
    await episode.ask()


@pytest.mark.parametrize(
    ("keys", "options", "solver", "rows"),
    [
        ({}, {}, "generate", 40),
        ({}, {"concurrency": 16}, "generate", 16),
        ({"concurrency": 5}, {}, "generate", 5),
        ({"batch_size": 7}, {}, "generate", 7),
        ({}, {}, own_solver, 16),
    ],
)
def test_only_a_concurrency_that_was_asked_for_holds_a_local_model_back(llama, keys, options, solver, rows):
    task = {"data": [{"q": "a"}], "prompt": "{{ q }}", "solver": solver, "scorer": lambda _: 1}
    shapes = watch(llama[0])
    steelyard.run(task, {"m": {"model": llama, **keys}}, samples=40, max_tokens=3, **options)
    assert max(rows for rows, _ in shapes) == rows


def test_workers_take_the_devices_in_turn(monkeypatch):
    from steelyard.local.hardware import choose_device

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert [choose_device(None, worker) for worker in range(3)] == ["cuda", "cuda:1", "cuda"]
    assert [choose_device("cuda:3, cpu", worker) for worker in range(3)] == ["cuda:3", "cpu", "cuda:3"]
    assert choose_device("auto", 1) == "cuda:1"
    with pytest.raises(ValueError, match="such as cpu, cuda or cuda:1"):
        choose_device("gpu", 0)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ValueError, match="no CUDA device"):
        choose_device("cuda", 0)


def test_a_context_under_another_name_ends_the_reply(tiny):
    model, tokenizer = tiny("mpt", d_model=16, n_heads=2, n_layers=2, max_seq_len=16)
    (reply,) = answer(engine_for(model, tokenizer), [request("the dog ran")])
    assert reply.usage.input + reply.usage.output <= 16


def test_a_job_s_memory_limit_counts(llama, monkeypatch, tmp_path):
    import psutil

    from steelyard.local import hardware

    (tmp_path / "job" / "step").mkdir(parents=True)
    (tmp_path / "job" / "step" / "memory.max").write_text("max\n")
    (tmp_path / "job" / "memory.max").write_text(str(psutil.Process().memory_info().rss + 10**8))
    (tmp_path / "own").write_text("1:cpu:/\n0::/job/step\n")
    monkeypatch.setattr(hardware, "_GROUPS", tmp_path)
    monkeypatch.setattr(hardware, "_OWN_GROUPS", tmp_path / "own")
    assert hardware.free_memory(llama[0]) == pytest.approx(10**8, rel=0.2)


@pytest.mark.parametrize(("own", "expected"), [({}, "PASSIVE"), ({"OMP_WAIT_POLICY": "ACTIVE"}, "ACTIVE")])
def test_torch_loads_with_threads_that_sleep_unless_the_user_chose(monkeypatch, own, expected):
    from steelyard.local import hardware

    environment, seen = dict(own), []
    loader = SimpleNamespace(import_module=lambda _: seen.append(environment["OMP_WAIT_POLICY"]))
    monkeypatch.setattr(hardware, "os", SimpleNamespace(environ=environment))
    monkeypatch.setattr(hardware, "importlib", loader)
    hardware.import_torch()
    assert (seen, environment) == ([expected], own)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch was built without oneDNN")
def test_the_layers_for_amd_s_processors_give_the_same_numbers(tiny, monkeypatch):
    from steelyard.local import linear

    monkeypatch.setattr(linear, "_is_amd", lambda: True)
    model = tiny("llama", **LLAMA, attention_bias=True)[0]
    torch.nn.init.normal_(model.model.layers[0].self_attn.q_proj.bias)
    expected = logprobs(model, [4, 5, 6])
    linear.speed_up(model)
    monkeypatch.delattr(torch.nn.functional, "linear")
    assert torch.allclose(logprobs(model, [4, 5, 6]), expected, atol=1e-4)
