from typing import Annotated, Any

from cyclopts import Parameter

import steelyard
from steelyard.cli.output import emit
from steelyard.cli.parameters import OUTPUT, SOURCE, Alpha, OutputFlags, SourceFlags, Sources, keywords


def confidence(
    *sources: Sources,
    models: Annotated[list[str] | None, Parameter(name=["--model", "-m"])] = None,
    risk: float | None = None,
    pass_at: float | None = None,
    seed: int = 0,
    alpha: Alpha = 0.05,
    options: SourceFlags = SOURCE,
    output: OutputFlags = OUTPUT,
) -> int:
    """Can a model's confidence be trusted?

    Parameters
    ----------
    models
        Judge only this model. Repeat it for more.
    risk
        The confidence above which you would trust an answer. By default, utility is averaged over all levels.
    pass_at
        The score from which an answer counts as right, where scores are not just right or wrong.
    seed
        The seed for the draws behind the noise floor.
    """
    given: dict[str, Any] = {
        "models": models,
        "risk": risk,
        "pass_at": pass_at,
        "seed": seed,
        "alpha": alpha,
        **keywords(options),
    }
    return emit(lambda: steelyard.confidence(sources, **given), output)
