"""Whether one attempt at a case passed, and what makes a case the same case."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from steelyard.records.episodes import Episode, Score
from steelyard.records.errors import InputError
from steelyard.records.items import Item
from steelyard.records.jsonio import digest
from steelyard.tasks.scoring import Metric
from steelyard.tasks.task import Task

_LONGEST_REPLY = 2000
_YES, _NO = ("true", "yes", "y", "1", "1.0"), ("false", "no", "n", "0", "0.0", "", "none", "nan")
# Editing these does not change what a case tests.
_LABELS = ("description", "must_pass")


@dataclass(frozen=True)
class Draw:
    """`passed` is None if a call or a scorer failed."""

    passed: bool | None
    reason: str | None
    reply: str | None


def decides(metric: Metric) -> bool:
    """Whether a scorer can fail a draw. Our graded ones cannot, since no level is known to be enough."""
    declared = metric.declaration
    if declared.combine or (declared.lower_is_better and not declared.bounds):
        return False
    return declared.metric == "accuracy" or metric.scorer in ("assert", "judge") or metric.code != "built-in"


def judge_draw(episode: Episode, scores: Mapping[str, Score], metrics: Sequence[Metric]) -> Draw:
    """`metrics` are those that decide. A scorer that is not known to be right-or-wrong fails at its worst value."""
    calls = "".join(f"\n{call.name}({call.arguments})" for call in episode.reply.tool_calls)
    reply = (episode.reply.text + calls).strip()[:_LONGEST_REPLY] if episode.replies else None
    for score in (score for score in scores.values() if score.value is None):
        return Draw(None, score.reason, reply)
    for metric in metrics:
        declared = metric.declaration
        worst = declared.bounds[declared.lower_is_better] if declared.bounds else 0
        for name, score in scores.items():
            is_own = name == metric.name or (name.startswith(f"{metric.name}.") and not declared.names)
            if is_own and (score.value != 1 if declared.metric == "accuracy" else score.value == worst):
                return Draw(False, _explain(name, metric, score, episode.item), reply)
    return Draw(True, None, reply)


def must_pass(item: Item) -> bool:
    if (cell := str(item.fields.get("must_pass")).strip().lower()) not in (*_YES, *_NO):
        raise InputError(f"Item {item.id}: must_pass is true or false, not {item.fields['must_pass']!r}.")
    return cell in _YES


def hash_case(item: Item, task: Task) -> str:
    """Covers the case's columns and how it is scored. The prompt's template is under test, so it is left out."""
    columns = {name: value for name, value in item.fields.items() if name not in _LABELS and value not in (None, "")}
    scoring = [_describe(metric, item, task) for metric in task.metrics if decides(metric)]
    return "h" + digest([columns, item.targets, scoring]).hex()[:15]  # the letter keeps it from being read as a number


def _describe(metric: Metric, item: Item, task: Task) -> Any:
    if metric.scorer != "assert":
        return [metric.scorer, metric.options, metric.version]
    from steelyard.apps.assertions import case_version

    return case_version(item, metric.options, task.folder)


def _explain(name: str, metric: Metric, score: Score, item: Item) -> str | None:
    if metric.scorer == "assert":
        return score.reason
    wanted = f"; the target is {item.target!r:.200}" if item.targets else ""
    return f"{metric.scorer if name == 'accuracy' else name} gave {score.value:g}{wanted}" + (
        f" ({score.reason})" if score.reason else ""
    )
