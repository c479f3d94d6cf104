"""How two models' answers differ item by item, which equal means can hide (Dutta et al. 2024)."""

import json
from dataclasses import dataclass

import numpy as np
import polars as pl
import scipy

from steelyard.analysis.scores import Scores
from steelyard.records.display import Paragraph, counted, number

_LONGEST_ANSWER, _MOST_CHANGES = 500, 1000


@dataclass(frozen=True)
class Flips:
    """Among `n` pairs of replies: those that only a has right, those that only b has, and those whose answers differ.

    The first two are None unless scores are right or wrong, and `changed` is None unless both have their answers.
    """

    n: int
    a_only: int | None
    b_only: int | None
    changed: int | None


@dataclass(frozen=True)
class Change:
    """An item's mean score for each model."""

    task: str
    item: str
    score_a: float
    score_b: float


def find_changes(scores: Scores, a: str, b: str) -> list[Change]:
    means = {name: pl.col("score").filter(model=model).mean() for name, model in (("a", a), ("b", b))}
    gap = (pl.col("a") - pl.col("b")) * (-1 if scores.lower_is_better else 1)
    items = scores.table.group_by("task", "item").agg(**means).filter(gap.abs() > 1e-12)
    return [Change(*row) for row in items.sort(gap, "task", "item").head(_MOST_CHANGES).rows()]


def find_flips(scores: Scores, a: str, b: str) -> tuple[Flips | None, float | None]:
    """The flips, and the mean of KL(a || b) in nats over each item's options, where both have log-likelihoods."""
    table = scores.table.drop_nulls("score")
    keys = [name for name in ("task", "item", "variant", "sample") if name in table.columns]
    texts = [pl.col(name).cast(pl.String) for name in ("answer", "output") if name in table.columns]
    unread = pl.col("status").cast(pl.String).eq_missing("unparsed") if "status" in table.columns else pl.lit(False)
    answer = pl.when(~unread).then(pl.coalesce(*texts, pl.lit(None, pl.String)).str.strip_chars())
    likelihoods = pl.col("loglikelihoods") if "loglikelihoods" in table.columns else pl.lit(None)
    rows = table.select(
        *(pl.col(key).fill_null(0) if key == "sample" else key for key in keys),
        "model",
        "score",
        answer=answer.str.head(_LONGEST_ANSWER),
        options=likelihoods.cast(pl.String),
    )
    if rows.n_unique(["model", *keys]) < len(rows):  # repeats with no numbers cannot be matched
        return None, None
    both = rows.filter(model=a).join(rows.filter(model=b), on=keys, suffix="_b", nulls_equal=True)
    a_only = b_only = changed = None
    if (
        scores.bounds
        and scores.combiner in (None, "macro-f1")
        and both["score"].append(both["score_b"]).is_in(scores.bounds).all()
    ):
        lead = (both["score"] - both["score_b"]) * (-1 if scores.lower_is_better else 1)
        a_only, b_only = int((lead > 0).sum()), int((lead < 0).sum())
    if both["answer"].count() and both["answer_b"].count():
        changed = int(both["answer"].ne_missing(both["answer_b"]).sum())
    flips = Flips(len(both), a_only, b_only, changed) if len(both) and (a_only, changed) != (None, None) else None
    found = [kl for pair in both.select("options", "options_b").drop_nulls().rows() if (kl := _kl(*pair)) is not None]
    return flips, float(np.mean(found)) if found else None


def describe_flips(flips: Flips | None, kl: float | None, a: str, b: str) -> list[Paragraph]:
    parts = []
    if flips and flips.a_only is not None:
        parts.append(f"Only {a} is right on {flips.a_only:,} of {flips.n:,}, and only {b} on {flips.b_only:,}.")
    if flips and flips.changed is not None:
        parts.append(f"They differ in {flips.changed:,} of {counted(flips.n, 'answer')}.")
    if kl is not None:
        parts.append(f"Over the options, the mean KL divergence of {a} from {b} is {number(kl)} nats.")
    return [Paragraph(" ".join(parts))] if parts else []


def _kl(first: str, second: str) -> float | None:
    try:
        both = np.array([json.loads(first), json.loads(second)], dtype=float)
    except (TypeError, ValueError):
        return None
    if both.ndim != 2 or both.shape[1] < 2 or not np.isfinite(both).all():
        return None
    p, q = scipy.special.log_softmax(both, axis=1)
    return max(float(np.exp(p) @ (p - q)), 0)
