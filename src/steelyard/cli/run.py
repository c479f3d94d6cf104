from typing import Literal

from steelyard.cli.forwarding import forwards_to
from steelyard.cli.parameters import Alpha, Models, RunFlags


@forwards_to("run", RunFlags)
def run(
    task: str,
    /,
    *,
    models: Models,
    dry_run: bool = False,
    confidence: Literal["stated", "logprobs", "agreement"] | None = None,
    alpha: Alpha = 0.05,
) -> None:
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
