"""A million votes among 200 models, with intervals, beside arena-rank's warm run.

ARENA_RANK_PYTHON names an interpreter that has arena-rank. The default is this one.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from measure import STEELYARD, Figure, cpu_seconds, report, run_process

import steelyard

VOTES, MODELS = 1_000_000, 200

# Both sides start from a frame of names in memory. The first call compiles, and is not timed.
PEER = """
import json, sys, time
import numpy as np, pandas as pd
from arena_rank.models.bradley_terry import BradleyTerry
from arena_rank.utils.data_utils import PairDataset

frame, times = pd.read_parquet(sys.argv[1]), []
for _ in range(4):
    started = time.process_time()
    data = PairDataset.from_pandas(frame)
    result = BradleyTerry(n_competitors=len(data.competitors)).compute_ratings_and_cis(data, significance_level=0.05)
    ratings, _ = np.asarray(result["ratings"]), np.asarray(result["rating_upper"])
    times.append(time.process_time() - started)
print(json.dumps({"seconds": min(times[1:]), "ratings": dict(zip(result["competitors"], ratings.tolist()))}))
"""


def simulated() -> pl.DataFrame:
    rng = np.random.default_rng(0)
    strengths, names = rng.normal(0, 0.7, MODELS), pl.Series([f"model-{place}" for place in range(MODELS)])
    a = rng.integers(MODELS, size=VOTES)
    b = (a + rng.integers(1, MODELS, size=VOTES)) % MODELS
    won = rng.random(VOTES) < 1 / (1 + np.exp(strengths[b] - strengths[a]))
    winner = pl.Series(["model_b", "model_a", "tie"])[np.where(rng.random(VOTES) < 0.2, 2, won)]
    units = {
        name: pl.Series(rng.integers(count, size=VOTES)).cast(pl.String)
        for name, count in (("item", 50_000), ("rater", 10_000))
    }
    return pl.DataFrame({"model_a": names[a], "model_b": names[b], "winner": winner, **units})


def peer(path: Path) -> dict | None:
    python = os.environ.get("ARENA_RANK_PYTHON", sys.executable)
    if subprocess.run([python, "-c", "import arena_rank"], capture_output=True).returncode:
        return None
    return json.loads(subprocess.run([python, "-c", PEER, path], stdout=subprocess.PIPE, check=True).stdout)


def figures() -> Iterator[Figure]:
    full = simulated()
    votes = full.drop("item", "rater")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "votes.parquet"
        votes.write_parquet(path)
        theirs, command = peer(path), run_process([*STEELYARD, "arena", "rank", path, "--json"])
    ours = cpu_seconds(lambda: steelyard.arena_rank(votes), repeats=4)
    yield Figure("a million votes, 200 models", ours, "CPU s", "arena-rank, warm", theirs and theirs["seconds"])
    if theirs:
        gaps = [row.rating - theirs["ratings"][row.model] for row in steelyard.arena_rank(votes).models]
        yield Figure("largest difference from arena-rank's ratings", float(np.abs(gaps).max()), "points")
    yield Figure("the whole command, from Parquet", command.cpu, "CPU s")
    clustered = cpu_seconds(lambda: steelyard.arena_rank(full), repeats=1)
    yield Figure("clustered by 50,000 prompts and 10,000 voters", clustered, "CPU s", "unclustered", ours)


if __name__ == "__main__":
    report(figures())
