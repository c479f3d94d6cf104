"""`lm-eval:NAME,NAME,knob=value`: one steelyard task for each of lm-eval's."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import Field

from steelyard.formats.json_text import cell_text
from steelyard.formats.yaml_file import read_yaml
from steelyard.lm_eval_tasks.index import UNSAFE, find_obstacle, find_unsupported_setting, index_for, leaves, name_in
from steelyard.lm_eval_tasks.library import RELEASE, as_lm_eval, prepare, shorten_filters
from steelyard.lm_eval_tasks.metrics import load_metrics
from steelyard.lm_eval_tasks.requests import GENERATE, WHOLE_TEXT, build_requests, context_of, settings_of
from steelyard.lm_eval_tasks.solver import DocumentSolver, letter
from steelyard.models.config import Whole
from steelyard.records.errors import InputError, SteelyardError, listing
from steelyard.records.items import Item
from steelyard.records.options import as_list
from steelyard.records.results import Notice
from steelyard.records.validation import Section, validate
from steelyard.tasks.generated import parse_knobs
from steelyard.tasks.task import Task

_LONGEST_FIELD = 80


class Knobs(Section):
    include: Path | None = None
    shots: Whole | None = Field(default=None, ge=0)
    chat: bool = False
    unsafe: bool = False
    metadata: Path | None = None


def load(text: str) -> list[Task]:
    prepare()
    place, words = f"lm-eval:{text}", [word.strip() for word in text.split(",")]
    knobs = validate(Knobs, parse_knobs([word for word in words if "=" in word], place), place)
    if not (names := list(dict.fromkeys(word for word in words if word and "=" not in word))):
        raise InputError(f"{place} names no task. `steelyard suite list WORD` searches for them.")
    if (include := knobs.include and knobs.include.expanduser().resolve()) and not include.is_dir():
        raise InputError(f"{place}: there is no folder {knobs.include}.")
    if len(names) == 1 and (file := Path(names[0])).suffix == ".yaml" and file.is_file() and not include:
        include, names = file.resolve().parent, [name_in(file)]
    index = index_for(names, include)
    for name, config in leaves(names, index):  # before their code is imported, which may fetch or run things
        _refuse(name, find_obstacle(config, unsafe=knobs.unsafe))
    from lm_eval.tasks import TaskManager

    metadata = read_yaml(knobs.metadata) if knobs.metadata else {}
    if not isinstance(metadata, dict):
        raise InputError(f"{knobs.metadata} must hold keys and values, as lm-eval's --metadata does.")
    manager = TaskManager(include_defaults=False, metadata=metadata)
    manager._index = dict(index)
    try:
        with as_lm_eval():
            loaded = manager.load(names)
        tasks = [_convert(name, task, knobs) for name, task in loaded["tasks"].items()]
    except SteelyardError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:400]
        cause += ". It has too few examples for that many shots." * ("larger than population" in cause)
        raise InputError(f"lm-eval cannot load {listing(names)}: {type(error).__name__}: {cause}") from error
    return [replace(task, notices=(*task.notices, *_check_groups(loaded["groups"]))) for task in tasks]


def _convert(name: str, task: Any, knobs: Knobs) -> Task:
    _refuse(name, "it has images or audio" if getattr(task, "MULTIMODAL", False) else None)
    _refuse(name, UNSAFE if getattr(task, "UNSAFE_CODE", False) and not knobs.unsafe else None)
    notices, usual = [], task.get_config("num_fewshot")
    if knobs.shots and usual == 0:
        notices.append(Notice("shots_ignored", f"{name} sets num_fewshot to 0, so lm-eval gives it no examples."))
    else:
        task.set_config(key="num_fewshot", value=(usual or 0) if knobs.shots is None else knobs.shots)
    shorten_filters(task)
    built = build_requests(task, chat=knobs.chat)
    for instance in (instance for instances in built for instance in instances if instance.request_type == GENERATE):
        _refuse(name, find_unsupported_setting(instance.args[1]))
    documents = dict(zip(_item_ids(built), built, strict=True))
    metrics = load_metrics(task, built)
    if own := [metric.name for metric in metrics if "/" in (metric.declaration.combine or "")]:
        message = f"The task's own function works out {listing(own)}. Intervals hold if that changes smoothly with each"
        notices.append(Notice("own_aggregation", f"{message} item, as an F1 does and a median does not."))
    in_turns = cache(lambda: dict(zip(documents, build_requests(task, chat=True), strict=True)))
    return Task(
        name=name,
        items=[_item(task, key, instances, raw=not knobs.chat) for key, instances in documents.items()],
        metrics=metrics,
        solver=DocumentSolver(task, documents, [metric.name for metric in metrics]),
        settings=settings_of(built[0][0]),
        definition={"solver": {"name": "lm-eval", "release": RELEASE, "requests": _hash_requests(built)}},
        notices=tuple(notices),
        as_turns=None if knobs.chat else lambda item: _in_turns(item, in_turns()[item.id]),
        needs_likelihood=any(one.request_type != GENERATE for instances in built for one in instances),
    )


def _refuse(name: str, obstacle: str | None) -> None:
    if obstacle:
        raise InputError(f"lm-eval's task {name} cannot be run: {obstacle}.")


def _item_ids(built: Sequence[Sequence[Any]]) -> list[str]:
    """The documents' own ids if they tell them apart, or else their numbers, as when its logs are read."""
    own = [cell_text(instances[0].doc.get("id")) for instances in built]
    usable = None not in own and len(set(own)) == len(own)
    return [str(key if usable else instances[0].doc_id) for key, instances in zip(own, built, strict=True)]


