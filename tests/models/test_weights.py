"""A function's key follows the arrays that it can reach, and its likelihoods survive the store."""

import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import steelyard
from steelyard.models.dependencies import code_version
from steelyard.records.messages import Message, Reply, Request

TASK = {"data": [{"q": 1}], "prompt": "{{ q }}", "scorer": lambda episode: float(episode.text) == 1}
HELD = LAZY = None


class Private:
    def __init__(self, read):
        self._state = SimpleNamespace(parts={"layers": [read]})

    def __call__(self, request):
        return self._state.parts["layers"][0]()


class Slotted:
    __slots__ = ("read",)

    def reply(self, request):
        return self.read()


def slotted(read):
    made = Slotted()
    made.read = read
    return made.reply


def through_a_global(read):
    globals()["HELD"] = read
    return lambda request: HELD()


def through_a_class(read):
    class Model:
        _parts = (read,)

        def __call__(self, request):
            return self._parts[0]()

    return Model()


def linear(dtype):
    torch = pytest.importorskip("torch")
    layer = torch.nn.Linear(1, 1, bias=False, dtype=getattr(torch, dtype))
    return partial(layer, torch.ones(1, dtype=layer.weight.dtype)), layer.weight.data.fill_


def array():
    values = np.zeros(1)
    return values.sum, values.fill


def as_number(read):
    return lambda: read().item()


@pytest.mark.parametrize(
    "holder", [through_a_global, through_a_class, Private, slotted, lambda read: lambda request: read()]
)
@pytest.mark.parametrize("make", [array, partial(linear, "float32"), partial(linear, "bfloat16")])
def test_changed_weights_are_called_again_and_unchanged_ones_are_not(holder, make):
    read, fill = make()
    function, seen, versions = holder(as_number(read)), [], []
    for value in (1, 2, 1):
        fill(value)
        result = steelyard.run(TASK, {"m": function})
        seen.append((result.calls, result.models[0].mean))
        versions.append(code_version(function))
    assert seen == [(1, 1), (1, 0), (0, 1)]
    assert versions[0] == versions[2] != versions[1]


def test_weights_in_a_module_that_a_named_function_imports():
    Path("trained.py").write_text("import numpy\nW = numpy.ones(1)")
    Path("app.py").write_text("import trained\ndef model(request): return trained.W.item()")
    assert steelyard.run(TASK, "python/app:model").models[0].mean == 1
    sys.modules["trained"].W += 1
    assert steelyard.run(TASK, "python/app:model").models[0].mean == 0
    del sys.modules["trained"]


def test_a_scorer_s_own_cache_is_no_new_version():
    cache = {"weights": np.ones(1)}

    def scorer(episode):
        return LAZY, cache

    first = code_version(scorer)
    globals()["LAZY"] = cache["text"] = np.ones(2)
    assert code_version(scorer) == first
    cache["weights"] = np.zeros(1)
    assert code_version(scorer) != first
    cache["weights"] = {"another": np.zeros(1)}
    replaced = code_version(scorer)
    cache["weights"]["another"] += 1
    assert code_version(scorer) != replaced


def test_a_function_gets_raw_text_and_its_numpy_likelihoods_survive_the_store():
    def base(request):
        assert (request.raw, request.prompt, request.continuations) == (True, "It is ", ["a", " b"])
        return Reply(loglikelihoods=np.array([-1, -2], "float32"), greedy=np.array([True, False]))

    async def outer(request):
        asked = Request([Message("user", "It is ")], continuations=["a", " b"], raw=True)
        reply = await request.caller.call("base", asked)
        return int(repr((reply.loglikelihoods, reply.greedy)) == "([-1.0, -2.0], [True, False])")

    for name in ("first", "second"):
        result = steelyard.run(TASK, {name: outer, "base": base}, retries=0)
        assert result.scores.filter(model=name)["score"].to_list() == [1]
    assert result.cached == 1
