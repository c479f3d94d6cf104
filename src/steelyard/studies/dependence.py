"""Find prompts that are near copies of each other, and count them as fewer items."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias, Unpack

import numpy as np
import polars as pl

from steelyard.analysis.caveats import data_notices
from steelyard.analysis.inputs import ITEM_KEY, check_range, first_per_item, load_usable_scores, model_means
from steelyard.analysis.matrix import ScoreMatrix
from steelyard.analysis.scores import Scores
from steelyard.analysis.sources import Source, resolve_column
from steelyard.formats.rows import read_frame
from steelyard.formats.writing import write_table
from steelyard.models.embeddings import DEFAULT_EMBEDDER, embed
from steelyard.records.display import Block, Estimate, IntervalChart, Paragraph, Table, counted, interval, level, number
from steelyard.records.errors import InputError
from steelyard.records.results import Notice, Result, check_alpha, finite
from steelyard.records.source_options import SourceKeywords
from steelyard.stats.means import Codes, Floats, mean_interval
from steelyard.studies.stats.hierarchy import cluster_vectors, pooled_mean

Embedder: TypeAlias = str | Callable[[list[str]], Any]

MAX_PROMPTS = 15_000
_CUTS, _FEW_CLUSTERS, _GROUPS_SHOWN = 9, 5, 5
_ONE_TEMPLATE = Notice(
    "few_clusters",
    "Nearly all prompts look alike, so the intervals are wide and rough. If they only share a template or "
    "instructions, point --text at the part that varies, or raise --similarity.",
)


@dataclass(frozen=True, kw_only=True)
class ClusteredMean:
    """`mean` counts each cluster once; `naive_mean` counts each item. `effective_items` would be as precise."""

    model: str
    n: int
    mean: float
    low: float | None
    high: float | None
    effective_items: float | None
    naive_mean: float
    naive_low: float | None
    naive_high: float | None


@dataclass(frozen=True)
class PromptCluster:
    items: Sequence[str]
    example: str


@dataclass(frozen=True, kw_only=True)
class Dependence(Result):
    """`clusters` and `groups` (those of several items) are at the `similarity` that fits the scores best."""

    n: int
    clusters: int
    similarity: float
    effective_items: float | None
    models: Sequence[ClusteredMean]
    groups: Sequence[PromptCluster]

    @property
    def conclusion(self) -> str:
        top = self.models[0]
        worth = f", worth about {self.effective_items:,.0f} independent items" if self.effective_items else ""
        return (
            f"The {self.n:,} prompts form {counted(self.clusters, 'cluster')}{worth}. Over clusters, {top.model} "
            f"scores {number(top.mean)} ({level(self.alpha)} interval {interval(top.low, top.high)}); taken as "
            f"independent, the items give {number(top.naive_mean)} {interval(top.naive_low, top.naive_high)}."
        )

    def blocks(self) -> list[Block]:
        span = f"{level(self.alpha)} interval"
        rows = [
            (
                row.model,
                number(row.mean),
                interval(row.low, row.high),
                "-" if row.effective_items is None else f"{row.effective_items:,.0f}",
                number(row.naive_mean),
                interval(row.naive_low, row.naive_high),
            )
            for row in self.models
        ]
        groups = [(f"{len(one.items):,}", " ".join(one.example.split())[:90]) for one in self.groups[:_GROUPS_SHOWN]]
        return [
            IntervalChart("Over clusters", [Estimate(r.model, r.mean, r.low, r.high) for r in self.models], "score"),
            Table(("model", "over clusters", span, "effective items", "over items", span), rows),
            *([Table(("items", "example"), groups, "The largest clusters")] if groups else []),
            Paragraph(self.method, aside=True),
        ]


def cluster(
    source: Source = None,
    *,
    text: str = "prompt",
    prompts: str | Path | None = None,
    key: str = "item",
    embedder: Embedder = DEFAULT_EMBEDDER,
    similarity: tuple[float, float] = (0.7, 0.9),
    output: str | Path | None = None,
    alpha: float = 0.05,
    **options: Unpack[SourceKeywords],
) -> Dependence:
    """Cluster the items by the embedding of their `text`, and estimate each model's mean over clusters.

    `prompts` is a file that holds the texts, with item ids in its column `key`. `embedder` is a model's name, or a
    function from texts to vectors. `output` gets the scores with a `cluster` column, for `rank` and `compare`.
    """
    check_alpha(alpha)
    check_range("similarity", similarity[0], 0, similarity[1])
    check_range("similarity", similarity[1])
    scores = replace(load_usable_scores(source, options, texts=True), cluster=None)
    matrix = ScoreMatrix.of(scores)
    texts, levels = _read_texts(scores, matrix, text, prompts, key), np.linspace(*similarity, _CUTS).tolist()
    distinct = {prompt: row for row, prompt in enumerate(dict.fromkeys(texts))}
    text_of = [distinct[prompt] for prompt in texts]
    cuts = [cut[text_of] for cut in cluster_vectors(_embed_texts(list(distinct), embedder), levels)]
    rows, weights = zip(*(_estimate_model(matrix, row, cuts, alpha) for row in range(len(matrix.models))), strict=True)
    best = int(np.argmax(np.mean(weights, axis=0).round(9)))
    labelled = matrix.items.with_columns(cluster=pl.Series(cuts[best]), text=pl.Series(texts))
    groups = labelled.group_by("cluster", maintain_order=True).agg("item", pl.col("text").first())
    notices = list(data_notices(scores, matrix))
    if len(groups) < min(_FEW_CLUSTERS, len(texts)):
        notices.append(_ONE_TEMPLATE)
    if output is not None:
        table = scores.table.drop("cluster", strict=False).join(
            labelled.drop("text"), on=ITEM_KEY, maintain_order="left"
        )
        notices += write_table(table if any(labelled["task"]) else table.drop("task"), Path(output))
    # A model's figures are for its own items, but the order must not reward it for having had easy ones.
    handicap = (model_means(matrix) - np.nanmean(matrix.values, axis=1)).round(12)
    order = sorted(range(len(rows)), key=lambda at: -matrix.sign * (rows[at].mean + handicap[at]))
    repeated = [PromptCluster(items, example) for _, items, example in groups.rows() if len(items) > 1]
    effective = [row.effective_items for row in rows if row.effective_items]
    return Dependence(
        method=(
            f"After BHM-ESC: prompts are clustered without their scores, at cosine similarities from {similarity[0]:g} "
            f"to {similarity[1]:g}. Each cluster has its own rate from a shared prior, and the cuts are weighed by how "
            "well they fit. Intervals are credible intervals for the mean over new clusters like these."
        ),
        alpha=alpha,
        warnings=tuple(notices),
        n=len(texts),
        clusters=len(groups),
        similarity=round(levels[best], 6),
        effective_items=float(np.median(effective)) if effective else None,
        models=[rows[at] for at in order],
        groups=sorted(repeated, key=lambda one: -len(one.items)),
    )


def _read_texts(scores: Scores, matrix: ScoreMatrix, text: str, prompts: str | Path | None, key: str) -> list[str]:
    table = scores.table if prompts is None else read_frame(Path(prompts))
    column = resolve_column(table, text, "--text" if prompts else "--text (or give the texts with --prompts FILE)")
    table = table.with_columns(__text=pl.col(column).cast(pl.String).str.strip_chars().replace("", None))
    if prompts is not None:
        table = table.with_columns(item=pl.col(resolve_column(table, key, "--key")).cast(pl.String))
        on = list(ITEM_KEY) if "task" in table.columns and matrix.items["item"].is_duplicated().any() else ["item"]
        table = matrix.items.join(table.select(pl.col(*on).cast(pl.String), "__text"), on=on)
    found = first_per_item(table, ["__text"], matrix)
    if not (lacking := found.filter(pl.col("__text").is_null())).is_empty():
        raise InputError(
            f"Item {lacking['item'][0]} has no {column}; {len(lacking):,} of {len(found):,} items lack one."
        )
    return found["__text"].to_list()


def _embed_texts(texts: list[str], embedder: Embedder) -> Floats:
    if len(texts) > MAX_PROMPTS:
        raise InputError(
            f"{len(texts):,} different prompts is over the limit of {MAX_PROMPTS:,}. Take one --task at a time."
        )
    vectors = np.asarray(embed(texts, embedder) if isinstance(embedder, str) else embedder(texts), dtype=np.float32)
    right_shape = vectors.ndim == 2 and len(vectors) == len(texts)
    if not (right_shape and np.isfinite(vectors).all() and vectors.any(axis=1).all()):
        raise InputError(f"The embedder must give one finite, non-zero vector for each of the {len(texts):,} texts.")
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def _estimate_model(matrix: ScoreMatrix, row: int, cuts: list[Codes], alpha: float) -> tuple[ClusteredMean, Floats]:
    present = matrix.scored[row] > 0
    x = matrix.values[row, present]
    pooled = pooled_mean(x, [cut[present] for cut in cuts], matrix.bounds, alpha)
    estimate, naive = pooled.estimate, mean_interval(x, bounds=matrix.bounds, alpha=alpha)
    effective = min((x.var() + (x.mean() - estimate.mean) ** 2) / estimate.se**2, len(x)) if np.ptp(x) else None
    # Dependence never adds precision, and the plain interval allows for rare extremes that the sample missed.
    bounds = matrix.bounds or (-np.inf, np.inf)
    widest = np.clip(estimate.mean + np.array([naive.low, naive.high]) - naive.mean, *bounds)
    clustered = ClusteredMean(
        model=matrix.models[row],
        n=len(x),
        mean=estimate.mean,
        low=finite(np.minimum(estimate.low, widest[0])),
        high=finite(np.maximum(estimate.high, widest[1])),
        effective_items=finite(effective),
        naive_mean=naive.mean,
        naive_low=finite(naive.low),
        naive_high=finite(naive.high),
    )
    return clustered, pooled.weights
