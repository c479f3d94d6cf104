"""Reading ten million score rows, beside Polars' own time for the same file; and the memory that ranking them takes."""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from measure import STEELYARD, Figure, cpu_seconds, report, run_process

import steelyard

MODELS, ITEMS = 100, 100_000
FORMATS = {
    "csv": (pl.DataFrame.write_csv, pl.read_csv),
    "parquet": (pl.DataFrame.write_parquet, pl.read_parquet),
    "jsonl": (pl.DataFrame.write_ndjson, pl.read_ndjson),
}


def scores() -> pl.DataFrame:
    models = pl.DataFrame({"model": [f"organisation/model {number}" for number in range(MODELS)]})
    items = pl.DataFrame({"item": [f"q{number}" for number in range(ITEMS)]})
    right = np.random.default_rng(0).integers(0, 2, MODELS * ITEMS)
    return models.join(items, how="cross").with_columns(score=right)


def figures(formats: Sequence[str] = tuple(FORMATS)) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        for name in formats:
            path, (write, read) = Path(folder, f"scores.{name}"), FORMATS[name]
            write(scores(), path)
            ours, theirs = (cpu_seconds(partial(reader, path)) for reader in (steelyard.read, read))
            yield Figure(f"read 10 million rows of {name}", ours, "CPU s", "Polars", theirs)
            if name == "csv":
                used = run_process([*STEELYARD, "rank", path, "--json"])
                yield Figure("rank 10 million rows, peak memory", used.megabytes, "MB")
                yield Figure("rank 10 million rows", used.cpu, "CPU s")
            if name != "jsonl":
                write(scores().sample(fraction=1, shuffle=True, seed=0), path)
                ours, theirs = (cpu_seconds(partial(reader, path)) for reader in (steelyard.read, read))
                yield Figure(f"read 10 million rows of {name} in random order", ours, "CPU s", "Polars", theirs)
            path.unlink()


if __name__ == "__main__":
    report(figures(sys.argv[1:] or tuple(FORMATS)))
