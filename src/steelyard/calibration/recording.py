"""Record how sure a model is of each answer of a run."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from steelyard.calibration.extraction import (
    QUESTION,
    Span,
    alter_answer,
    find_mentions,
    normalise_answer,
    parse_stated_confidence,
    span_probability,
    split_confidence,
    token_probability,
)
from steelyard.engine.lineup import Lineup
from steelyard.engine.recorders import ScoredEpisode
from steelyard.records.episodes import Episode, Score
from steelyard.records.errors import CallError, InputError, suggest
from steelyard.records.results import Notice
from steelyard.tasks.scorers.answer_text import answer_text
from steelyard.tasks.scorers.text import final_text
from steelyard.tasks.scoring import Metric, score_episode

STATEMENT_TOKENS = 32
_MAX_MENTIONS = 20
# Scorers that only read text, so that asking them again costs nothing and changes nothing.
_READERS = ("exact", "contains", "regex", "f1", "number", "choice")
_MIN_TO_CALL_CONSTANT = 10
_CAUSES = {
    "stated": "The model did not state one clear figure, or the call for it failed.",
    "logprobs": "The reply held no answer, or the server sent no log-probabilities.",
    "agreement": "The reply held no answer, or no other sample of the item arrived.",
}


class ConfidenceRecorder:
    """A `Recorder` that adds the column `confidence`."""

    def __init__(self, method: str) -> None:
        if method not in _CAUSES:
            raise InputError(f"--confidence cannot be {method!r}. {suggest(str(method), _CAUSES)}")
        self._method = method
        self._answered, self._absent = Counter[str](), Counter[str]()
        self._values: dict[str, set[float]] = defaultdict(set)

    def prepare(self, lineup: Lineup) -> Lineup:
        if self._method == "agreement" and lineup.options.samples < 2:
            raise InputError("--confidence agreement compares samples. Add, for instance, --samples 5 --temperature 1.")
        if self._method != "logprobs" or _uses_likelihood_solver(lineup):
            return lineup
        for model in lineup.models:
            try:
                lineup.catalog.get(model).provider.check({"logprobs": 1})
            except InputError as error:
                message = f"{model} gives no log-probabilities. Use --confidence stated or agreement."
                raise InputError(message) from error
        return replace(lineup, settings={model: {"logprobs": 1, **own} for model, own in lineup.settings.items()})

    async def before_scoring(self, episode: Episode) -> bool:
        if self._method == "stated":
            episode.extra["confidence"] = None
            try:
                episode.extra["confidence"] = None if episode.error else await _get_stated_confidence(episode)
            except CallError:
                return False
        return True

    async def after_item(self, lineup: Lineup, samples: Sequence[ScoredEpisode]) -> Sequence[ScoredEpisode]:
        answers = [_normalised_answer(*sample) for sample in samples] if self._method == "agreement" else []
        counts, arrived = Counter(answers), sum(not episode.error for episode, _ in samples)
        for index, (episode, scores) in enumerate(samples):
            if self._method == "agreement":
                answer = answers[index]
                episode.extra["confidence"] = counts[answer] / arrived if answer and arrived > 1 else None
            elif self._method == "logprobs":
                episode.extra["confidence"] = await _from_logprobs(episode, scores, lineup.task.metrics[0])
            if not episode.error:
                self._answered[episode.model] += 1
                self._absent[episode.model] += episode.extra["confidence"] is None
            if isinstance(chance := episode.extra["confidence"], float) and len(self._values[episode.model]) < 2:
                self._values[episode.model].add(chance)
        return samples

    def notices(self) -> list[Notice]:
        found = []
        for model, answered in self._answered.items():
            if absent := self._absent[model]:
                message = f"{absent:,} of {answered:,} answers of {model} have no confidence. {_CAUSES[self._method]}"
                found.append(Notice("missing_confidence", message))
            if len(self._values[model]) == 1 and answered - absent >= _MIN_TO_CALL_CONSTANT:
                hint = " Samples differ only with a --temperature above 0." * (self._method == "agreement")
                found.append(Notice("constant_confidence", f"Every confidence of {model} is the same.{hint}"))
        return found


async def _get_stated_confidence(episode: Episode) -> float | None:
    """Take a confidence out of the reply, or else ask in a side turn. Either way the scorer never sees it."""
    if episode.replies and episode.messages[-1].role == "assistant":
        answer, chance = split_confidence(text := answer_text(episode))
        if chance is not None:
            episode.replies[-1] = replace(episode.reply, text=episode.reply.text.replace(text, answer))
            episode.messages[-1] = episode.reply.message
            return chance
    if not episode.text:
        return None
    aside = episode.fork("confidence")
    # A token limit that suits a one-letter answer would cut 85% to 8.
    is_tight = episode.settings.get("max_tokens", STATEMENT_TOKENS) < STATEMENT_TOKENS
    reply = await (aside.ask(QUESTION, max_tokens=STATEMENT_TOKENS) if is_tight else aside.ask(QUESTION))
    # A reply that was cut short may end within a number.
    text = answer_text(aside)
    return parse_stated_confidence(text.rstrip("0123456789.,") if reply.finish == "length" else text)


def _uses_likelihood_solver(lineup: Lineup) -> bool:
    solver = lineup.task.definition.get("solver")
    return bool((solver.get("name") if isinstance(solver, Mapping) else solver) == "likelihood")


def _normalised_answer(episode: Episode, scores: Mapping[str, Score]) -> str | None:
    """What the first scorer read as the answer, or else the whole reply."""
    score = next(iter(scores.values()))
    if episode.error or (score.answer is None and score.status not in ("ok", "failed")):
        return None
    return normalise_answer(str(answer_text(episode) if score.answer is None else score.answer))


async def _from_logprobs(episode: Episode, scores: Mapping[str, Score], metric: Metric) -> float | None:
    if episode.reply.loglikelihoods and isinstance(recorded := episode.extra.get("confidence"), float):
        return recorded
    tokens, answer = episode.reply.logprobs, next(iter(scores.values())).answer
    if not tokens or not _normalised_answer(episode, scores):
        return None
    text = "".join(token["token"] for token in tokens)
    spans = [] if answer is None else find_mentions(text, str(answer))
    spelt = span_probability(tokens, await _find_scored_span(episode, text, spans, metric)) if spans else None
    return token_probability(tokens) if spelt is None else spelt


async def _find_scored_span(episode: Episode, text: str, spans: list[Span], metric: Metric) -> Span:
    """Find the mention that the scorer read, by altering each until its answer changes. The default is the first."""

    async def reading(text: str) -> str | None:
        reply = replace(episode.reply, text=text)
        trial = replace(episode, replies=[reply], messages=[*episode.messages[:-1], reply.message])
        if metric.scorer in _READERS or metric.scorer.startswith("steelyard."):
            return next(iter((await score_episode(trial, [metric])).values())).answer
        return final_text(answer_text(trial))

    if len(spans) > 1:
        read = await reading(text)
        for span in reversed(spans[-_MAX_MENTIONS:]):
            if await reading(alter_answer(text, span)) != read:
                return span
    return spans[0]
