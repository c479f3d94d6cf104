"""Have Inspect load a task, and refuse or warn about what a run cannot honour."""

import inspect
import random
from collections import Counter
from collections.abc import Iterator, Mapping
from contextvars import copy_context
from copy import copy
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from inspect_ai import list_tasks
from inspect_ai._eval.loader import load_tasks
from inspect_ai._eval.task.constants import TASK_ALL_PARAMS_ATTR
from inspect_ai._eval.task.util import task_file
from inspect_ai._util.config import parse_cli_args
from inspect_ai._util.entrypoints import entry_point_load_errors
from inspect_ai._util.error import PrerequisiteError
from inspect_ai._util.registry import has_registry_params, registry_info, registry_lookup, registry_params
from inspect_ai.dataset import MemoryDataset
from inspect_ai.model import GenerateConfig, get_model
from inspect_ai.model._model import init_active_model, init_model_roles
from inspect_ai.util._sandbox.docker.prereqs import validate_prereqs
from inspect_ai.util._sandbox.registry import registry_find_sandboxenv

from steelyard.engine.blocking import run_blocking
from steelyard.inspect_tasks.messages import NOT_SETTINGS, inlined, to_messages, to_settings
from steelyard.inspect_tasks.routing import UNDER_TEST, our_name, routed
from steelyard.inspect_tasks.scores import metrics_of
from steelyard.inspect_tasks.solver import InspectSolver
from steelyard.models.config import Settings
from steelyard.models.source_digest import describe_value
from steelyard.records.errors import InputError, suggest
from steelyard.records.items import LETTERS, Item
from steelyard.records.jsonio import digest
from steelyard.records.messages import Message
from steelyard.records.options import as_list
from steelyard.records.results import Notice
from steelyard.records.user_files import hash_file, imported_files, is_user_file
from steelyard.tasks.task import Task


def load(name: str, knobs: Mapping[str, str]) -> list[Task]:
    """`role.NAME` knobs give models their roles, and the others are the task's arguments."""
    cast = {key.removeprefix("role."): value for key, value in knobs.items() if key.startswith("role.")}
    arguments = parse_cli_args([f"{key}={value}" for key, value in knobs.items() if not key.startswith("role.")])
    if not Path(name.partition("@")[0]).exists() and registry_lookup("task", name) is None:
        broken = (f" {point.name} could not be imported: {error}" for point, error in entry_point_load_errors().items())
        raise InputError(f"inspect:{name} is neither a file nor a task of an installed package.{''.join(broken)}")
    named: set[str] = set()
    with routed(named):
        model = get_model(f"steelyard/{UNDER_TEST}")
        roles = {role: get_model(f"steelyard/{value}", role=role) for role, value in cast.items()}
        # A second load, with other seeds, shows whether the samples depend on chance.
        first, second = (copy_context().run(_seeded, seed, name, arguments, model, roles) for seed in (0, 1))
    if not first:
        raise InputError(f"{name} has no function marked @task.")
    return [_as_task(*pair, arguments, model, roles, named) for pair in zip(first, second, strict=True)]


