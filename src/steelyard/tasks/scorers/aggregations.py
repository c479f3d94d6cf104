"""lm-evaluation-harness's aggregations as scores that combine to the same figure, for its logs and its tasks alike."""

from collections.abc import Callable
from functools import partial
from typing import Any

from steelyard.records.episodes import Score
from steelyard.records.options import as_list
from steelyard.tasks.scorers.corpus import likelihood_score, overlap


def _overlap(name: str, pair: Any) -> Score:
    references, text = pair
    return overlap(name, as_list(text)[0], as_list(references))


def _brier(pair: Any) -> Score:
    right, chances = pair
    return Score(sum((chance - (place == right)) ** 2 for place, chance in enumerate(chances)))


def _instructions(kept: Any) -> Score:
    return Score(sum(kept) / max(len(kept), 1), counts={"hits": sum(kept), "total": len(kept)})


# By the name of its function: the combiner, or None for a mean, and the score for one document's value.
AGGREGATIONS: dict[str, tuple[str | None, Callable[[Any], Score]]] = {
    "mean": (None, lambda value: Score(float(value))),
    "nanmean": (None, lambda value: Score(float(value))),
    "brier_score": (None, _brier),
    "perplexity": ("perplexity", lambda value: likelihood_score("perplexity", float(value), 1)),
    "weighted_perplexity": ("perplexity", lambda pair: likelihood_score("perplexity", *pair)),
    "bits_per_byte": ("bits-per-byte", lambda pair: likelihood_score("bits-per-byte", *pair)),
    "agg_inst_level_acc": ("ratio", _instructions),
    **{name.replace("+", "p"): (name, partial(_overlap, name)) for name in ("bleu", "chrf", "chrf++", "ter")},
}
