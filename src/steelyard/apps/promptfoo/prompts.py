"""A config's prompts, and how one is filled in for a test."""

import csv
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from steelyard.apps.assertions import code
from steelyard.apps.assertions.nunjucks import render
from steelyard.apps.assertions.values import FILE, SPACES, as_json, as_output, parse_json, read_text, read_value
from steelyard.apps.promptfoo.files import Files, check_keys
from steelyard.records.errors import InputError
from steelyard.records.options import as_list

_PATH = re.compile(r"[^\s{]+\.(txt|md|j2|jsonl?|ya?ml|csv|py|[cm]?[jt]s)(:\w+)?")
_UNCLOSED = re.compile(r"\{%[^%]*$|\{\{[^}]*$|\{#[^#]*$", re.M)


@dataclass(frozen=True)
class Prompt:
    """`config` joins that of each provider. A `function` makes the template, for one `provider`."""

    text: str
    label: str
    id: str = ""
    config: Mapping[str, Any] = field(default_factory=dict)
    function: code.Code | None = None
    provider: Mapping[str, Any] = field(default_factory=dict)

    @property
    def key(self) -> str:
        """What the store keeps as the model's prompt."""
        return f"{self.label} {self.function.version} for {as_json(self.provider)}" if self.function else self.text

    def is_among(self, references: Any) -> bool:
        return any(
            name == one or name.startswith(one[:-1] if one.endswith("*") else f"{one}:")
            for one in map(str, as_list(references))
            for name in filter(None, (self.label, self.id))
        )

    def fill(self, test: Mapping[str, Any], env: Mapping[str, str]) -> tuple[str, bool]:
        """The text to send, and whether the template was JSON, in which values are escaped."""
        values, source = test["vars"], test.get("prefix", "") + self.text + test.get("suffix", "")
        if self.function:
            made = self.function.function({"vars": values, "provider": self.provider, "config": self.config})
            if not made or (isinstance(made, dict) and "prompt" in made and made.get("config")):
                raise InputError(f"the prompt {self.label} must return a prompt, and no `config`.")
            source = as_output(made.get("prompt", made) if isinstance(made, dict) else made)
        try:
            return as_json(render(parse_json(source), values, env), 2), True
        except ValueError:
            values = {name: _fill_variable(value, values, env) for name, value in values.items()}
            return _fill_if_closed(source, values, env), False


def _fill_if_closed(source: str, values: Mapping[str, Any], env: Mapping[str, str]) -> str:
    return source if _UNCLOSED.search(source) and not re.search(r"\{%\s*raw", source) else render(source, values, env)


def _fill_variable(value: Any, values: Mapping[str, Any], env: Mapping[str, str]) -> Any:
    """A variable is itself a template, unless it names one that does not exist."""
    if not isinstance(value, str) or "{" not in value:
        return value
    used = re.findall(r"(?:\{\{|\{%\s*(?:if|for\s+\w+\s+in)\s)\s*([A-Za-z_]\w*)", value)
    known = {*values, "env", *re.findall(r"\{%\s*for\s+(\w+)", value)}
    return _fill_if_closed(value, values, env) if known.issuperset(used) else value


def read_prompts(given: Any, files: Files) -> list[Prompt]:
    if isinstance(given, dict):
        given = [{"raw": raw, "label": label} for raw, label in given.items()]
    written = [one for at, one in enumerate(as_list(given)) if one not in as_list(given)[:at]]
    prompts = [prompt for one in written for prompt in _read(one, files)]
    if not prompts:
        raise InputError("there are no prompts.")
    return prompts


def _read(given: Any, files: Files) -> Iterator[Prompt]:
    known = ("id", "raw", "label", "display", "config")
    given = {"raw": given} if isinstance(given, str) else check_keys(given, known, "a prompt")
    if not isinstance(raw := given.get("raw") or given.get("id"), str):
        raise InputError("a prompt needs text under `raw`, or a file under `id`.")
    if source := re.match(r"exec:|(portkey|langfuse|helicone)://", raw):
        raise InputError(f"a prompt from {source[0]} is not supported.")
    label = str(given.get("label", ""))
    base = Prompt(raw, label or raw, str(given.get("id", "")), given.get("config", {}))
    if not (raw.startswith(FILE) and "\n" not in raw) and not _PATH.fullmatch(raw):
        yield base
    elif script := code.SCRIPT.fullmatch(raw):
        if script[2] == "py" and not script[3]:
            raise InputError(f"name the function of the prompt {raw}, as in {raw}:NAME.")
        name = os.path.normpath(raw.removeprefix(FILE))
        yield replace(base, label=label or name, function=code.from_file(raw, files.folder, ""))
    else:
        for name in files.find(raw):
            for text, full in _split(os.path.normpath(name), "" if "*" in raw else label, files):
                yield replace(base, text=text, label=full)


def _split(name: str, label: str, files: Files) -> list[tuple[str, str]]:
    """A file's prompts, each with its label."""
    text, kind = read_text(files.folder / name), Path(name).suffix
    if kind == ".txt":
        parts = (part.strip(SPACES) for part in re.split(r"(?m)^[^\S\n]*---[^\S\n]*$", text.replace("\r\n", "\n")))
        return [(part, f"{label}: " * bool(label) + f"{name}: {part}") for part in parts if part]
    if kind == ".jsonl":
        lines = list(filter(None, re.split("\r?\n", text)))
        return [(line, (label or name) + f": {line}" * (len(lines) > 1)) for line in lines]
    if kind == ".csv":
        rows = [row for row in csv.DictReader(text.splitlines(True), skipinitialspace=True) if row.get("prompt")]
        texts = [(row["prompt"].strip(), (row.get("label") or label).strip()) for row in rows]
        if texts:
            return [(one, own or f"Prompt {at} - {one}") for at, (one, own) in enumerate(texts, 1)]
    if kind in (".md", ".j2"):
        return [(text, label or f"{name}: {text[:50]}...")]
    if kind not in (".json", ".yaml", ".yml"):
        raise InputError(f"{name} is not a prompt file that can be read. A CSV file needs a column `prompt`.")
    try:
        document = parse_json(text) if kind == ".json" else read_value(files.folder / name)
    except (InputError, ValueError):  # a template that is JSON or YAML only once it is filled in
        return [(text, label or f"{name}: {text}")]
    text = as_json(files.inline(document))
    return [(text, label or f"{name}: {text}")]
