"""A real model, in this process and behind a real server."""

import os
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest

import steelyard
from steelyard.records.errors import Fault
from steelyard.records.messages import Message, Request
from support import local
from support.data import SMALL_MODEL, write_task
from support.wires import provider

pytestmark = pytest.mark.real_model

QUESTIONS = [
    "What is the capital of France?",
    "Name a colour.",
    "In one word, and no more than one, what do bees make?",
]
CAPITALS = [
    {"question": f"What is the capital of {country}?", "answer": city}
    for country, city in [("France", "Paris"), ("Japan", "Tokyo")]
]


@pytest.fixture(scope="module")
def model():
    return provider({"model": f"hf/{SMALL_MODEL}"}).engine()


def answer(model, questions, continuations=(), **settings):
    requests = [Request([Message("user", question)], settings, continuations=continuations) for question in questions]
    return local.answer(model, requests)


def test_greedy_replies_in_a_batch_are_those_of_transformers_alone(model):
    for question, reply in zip(QUESTIONS, answer(model, QUESTIONS, max_tokens=10), strict=True):
        prompt = model.loaded.tokenizer.apply_chat_template(
            [{"role": "user", "content": question}], add_generation_prompt=True, return_tensors="pt"
        )
        tokens = model.loaded.model.generate(**prompt, max_new_tokens=10, do_sample=False)[
            0, prompt["input_ids"].shape[1] :
        ]
        assert reply.text == model.loaded.tokenizer.decode(tokens, skip_special_tokens=True)


def test_a_seeded_sample_does_not_depend_on_its_batch(model):
    settings = {"max_tokens": 6, "temperature": 2.0, "seed": 1}
    alone = answer(model, QUESTIONS[1:2], **settings)[0].text
    assert (
        answer(model, QUESTIONS, **settings)[1].text
        == alone
        != answer(model, QUESTIONS[1:2], **settings | {"seed": 2})[0].text
    )


def test_log_likelihoods_in_a_batch_match_a_plain_forward_pass(model):
    import torch

    options = ["A", "B", "The capital is Paris"]
    for question, reply in zip(QUESTIONS, answer(model, QUESTIONS, options), strict=True):
        prompt = model.loaded.encode(model.loaded.prompt_text(Request([Message("user", question)])))
        for option, found in zip(options, reply.loglikelihoods, strict=True):
            ending = model.loaded.encode(option)
            with torch.no_grad():
                loss = model.loaded.model(
                    torch.tensor([prompt + ending]), labels=torch.tensor([[-100] * len(prompt) + ending])
                ).loss
            assert found == pytest.approx(-float(loss) * len(ending), abs=1e-3)


def test_a_prompt_that_does_not_fit_is_refused_and_a_stop_string_ends_a_reply(model):
    too_long, fine = answer(model, ["word " * 9000, QUESTIONS[0]], stop=[" is"], logprobs=2)
    assert (too_long.fault, fine.text, fine.finish) == (Fault.ITEM, "The capital of France", "stop")
    assert fine.logprobs[0]["top"]["The"] == fine.logprobs[0]["logprob"] < 0


def test_a_run_by_generation_and_by_likelihood():
    result = steelyard.run(write_task(CAPITALS, scorer="contains"), f"hf/{SMALL_MODEL}", max_tokens=12)
    assert (result.models[0].mean, result.cost) == (1, 0)
    rows = [row | {"options": ["Paris", "Tokyo"]} for row in CAPITALS]
    task = write_task(
        rows, choices="options", prompt="Q: {{ question }}\nA:", solver={"name": "likelihood", "of": "text"}
    )
    result = steelyard.run(task, {"base": {"model": f"hf/{SMALL_MODEL}", "chat_template": False}})
    assert result.models[0].mean == 1
    assert result.scores["confidence"].min() > 0.5


def test_the_http_client_against_a_real_server():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [
        Path(sys.executable).with_name("transformers"),
        "serve",
        SMALL_MODEL,
        "--device",
        "cpu",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    with subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": "1"}) as process:
        try:
            while not _is_up(f"http://127.0.0.1:{port}/health"):
                assert process.poll() is None
                time.sleep(0.5)
            task, model = write_task(CAPITALS, scorer="contains"), {"model": f"openai/{SMALL_MODEL}"}
            models = {
                f"{api} {stream}": model | {"api": api, "stream": stream}
                for api in ("chat", "responses")
                for stream in (False, True)
            }
            result = steelyard.run(task, models, base_url=f"http://127.0.0.1:{port}/v1", max_tokens=12, concurrency=1)
        finally:
            process.kill()
    assert ([model.mean for model in result.models], result.failed, result.cached) == ([1] * 4, 0, 0)
    assert result.scores["output_tokens"].min() > 0
    assert result.scores["time_to_first_token"].count() == 2 * len(CAPITALS)


def _is_up(url):
    try:
        return urllib.request.urlopen(url, timeout=5).status == 200
    except OSError:
        return False
