"""A task's metrics: its filters and `process_results` give each document's values, and each becomes a score."""

import copy
import json
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from steelyard.lm_eval_tasks.aggregation import keep_value, remember, with_tuples
from steelyard.lm_eval_tasks.library import RELEASE, as_lm_eval
from steelyard.lm_eval_tasks.requests import GENERATE, WHOLE_TEXT
from steelyard.models.dependencies import code_version
from steelyard.records.episodes import Episode, Score
from steelyard.records.errors import InputError, ScoringError
from steelyard.records.jsonio import digest
from steelyard.tasks.scorers.aggregations import AGGREGATIONS
from steelyard.tasks.scoring import Declaration, Metric, NamedScores

# The keys of an episode's state.
VALUES, ANSWERS = "values", "answers"
_UNKNOWN = "the model does not say whether each token was its likeliest"
_RIGHT_OR_WRONG = ("acc", "acc_norm", "acc_bytes", "acc_mutual_info", "exact_match")
_SCORING = ("metric_list", "filter_list", "process_results", "doc_to_target", "doc_to_choice", "output_type")
_LONGEST_ANSWER = 500
_TRIALS, _TRIAL_SECONDS = 100, 0.5


def measure(task: Any, instances: Sequence[Any], responses: Sequence[Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Each metric's value, and the answer that each filter found in a generated reply."""
    try:
        if not any(isinstance(one[0], tuple) and one[0][1] is None for one in responses):
            return _measure(task, instances, responses)
        (low, answers), (high, _) = (
            _measure(task, instances, [[(value, greedy) for value, _ in one] for one in responses])
            for greedy in (False, True)
        )
    except Exception as error:
        _refuse_if_lacking(task, error)
        raise ScoringError(f"the task's scoring failed: {_cause(error)}") from error
    # A value that depends on what the model left unsaid is not known.
    return {name: value if repr(value) == repr(high.get(name)) else _UNKNOWN for name, value in low.items()}, answers


def load_metrics(task: Any, documents: Sequence[Sequence[Any]]) -> list[Metric]:
    """Those that the task declares, and any others that it gives for a trial reply to one document."""
    given = _try_scoring(task, documents)
    aggregations, higher = task.aggregation(), task.higher_is_better()
    own_scoring = task.config.process_results is not None or type(task).__name__ != "ConfigurableTask"
    # A built-in metric such as pass_at_k gives its values under other names.
    declared = [name for name in aggregations if own_scoring or not given or name in given]
    version = digest([RELEASE, _described([task.get_config(key) for key in _SCORING])]).hex()[:12]
    metrics = []
    for answer_filter in _filters(task):
        for name in dict.fromkeys([*declared, *given]):
            function = aggregations.get(name)
            known = _known_as(function)
            combiner = AGGREGATIONS[known][0] if known else remember(name, function)
            if not known and name in given:
                _try_aggregation(task, name, function, given[name])
            bounds = (0, 1) if name in _RIGHT_OR_WRONG and not (own_scoring or combiner) else None
            declaration = Declaration(bounds, higher.get(name) is False, combine=combiner)
            full = _full_name(name, answer_filter)
            scorer = partial(_score, full, answer_filter, known)
            metrics.append(Metric(full, "lm-eval", {}, scorer, declaration, version))
    return metrics


def _score(name: str, answer_filter: str, aggregation: str | None, episode: Episode) -> NamedScores:
    values, answer = episode.state[VALUES], episode.state[ANSWERS].get(answer_filter, episode.reply.text)
    if name not in values:
        return NamedScores()
    if (value := values[name]) == _UNKNOWN:
        return NamedScores({name: Score.absent(_UNKNOWN)})
    if aggregation is None:
        score = keep_value(value, episode.item.fields["doc_id"])
    elif aggregation == "nanmean" and math.isnan(value):
        return NamedScores()
    else:
        score = AGGREGATIONS[aggregation][1](value["()"] if isinstance(value, dict) else value)
    if answer_filter in episode.state[ANSWERS] and (answer == "[invalid]" or not episode.text):
        reason = "the task's filter found no answer" if episode.text else "the reply is empty"
        return NamedScores({name: replace(score, status="unparsed", reason=reason)})
    return NamedScores({name: replace(score, answer=answer or None)})


def _measure(task: Any, instances: Sequence[Any], responses: Sequence[Any]) -> tuple[dict[str, Any], dict[str, str]]:
    instances = [copy.copy(one) for one in instances]
    for one, own in zip(instances, responses, strict=True):
        one.resps, one.filtered_resps = list(own), {}
    values, answers = {}, {}
    with as_lm_eval():
        for ensemble in task._filters:
            ensemble.apply(instances)
            found = [one.filtered_resps[ensemble.name] for one in instances]
            if instances[0].request_type == GENERATE:
                answers[ensemble.name] = str(found[0])[:_LONGEST_ANSWER]
            for name, value in task.process_results(instances[0].doc, found).items():
                values[_full_name(name, ensemble.name)] = _plain(value)
    return values, answers


def _try_scoring(task: Any, documents: Sequence[Sequence[Any]]) -> dict[str, Any]:
    """The first document's values, by metric. Others are tried too, so that lacking data shows before any call."""
    trial, first, until = {GENERATE: "A trial reply.", WHOLE_TEXT: -1.0}, {}, time.monotonic() + _TRIAL_SECONDS
    for instances in documents[: _TRIALS if task.config.process_results else 1]:
        responses = [[trial.get(one.request_type, (-1.0, False))] * (one.repeats or 1) for one in instances]
        with suppress(ScoringError):
            values, _ = measure(task, instances, responses)
            if instances is documents[0]:
                first = {name.partition(",")[0]: value for name, value in values.items()}
        if time.monotonic() > until:
            break
    return first


def _try_aggregation(task: Any, name: str, function: Any, value: Any) -> None:
    try:
        with as_lm_eval():
            function([json.loads(json.dumps(value), object_hook=with_tuples)])
    except OSError as error:  # such as a metric that is not on this machine
        raise InputError(f"lm-eval cannot work out {name} for {task.task_name}: {_cause(error)}") from error
    except Exception as error:  # one made-up value may well be too few for it
        _refuse_if_lacking(task, error)


def _refuse_if_lacking(task: Any, error: Exception) -> None:
    if isinstance(error, ImportError) or type(error) is LookupError:  # NLTK's, for data that it lacks
        raise InputError(f"lm-eval cannot score {task.task_name}: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).replace('*', '').split())[:300]}"


def _filters(task: Any) -> list[str]:
    return [ensemble.name for ensemble in task._filters]


def _full_name(metric: str, answer_filter: str) -> str:
    return metric if answer_filter == "none" else f"{metric},{answer_filter}"


def _known_as(aggregation: Any) -> str | None:
    """A task's own function may have a built-in one's name, and do something else."""
    if aggregation is None or aggregation is np.mean:
        return "mean"
    module, name = getattr(aggregation, "__module__", None) or "", getattr(aggregation, "__name__", "")
    theirs = module == "lm_eval.api.metrics" or (module.startswith("lm_eval.") and name == "agg_inst_level_acc")
    return name if theirs and name in AGGREGATIONS else None


def _plain(value: Any) -> Any:
    """As JSON, in which a tuple is {"()": [...]}."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple):
        parts = [_plain(part) for part in value]
        return {"()": parts} if isinstance(value, tuple) else parts
    if isinstance(value, Mapping):
        return {key: _plain(part) for key, part in value.items()}
    json.dumps(value)  # what cannot be stored fails this document, not the run
    return value


def _described(config: Any) -> Any:
    if isinstance(config, Mapping):
        return {str(key): _described(value) for key, value in config.items()}
    if isinstance(config, list | tuple):
        return [_described(value) for value in config]
    return code_version(config) if callable(config) else str(config)
