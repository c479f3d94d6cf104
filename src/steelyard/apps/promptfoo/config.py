"""Turn a promptfoo config into a task."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from steelyard.apps.assertions import code
from steelyard.apps.assertions.chats import UnusualTurnsError, read_chat
from steelyard.apps.assertions.model import TEST
from steelyard.apps.assertions.values import as_json, parse_json, read_value
from steelyard.apps.promptfoo.files import Files, check_keys
from steelyard.apps.promptfoo.graders import Graders
from steelyard.apps.promptfoo.prompts import Prompt, read_prompts
from steelyard.apps.promptfoo.providers import make_model
from steelyard.apps.promptfoo.solver import Solver
from steelyard.apps.promptfoo.sources import hide_keys, read_sources
from steelyard.apps.promptfoo.tests import read_tests
from steelyard.formats.json_text import cell_text
from steelyard.models.config import ModelConfig, read_environment
from steelyard.records.errors import InputError, ScoringError, listing
from steelyard.records.items import Item
from steelyard.records.jsonio import digest, storable
from steelyard.records.messages import Message
from steelyard.records.options import check_at_least
from steelyard.records.results import Notice
from steelyard.tasks.scoring import load_metrics
from steelyard.tasks.task import Task

_KEYS = ("prompts", "providers", "targets", "tests", "defaultTest", "scenarios", "env", "metadata")
_HARMLESS = ("description", "tags", "sharing", "writeLatestResults", "assertionTemplates", "definitions", "$schema")
# These change no verdict, but a user would miss what they make.
_LEFT_OUT = ("outputPath", "outputs", "derivedMetrics")
_RUN_KEYS = ("repeat", "maxConcurrency", "delay", "cache", "grader")
_RUN_HARMLESS = ("showProgressBar", "progressBar", "verbose", "table", "tableCellMaxLength", "share", "write")


def load_config(path: Path) -> Task | None:
    """None if it has `data`, as our own task files do."""
    document = read_value(path)
    if not isinstance(document, dict) or "data" in document:
        return None
    try:
        task = _task(document, path)
    except (InputError, ScoringError) as error:
        raise InputError(f"{path}: {error}") from None
    except RecursionError:
        raise InputError(f"{path}: a $ref or a file refers to itself.") from None
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: a key has a value of the wrong kind ({error!s:.100}).") from error
    return replace(task, metrics=load_metrics(["assert"], path.parent, task.items, str(path)))


def _task(document: dict[str, Any], path: Path) -> Task:
    files = Files(path.parent, read_environment(Path.cwd(), path.parent))
    # A key may also exist only to be referred to.
    anchors = re.findall(r"(?m)^([\w.-]+):\s*(?:-\s+|[\w-]+:\s+)?&|#/([\w.-]+)", path.read_text("utf-8"))
    spare = {*map("".join, anchors), *(key for key in document if key.startswith(("x-", "_")))}
    spare -= {"extensions", "nunjucksFilters", "redteam", "tracing"}
    known = (*_KEYS, *_HARMLESS, *_LEFT_OUT, "evaluateOptions", "commandLineOptions", *spare)
    config = check_keys(files.dereference(document, document), known, "at the top")
    files = files.under(config.get("env", {}))
    config |= {
        key: files.with_env(config[key]) for key in ("prompts", "tests", "defaultTest", "scenarios") if key in config
    }
    run: dict[str, Any] = {}
    for key in ("evaluateOptions", "commandLineOptions"):
        run |= check_keys(config.get(key, {}), (*_RUN_KEYS, *_RUN_HARMLESS), key)
    check_at_least("repeat", run.get("repeat"), 1, whole=True)

    prompts = read_prompts(config.get("prompts", "{{prompt}}"), files)
    if any(re.search(r"\{[{%][^}]*\b_conversation\b", prompt.text) for prompt in prompts):
        raise InputError("a prompt uses `_conversation`, which is not supported. See `turns` in our own tasks.")
    defined, transforms, by_key = _systems(config, prompts, files, run)
    solver = Solver(transforms, prompts[0].key, {prompt.key for prompt in prompts if prompt.config})
    graders = Graders(files)
    name = path.stem

    def reword(key: str) -> Callable[[Item], Item]:
        return lambda item: _with_prompt(item, by_key.get(key) or Prompt(key, key), files, solver)

    tests = read_tests(config, files, [prompt.text for prompt in prompts])
    items = list(map(reword(prompts[0].key), _items(tests, graders, name, run)))
    if not items:
        raise InputError("there are no tests.")
    versions = {model: transform.version for model, transform in transforms.items()}
    unused = listing(key for key in _LEFT_OUT if key in config)
    return Task(
        name=name,
        items=items,
        metrics=(),
        solver=solver,
        reasoning_tags=(),
        definition={"scorer": [{"name": "assert"}], "solver": {"name": "promptfoo", "transforms": versions}},
        folder=path.parent,
        notices=(Notice("not_written", f"What these keys ask for is not made: {unused}. See `export`."),)
        * bool(unused),
        reword=reword,
        samples=run.get("repeat", 1),
        prompts=dict(zip(_numbered([_short(one.label) for one in prompts]), (one.key for one in prompts), strict=True)),
        defined=graders.defined | defined,
        models=list(defined),
    )


def _short(label: str) -> str:
    return " ".join(label.split())[:50].strip()


def _numbered(names: Sequence[str]) -> Iterator[str]:
    taken = Counter[str]()
    for name in names:
        taken[name] += 1
        yield name if taken[name] == 1 else f"{name} {taken[name]}"


def _systems(
    config: Mapping[str, Any], prompts: list[Prompt], files: Files, run: Mapping[str, Any]
) -> tuple[dict[str, ModelConfig], dict[str, code.Code], dict[str, Prompt]]:
    """Each provider with each of its prompts, named as the reader of promptfoo's logs names them."""
    pairs = []
    for source in read_sources(config.get("providers", config.get("targets")), files):
        about = {"id": hide_keys(source.shown), "label": source.keys["label"]}
        if not (own := [one for one in prompts if one.is_among(source.keys.get("prompts", "*"))]):
            raise InputError(f"the `prompts` of the provider {source.name} match no prompt's label.")
        pairs += [(source, replace(one, provider=about)) for one in own]
    counts = Counter(source.name for source, _ in pairs)
    names = [source.name + f" [{_short(one.label)}]" * (counts[source.name] > 1) for source, one in pairs]
    defined, transforms = {}, {}
    for name, (source, prompt) in zip(_numbered(names), pairs, strict=True):
        try:
            defined[name] = make_model(source, prompt.config, files, run).model_copy(update={"prompt": prompt.key})
            if "transform" in source.keys:
                transforms[name] = code.transform(source.keys["transform"], files.folder)
        except InputError as error:  # raised only if it is run, so that -m can replace it
            problem = f"{str(error)[0].upper()}{str(error)[1:]} With -m, other models replace the providers."
            defined[name] = ModelConfig(model="promptfoo/unsupported", options={"problem": problem})
    return defined, transforms, {prompt.key: prompt for prompt in (*prompts, *(one for _, one in pairs))}


