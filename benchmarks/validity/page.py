"""Cells as lines of text, and as the manual's page."""
# ruff: noqa: E501

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from validity.catalogue import NOT_SIMULATED, SECTIONS, STUDIES
from validity.results import Result
from validity.study import RUNS, Cell

PATH = Path(__file__).parents[2] / "docs" / "validity.md"
INTRODUCTION = """\
# Validity

Does a 95% interval hold the truth 95% of the time? This page checks each interval, test and guarantee by simulation,
on well-behaved data and on data that is hard for it. Other data can be harder. `benchmarks/run validity` writes it.

Each cell is {runs:,} seeded runs at the default alpha of 0.05, so a rate near 95% has a standard error of 0.7 points.

| column | meaning |
|---|---|
| claim | What is checked. "Equal models split" is a verdict of better or worse between models with one true mean. |
| ours | How often the interval `covers` the truth, a verdict or guarantee `errs`, or a test `finds` a real effect. "Of 900" counts the runs that gave an interval at all. |
| standard | The same for the usual method, from SciPy, statsmodels or ppi_py: Wilson's, the t, the paired t or the cluster-robust t interval; Bonferroni's for `winner`; PPI++; logistic regression for votes; the large-sample interval for kappa and Pearson's r. |
| width | Our median width over the standard method's. |
| warned | The share of runs with a warning that names what makes the population hard, such as `heavy_tail`, `few_clusters`, `different_items` or `few_raters`. On well-behaved data, any such warning counts. |

| mark | meaning |
|---|---|
| none | An interval covers at least 93%, or an error rate is within 2.33 standard errors of the stated one. |
| warns | The rate does not hold, and the result says why: in at least 90% of all runs, and of the wrong ones. |
| **too sure** | The rate does not hold, and the result does not say so that often. |
| **too wide** | From 200 items on, over 1.25 times as wide as a standard method that holds. |
| **warns needlessly** | A warning in 10% or more of the runs on well-behaved data. |

Most runs call the public function on a table that is already read. For `probe`, and every audit but `drift`, outcomes
are planted in place of a model's replies and go through the analysis that the command calls;
[Audits](measurements.md#planted-effects-and-false-alarms) has smaller runs from end to end. Real tables are drawn from with replacement, so the whole
table gives the truth. They are HELM Lite (Stanford CRFM), HANNA (Chhun, Suchanek and Clavel), LLMDrift (Chen and
co-authors), BIG-Bench Hard (Suzgun and co-authors), llmfao (Ustalov) and the confidences of Plaut and co-authors.

```sh
benchmarks/run validity                                 # everything: {minutes:.0f} CPU minutes on 2 shared x86-64 cores
python benchmarks/bench_validity.py winner --runs 200   # only the studies with this in their name
python benchmarks/bench_validity.py --changed           # what is new or comes out differently, and then this page
```

To add an estimator, write a function from a sample to its checks, and cross it with populations in one line of a
`STUDIES` list in `benchmarks/validity`.
"""
WHY_MISSED = """\
Scores in a narrow band look just like scores that collapse now and then, until a collapse is seen. The
[allowance for rare extremes](comparing.md#how-an-interval-is-made) covers both, and costs width in the first.

From 30 clusters on, a rare kind of cluster that fails whole is [not always warned of](comparing.md#what-no-interval-can-see).
It can break an interval, and also the guarantee of `policy fit abstain`. Beyond this table, `judge bias` can accuse a fair
judge if the people share their mistakes.
"""
HEADER = ("population", "claim", "ours", "standard", "width", "warned", "mark")


def percent(share: float) -> str:
    return "" if np.isnan(share) else f"{100 * share:.1f}%"


def row(cell: Cell) -> tuple[str, ...]:
    stated = f" (stated {100 * cell.stated:.3g}%)" if cell.kind == "errs" else ""
    given = f" of {cell.made:,}" if cell.made < cell.runs else ""
    ours = f"{cell.kind} {percent(cell.rate)}{given}{stated}" if cell.made else "none given"
    width = "" if np.isnan(cell.width_ratio) else f"{cell.width_ratio:.2f}"
    warned = f"{cell.warned:.0%}" if cell.warned else ""
    if warned and not cell.holds:
        warned += f" ({cell.warned_wrong:.0%} when wrong)"
    mark = ", ".join(f"**{miss}**" for miss in cell.misses) or ("" if cell.holds else "warns")
    return cell.population, cell.claim, ours, percent(cell.standard), width, warned, mark


def line(cell: Cell) -> str:
    _, claim, ours, *others, mark = row(cell)
    figures = [f"{name} {value}" for name, value in zip(HEADER[3:], others, strict=False) if value]
    return f"  {claim}: {'; '.join([ours, *figures])} {mark}".rstrip()


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) + "\n"


def cell_table(cells: Sequence[Cell]) -> str:
    """A study is named on its first row only."""
    rows, last = [], None
    for cell in cells:
        population, *figures = row(cell)
        names = (f"`{cell.method}`", population)
        rows.append((*(("", "") if names == last else names), *figures))
        last = names
    return table(("command", *HEADER), rows)


def render(stored: Mapping[str, Result]) -> str:
    sections = {title: [cell for one in own for cell in stored[one.name].cells] for title, own in SECTIONS.items()}
    seconds = sum(stored[study.name].seconds for study in STUDIES)
    cells = [cell for own in sections.values() for cell in own]
    missed, warned = [cell for cell in cells if cell.misses], sum(not (cell.holds or cell.misses) for cell in cells)
    summary = f"Of {len(cells)} cells, {len(missed)} miss the bar. Another {warned} meet it only by a warning.\n"
    parts = [INTRODUCTION.format(runs=RUNS, minutes=seconds / 60), "## Misses\n", summary]
    parts += [cell_table(missed), WHY_MISSED] if missed else []
    for title, own in sections.items():
        parts += [f"## {title}\n", cell_table(own)]
    return "\n".join([*parts, "## Not simulated here\n", table(("command", "why"), NOT_SIMULATED.items())])
