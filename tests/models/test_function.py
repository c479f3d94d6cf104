import functools
import json
import subprocess
import threading
from pathlib import Path

import steelyard
from support.data import STEELYARD, sums

SOURCE = """
WORDS = {"a", "b", "c"}
def add(request, offset=1000, words=WORDS):
    print("noise")
    return str(int(request.prompt.split()[2]) + offset)
async def later(request):
    return add(request)
"""


def test_a_second_process_makes_no_calls_and_an_edit_makes_them_again():
    Path("mine.py").write_text(SOURCE)
    command = [*STEELYARD, "run", sums(4), "-m", "python/mine:add", "-m", "python/mine:later", "--json"]
    first = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    again = steelyard.run("task.yaml", ["python/mine:add", "python/mine:later"]).to_dict()
    assert (first["calls"], again["calls"], again["models"], first["models"][0]["mean"]) == (8, 0, first["models"], 1)
    Path("mine.py").write_text(SOURCE.replace("1000", "1001"))
    assert steelyard.run("task.yaml", "python/mine:add").models[0].mean == 0


def test_a_callables_arguments_are_part_of_its_identity():
    def say(request, text):
        return text

    def saying(text):
        return lambda request: text

    for make in (lambda text: functools.partial(say, text=text), saying):
        results = [steelyard.run(sums(1), {"m": make(text)}) for text in ("1000", "5", "1000")]
        assert [(result.calls, result.models[0].mean) for result in results] == [(1, 1), (1, 0), (0, 1)]


def test_plain_functions_run_side_by_side():
    everyone = threading.Barrier(8, timeout=30)
    assert steelyard.run(sums(8), lambda request: everyone.wait(), concurrency=8).failed == 0


def test_an_exception_or_a_hang_is_a_missing_score():
    never = threading.Event()

    def model(request):
        return {"q0": lambda: 1 / 0, "q1": never.wait}.get(request.item, lambda: "1002")()

    result = steelyard.run(sums(3), model, timeout=1, retries=0)
    never.set()
    reasons = {failure.item: failure.reason for failure in result.failures}
    assert reasons == {"q0": "ZeroDivisionError: division by zero", "q1": "no reply within 1 s (see --timeout)"}
    assert result.models[0].mean == 1
