"""`audit drift` on existing results: what changed between two sets of scores for the same items."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from steelyard.analysis.contrasts import refuse_raced
from steelyard.analysis.matrix import ScoreMatrix
from steelyard.analysis.scores import Scores, load_scores
from steelyard.audits.evidence import Findings, figures_table
from steelyard.audits.results import METHOD, AuditEffect, AuditResult, adjust_p_values
from steelyard.audits.stats.contrasts import EffectSize, disagreement, item_means, paired_gap, widen_to_null
from steelyard.records.display import counted, number
from steelyard.records.errors import InputError, listing
from steelyard.records.options import as_list
from steelyard.records.results import Notice
from steelyard.records.source_options import SourceOptions
from steelyard.stats.means import Floats
from steelyard.tasks.loading import FAMILIES
from steelyard.tasks.task import Task

QUESTION = "Has the model changed, beyond its own sampling noise?"
_MAX_TASKS = 30
_KEY = ("task", "item")

# The later model's name, with the earlier and the later scores.
Pair = tuple[str, Scores, Scores]


def holds_results(source: Any) -> bool:
    """Whether the `task` argument holds results and not a task. None stands for the store."""
    if isinstance(source, str | Path):
        path = Path(source)
        is_task = path.suffix.lower() in (".yaml", ".yml") or (path / "task.yaml").is_file()
        return not is_task and str(source).partition(":")[0] not in FAMILIES
    return not isinstance(source, Task | Mapping)


def drift_between(
    source: Any, models: Any, options: SourceOptions, alpha: float, *, before: Any = None, after: Any = None
) -> AuditResult:
    """Compare two models of one source, or the same models in two sources. Nothing is called."""
    names = [str(side) for side in (before, after) if side is not None] + as_list(models)
    sources = as_list(source) or [None]
    if len(sources) > 2:
        raise InputError("drift takes one set of results, or two: the earlier, then the later.")
    pairs = (
        _pair_in_one_source(sources[0], names, options)
        if len(sources) == 1
        else _pair_across_sources(sources, names, options)
    )
    findings = measure_changes(pairs, alpha)
    notices = [notice for _, *sides in pairs for side in sides for notice in side.notices]
    metric = pairs[0][2].metric or "score"
    report = findings.to_report(audit="drift", question=QUESTION, task="", metric=metric)
    effects = adjust_p_values([replace(effect, audit="drift", metric=metric) for effect in findings.effects], alpha)
    return AuditResult(
        method=METHOD,
        alpha=alpha,
        warnings=tuple(dict.fromkeys([*notices, *findings.notices])),
        effects=effects,
        audits=[report],
    )


def measure_changes(pairs: Sequence[Pair], alpha: float) -> Findings:
    """The paired change in score, overall and by task, and any disagreement beyond that between samples."""
    parts = [_measure_change(*pair, alpha) for pair in pairs]
    rows = [part.details for part in parts]
    return Findings(
        [effect for part in parts for effect in part.effects],
        [figures_table(rows)] if rows else [],
        {"models": rows},
        [notice for part in parts for notice in part.notices],
        " ".join(part.verdict for part in parts if part.verdict),
    )


def _measure_change(model: str, before: Scores, after: Scores, alpha: float) -> Findings:
    both, control = _stack(before, after), str(before.table["model"][0])
    refuse_raced(both)
    matrix, notices = ScoreMatrix.of(both), []
    later, earlier = matrix.values
    if not (shared := ~np.isnan(later - earlier)).any():
        raise InputError(f"{control} and {model} have no scored item in common, so nothing can be compared.")
    gaps = _score_gaps(both, matrix, shared, alpha)
    baseline = "before" if control == model else control
    effects = [AuditEffect.of(model, name, baseline, "score", gap) for name, gap in gaps.items()]
    answers = paired_gap(*_disagreement(both, matrix), design=matrix.design, bounds=(0, 1), alpha=alpha).upward()
    if answers.n:
        effects.append(AuditEffect.of(model, "across versions", "within a version", "disagreement", answers))
    else:
        message = f"drift: with one sample an item, changes in {model} that cancel out cannot be seen."
        notices.append(Notice("one_sample", message))
    if lost := int((~shared).sum()):
        notices.append(Notice("missing_scores", f"{model}: left out {counted(lost, 'item')} not scored in both."))
    moved = matrix.sign * (later - earlier)[shared]
    row = {"model": model, "items_worse": int((moved < 0).sum()), "items_better": int((moved > 0).sum())}
    row |= {"unusable_before": _unusable_share(before), "unusable_after": _unusable_share(after)}
    firm = sorted((gap.effect, name) for name, gap in gaps.items() if name != "overall" and gap.p * len(gaps) <= alpha)
    ends = ", ".join(f"{name} {number(size, signed=True)}" for size, name in (*firm[:1], *firm[-1:]))
    verdict = (
        f"For {model}, tasks moved in opposite directions: {ends}." if firm and firm[0][0] < 0 < firm[-1][0] else ""
    )
    return Findings(effects, (), row, notices, verdict)


def _score_gaps(both: Scores, matrix: ScoreMatrix, shared: Any, alpha: float) -> dict[str, EffectSize]:
    (later, earlier), gaps = matrix.values, {}
    variances = both.table.group_by(_KEY).agg(pl.col("score").var()).sort(_KEY)["score"].to_numpy()
    for name, part in _task_masks(matrix).items():
        if (kept := part & shared).any():
            design, counts = matrix.design.select(kept), matrix.scored[:, kept]
            gaps[name] = paired_gap(later[kept], earlier[kept], design=design, bounds=both.bounds, alpha=alpha)
            if np.any(counts[0] != counts[1]):
                shuffled = float(variances[kept] @ (1 / counts).sum(axis=0)) / kept.sum() ** 2
                gaps[name] = widen_to_null(gaps[name], shuffled, alpha, both.bounds)
    return gaps


def _pair_in_one_source(source: Any, names: list[str], options: SourceOptions) -> list[Pair]:
    scores = load_scores(source, options, names=list(dict.fromkeys(names)))
    present = scores.table["model"].unique(maintain_order=True).to_list()
    if len(present) != 2 or len(names) not in (0, 2):
        raise InputError(
            f"Say which two to compare, with --before and --after; MODEL@RUN names a stored run. These results hold "
            f"{listing(present, 8)}. To call a model again, name its task file."
        )
    return [(present[1], _only(scores, present[0]), _only(scores, present[1]))]


def _pair_across_sources(sources: Sequence[Any], names: list[str], options: SourceOptions) -> list[Pair]:
    before, after = (load_scores(source, options) for source in sources)
    old, new = (side.table["model"].unique(maintain_order=True).to_list() for side in (before, after))
    if names and set(names) <= set(old) & set(new):
        matched = [(name, name) for name in dict.fromkeys(names)]
    elif names:
        matched = [(names[0], names[1])] if len(names) == 2 and names[0] in old and names[1] in new else []
    else:
        matched = [(old[0], new[0])] if len(old) == len(new) == 1 else [(name, name) for name in new if name in old]
    if not matched:
        raise InputError(
            f"The earlier results hold {listing(old)}, and the later {listing(new)}. Name one of each with -m."
        )
    if before.metric and after.metric and before.metric != after.metric:
        raise InputError(
            f"The results hold different metrics, {before.metric} and {after.metric}. Pick one with --metric."
        )
    return [(b, _only(before, a), _only(after, b)) for a, b in matched]


def _only(scores: Scores, model: str) -> Scores:
    return replace(scores, table=scores.table.filter(model=model))


def _stack(before: Scores, after: Scores) -> Scores:
    parts = [side.table.with_columns(model=pl.lit(name)) for name, side in (("after", after), ("before", before))]
    if all(part["task"].n_unique() == 1 for part in parts) and "" in (parts[0]["task"][0], parts[1]["task"][0]):
        parts = [part.with_columns(task=pl.lit("")) for part in parts]
    bounds = before.bounds if before.bounds == after.bounds else None
    return replace(before, table=pl.concat(parts, how="diagonal_relaxed"), bounds=bounds)


def _task_masks(matrix: ScoreMatrix) -> dict[str, Any]:
    tasks = matrix.items["task"]
    names = tasks.unique(maintain_order=True).to_list() if 1 < tasks.n_unique() <= _MAX_TASKS else []
    named = {name if name not in ("", "overall") else f"task {name!r}": (tasks == name).to_numpy() for name in names}
    return {"overall": np.ones(len(tasks), dtype=bool), **named}


def _disagreement(both: Scores, matrix: ScoreMatrix) -> tuple[Floats, Floats]:
    """Samples are compared by their answers where both sets have them, or else by their scores."""
    table = both.table.drop_nulls("score")
    answered = "answer" in table.columns and table.drop_nulls("answer")["model"].n_unique() == 2
    said = pl.col("answer" if answered else "score").cast(pl.String).fill_null("")
    # Variants are different prompts, so they are not repeats of one another.
    key = [*_KEY, pl.col("variant").fill_null("")] if "variant" in table.columns else _KEY
    coded = table.select(*_KEY, "model", row=pl.struct(*key).rank("dense") - 1, said=said)
    coded = coded.with_columns(column=pl.col("said").rank("dense").over("row") - 1)
    side, row, column = (
        (coded["model"] == "after").cast(pl.Int8).to_numpy(),
        *coded.select("row", "column").to_numpy().T,
    )
    counts = np.zeros((2, row.max() + 1, column.max() + 1))
    np.add.at(counts, (side, row, column), 1)
    owners = coded.unique("row").sort("row").join(matrix.items.with_row_index(), on=_KEY, maintain_order="left")
    across, within = item_means(np.array(disagreement(*counts)), owners["index"].to_numpy(), len(matrix.items))
    return across, within


def _unusable_share(scores: Scores) -> float | None:
    """The share of replies that were unparsed, cut off or refused."""
    if "status" not in scores.table.columns:
        return None
    return float(scores.table["status"].is_in(["unparsed", "truncated", "refused"]).fill_null(False).to_numpy().mean())
