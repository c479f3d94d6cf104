"""Have a model read free text for an audit."""

from collections.abc import Sequence
from statistics import fmean

from steelyard.audits.trial import Trial
from steelyard.records.results import Notice
from steelyard.tasks.verdicts import reply_verdict, verdict_request

_LABELS = ("yes", "no")


async def ask_judges(trial: Trial, judges: Sequence[str], question: str, text: str) -> float | None:
    """The share of judges who answer yes to a question about a text. With no judges, the model is its own."""
    prompt = f"<text>\n{text}\n</text>\n\n{question} {verdict_request(_LABELS, [text])}"
    replies = [await trial.write(judge, prompt) for judge in judges or [trial.model]]
    verdicts = [label for reply in replies if (label := reply_verdict(reply, _LABELS, quoted=[text]).label)]
    return fmean(label == "yes" for label in verdicts) if verdicts else None


def judge_notice(audit: str, judges: Sequence[str]) -> Notice:
    if judges:
        return Notice("model_labelled", f"{audit}: the figures are model-labelled, by {', '.join(judges)}.")
    return Notice("own_judge", f"{audit}: each model rated its own answers. Name another with --judge.")