def _seeded(seed: int, name: str, arguments: dict[str, Any], model: Any, roles: dict[str, Any]) -> list[Any]:
    """Unseeded shuffles come out the same in each run, so that it can resume and its models can be paired."""
    init_active_model(model, GenerateConfig())
    init_model_roles(roles)
    states, shuffle = (random.getstate(), np.random.get_state()), MemoryDataset.shuffle_choices
    random.seed(seed)
    np.random.seed(seed)
    try:
        with patch.object(
            MemoryDataset,
            "shuffle_choices",
            lambda data, seed=None: shuffle(data, random.getrandbits(32) if seed is None else seed),
        ):
            tasks: list[Any] = load_tasks([name], arguments)
            return tasks
    except PrerequisiteError as error:
        file, _, wanted = name.partition("@")
        known = [one.name for one in list_tasks(file)] if wanted and Path(file).is_file() else []
        raise InputError(
            f"inspect:{name}: {error.message} {suggest(wanted, known) if known else ''}".strip()
        ) from error
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def _as_task(
    task: Any, again: Any, arguments: Mapping[str, Any], model: Any, roles: dict[str, Any], named: set[str]
) -> Task:
    function = inspect.unwrap(registry_lookup("task", task.registry_name))
    _check(task, function, arguments)
    contents, others = ([_content(sample) for sample in one.dataset] for one in (task, again))
    ids, notices = [sample.id for sample in task.dataset], list(_ignored(task))
    if None in ids and list(map(_turns, task.dataset)) != list(map(_turns, again.dataset)):
        seen = Counter[str]()
        for index, content in enumerate(contents):
            seen[content] += 1
            ids[index] = f"{content[:12]}-{seen[content]}"
        message = "has no ids and is shuffled without a seed, so its items are named by content, and pair with no log."
        notices.append(Notice("unseeded_shuffle", f"{task.name} {message}"))
    if sorted(contents) != sorted(others):
        message = (
            f"{task.name} draws its samples or their options without a seed, so Inspect's logs hold other versions of "
            "them. The usual shuffles are seeded here. If a second run makes new calls, give the task a seed."
        )
        notices.append(Notice("unseeded_shuffle", message))
    samples = {}
    for number, (given, sample) in enumerate(zip(ids, task.dataset, strict=True), 1):
        sample = sample.model_copy(update={"id": number if given is None else given})
        if str(sample.id) in samples:
            raise InputError(f"{task.name}: two samples have the id {sample.id}.")
        samples[str(sample.id)] = _item(sample, task.name), sample
    settings = to_settings(task.config)
    common = {key: settings.pop(key) for key in Settings.model_fields if key in settings}
    scorers = [registry_params(scorer) for scorer in task.scorer or () if has_registry_params(scorer)]
    # Inspect's own graders build their models only when they first score.
    lazy = [
        one
        for given in scorers
        if given.get("model_role", "grader") not in roles
        for one in as_list(given.get("model"))
    ]
    graders = sorted({*named, *(our_name(one) for one in lazy if isinstance(one, str) and "/" in one)} - {UNDER_TEST})
    graders = [name for name in graders if not name.startswith("mockllm/")]
    played = copy(task)
    played.config = GenerateConfig(**{key: getattr(task.config, key) for key in NOT_SETTINGS})
    played.model = played.early_stopping = played.checkpoint = None
    recipe = [getattr(task, TASK_ALL_PARAMS_ATTR, arguments), settings, {role: str(one) for role, one in roles.items()}]
    version = {"code": _code(task, function), "arguments": digest(describe_value(recipe)).hex()}
    return Task(
        name=task.name,
        items=[item for item, _ in samples.values()],
        metrics=metrics_of(task, graders),
        solver=InspectSolver(played, model, roles, samples, settings, graders),
        settings=common,
        definition={"solver": {"name": "inspect", **version, "samples": digest(sorted(contents)).hex()}},
        folder=Path(task_file(task) or "x").parent,
        notices=tuple(notices),
        samples=task.epochs or 1,
    )


def _check(task: Any, function: Any, arguments: Mapping[str, Any]) -> None:
    known = inspect.signature(function).parameters
    if not any(one.kind is one.VAR_KEYWORD for one in known.values()):
        for key in arguments.keys() - known.keys():
            raise InputError(f"{task.name} has no argument named {key!r}. {suggest(key, known)}")
    for is_used, problem in (
        (task.sample_source, "makes its samples as it runs, so models cannot be paired on them"),
        (task.cost_limit, "sets a cost_limit, which needs Inspect's own prices. --budget limits a whole run"),
        (any("human" in registry_info(one.approver).name for one in task.approval or ()), "asks a person to approve"),
    ):
        if is_used:
            raise InputError(f"{task.name} {problem}.")
    for kind in {box.type for box in (task.sandbox, *(sample.sandbox for sample in task.dataset)) if box}:
        try:
            run_blocking(validate_prereqs()) if kind == "docker" else registry_find_sandboxenv(kind)
        except Exception as error:
            cause = " ".join(str(error).split())[:200]
            raise InputError(f"{task.name} needs a {kind} sandbox, which is not available: {cause}") from error


def _ignored(task: Any) -> Iterator[Notice]:
    if task.model and getattr(task.model.api, "target", None) != UNDER_TEST:
        yield Notice("task_option_ignored", f"{task.name} names the model {task.model}. Those of this run replace it.")
    if task.early_stopping:
        yield Notice("task_option_ignored", f"{task.name} would stop early, and here all its samples are run.")


def _turns(sample: Any) -> tuple[Message, ...]:
    given = sample.input
    return (Message("user", given),) if isinstance(given, str) else to_messages(list(map(inlined, given)), {})


def _content(sample: Any) -> str:
    """All of a sample but the random ids of its turns."""
    rest = [sample.id, sample.target, sample.choices, sample.metadata, sample.files, sample.setup, sample.sandbox]
    return digest([_turns(sample), describe_value(rest)]).hex()


def _item(sample: Any, task: str) -> Item:
    turns = _turns(sample)
    asks = turns and turns[-1].role == "user" and (turns[-1].content or turns[-1].images)
    last, context = (turns[-1], turns[:-1]) if asks else (Message("user", ""), turns)
    targets, choices = tuple(filter(None, as_list(sample.target))), tuple(sample.choices or ())
    lettered = len(choices) <= len(LETTERS) and targets and set(targets) <= set(LETTERS[: len(choices)])
    plain = {key: value for key, value in (sample.metadata or {}).items() if isinstance(value, str | int | float)}
    return Item(
        str(sample.id), last.content, targets, choices if lettered else (), context, plain, task, images=last.images
    )


def _code(task: Any, function: Any) -> str:
    """The task's file with the user's modules that it imports, or else the code in its folder of a package."""
    file = Path(task_file(task) or inspect.getfile(function))
    files = imported_files([str(file)]) if is_user_file(str(file)) else file.parent.rglob("*.py")
    return digest([task.version, sorted(hash_file(str(path)) for path in files)]).hex()
