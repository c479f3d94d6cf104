from typing import Literal

import steelyard
from steelyard.cli.output import emit
from steelyard.cli.parameters import OUTPUT, RUN, Alpha, Models, OutputFlags, RunFlags, keywords


def run(
    task: str,
    /,
    *,
    models: Models,
    dry_run: bool = False,
    confidence: Literal["stated", "logprobs", "agreement"] | None = None,
    alpha: Alpha = 0.05,
    options: RunFlags = RUN,
    output: OutputFlags = OUTPUT,
) -> int:
    """Run models on a task and rank them.

    Parameters
    ----------
    task
        A task file.
    dry_run
        Show the first prompts, the number of calls and the estimated cost, and call nothing.
    confidence
        Record how sure each answer is: by asking, from its tokens' probabilities, or from how many samples agree.
    """
    return emit(
        lambda: steelyard.run(task, models, dry_run=dry_run, confidence=confidence, alpha=alpha, **keywords(options)),
        output,
    )
