"""The client's CPU for each step of 200 episodes at once, beside a plain call's; and the cost of the sandbox."""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from measure import DATA, Figure, cpu_seconds, report

import steelyard
from steelyard.agents.sandbox.backends import Backend, Limits
from steelyard.agents.sandbox.running import SandboxJob, run_job
from steelyard.agents.sandbox.selection import find_sandbox

AT_ONCE, STEPS = 200, 10


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def run(url: str, items: int, **keys: object) -> None:
    task = {"data": [{"q": f"Question {i}"} for i in range(items)], "prompt": "{{ q }}", "target": "7", **keys}
    with tempfile.TemporaryDirectory() as store:
        result = steelyard.run(task, ["openai/m"], base_url=url, concurrency=AT_ONCE, store=store, retries=0)
    assert (result.calls, result.models[0].mean) == (AT_ONCE * STEPS, 1)


def steps() -> Iterator[Figure]:
    program = Path(__file__).parent / "agents" / "server.py"
    with subprocess.Popen([sys.executable, program], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = f"http://127.0.0.1:{server.stdout.readline().strip()}/v1"
            plain = cpu_seconds(lambda: run(url, AT_ONCE * STEPS), repeats=5)
            agent = cpu_seconds(lambda: run(url, AT_ONCE, solver={"name": "tools", "tools": [add]}), repeats=5)
        finally:
            server.kill()
    each = 1000 / (AT_ONCE * STEPS)
    yield Figure("CPU a step, 200 ten-step episodes at once", agent * each, "ms", "a plain call", plain * each)


def start_up(backend: Backend) -> float:
    """The least wall time, because bubblewrap hides its children's CPU time."""
    times = []
    for _ in range(30):
        started = time.perf_counter()
        asyncio.run(run_job(SandboxJob({"program": "pass"}), Limits(), backend))
        times.append(1000 * (time.perf_counter() - started))
    return min(times)


def humaneval(path: Path) -> Figure:
    solutions = {row["task_id"]: row["canonical_solution"] for row in map(json.loads, path.read_text().splitlines())}
    task = {
        "data": str(path),
        "id": "task_id",
        "prompt": "{{ prompt }}",
        "scorer": {"name": "code", "prefix": "prompt"},
    }
    task["target"] = "{{ test }}\ncheck({{ entry_point }})"
    with tempfile.TemporaryDirectory() as store:
        scores = steelyard.run(task, {"reference": lambda request: solutions[request.item]}, store=store).scores
    return Figure(f"HumanEval's {len(scores)} reference solutions", scores["score"].sum(), "pass")


def figures() -> Iterator[Figure]:
    yield from steps()
    yield Figure(
        f"An empty program in {find_sandbox().name}",
        start_up(find_sandbox()),
        "ms",
        "no isolation",
        start_up(Backend()),
    )
    if (path := DATA / "tasks" / "humaneval.jsonl").exists():
        yield humaneval(path)


if __name__ == "__main__":
    report(figures())
