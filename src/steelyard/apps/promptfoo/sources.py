"""A provider as a config writes it, and its name, which holds no key."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from steelyard.apps.assertions import code
from steelyard.apps.assertions.nunjucks import SECRET, environment_names, render
from steelyard.apps.assertions.values import as_text
from steelyard.apps.promptfoo.files import EXPRESSION, Files
from steelyard.records.errors import InputError
from steelyard.records.options import as_list


@dataclass(frozen=True)
class Source:
    """A provider as it is written. `id` says what to call, and `shown` is its id in promptfoo's logs."""

    id: str
    shown: str
    keys: Mapping[str, Any]

    @property
    def name(self) -> str:
        return hide_keys(str(self.keys.get("label") or self.shown))


def hide_keys(text: str) -> str:
    text = re.sub(r"(?<=://)[^/@\s]*@", "", text)
    return re.sub(r"(?i)([?&][^=&]*(?:key|token|secret|auth|passw|sig|code)[^=&]*=)[^&]*", r"\1[secret]", text)


def _if_address(files: Files, found: re.Match[str]) -> str:
    """In a name, a value from the environment is shown only if it is an address or a port."""
    value = files.env.get("".join(environment_names(found[0])), "")
    return value if re.fullmatch(r"https?://.*|\d{2,5}", value) else found[0]


def read_sources(given: Any, files: Files) -> list[Source]:
    sources = []
    for one in (one for at, one in enumerate(as_list(given)) if one not in as_list(given)[:at]):
        keys = {"id": one} if isinstance(one, str) else one
        if isinstance(keys, dict) and len(keys) == 1 and isinstance(inner := next(iter(keys.values())), dict):
            keys = {"id": next(iter(keys)), "label": inner.get("id"), **{k: v for k, v in inner.items() if k != "id"}}
        if not isinstance(keys, dict) or not isinstance(called := keys.get("id"), str):
            raise InputError("a provider is an id, or has an `id`.")
        called = called if re.match(r"https?:|\{\{", called) else files.with_env(called)
        if re.fullmatch(r"file://.*\.(ya?ml|json)", called):
            sources += read_sources(files.inline(called), files)
            continue
        url = (keys.get("config") or {}).get("url") if re.match(r"https?\b", called) else None
        plain = re.sub(r"^(openai|anthropic):(?:chat|messages|responses|completion):", r"\1:", called)
        if (script := code.SCRIPT.fullmatch(called.removeprefix("python:"))) and script[2] == "py":
            plain = f"python:{os.path.normpath(script[1])}:{script[3] or 'default'}"
        shown = EXPRESSION.sub(partial(_if_address, files), url or (plain if isinstance(one, str) else called))
        sources.append(Source(called, shown, keys | {"label": files.with_env(keys.get("label"))}))
    return sources


def without_keys(value: Any) -> Any:
    """A provider's config, fit to be hashed into a name."""
    if isinstance(value, dict):
        return {key: without_keys(inner) for key, inner in value.items() if not SECRET.search(key)}
    return hide_keys(value) if isinstance(value, str) else value


class Variables:
    """Turns {{ env.NAME }} into ${NAME}. One that is `unset` gets a stand-in, with which a dry run can plan."""

    def __init__(self, files: Files) -> None:
        self.files, self.env, self.unset = files, dict(files.env), list[str]()

    def __call__(self, value: Any, *, is_address: bool = False) -> Any:
        def variable(found: re.Match[str]) -> str:
            if not (names := environment_names(found[0])):
                return found[0]
            name = names[0] if "|" not in found[0] else f"{names[0]}_{len(self.env) - len(self.files.env)}"
            try:
                self.env[name] = render(found[0], {}, self.files.env, stored=False)
            except InputError:
                self.unset.append(names[0])
                self.env[name] = "http://unset.invalid" if is_address and not found.start() else "1"
            return f"${{{name}}}"

        if isinstance(value, dict):
            return {key: self(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self(inner) for inner in value]
        return EXPRESSION.sub(variable, value) if isinstance(value, str) else value

    def headers(self, config: Mapping[str, Any]) -> dict[str, str]:
        return {name: self(as_text(value)) for name, value in config.get("headers", {}).items()}
