"""The requests that lm-eval builds for each document, as plain text or as turns."""

from collections.abc import Mapping, Sequence
from typing import Any

from steelyard.lm_eval_tasks.library import FEWSHOT_SEED, as_lm_eval
from steelyard.records.messages import Message

GENERATE, WHOLE_TEXT = "generate_until", "loglikelihood_rolling"
_DEFAULT_LENGTH = 256


class _Turns(str):
    """What stands in for a chat template's text, so that each model can apply its own."""

    __slots__ = ("messages",)
    messages: tuple[Message, ...]


def _keep_turns(turns: Sequence[Mapping[str, str]], **_: Any) -> _Turns:
    text = _Turns("\n\n".join(turn["content"] for turn in turns))
    text.messages = tuple(Message(turn["role"], turn["content"]) for turn in turns)
    return text


def build_requests(task: Any, *, chat: bool) -> list[list[Any]]:
    """Each document's instances. All are built, since each one's examples depend on the draws before it."""
    with as_lm_eval():
        task.set_fewshot_seed(seed=FEWSHOT_SEED)
        as_turns = {"apply_chat_template": True, "fewshot_as_multiturn": True, "chat_template": _keep_turns}
        task.build_all_requests(**(as_turns if chat else {}))
    documents: dict[int, list[Any]] = {}
    for instance in task.instances:
        documents.setdefault(instance.doc_id, []).append(instance)
    return [sorted(instances, key=lambda instance: instance.idx) for instances in documents.values()]


def context_of(instance: Any) -> tuple[Message, ...]:
    """A whole text has none."""
    if instance.request_type == WHOLE_TEXT:
        return ()
    context = instance.args[0]
    return context.messages if isinstance(context, _Turns) else (Message("user", context),)


def settings_of(instance: Any) -> dict[str, Any]:
    if instance.request_type != GENERATE:
        return {}
    from lm_eval.models.utils import normalize_gen_kwargs

    given = normalize_gen_kwargs(dict(instance.args[1]), _DEFAULT_LENGTH)
    settings = {"temperature": float(given.get("temperature", 0)), "max_tokens": given["max_gen_toks"]}
    if stops := [stop for stop in given["until"] if stop]:
        settings["stop"] = stops
    return settings | ({"top_p": given["top_p"]} if given["do_sample"] and given.get("top_p") else {})
