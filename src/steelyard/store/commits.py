"""The git commit that a run was made at."""

import re
import subprocess
from pathlib import Path
from typing import Any

from steelyard.store.database import Store
from steelyard.store.runs import RunRecord, find_run, list_runs


def current_commit(folder: Path) -> dict[str, Any]:
    """For a run's definition: the `commit`, and whether tracked files were `edited`. Empty outside a repository."""

    def git(*words: str) -> subprocess.CompletedProcess[str]:
        command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *words]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=10, check=False)

    try:
        if (head := git("rev-parse", "HEAD")).returncode:
            return {}
        return {
            "commit": head.stdout.strip(),
            "edited": git("diff", "--quiet", "--no-ext-diff", "HEAD").returncode != 0,
        }
    except (OSError, subprocess.TimeoutExpired):
        return {}


def find_run_or_commit(store: Store, model: str, name: str) -> RunRecord:
    """The run with this id, or else the model's latest at this commit. One with no edits on top comes first."""
    runs = list_runs(store)
    if re.fullmatch(r"[0-9a-f]{4,64}", name) and all(str(run.id) != name for run in runs):
        at = [run for run in runs if model in run.models and run.definition.get("commit", "").startswith(name)]
        if len({run.definition["commit"] for run in at}) == 1:
            return min(reversed(at), key=lambda run: run.definition["edited"])
    return find_run(store, name)