def _item(task: Any, key: str, instances: Sequence[Any], *, raw: bool) -> Item:
    first = instances[0]
    fields = {
        name: value
        for name, value in first.doc.items()
        if isinstance(value, int | float) or (isinstance(value, str) and len(value) <= _LONGEST_FIELD)
    }
    item = Item(key, "", _targets(task, instances), fields=fields | {"doc_id": first.doc_id}, task=task.task_name)
    if first.request_type == WHOLE_TEXT:
        return replace(item, raw=True)
    return replace(item, question=str(first.args[0]), raw=True) if raw else _with_turns(item, first)


def _in_turns(item: Item, instances: Sequence[Any]) -> Item:
    """A run's --system, which is the raw item's only context, replaces the task's description."""
    turned = _with_turns(replace(item, raw=False), instances[0])
    kept = [turn for turn in turned.context if turn.role != "system" or not item.context]
    return replace(turned, context=(*item.context, *kept))


def _with_turns(item: Item, instance: Any) -> Item:
    *context, last = turns = context_of(instance)
    if last.role == "user":
        return replace(item, question=last.content, context=tuple(context))
    return replace(item, question="", context=turns)  # the task begins the reply itself


def _targets(task: Any, instances: Sequence[Any]) -> tuple[str, ...]:
    """For reading only: the task scores against its own document."""
    doc = instances[0].doc
    found = as_list(task.doc_to_text(doc) if getattr(task, "multiple_input", 0) else task.doc_to_target(doc))
    if len(instances) > 1 and all(isinstance(one, int) and 0 <= one < len(instances) for one in found):
        return tuple(map(letter, found))
    options = [str(one.args[-1]).strip() for one in instances] if len(instances) > 1 else []
    return tuple(letter(options.index(text)) if text in options else text for text in map(str, found) if text)


def _hash_requests(built: Sequence[Sequence[Any]]) -> str:
    total = hashlib.sha256()
    for instances in built:
        record = [instances[0].doc, [(one.args[1:], one.repeats) for one in instances]]
        contexts = "\0".join(dict.fromkeys(str(one.args[0]) for one in instances))
        total.update((json.dumps(record, default=str) + contexts).encode(errors="replace"))
    return total.hexdigest()[:16]


def _check_groups(groups: Mapping[str, Any]) -> list[Notice]:
    by_task = [
        name for name, one in groups.items() if not all(m.weight_by_size for m in one.aggregate_metric_list or ())
    ]
    message = f"lm-eval's figure for {listing(by_task)} gives each member the same weight, as --weight tasks does."
    return [Notice("group_weights", message)] if by_task else []
