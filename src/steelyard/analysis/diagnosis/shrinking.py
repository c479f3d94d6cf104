"""A smaller benchmark, with an honest check of whether choosing its items helped."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from steelyard.analysis.examining import first_per_item
from steelyard.analysis.matrix import ScoreMatrix
from steelyard.analysis.scores import Scores
from steelyard.formats.writing import write_table
from steelyard.records.display import Table, counted, number, p_value, percent
from steelyard.records.errors import InputError
from steelyard.records.results import Notice
from steelyard.stats.subsets import HeldOut, check_choice, choose_items

FEWEST_MODELS = 8


@dataclass(frozen=True)
class Subset(HeldOut):
    """The chosen `items`, each with its entry in `tasks`. `beats_random` is about keeping the models' order."""

    items: Sequence[str]
    tasks: Sequence[str]
    beats_random: bool
    file: str | None

    @property
    def sentence(self) -> str:
        verdict = "better than" if self.beats_random else "not clearly better than"
        written = f" They are in {self.file}." if self.file else ""
        return (
            f"The chosen {counted(len(self.items), 'item')} order held-out models {verdict} random ones do "
            f"({percent(self.agreement)} of pairs against {percent(self.random_agreement)}), and miss their scores by "
            f"{number(self.error)} against {number(self.random_error)}.{written}"
        )

    @property
    def table(self) -> Table:
        rows = [
            ("chosen", percent(self.agreement), number(self.error), p_value(self.p)),
            ("random", percent(self.random_agreement), number(self.random_error), ""),
        ]
        return Table(
            ("subset", "pairs in order", "error of a score", "p"), rows, "A smaller benchmark, on held-out models"
        )


def shrink_to(
    scores: Scores, matrix: ScoreMatrix, size: int, out: Path | None, alpha: float, rng: np.random.Generator
) -> tuple[Subset, tuple[Notice, ...]]:
    models, items = matrix.values.shape
    if size >= items:
        raise InputError(f"--shrink must be below the benchmark's {counted(items, 'item')}, not {size}.")
    if models < FEWEST_MODELS:
        raise InputError(f"--shrink needs {FEWEST_MODELS} models, to hold some out; there are {models}.")
    held_out = check_choice(matrix.values, size, rng)
    texts = first_per_item(scores.table, ("cluster", "prompt", "target", "choices"), matrix)
    chosen = texts[choose_items(matrix.values, size, rng)]
    notices = write_table(chosen if any(chosen["task"]) else chosen.drop("task"), out) if out else ()
    subset = Subset(
        **vars(held_out),
        items=chosen["item"].to_list(),
        tasks=chosen["task"].to_list(),
        beats_random=held_out.p <= alpha,
        file=str(out) if out else None,
    )
    return subset, notices
