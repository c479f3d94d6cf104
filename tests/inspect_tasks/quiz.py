"""Inspect tasks for the tests, written as for Inspect itself."""

import contextlib
import random

from inspect_ai import Epochs, Task, task
from inspect_ai.dataset import MemoryDataset, Sample
from inspect_ai.model import ChatMessageUser, ContentAudio, ContentImage, ContentText, GenerateConfig, get_model
from inspect_ai.scorer import Score, accuracy, choice, includes, match, mean, model_graded_qa, scorer
from inspect_ai.solver import generate, multiple_choice, solver, system_message, use_tools
from inspect_ai.tool import tool


def questions(count=4, **fields):
    return [Sample(f"What is {n} + 10?", target=str(n + 10), metadata={"half": n % 2}, **fields) for n in range(count)]


@tool
def add():
    async def execute(x: int, y: int):
        """Add two numbers.

        Args:
            x: One number.
            y: The other.
        """
        return x + y

    return execute


@scorer(metrics={"id": [mean()]})
def facts():
    async def score(state, target):
        return Score(value={"id": state.sample_id, "epoch": state.epoch})

    return score


@task
def sums(count=4, epochs=1, reducer="mean"):
    return Task(
        questions(count),
        solver=[system_message("Be brief."), generate(cache=True)],
        scorer=[match(numeric=True), facts()],
        config=GenerateConfig(temperature=0, max_tokens=20),
        epochs=Epochs(epochs, reducer),
    )


@task
def options(shuffle=False):
    data = MemoryDataset(
        [Sample(f"What is {n} + 10?", [f"{n + 10}.0", "1.5", "2.5", "3.5"], "A", id=f"q{n}") for n in range(6)]
    )
    data.shuffle_choices(None if shuffle else 1)
    return Task(data, solver=multiple_choice(), scorer=choice())


@task
def tools(grader=None, tool_choice="auto"):
    solvers = [use_tools(add(), tool_choice=tool_choice), generate()]
    return Task(questions(), solver=solvers, scorer=model_graded_qa(model=grader), message_limit=4)


@task
def odd(kind):
    @solver
    def own():
        async def solve(state, generate):
            if kind == "swallows":
                with contextlib.suppress(Exception):
                    await generate(state)
            elif kind == "own_prompt":
                state.output = await get_model().generate("What is 1 + 1?")
            elif kind == "thrice":
                for _ in range(3):
                    await get_model().generate(state.input)
            elif kind == "own_key":
                with contextlib.suppress(Exception):
                    await get_model("openai/other", api_key="sk-hidden").generate("1 + 1")
            else:
                print("chatter")
                await generate(state, **({"top_k": 3, "presence_penalty": 1.0} if kind == "settings" else {}))
            return state

        return solve

    @scorer(metrics=[accuracy()])
    def words():
        async def score(state, target):
            return Score(value=["P", "N", "maybe", float("nan")][state.sample_id - 1])

        return score

    data = questions()
    if kind == "shuffled":
        random.shuffle(data)
    elif kind in ("image", "audio"):
        media = ContentImage(image="dot.png") if kind == "image" else ContentAudio(audio="a.mp3", format="mp3")
        data = [Sample([ChatMessageUser(content=[ContentText(text="See"), media])], target="dot")]
    extra = {"docker": {"sandbox": "docker"}, "local": {"sandbox": "local"}, "priced": {"cost_limit": 1.0}}
    return Task(data, solver=own(), scorer=words() if kind == "words" else includes(), **extra.get(kind, {}))
