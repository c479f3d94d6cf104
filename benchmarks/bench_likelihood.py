"""Multiple choice by log-likelihood with a small real model: our scores and CPU time beside lm-evaluation-harness's.

Each tool is one process, from its start to its results, with the same prompts, weights, precision and batch size.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import yaml
from measure import DATA, STEELYARD, Figure, peer, report, run_process

import steelyard
from steelyard.records.items import LETTERS
from steelyard.tasks.scorers.choice import choice

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# What is scored: the suite, its file and the number of items.
SLICES = {"text": ("truthfulqa", "truthfulqa-mc.jsonl", 60), "letter": ("mmlu-pro", "mmlu-pro-420.jsonl", 20)}


def kept(episode: steelyard.Episode) -> steelyard.Score:
    """The usual scorer, with each option's log-likelihood as a column."""
    return steelyard.Score(choice(episode).value, extra={"options": json.dumps(episode.reply.loglikelihoods)})


def ours(folder: Path) -> tuple[float, dict[str, tuple[float, list[float]]]]:
    task = yaml.safe_load((folder / "items.yaml").read_text())
    (folder / "items.yaml").write_text(yaml.safe_dump(task | {"scorer": f"{Path(__file__).resolve()}:kept"}))
    (folder / "steelyard.toml").write_text(f'[models.base]\nmodel = "hf/{MODEL}"\nchat_template = false\n')
    used = run_process([*STEELYARD, "run", "items.yaml", "-m", "base"], folder, HF_HUB_OFFLINE="1")
    rows = steelyard.read(folder / ".steelyard").select("item", "score", "options").rows()
    return used.cpu, {item: (score, json.loads(options)) for item, score, options in rows}


def harness(folder: Path, scored: str) -> tuple[float, dict[str, tuple[float, list[float]]]]:
    with (folder / "theirs.jsonl").open("w") as file:
        for row in map(json.loads, (folder / "items.jsonl").read_text().splitlines()):
            text, options = row["prompt"], row["choices"]
            if scored == "letter":
                text = steelyard.Item("", text, choices=tuple(options)).prompt + "\nAnswer:"
                options = list(LETTERS[: len(options)])
            record = {"id": row["id"], "text": text, "options": options, "gold": LETTERS.index(row["target"])}
            print(json.dumps(record), file=file)
    task = {
        "task": "slice",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "theirs.jsonl"}, "cache_dir": "cache"},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "text",
        "doc_to_choice": "options",
        "doc_to_target": "gold",
        "metric_list": [{"metric": "acc"}],
    }
    (folder / "slice.yaml").write_text(yaml.safe_dump(task))
    flags = ["--model", "hf", "--model_args", f"pretrained={MODEL},dtype=float32", "--device", "cpu"]
    flags += ["--tasks", "slice.yaml", "--batch_size", "16", "--log_samples", "--output_path", "out"]
    used = run_process([peer("lm_eval"), *flags], folder, HF_HUB_OFFLINE="1")
    samples = map(json.loads, next(folder.glob("out/**/samples_*.jsonl")).read_text().splitlines())
    return used.cpu, {
        one["doc"]["id"]: (one["acc"], [float(value) for value, _ in one["filtered_resps"]]) for one in samples
    }


def figures(chosen: tuple[str, ...] = ()) -> Iterator[Figure]:
    for scored in chosen or SLICES:
        suite, file, count = SLICES[scored]
        if not (DATA / "tasks" / file).exists():
            continue
        label = f"{count} items of {suite}, by {scored}"
        with tempfile.TemporaryDirectory() as name:
            folder, settings = Path(name), f"data={DATA / 'tasks' / file},likelihood={scored}"
            steelyard.suite_make(f"{suite},{settings}", folder / "items.jsonl", items=count)
            cpu, mine = ours(folder)
            if not peer("lm_eval"):
                yield Figure(label, cpu, "s of CPU")
                continue
            their_cpu, theirs = harness(folder, scored)
        yield Figure(label, cpu, "s of CPU", "lm-evaluation-harness", their_cpu)
        yield Figure(f"{label}: the same score", sum(mine[item][0] == theirs[item][0] for item in theirs), "items")
        gaps = [abs(a - b) for item in theirs for a, b in zip(mine[item][1], theirs[item][1], strict=True)]
        yield Figure(f"{label}: the largest gap among {len(gaps)} log-likelihoods", max(gaps), "nats")


if __name__ == "__main__":
    report(figures(tuple(sys.argv[1:])))
