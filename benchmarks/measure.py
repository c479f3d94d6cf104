"""What the benchmarks share. Each `bench_*.py` has a `figures()` that yields its measurements."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

STEELYARD = [sys.executable, "-m", "steelyard"]
# Public results, which are not part of this repository. Benchmarks that need them are skipped without.
DATA = Path(os.environ.get("STEELYARD_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))


@dataclass(frozen=True)
class Figure:
    """Our measurement, beside a peer's or a floor's from the same run where there is one."""

    name: str
    ours: float
    unit: str
    reference: str = ""
    theirs: float | None = None

    def __str__(self) -> str:
        line = f"{self.name}: {self.ours:.4g} {self.unit}"
        if self.theirs is None:
            return line
        return f"{line}; {self.reference}: {self.theirs:.4g} {self.unit}; ratio {self.ours / self.theirs:.3g}"


@dataclass(frozen=True)
class Used:
    cpu: float
    wall: float
    megabytes: float


def cpu_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The least CPU time of several tries, over all of this process's threads."""
    times = []
    for _ in range(repeats):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return min(times)


def run_process(command: Sequence[str | Path], cwd: Path | None = None, **environment: str) -> Used:
    """Run a command to its end, and return its user and system time and its peak memory."""
    started = time.perf_counter()
    with open(os.devnull, "wb") as nowhere:
        process = subprocess.Popen(command, cwd=cwd, env=os.environ | environment, stdout=nowhere, stderr=nowhere)
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Used(usage.ru_utime + usage.ru_stime, time.perf_counter() - started, usage.ru_maxrss / 1024)


def peer(program: str) -> str | None:
    """Where a peer's program is, if it is installed. `benchmarks/run` puts the peers' own environment on the path."""
    return shutil.which(program, path=os.environ.get("STEELYARD_PEERS"))


def report(figures: Iterable[Figure]) -> None:
    for figure in figures:
        print(figure, flush=True)
