"""How a run's CPU and memory grow from a hundred thousand calls to a million, and what a second worker adds."""

import tempfile
import time
from collections.abc import Iterator

from bench_runner import measure, ours, serving
from measure import Figure, report

import steelyard


def busy(request: steelyard.Request) -> str:
    """About 0.15 s of pure Python."""
    return str(sum(i * i % 7 for i in range(3_000_000)))


def calls_a_second(workers: int) -> float:
    """The whole command, with the cluster's start-up."""
    task = {"data": [{"question": i} for i in range(300)], "prompt": "{{ question }}", "target": "0"}
    with tempfile.TemporaryDirectory() as store:
        started = time.perf_counter()
        result = steelyard.run(task, busy, workers=workers, store=store)
        return result.calls / (time.perf_counter() - started)


def figures() -> Iterator[Figure]:
    with serving() as url:
        small, large = measure(ours, url, 100_000), measure(ours, url, 1_000_000)
    yield Figure("CPU a call over a million items", large.cpu / 1000, "ms", "over 100,000", small.cpu / 100)
    yield Figure("Peak memory over a million items", large.megabytes, "MB", "over 100,000", small.megabytes)
    yield Figure("A CPU-bound model on two workers", calls_a_second(2), "calls/s", "on one", calls_a_second(1))


if __name__ == "__main__":
    report(figures())
