"""Choose a smaller benchmark, and check on held-out models whether it beats a random subset."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from steelyard.analysis.inputs import first_per_item
from steelyard.analysis.matrix import ScoreMatrix
from steelyard.analysis.scores import Scores
from steelyard.formats.writing import write_table
from steelyard.records.display import Table, counted, number, p_value, percent
from steelyard.records.errors import InputError
from steelyard.records.results import Notice
from steelyard.reports.diagnosis.subsets import HeldOut, check_choice, choose_items

MIN_MODELS = 8


@dataclass(frozen=True)
class Subset(HeldOut):
    """The chosen `items`, each with its entry in `tasks`.

    `beats_random` if they are clearly better by order or by error, and no worse by the other.
    """

    items: Sequence[str]
    tasks: Sequence[str]
    beats_random: bool
    file: str | None

    @property
    def sentence(self) -> str:
        verdict = "beat random ones" if self.beats_random else "are not shown to beat random ones"
        written = f" They are in {self.file}." if self.file else ""
        return (
            f"On held-out models, the chosen {counted(len(self.items), 'item')} {verdict}: they miss the full score by "
            f"{number(self.error)} against {number(self.random_error)}, and keep {percent(self.agreement)} of pairs "
            f"in order against {percent(self.random_agreement)}.{written}"
        )

    @property
    def table(self) -> Table:
        rows = [
            ("error of a score", number(self.error), number(self.random_error), p_value(self.p_error)),
            ("pairs in order", percent(self.agreement), percent(self.random_agreement), p_value(self.p)),
        ]
        return Table(("", "chosen", "random", "p"), rows, "A smaller benchmark, on held-out models")


def shrink_benchmark(
    scores: Scores, size: int, out: Path | None, alpha: float, rng: np.random.Generator
) -> tuple[Subset, tuple[Notice, ...]]:
    matrix = ScoreMatrix.of(scores)
    models, items = matrix.values.shape
    if size >= items:
        raise InputError(f"--shrink must be below the benchmark's {counted(items, 'item')}, not {size}.")
    if models < MIN_MODELS:
        raise InputError(f"--shrink needs {MIN_MODELS} models, to hold some out; there are {models}.")
    held_out = check_choice(matrix.values, size, rng)
    texts = first_per_item(scores.table, ("cluster", "prompt", "target", "choices"), matrix)
    chosen = texts[choose_items(matrix.values, size, rng)]
    notices = write_table(chosen if any(chosen["task"]) else chosen.drop("task"), out) if out else ()
    no_worse = held_out.agreement >= held_out.random_agreement and held_out.error <= held_out.random_error
    subset = Subset(
        **vars(held_out),
        items=chosen["item"].to_list(),
        tasks=chosen["task"].to_list(),
        beats_random=min(held_out.p, held_out.p_error) <= alpha / 2 and no_worse,
        file=str(out) if out else None,
    )
    return subset, notices
