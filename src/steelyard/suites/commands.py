from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from steelyard.cli.forwarding import forwards_to
from steelyard.cli.parameters import Alpha, Models, RunFlags

app = App(name="suite", help="List, make and sweep ready-made benchmarks. Run one with `steelyard run suite:NAME`.")


@app.command(name="list", sort_key=0)
@forwards_to("suite_list")
def list_suites(word: str | None = None, /) -> None:
    """The standard and the generated suites, with their knobs.

    Args:
        word: Search for this among the suites, and among the tasks of lm-eval and Inspect if they are installed.
    """


@app.command(sort_key=1)
@forwards_to("suite_make", file="output")
def make(
    name: str,
    /,
    *,
    file: Annotated[Path, Parameter(name=["--output", "-o"])],
    items: int | None = None,
    seed: int | None = None,
) -> None:
    """Write a suite's items with their answers, and a task file that runs them.

    Args:
        name: A suite, with any knobs, such as graphs,hops=12.
        file: A table such as items.jsonl. The task file goes beside it, as items.yaml.
        items: How many items. Each has a row for each of its views.
        seed: The same seed gives the same items.
    """


@app.command(sort_key=2)
@forwards_to("suite_sweep", RunFlags)
def sweep(
    name: str,
    /,
    *,
    models: Models,
    knob: str | None = None,
    items: int | None = None,
    metric: str | None = None,
    alpha: Alpha = 0.05,
) -> None:
    """Vary one knob (setting) of a generated suite, and find where each model breaks.

    Args:
        name: A generated suite, with any other knobs.
        knob: A knob and its values from easy to hard, such as hops=2,4,8 or views=table,prose. Each suite has a
            default.
        items: How many items at each value.
        metric: Which of the suite's metrics to plot.
    """


@app.command(sort_key=3)
@forwards_to("suite_sampler")
def sampler(
    *samplers: Annotated[str, Parameter(name="SAMPLER", allow_leading_hyphen=False)],
    steps: Annotated[list[int] | None, Parameter(consume_multiple=True)] = None,
    vocabulary: int = 8,
    length: int = 32,
    sequences: int = 2000,
    temperature: float = 1,
    seed: int = 0,
    alpha: Alpha = 0.05,
) -> None:
    """Measure the error that a diffusion sampler adds, against an exact Markov-chain oracle.

    Args:
        samplers: random, confidence, independent, left-to-right, or module:function. The default is those four.
        steps: The numbers of steps to try. By default they double up to the length.
        vocabulary: The number of symbols in the chain.
        length: The tokens in a sequence.
        sequences: How many sequences to draw.
        temperature: Sharpens (below 1) or flattens the denoiser's posteriors.
        seed: The seed for the chain and the samples.
    """
