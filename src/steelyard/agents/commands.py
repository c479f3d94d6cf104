from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

import steelyard
from steelyard.cli.output import emit
from steelyard.cli.parameters import OUTPUT, RUN, SOURCE, Alpha, OutputFlags, RunFlags, SourceFlags, Sources, keywords
from steelyard.records.errors import InputError

app = App(name="agent", help="Environments, reliability, ablations and routers for agents.")


@app.command(name="list")
def list_(*, output: OutputFlags = OUTPUT) -> int:
    """List the environments and their knobs."""
    from steelyard.agents.catalog import list_environments

    return emit(list_environments, output)


@app.command
def check(environment: str, /, *, output: OutputFlags = OUTPUT) -> int:
    """Test an environment with scripted policies: the oracle must win, and shortcuts must not.

    Parameters
    ----------
    environment
        A name or a world's YAML file, with any knobs, such as shop,items=20.
    """
    from steelyard.agents.contract import check_environment

    return emit(lambda: check_environment(environment), output)


@app.command
def draft(
    topic: str,
    /,
    *,
    model: Annotated[str, Parameter(name=["--model", "-m"])],
    count: int = 3,
    repairs: int = 2,
    folder: Annotated[Path, Parameter(name=["--output", "-o"])] = Path("worlds"),
    options: RunFlags = RUN,
    output: OutputFlags = OUTPUT,
) -> int:
    """Have a model draft database worlds, and keep those that pass their checks.

    Parameters
    ----------
    topic
        What the worlds are about, such as "a lending library".
    model
        The model that writes them.
    count
        The number of drafts.
    repairs
        How often a draft that fails is sent back with its error.
    folder
        The folder for the worlds that are kept.
    """
    from steelyard.agents.drafting import draft_worlds

    given = keywords(options)
    return emit(lambda: draft_worlds(topic, model, count=count, repairs=repairs, folder=folder, **given), output)


@app.command
def reliability(
    *sources: Sources,
    k: Annotated[list[int] | None, Parameter(name=["--k", "-k"])] = None,
    alpha: Alpha = 0.05,
    options: SourceFlags = SOURCE,
    output: OutputFlags = OUTPUT,
) -> int:
    """pass@k and pass^k: can a model ever do an item, and can it every time?

    Parameters
    ----------
    k
        The number of tries. Repeat it for more. The default is 1, 2, 4 and so on.
    """
    return emit(lambda: steelyard.pass_at_k(sources, k=k, alpha=alpha, **keywords(options)), output)


@app.command
def failures(
    *sources: Sources, alpha: Alpha = 0.05, options: SourceFlags = SOURCE, output: OutputFlags = OUTPUT
) -> int:
    """Group failed episodes by their cause."""
    from steelyard.analysis.failures import failures

    return emit(lambda: failures(sources, alpha=alpha, **keywords(options)), output)


@app.command
def ablate(
    *sources: Sources,
    arm: list[str] | None = None,
    component: list[str] | None = None,
    alpha: Alpha = 0.05,
    options: SourceFlags = SOURCE,
    output: OutputFlags = OUTPUT,
) -> int:
    """Which component earns its cost? By default, components are read from names such as base+plan+review.

    Parameters
    ----------
    arm
        A model and its components, as MODEL=plan+review, or MODEL= for none. Repeat it for each model.
    component
        A column that says whether a component is on. Repeat it for more.
    """
    arms = {model: list(filter(None, parts.split("+"))) for model, parts in _pairs(arm, "--arm MODEL=plan+review")}
    given = keywords(options)
    return emit(lambda: steelyard.ablate(sources, arms=arms, components=component or (), alpha=alpha, **given), output)


@app.command
def cost(
    *sources: Sources,
    baseline: list[str] | None = None,
    alpha: Alpha = 0.05,
    options: SourceFlags = SOURCE,
    output: OutputFlags = OUTPUT,
) -> int:
    """Compare strategies with plain calls and majority votes at equal cost.

    Parameters
    ----------
    baseline
        A model to compare with. Repeat it for more. The default is every plain model and vote.
    """
    from steelyard.analysis.equal_cost import equal_cost

    return emit(lambda: equal_cost(sources, baselines=baseline or (), alpha=alpha, **keywords(options)), output)


@app.command
def route(
    *sources: Sources,
    tier: list[str] | None = None,
    alpha: Alpha = 0.05,
    options: SourceFlags = SOURCE,
    output: OutputFlags = OUTPUT,
) -> int:
    """Score routers step by step, on target tiers and cost.

    Parameters
    ----------
    tier
        A tier and its price, as NAME=PRICE. Repeat it, weakest first. The default is small=1, medium=5, large=25.
    """
    from steelyard.analysis.routing import score_routers

    try:
        tiers = {name: float(price) for name, price in _pairs(tier, "--tier NAME=PRICE")}
    except ValueError as error:
        raise InputError(f"--tier takes NAME=PRICE, with a number for the price: {error}.") from error
    return emit(lambda: score_routers(sources, tiers=tiers, alpha=alpha, **keywords(options)), output)


def _pairs(texts: list[str] | None, form: str) -> list[tuple[str, str]]:
    for text in texts or ():
        if not text.rpartition("=")[0]:
            raise InputError(f"Write {form}, not {text!r}.")
    return [text.rpartition("=")[::2] for text in texts or ()]
