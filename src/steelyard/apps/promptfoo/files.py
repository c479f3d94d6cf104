"""A config's references: to files, to its own parts, and to the environment."""

import glob
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from steelyard.apps.assertions import code
from steelyard.apps.assertions.nunjucks import SECRET, environment_names, render
from steelyard.apps.assertions.values import FILE, as_text, read_value
from steelyard.records.errors import InputError, suggest

EXPRESSION = re.compile(r"\{\{.*?\}\}", re.S)


def check_keys(given: Any, known: Collection[str], place: str) -> dict[str, Any]:
    """The keys that are set. Any that we neither honour nor know to be harmless is refused."""
    if not isinstance(given, dict):
        raise InputError(f"{place} must be a mapping of keys to values.")
    kept = {key: value for key, value in given.items() if value is not None}
    for key in (key for key in kept if key not in known):
        advice = suggest(key, known)
        raise InputError(f"{place}: the key {key!r} is not supported.{f' {advice}' * advice.startswith('Did')}")
    return kept


@dataclass(frozen=True)
class Files:
    """Paths are relative to `folder`, the config's. `env` includes the config's own `env`."""

    folder: Path
    env: Mapping[str, str]

    def under(self, env: Mapping[str, Any]) -> "Files":
        """With a config's or a provider's `env`. A key that is not set is missed only when it is needed."""
        merged = dict(self.env)
        for name, value in env.items():
            if re.match("PROMPTFOO_(?!CACHE|\\w*TIME|DISABLE_(TELEMETRY|UPDATE|SHARING))", name):
                raise InputError(f"env: the key {name!r} is not supported.")
            with suppress(*[InputError] * bool(SECRET.search(name))):
                merged[name] = render(as_text(value), {}, self.env, stored=False)
        return Files(self.folder, merged)

    def find(self, address: str) -> list[str]:
        """The files that a path or a pattern names."""
        if "://" in (pattern := address.removeprefix(FILE)):
            raise InputError(f"only local files can be read, and not {pattern.partition('://')[0]}:// addresses.")
        found = (
            [pattern] if (self.folder / pattern).is_file() else glob.glob(pattern, root_dir=self.folder, recursive=True)
        )
        if not (found := sorted(name for name in found if (self.folder / name).is_file())):
            raise InputError(f"there is no file {self.folder / pattern}.")
        return found

    def inline(self, value: Any) -> Any:
        """Put each file's contents in place of its address. Code and variables are loaded later."""
        if isinstance(value, dict):
            return {key: inner if key == "vars" else self.inline(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self.inline(inner) for inner in value]
        if not isinstance(value, str) or not value.startswith(FILE) or code.is_script(value):
            return value
        found = [read_value(self.folder / name) for name in self.find(value)]
        return (
            [one for part in found for one in (part if isinstance(part, list) else [part])]
            if "*" in value
            else found[0]
        )

    def dereference(self, value: Any, root: Any) -> Any:
        """A $ref to nothing is left, since it may belong to a JSON schema. Anywhere else, it is an unknown key."""
        if isinstance(value, list):
            return [self.dereference(inner, root) for inner in value]
        if not isinstance(value, dict):
            return value
        value = {key: self.dereference(inner, root) for key, inner in value.items()}
        if not isinstance(reference := value.get("$ref"), str) or reference == "#":
            return value
        file, _, pointer = reference.partition("#")
        found = root = read_value(self.folder / self.find(file)[0]) if file else root
        try:
            for step in pointer.split("/")[1:]:
                found = found[int(step) if isinstance(found, list) else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            return value
        found = self.dereference(found, root)
        return found | {key: value[key] for key in value if key != "$ref"} if isinstance(found, dict) else found

    def with_env(self, value: Any) -> Any:
        """Fill in {{ env.NAME }}, but not what seems to be a key, nor inside a provider."""

        def fill(found: re.Match[str]) -> str:
            names = environment_names(found[0])
            return render(found[0], {}, self.env) if names and not any(map(SECRET.search, names)) else found[0]

        if isinstance(value, dict):
            return {key: inner if key == "provider" else self.with_env(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self.with_env(inner) for inner in value]
        return EXPRESSION.sub(fill, value) if isinstance(value, str) and "env" in value else value
