from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import steelyard
from steelyard.cli.output import emit
from steelyard.cli.parameters import OUTPUT, RUN, Alpha, OutputFlags, RunFlags, keywords


def probe(
    task: str,
    /,
    *,
    model: Annotated[str, Parameter(name=["--model", "-m"])],
    label: str | None = None,
    pass_at: float | None = None,
    file: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    alpha: Alpha = 0.05,
    options: RunFlags = RUN,
    output: OutputFlags = OUTPUT,
) -> int:
    """Predict a label from a local model's activations.

    Parameters
    ----------
    task
        A task file.
    model
        A local model: hf/NAME, or a name for one from steelyard.toml.
    label
        A yes-or-no column of the task's data. Without it, the model answers and the label is whether it is right.
    pass_at
        The score from which an answer counts as right, where scores are not just right or wrong.
    file
        Write each item's label and the probe's out-of-fold confidence to this file, as a scores table.
    """
    given: dict[str, Any] = {"label": label, "pass_at": pass_at, "output": file, "alpha": alpha, **keywords(options)}
    return emit(lambda: steelyard.probe(task, model, **given), output)
