"""The client's CPU for each call, against a loopback server with no latency, beside the floor and the peers."""

import importlib.util
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from measure import STEELYARD, Figure, Used, peer, report, run_process

HERE = Path(__file__).parent / "runner"
CONCURRENCY = "64"
TASK = 'data: items.jsonl\nid: id\nprompt: "{{ question }}"\ntarget: "{{ answer }}"\nscorer: exact\n'
HARNESS_TASK = """task: sums
dataset_path: json
dataset_kwargs: {data_files: {test: items.jsonl}}
test_split: test
output_type: generate_until
doc_to_text: "{{ question }}"
doc_to_target: "{{ answer }}"
metric_list: [{metric: exact_match}]
"""

Client = Callable[[str, Path], Used]


@contextmanager
def serving() -> Iterator[str]:
    with subprocess.Popen([sys.executable, HERE / "server.py"], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"http://127.0.0.1:{server.stdout.readline().strip()}/v1"
        finally:
            server.kill()


def measure(client: Client, url: str, items: int) -> Used:
    """One cold run over this many items."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with (folder / "items.jsonl").open("w") as file:
            for i in range(items):
                print(json.dumps({"id": f"q{i}", "question": f"What is {i} + 7?", "answer": str(i + 7)}), file=file)
        return client(url, folder)


def ours(url: str, folder: Path) -> Used:
    (folder / "task.yaml").write_text(TASK)
    flags = ["-m", "openai/m", "--base-url", url, "--concurrency", CONCURRENCY]
    return run_process([*STEELYARD, "run", "task.yaml", *flags], folder)


def ours_streaming(url: str, folder: Path) -> Used:
    (folder / "steelyard.toml").write_text('[models."openai/m"]\nmodel = "openai/m"\nstream = true\n')
    return ours(url, folder)


def sdk_streaming(url: str, folder: Path) -> Used:
    return run_process([sys.executable, HERE / "sdk_stream.py", url, CONCURRENCY], folder)


def bare(url: str, folder: Path) -> Used:
    return run_process([sys.executable, HERE / "bare.py", url, CONCURRENCY], folder)


def inspect(url: str, folder: Path) -> Used:
    shutil.copy(HERE / "inspect_task.py", folder)
    flags = ["--model", "openai-api/mock/m", "--max-connections", CONCURRENCY, "--display", "none"]
    environment = {"MOCK_BASE_URL": url, "MOCK_API_KEY": "none", "ITEMS": str(folder / "items.jsonl")}
    return run_process([peer("inspect"), "eval", "inspect_task.py", *flags], folder, **environment)


def harness(url: str, folder: Path) -> Used:
    (folder / "sums.yaml").write_text(HARNESS_TASK)
    model = f"model=m,base_url={url}/chat/completions,num_concurrent={CONCURRENCY}"
    flags = ["--model", "local-chat-completions", "--model_args", model, "--apply_chat_template"]
    flags += ["--tasks", "sums.yaml", "--log_samples", "--output_path", "out"]
    return run_process([peer("lm_eval"), *flags], folder, HF_HOME=str(folder / "cache"), HF_HUB_OFFLINE="1")


def per_call(clients: list[Client], url: str, few: int, many: int, repeats: int = 1) -> list[tuple[float, float]]:
    """For each client, milliseconds for each further call, and for each call of the larger run with its start-up.

    The clients take turns and the medians are used, since a shared machine's speed drifts.
    """
    rounds = [[[measure(one, url, items).cpu for items in (few, many)] for one in clients] for _ in range(repeats)]
    return [(1000 * (large - small) / (many - few), 1000 * large / many) for small, large in np.median(rounds, axis=0)]


def figures() -> Iterator[Figure]:
    yield Figure("steelyard --help", min(run_process([*STEELYARD, "--help"]).cpu for _ in range(5)), "s of CPU")
    with serving() as url:
        (marginal, whole), floor = per_call([ours, bare], url, 200, 20_000, repeats=5)
        yield Figure("CPU for each further call", marginal, "ms", "bare loop", floor[0])
        yield Figure("CPU a call over 20,000, with start-up", whole, "ms", "bare loop", floor[1])
        if importlib.util.find_spec("openai"):
            streams = [each for each, _ in per_call([ours_streaming, sdk_streaming], url, 200, 2000, repeats=3)]
            yield Figure("CPU for each further stream of 100 pieces", streams[0], "ms", "OpenAI SDK", streams[1])
        for name, program, client in (("lm-evaluation-harness", "lm_eval", harness), ("Inspect", "inspect", inspect)):
            if peer(program):
                yield Figure(
                    "CPU for each further call", marginal, "ms", name, per_call([client], url, 200, 1500)[0][0]
                )


if __name__ == "__main__":
    report(figures())
