from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, Group, Parameter

import steelyard
from steelyard.analysis.policies.options import PolicyOptions
from steelyard.cli.output import emit
from steelyard.cli.parameters import OUTPUT, SOURCE, OutputFlags, SourceFlags, Sources, keywords

app = App(name="policy", help="Fit and apply rules with a guarantee: abstain, route and more.")

Out = Annotated[Path | None, Parameter(name=["--output", "-o"])]
PolicyFlags = Annotated[PolicyOptions, Parameter(name="*", group=Group("The policy", sort_key=0))]
POLICY = PolicyOptions()


@app.command(sort_key=0)
def fit(
    kind: Literal["abstain", "recalibrate", "operating-point", "sets", "claims", "route", "cache"],
    /,
    *sources: Sources,
    file: Out = None,
    alpha: float = 0.05,
    policy: PolicyFlags = POLICY,
    options: SourceFlags = SOURCE,
    output: OutputFlags = OUTPUT,
) -> int:
    """Fit a policy on one part of the data, and check it on another.

    Parameters
    ----------
    kind
        Abstain at an error rate, recalibrate, reach a false-positive rate, give sets of options, filter claims,
        route between two models, or set a semantic cache's threshold.
    file
        Save the policy to this JSON file.
    alpha
        The chance that a guarantee fails, and that an interval misses.
    """
    given: dict[str, Any] = {**keywords(policy), **keywords(options)}
    return emit(lambda: steelyard.policy_fit(kind, sources, output=file, alpha=alpha, **given), output)


@app.command(sort_key=1)
def apply(
    policy: Path,
    source: str | None = None,
    /,
    *,
    file: Out = None,
    options: SourceFlags = SOURCE,
    output: OutputFlags = OUTPUT,
) -> int:
    """Add a saved policy's decisions to new rows.

    Parameters
    ----------
    policy
        A file that `policy fit` saved.
    source
        A table with the columns that the policy reads. The default is the store.
    file
        Write the rows and their decisions to this file, in the format that its name asks for.
    """
    return emit(lambda: steelyard.policy_apply(policy, source, output=file, **keywords(options)), output)
