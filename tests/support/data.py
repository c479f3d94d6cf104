"""Tasks and tables for tests."""

import json
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import yaml

ROOT = Path(__file__).resolve().parents[2]
STEELYARD = [sys.executable, "-m", "steelyard"]
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def public_data(name):
    """A file of public results kept beside the checkout. The test is skipped without it."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"{name} is not on this machine")
    return path


def write_task(rows, file="task.yaml", **keys):
    """Write a task and its data into the working directory. A key set to None is left out."""
    data = Path(file).with_suffix(".jsonl")
    data.write_text("".join(json.dumps(row) + "\n" for row in rows))
    task = {"name": "sums", "data": data.name, "prompt": "{{ question }}", "target": "{{ answer }}", **keys}
    Path(file).write_text(yaml.safe_dump({key: value for key, value in task.items() if value is not None}))
    return file


def sums(count=20, **keys):
    """A task whose item i asks for i + 1000."""
    rows = [
        {"id": f"q{i}", "question": f"What is {i} + 1000?", "answer": i + 1000, "topic": f"t{i % 5}"}
        for i in range(count)
    ]
    return write_task(rows, **{"id": "id", "scorer": "number", **keys})


def table(scores, **item_columns):
    """A long scores table from {model: [score for each item]}. NaN is a missing score."""
    parts = [
        pl.DataFrame(
            {
                "model": model,
                "item": [f"i{i}" for i in range(len(row))],
                "score": np.asarray(row, float),
                **item_columns,
            }
        )
        for model, row in scores.items()
    ]
    return pl.concat(parts).with_columns(pl.col("score").fill_nan(None))


def codes(result):
    return [warning.code for warning in result.warnings]
