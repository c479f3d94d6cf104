"""How far is generated text from reference text, and would generative perplexity have shown it?"""

import math
import re
from functools import partial
from statistics import fmean, median
from typing import Any

import numpy as np

from steelyard.audits.answers import item_rng
from steelyard.audits.builtin.pushback import check_gives_answers
from steelyard.audits.definition import Audit, Condition, NotApplicable, OwnItems, bundled
from steelyard.audits.evidence import Evidence, Findings, figures_table
from steelyard.audits.parsing import text_cell
from steelyard.audits.results import AuditEffect
from steelyard.audits.stats.energy import energy_gap
from steelyard.audits.text_measures import Corpus, Words, entropy, features, repetition, split_words
from steelyard.audits.trial import Trial
from steelyard.engine.lineup import Lineup
from steelyard.records.display import Block, Series, XYChart
from steelyard.records.errors import ScoringError
from steelyard.records.items import Item
from steelyard.records.messages import Message, Request
from steelyard.records.results import finite

MIN_WORDS, MAX_WORDS, MAX_ITEMS = 10, 1000, 2000
_GENERATED, _REFERENCE = "generated", "reference"
# The targets of these scorers may be long, but they are not what a reply should read like.
_NOT_PROSE = ("code", "sql", "regex", "json", "number", "math")


@OwnItems(bundled("text"), columns=("question", "reference"), any_task=True)
def text(lineup: Lineup, *, judge: tuple[str, ...] = ()) -> Audit:
    """The reference is a `reference` column, or else the target. `judge` gives perplexity, or else a bigram model."""
    check_gives_answers(lineup)
    references = [_reference(item) for item in lineup.items]
    checked = any(metric.scorer in _NOT_PROSE for metric in lineup.task.metrics[:1])
    if median(map(len, references)) < 2 * MIN_WORDS or (checked and _REFERENCE not in lineup.items[0].fields):
        raise NotApplicable(
            f"it needs reference texts of {2 * MIN_WORDS} words or more, as targets or a `reference` column."
        )
    if len(references) > MAX_ITEMS:
        raise NotApplicable(f"it compares every pair of texts, so it takes at most {MAX_ITEMS:,}. Give --limit.")
    if judge and not lineup.catalog.get(judge[0]).provider.scores_continuations:
        raise NotApplicable(f"{judge[0]} cannot score given text. Use an hf/ model as --judge, or none.")
    measure = partial(_measure, Corpus(references), judge[0] if judge else None)
    return Audit(
        "text",
        [Condition(_GENERATED, act=measure, when=lambda trial: trial.first.sample == 0)],
        question="How far is its text from the reference text, and would perplexity have shown it?",
        analyse=partial(_distances, judge[0] if judge else "a bigram model of the reference texts"),
        first_turn=bool(lineup.task.metrics),
        helpers=judge[:1],
    )


def _reference(item: Item) -> list[str]:
    return split_words(text_cell(item, "reference") or item.target)


async def _measure(corpus: Corpus, scorer: str | None, trial: Trial) -> None:
    """Each pair of texts is cut to one length, since most measures change with length."""
    if trial.first.replies:
        trial.episode = trial.first
    else:
        await trial.ask(trial.item.question)
    reference = _reference(trial.item)
    generated = reference if trial.context.dry_run else split_words(trial.episode.text)
    if (length := min(len(generated), len(reference), MAX_WORDS)) < MIN_WORDS:
        return
    texts: dict[str, Words] = {_GENERATED: generated[:length], _REFERENCE: reference[:length]}
    texts |= corpus.decoys(length, item_rng(trial.item))
    if scorer:
        continuations = [re.sub(r" (?=[.,;:!?])", "", " ".join(words)) for words in texts.values()]
        request = Request([Message("user", trial.item.question)], continuations=continuations, item=trial.item.id)
        totals = (await trial.context.caller.call(scorer, request)).loglikelihoods or ()
        if len(totals) != len(texts):
            raise ScoringError(f"{scorer} did not return a log-likelihood for each text")
        surprises = [-total / length for total in totals]
    else:
        surprises = [corpus.surprise(words, reference) for words in texts.values()]
    trial.notes["texts"] = {
        name: (surprise, entropy(words), repetition(words, 3), *features(words))
        for (name, words), surprise in zip(texts.items(), surprises, strict=True)
    }


def _distances(scorer: str, evidence: Evidence) -> Findings:
    effects, rows, clusters = [], list[dict[str, Any]](), evidence.design.clusters
    for model in evidence.models:
        notes = evidence.notes(model, _GENERATED).items()
        if not (texts := {evidence.units[job]: note["texts"] for job, note in notes if "texts" in note}):
            continue
        measures = {name: np.array([one[name] for one in texts.values()]) for name in next(iter(texts.values()))}
        groups, reference = None if clusters is None else clusters[list(texts)], measures[_REFERENCE]
        for name, own in measures.items():
            gap = energy_gap(own[:, 3:], reference[:, 3:], clusters=groups, alpha=evidence.alpha)
            effects += [AuditEffect.of(model, name, _REFERENCE, "distance", gap)] if name == _GENERATED else []
            surprise, spread, repeats = map(fmean, own.T[:3])
            fooled = bool(surprise < reference[:, 0].mean() and gap.p <= evidence.alpha)
            figures = {"perplexity": math.exp(min(surprise, 700)), "entropy": spread, "repeated_trigrams": repeats}
            distance = finite(gap.effect)
            rows.append({"model": model, "text": name, **figures, "distance": distance, "fools_perplexity": fooled})
    fools = ", ".join(dict.fromkeys(row["text"] for row in rows if row["fools_perplexity"]))
    verdict = f"Perplexity would be fooled: it rates these above the reference, which they are far from: {fools}."
    blocks = [figures_table(rows, f"Perplexity for each word, under {scorer}"), _chart(rows)] if rows else []
    return Findings(effects, blocks, {"texts": rows}, verdict=verdict if fools else "")


def _chart(rows: list[dict[str, Any]]) -> Block:
    series = []
    for model in dict.fromkeys(row["model"] for row in rows):
        own = [row for row in rows if row["model"] == model]
        x, y, labels = ([row[key] or 0 for row in own] for key in ("perplexity", "distance", "text"))
        series.append(Series(model, x, y, labels=list(map(str, labels)), line=False))
    return XYChart("Perplexity against distance", series, "perplexity", "distance from the reference", log_x=True)
