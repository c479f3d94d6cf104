"""From one of promptfoo's providers to one of our models. Keys stay in `options`, which is never stored."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from steelyard.apps.assertions import code
from steelyard.apps.assertions.values import FILE, as_text, parse_json
from steelyard.apps.promptfoo.files import Files, check_keys
from steelyard.apps.promptfoo.services import map_service
from steelyard.apps.promptfoo.sources import Source, Variables
from steelyard.models.config import ModelConfig
from steelyard.records.errors import InputError
from steelyard.records.validation import validate

_HTTP = (
    "url", "method", "headers", "body", "queryParams", "transformResponse", "responseParser", "signatureAuth",
    "maxRetries", "tokenEstimation",
)  # fmt: skip
_SIGNING = (
    "privateKey", "privateKeyPath", "keyPath", "signatureDataTemplate", "signatureAlgorithm",
    "type", "certPath", "signatureValidityMs", "signatureRefreshBufferMs",
)  # fmt: skip
_BARE_DUMP = re.compile(r'(?<=[:\[,])\s*\{\{([^{}"]*?)\|\s*dump\s*\}\}(?=\s*[,\]}])')


def make_model(source: Source, more: Mapping[str, Any], files: Files, run: Mapping[str, Any]) -> ModelConfig:
    """`more` is a prompt's own config, and `run` holds the config's `evaluateOptions`."""
    place = f"the provider {source.name}"
    keys = check_keys(source.keys, ("id", "label", "config", "prompts", "transform", "delay", "env"), place)
    variables, config = Variables(files.under(keys.get("env", {}))), {**keys.get("config", {}), **more}
    made: dict[str, Any]
    if source.id == "echo":
        made = {"model": "promptfoo/echo", "options": {}}
    elif re.match(r"https?\b|\{\{", source.id):
        made = _map_app(source, check_keys(config, _HTTP, f"{place}: config"), variables)
    elif code.SCRIPT.fullmatch(address := source.id.removeprefix("python:")):
        if "pythonExecutable" in config:
            raise InputError(f"{place}: the key 'pythonExecutable' is not supported. Install steelyard there instead.")
        options = {"address": address, "id": source.id, "config": variables(files.inline(config))}
        made = {"model": f"promptfoo/file/{address.removeprefix(FILE)}", "concurrency": 1, "options": options}
    else:
        made = map_service(source, config, variables)
    made["options"] |= {"environment": variables.env, "unset": variables.unset, "folder": files.folder}
    made["options"]["anew"] = run.get("cache") is False
    if delay := keys.get("delay") or run.get("delay"):
        made |= {"concurrency": 1, "requests_per_minute": 60_000 / delay}
    return validate(ModelConfig, {"concurrency": run.get("maxConcurrency") or None, **made}, place)


def _map_app(source: Source, config: dict[str, Any], variables: Variables) -> dict[str, Any]:
    place, body = f"the provider {source.name}", variables.files.inline(config.get("body"))
    url, headers = variables(config.get("url", source.id), is_address=True), variables.headers(config)
    for name, value in config.get("queryParams", {}).items():
        parts = re.split(r"(\{\{.*?\}\}|\$\{\w+})", variables(as_text(value)))
        url += f"{'&' if '?' in url else '?'}{quote(name)}="
        url += "".join(part if at % 2 else quote(part, safe="") for at, part in enumerate(parts))
    if any("json" not in value for name, value in headers.items() if name.lower() == "content-type"):
        raise InputError(f"{place}: only a JSON `body` is supported.")
    if ((method := str(config.get("method", "GET")).upper()) == "GET") == bool(body):
        raise InputError(f"{place}: give a `body` with a `method` such as POST, or else neither.")
    try:  # a bare {{ x | dump }} is quoted and marked here, and gets its type back when it is filled in
        body = parse_json(_BARE_DUMP.sub(r'"{{\1| dump }}\\u0000"', body)) if isinstance(body, str) else body
    except ValueError:
        raise InputError(
            f"{place}: a `body` given as text must be JSON, with its {{{{ values }}}} in quotes."
        ) from None
    options = {"read": config.get("transformResponse") or config.get("responseParser")}
    options["signing"] = variables(check_keys(config.get("signatureAuth", {}), _SIGNING, f"{place}: signatureAuth"))
    made = {"base_url": url, "method": method, "headers": headers, "body": variables(body or {}), "options": options}
    return {"model": f"promptfoo/http/{source.name}", **made}
