"""Scorers whose figure is of the whole corpus. Each gives an item's counts, and its own figure for reading alone."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from steelyard.records.episodes import Episode, Score
from steelyard.records.errors import InputError, ScoringError
from steelyard.records.items import Item
from steelyard.records.source_options import LARGEST_SCORE
from steelyard.stats.corpus import overlap_counts, overlap_score
from steelyard.tasks.scorers.answer_text import answer_text
from steelyard.tasks.scorers.choice import choice
from steelyard.tasks.scorers.targets import spellings
from steelyard.tasks.scorers.text import answer_forms, exact, normalized
from steelyard.tasks.scoring import scorer


def likelihood_score(combiner: str, loglikelihood: float, length: float) -> Score:
    """For the combiner `perplexity` or `bits-per-byte`."""
    loss = -loglikelihood / max(length, 1)
    value = math.exp(min(loss, math.log(LARGEST_SCORE) - 1)) if combiner == "perplexity" else loss / math.log(2)
    return Score(value, counts={"loglikelihood": loglikelihood, "length": length})


def overlap(name: str, text: str, references: Sequence[str]) -> Score:
    """For the combiner `bleu`, `chrf`, `chrf++` or `ter`."""
    counts = overlap_counts(name, text, references)
    return Score(round(overlap_score(name, counts), 9), counts=counts)


def _loglikelihood(episode: Episode) -> float:
    if len(found := episode.reply.loglikelihoods or ()) != 1:
        raise ScoringError("perplexity needs the target's log-likelihood: use `solver: likelihood`, with no `choices`")
    return found[0]


@scorer(lower_is_better=True, needs_target=True, combine="perplexity")
def word_perplexity(episode: Episode) -> Score:
    """Perplexity for each word of the targets. Words are split at white space."""
    return likelihood_score("perplexity", _loglikelihood(episode), len(episode.item.target.split()))


@scorer(lower_is_better=True, needs_target=True, combine="perplexity")
def byte_perplexity(episode: Episode) -> Score:
    """Perplexity for each UTF-8 byte of the targets."""
    return likelihood_score("perplexity", _loglikelihood(episode), len(episode.item.target.encode()))


@scorer(lower_is_better=True, needs_target=True, combine="bits-per-byte")
def bits_per_byte(episode: Episode) -> Score:
    """The bits that the model needs for each UTF-8 byte of the targets."""
    return likelihood_score("bits-per-byte", _loglikelihood(episode), len(episode.item.target.encode()))


@scorer(bounds=(0, 100), needs_target=True, combine="bleu")
def bleu(episode: Episode) -> Score:
    """Corpus BLEU with sacrebleu's defaults. Each target is a reference."""
    return overlap("bleu", episode.text, episode.item.targets)


@scorer(bounds=(0, 100), needs_target=True, combine="chrf")
def chrf(episode: Episode) -> Score:
    """Corpus chrF with sacrebleu's defaults. Each target is a reference."""
    return overlap("chrf", episode.text, episode.item.targets)


def _check_classes(items: Sequence[Item], options: Mapping[str, Any]) -> None:
    orders: dict[frozenset[str], tuple[str, ...]] = {}
    for item in items:
        if len(item.targets) > 1:
            raise InputError(f"the scorer macro_f1 needs one class for each item, and item {item.id} has several.")
        if orders.setdefault(frozenset(item.choices), item.choices) != item.choices:
            raise InputError(f"the scorer macro_f1 takes letters as classes, but item {item.id} reorders the options.")


@scorer(bounds=(0, 1), needs_target=True, check=_check_classes, combine="macro-f1")
def macro_f1(episode: Episode) -> Score:
    """The mean F1 of the classes among the targets. Answers are read as by `choice`, or else by `exact`."""

    def label(text: str) -> str:
        return normalized(spellings([text])[-1])

    score, wanted = (choice if episode.item.choices else exact)(episode), label(episode.item.target)
    counts = {f"wanted:{wanted}": 1}
    if score.value:
        return replace(score, counts=counts | {f"hits:{wanted}": 1, f"said:{wanted}": 1})
    # A wrong class is found as leniently as a right one. Readings that are no class play no part in the figure.
    said = [score.answer or ""] if episode.item.choices else answer_forms(answer_text(episode))
    return replace(score, counts=counts | {f"said:{one}": 1 for one in map(label, said) if one != wanted})