def _items(tests: Iterator[dict[str, Any]], graders: Graders, task: str, run: Mapping[str, Any]) -> Iterator[Item]:
    """As in the reader of logs, a test is known by its variables, and then by its assertions."""
    checks, repeats = dict[str, dict[bytes, int]](), Counter[str]()
    for test in tests:
        values, options = test["vars"], {"provider": run.get("grader")} | test["options"]
        own = {key: _as_logged(one) for key, one in test["written"].items() if key[:2] != "__" and key != "sessionId"}
        seen = checks.setdefault(name := digest(own).hex()[:12], {})
        name += f"-{version + 1}" if (version := seen.setdefault(digest(test["assert"]), len(seen))) else ""
        repeats[name] += 1
        more = {"transform": options.get("transform") or options.get("postprocess")}
        more |= {key: options.get(key) for key in ("prefix", "suffix")} | {
            key: test.get(key) for key in ("providerOutput", "assertScoringFunction")
        }
        fields = {
            **values,
            "description": test.get("description", values.get("description")),
            "threshold": test.get("threshold"),
            "assert": [graders.name_in(spec, options) for spec in test["assert"]],
            TEST: {"vars": values, "metadata": test["metadata"], **{key: one for key, one in more.items() if one}},
        }
        yield Item(name + f".{repeats[name]}" * (repeats[name] > 1), fields=fields, task=task)


def _as_logged(value: Any) -> str | None:
    """A log has JSON text in its shortest form."""
    with suppress(ValueError):
        if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
            return storable(as_json(parse_json(value)))
    return cell_text(parse_json(as_json(value)) if isinstance(value, dict | list) else value)


def _with_prompt(item: Item, prompt: Prompt, files: Files, solver: Solver) -> Item:
    try:
        text, is_json = prompt.fill(item.fields[TEST], files.env)
    except (InputError, ScoringError) as error:
        raise InputError(f"the prompt {_short(prompt.label)!r}, for item {item.id}: {error}") from None
    test = {**item.fields[TEST], "prompt": storable(text), "is_json": is_json, "is_unread": False}
    try:
        turns = read_chat(text := storable(text))
    except InputError as error:
        solver.unsendable.setdefault((prompt.key, isinstance(error, UnusualTurnsError)), f"in item {item.id}, {error}")
        turns, test["is_unread"] = [Message("user", text)], True
    fields = {**item.fields, TEST: test}
    last = turns.pop() if turns[-1].role == "user" and turns[-1].content else Message("user", "")
    return replace(item, question=last.content, images=last.images, context=tuple(turns), fields=fields)
