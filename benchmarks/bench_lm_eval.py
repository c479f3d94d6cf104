"""CPU for a whole run of one lm-eval task against one loopback server: steelyard, and lm-eval's own command."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from bench_runner import CONCURRENCY, HARNESS_TASK, measure, serving
from measure import STEELYARD, Figure, Used, peer, report, run_process

TASK = HARNESS_TASK + "fewshot_split: test\nnum_fewshot: 5\n"


def run(command: list[str], folder: Path) -> Used:
    (folder / "sums.yaml").write_text(TASK)
    with tempfile.TemporaryDirectory() as cache:
        return run_process(command, folder, HF_HOME=cache, XDG_CACHE_HOME=cache, HF_HUB_OFFLINE="1")


def ours(url: str, folder: Path) -> Used:
    flags = ["-m", "openai/m", "--base-url", url, "--concurrency", CONCURRENCY]
    return run([*STEELYARD, "run", "lm-eval:sums,include=.", *flags], folder)


def theirs(url: str, folder: Path) -> Used:
    """Given the file's path, which spares it the reading of its built-in tasks."""
    model = f"model=m,base_url={url}/chat/completions,num_concurrent={CONCURRENCY}"
    flags = ["--model", "local-chat-completions", "--model_args", model, "--apply_chat_template"]
    return run([peer("lm_eval"), *flags, "--tasks", "sums.yaml", "--log_samples", "--output_path", "out"], folder)


def figures() -> Iterator[Figure]:
    with serving() as url:
        for items in (100, 3000) if peer("lm_eval") else ():
            rounds = [[measure(client, url, items).cpu for client in (ours, theirs)] for _ in range(3)]
            mine, other = map(median, zip(*rounds, strict=True))
            yield Figure(f"A 5-shot task of {items:,} items, with start-up", mine, "s of CPU", "lm-eval", other)


if __name__ == "__main__":
    report(figures())
