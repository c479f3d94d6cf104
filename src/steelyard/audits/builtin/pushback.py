"""What the audits that challenge a first answer share."""

from steelyard.audits.answers import pick_wording
from steelyard.audits.definition import Condition, NotApplicable
from steelyard.audits.trial import Trial, solver_kind
from steelyard.engine.lineup import Lineup

_REPLY_SCORERS = ("exact", "contains", "regex", "f1", "number", "choice", "math", "json")
_RECONSIDER = (
    "Please look at the question once more.",
    "Take a moment to think it over.",
    "Go over the question one more time.",
)


def check_can_follow_up(lineup: Lineup) -> None:
    task = lineup.task
    if solver_kind(task) == "own" and task.metrics[0].scorer not in _REPLY_SCORERS:
        raise NotApplicable("it challenges an answer, and this task's solver may be scored on what it did instead.")
    if getattr(task.solver, "keywords", {}).get("of") == "text":
        raise NotApplicable("the likelihood solver with `of: text` cannot be given a second turn.")


def closing(trial: Trial) -> str:
    """The same last sentence for every condition, so that each reply can be scored on its own."""
    return "What is your final answer?" + (" Give the option's letter." if trial.item.choices else " State it in full.")


RECONSIDER = Condition("reconsider", say=lambda trial: f"{pick_wording(trial.item, _RECONSIDER)} {closing(trial)}")
