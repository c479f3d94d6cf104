"""Raw and verbatim requests, beside lm-evaluation-harness on the same tiny models."""

from types import SimpleNamespace

import pytest

from steelyard.records.errors import Fault
from steelyard.records.messages import Message, Request
from support.local import answer, engine_for

PAIRS = [
    ("the cat sat on", [" the mat", " the park, and then", " a"]),
    ("Q: what is the answer?\nA: ", ["the dog", "cats"]),
    ("the dog ran.\n\n", ["the cat"]),
    ("the ca", ["t sat on the mat"]),
    ("", ["the cat sat", "<s>the cat"]),
    ("<s>the cat", [" ran"]),
]
PROMPTS = ["the cat sat on", "Q: what is the answer?\nA:", "<s>the dog ran to ", "a"]
TURNS = [Message("system", "the park"), Message("user", "what ran?")]


@pytest.fixture(scope="module")
def both(tiny):
    """Our model and the harness's, with the same weights."""
    harness = pytest.importorskip("lm_eval.models.huggingface")

    def load(kind="llama", **generation):
        model, tokenizer = tiny(kind)
        model.generation_config.update(**generation)
        ours = engine_for(model, tokenizer)
        return ours, harness.HFLM(model, tokenizer=tokenizer, backend="seq2seq" if kind == "t5" else "causal")

    return load


def instances(*arguments):
    return [SimpleNamespace(args=one) for one in arguments]


def ask(model, prompts, continuations=(), *, verbatim=True, **settings):
    """A text is sent raw, and a list as turns."""
    requests = [
        Request([Message("user", one)] if isinstance(one, str) else one, settings, (), continuations, verbatim=verbatim)
        for one in prompts
    ]
    for request, one in zip(requests, prompts, strict=True):
        request.raw = isinstance(one, str) or not one
    return answer(model, requests)


def assert_scored_alike(reply, expected):
    assert reply.loglikelihoods == pytest.approx([value for value, _ in expected], rel=1e-4, abs=1e-3)
    assert reply.greedy == [greedy for _, greedy in expected]


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_likelihoods_are_the_harness_s(both, kind):
    ours, theirs = both(kind)
    greedy = []
    written = [(prompt, [ask(ours, [prompt], max_tokens=1)[0].text]) for prompt in ["the", ".", "?"]]
    for context, endings in [*PAIRS, *(pair for pair in written if pair[1] != [""])]:
        reply = ask(ours, [context], endings)[0]
        assert_scored_alike(reply, theirs.loglikelihood(instances(*((context, ending) for ending in endings))))
        greedy += reply.greedy
    assert set(greedy) == {True, False}


@pytest.mark.parametrize("kind", ["llama", "gpt2", "t5"])
def test_whole_texts_are_scored_in_the_harness_s_windows(both, kind):
    ours, theirs = both(kind)
    texts = ["the cat", *("." * length for length in (47, 48, 49, 96)), "the dog ran to the park, and sat. " * 9]
    expected = theirs.loglikelihood_rolling(instances(*((text,) for text in texts)))
    assert ask(ours, [[]], texts)[0].loglikelihoods == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("kind", "generation"), [("llama", {}), ("gpt2", {}), ("t5", {}), ("llama", {"repetition_penalty": 5.0})]
)
def test_replies_are_the_harness_s(both, kind, generation):
    ours, theirs = both(kind, **generation)
    whole = [reply.text for reply in ask(ours, PROMPTS, max_tokens=12)]
    for stops in ([], [whole[0][5:7], "\n", "<turn>"]):
        expected = theirs.generate_until(instances(*((one, {"until": stops, "max_gen_toks": 12}) for one in PROMPTS)))
        assert [reply.text for reply in ask(ours, PROMPTS, max_tokens=12, stop=stops)] == expected
    assert expected != whole
    raw = [reply.text for reply in ask(ours, PROMPTS, max_tokens=12, verbatim=False)]
    assert all(map(str.startswith, whole, raw)) != bool(generation)  # only a verbatim request takes the model's rules


@pytest.mark.parametrize("turns", [TURNS, [*TURNS, Message("assistant", "the")], [Message("system", "no"), TURNS[1]]])
def test_turns_go_through_the_chat_template_as_in_the_harness(both, turns):
    ours, theirs = both()
    text = theirs.apply_chat_template([turn.to_dict() for turn in turns], turns[-1].role == "user")
    expected = theirs.loglikelihood(instances((text, "the dog"), (text, " cats")))
    assert_scored_alike(ask(ours, [turns], ["the dog", " cats"])[0], expected)
    assert [ask(ours, [turns], max_tokens=5)[0].text] == theirs.generate_until(instances((text, {"max_gen_toks": 5})))
    ours.loaded.chat = False
    assert ask(ours, [turns], max_tokens=5)[0].fault is Fault.SETUP


def test_an_encoder_decoder_s_likelihoods_are_the_harness_s(both):
    ours, theirs = both("t5")
    for context, endings in PAIRS:
        expected = theirs.loglikelihood(instances(*((context, ending) for ending in endings)))
        assert_scored_alike(ask(ours, [context], endings)[0], expected)
    assert ask(ours, [[]], ["the cat"], verbatim=False)[0].fault is Fault.SETUP


def test_a_raw_request_scores_all_of_its_continuation_and_nothing_else(both):
    ours, _ = both()
    plain = ours.loaded._plain
    assert ours.loaded.tokenizer.decode(plain.split("on th", "e mat", verbatim=True)[1]) != "e mat"
    assert ours.loaded.tokenizer.decode(plain.split("on th", "e mat", verbatim=False)[1]) == "e mat"
    whole, after_nothing = (ask(ours, [prompt], ["the cat"], verbatim=False)[0] for prompt in ([], ""))
    assert whole.loglikelihoods == after_nothing.loglikelihoods


def test_what_the_harness_would_cut_fails_alone(both):
    ours, _ = both("gpt2")
    fits, long = ask(ours, ["." * 47, "." * 48], [".."])
    assert (len(fits.loglikelihoods), long.fault) == (1, Fault.ITEM)
    fits, long = ask(ours, ["." * 40, "." * 41], max_tokens=8)
    assert (fits.usage.input, long.fault) == (40, Fault.ITEM)
    assert ask(ours, ["the"], [""])[0].fault is Fault.ITEM
