from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

import steelyard
from steelyard.cli.output import emit
from steelyard.cli.parameters import OUTPUT, RUN, Alpha, Models, OutputFlags, RunFlags, keywords

app = App(name="suite", help="List, make and sweep ready-made benchmarks. Run one with `steelyard run suite:NAME`.")


@app.command(name="list", sort_key=0)
def list_suites(*, output: OutputFlags = OUTPUT) -> int:
    """The standard and the generated suites, with their knobs."""
    return emit(steelyard.suite_list, output)


@app.command(sort_key=1)
def make(
    name: str,
    /,
    *,
    file: Annotated[Path, Parameter(name=["--output", "-o"])],
    items: int | None = None,
    seed: int | None = None,
    output: OutputFlags = OUTPUT,
) -> int:
    """Write a suite's items with their answers, and a task file that runs them.

    Parameters
    ----------
    name
        A suite, with any knobs, such as graphs,hops=12.
    file
        A table such as items.jsonl. The task file goes beside it, as items.yaml.
    items
        How many items. Each has a row for each of its views.
    seed
        The same seed gives the same items.
    """
    return emit(lambda: steelyard.suite_make(name, file, items=items, seed=seed), output)


@app.command(sort_key=2)
def sweep(
    name: str,
    /,
    *,
    models: Models,
    knob: str | None = None,
    items: int | None = None,
    metric: str | None = None,
    alpha: Alpha = 0.05,
    options: RunFlags = RUN,
    output: OutputFlags = OUTPUT,
) -> int:
    """Vary one knob (setting) of a generated suite, and find where each model breaks.

    Parameters
    ----------
    name
        A generated suite, with any other knobs.
    knob
        A knob and its values from easy to hard, such as hops=2,4,8 or views=table,prose. Each suite has a default.
    items
        How many items at each value.
    metric
        Which of the suite's metrics to plot.
    """
    compute = partial(steelyard.suite_sweep, name, models, knob=knob, items=items, metric=metric, alpha=alpha)
    return emit(partial(compute, **keywords(options)), output)


@app.command(sort_key=3)
def sampler(
    *samplers: Annotated[str, Parameter(name="SAMPLER", allow_leading_hyphen=False)],
    steps: Annotated[list[int] | None, Parameter(consume_multiple=True)] = None,
    vocabulary: int = 8,
    length: int = 32,
    sequences: int = 2000,
    temperature: float = 1,
    seed: int = 0,
    alpha: Alpha = 0.05,
    output: OutputFlags = OUTPUT,
) -> int:
    """Measure the error that a diffusion sampler adds, against an exact Markov-chain oracle.

    Parameters
    ----------
    samplers
        random, confidence, independent, left-to-right, or module:function. The default is those four.
    steps
        The numbers of steps to try. By default they double up to the length.
    vocabulary
        The number of symbols in the chain.
    length
        The tokens in a sequence.
    sequences
        How many sequences to draw.
    temperature
        Sharpens (below 1) or flattens the denoiser's posteriors.
    seed
        The seed for the chain and the samples.
    """
    compute = partial(steelyard.suite_sampler, samplers, vocabulary=vocabulary, length=length, sequences=sequences)
    return emit(partial(compute, steps=steps or (), temperature=temperature, seed=seed, alpha=alpha), output)
