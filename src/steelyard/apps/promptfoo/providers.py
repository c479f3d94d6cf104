"""From one of promptfoo's providers to one of our models. Keys stay in `options`, which is never stored."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import quote

from steelyard.apps.assertions import code
from steelyard.apps.assertions.nunjucks import SECRET, environment_names, render
from steelyard.apps.assertions.values import FILE, as_text, parse_json
from steelyard.apps.promptfoo.files import EXPRESSION, Files, check_keys
from steelyard.models.config import ModelConfig
from steelyard.records.errors import InputError
from steelyard.records.options import as_list
from steelyard.records.validation import validate

_PREFIXES = {
    **{name: name for name in ("openai", "anthropic", "azure", "openrouter", "deepseek", "xai", "groq", "mistral")},
    **{name: name for name in ("fireworks", "cerebras", "ollama")},
    "azureopenai": "azure",
    "google": "gemini",
    "togetherai": "together",
}
_KINDS = re.compile(
    r"(chat|messages|responses|completion|embeddings?|assistant|image|video|audio|live|realtime|moderation|transcription|agents|codex[\w-]*|claude-(?:agent-sdk|code)):"
)
_SETTINGS = {
    **{name: name for name in ("temperature", "top_p", "seed", "stop", "reasoning_effort", "max_tokens")},
    **dict.fromkeys(("max_completion_tokens", "max_output_tokens", "maxOutputTokens", "num_predict"), "max_tokens"),
    "topP": "top_p",
    "stopSequences": "stop",
    "stop_sequences": "stop",
    "random_seed": "seed",
}
# These are sent as they are.
_SENT = (
    *(
        "presence_penalty",
        "frequency_penalty",
        "response_format",
        "tools",
        "tool_choice",
        "parallel_tool_calls",
        "user",
    ),
    *(
        "store",
        "metadata",
        "service_tier",
        "thinking",
        "top_k",
        "instructions",
        "reasoning",
        "verbosity",
        "safe_prompt",
    ),
    *("search_parameters", "generationConfig", "safetySettings", "systemInstruction", "toolConfig", "dimensions"),
)
_ACCESS = ("apiKey", "apiKeyEnvar", "apiKeyRequired", "apiBaseUrl", "apiHost", "headers", "organization", "apiVersion")
_OTHERS = ("passthrough", "showThinking", "omitDefaults", "isReasoningModel", "maxRetries", "timeoutMs", "topK")
_HTTP = ("url", "method", "headers", "body", "queryParams", "transformResponse", "responseParser", "maxRetries")
# Models that refuse a temperature, and to which promptfoo sends neither that nor a cap.
_REASONS = re.compile(r"(^|/)(o\d|gpt-[5-9]|codex|grok-[34]|deepseek-r)")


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


def make_model(source: Source, more: Mapping[str, Any], files: Files, run: Mapping[str, Any]) -> ModelConfig:
    """`more` is a prompt's own config, and `run` holds the config's `evaluateOptions`."""
    place = f"the provider {source.name}"
    keys = check_keys(source.keys, ("id", "label", "config", "prompts", "transform", "delay", "env"), place)
    mapper = _Mapper(files.under(keys.get("env", {})), f"{place}: config")
    config = {**keys.get("config", {}), **more}
    if source.id == "echo":
        made = {"model": "promptfoo/echo"}
    elif re.match(r"https?\b|\{\{", source.id):
        made = mapper.http(source.id, config)
    elif code.SCRIPT.fullmatch(address := source.id.removeprefix("python:")):
        made = mapper.script(address, source, config)
    else:
        made = mapper.hosted(source.id, config)
    delay = keys.get("delay") or run.get("delay")
    limits = {"concurrency": 1 if delay else run.get("maxConcurrency"), "requests_per_minute": delay and 60_000 / delay}
    options = mapper.options | {"environment": mapper.env, "unset": mapper.unset, "anew": run.get("cache") is False}
    return validate(
        ModelConfig, {**{key: one or None for key, one in limits.items()}, **made, "options": options}, place
    )


class _Mapper:
    def __init__(self, files: Files, place: str) -> None:
        self._files, self._place, self.env = files, place, dict(files.env)
        self.options: dict[str, Any] = {}
        self.unset: list[str] = []

    def _variables(self, value: Any, *, is_address: bool = False) -> Any:
        """{{ env.NAME }} becomes ${NAME}. One that is unset gets a stand-in, with which a dry run can plan."""

        def variable(found: re.Match[str]) -> str:
            if not (names := environment_names(found[0])):
                return found[0]
            name = names[0] if "|" not in found[0] else f"{names[0]}_{len(self.env) - len(self._files.env)}"
            try:
                self.env[name] = render(found[0], {}, self._files.env, stored=False)
            except InputError:
                self.unset.append(names[0])
                self.env[name] = "http://unset.invalid" if is_address and not found.start() else "1"
            return f"${{{name}}}"

        if isinstance(value, dict):
            return {key: self._variables(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self._variables(inner) for inner in value]
        return EXPRESSION.sub(variable, value) if isinstance(value, str) else value

    def _headers(self, config: Mapping[str, Any]) -> dict[str, str]:
        return {name: self._variables(as_text(value)) for name, value in config.get("headers", {}).items()}

    def script(self, address: str, source: Source, config: dict[str, Any]) -> dict[str, Any]:
        if "pythonExecutable" in config:
            raise InputError(f"{self._place}: the key 'pythonExecutable' is not supported. Install steelyard there.")
        self.options = {"address": address, "id": source.id, "config": self._variables(self._files.inline(config))}
        self.options["folder"] = self._files.folder
        return {"model": f"promptfoo/file/{address.removeprefix(FILE)}", "concurrency": 1}

    def http(self, called: str, config: dict[str, Any]) -> dict[str, Any]:
        config = check_keys(config, (*_HTTP, "tokenEstimation"), self._place)
        url, body = self._variables(config.get("url", called), is_address=True), self._files.inline(config.get("body"))
        for name, value in config.get("queryParams", {}).items():
            parts = re.split(r"(\{\{.*?\}\}|\$\{\w+})", self._variables(as_text(value)))
            url += f"{'&' if '?' in url else '?'}{quote(name)}="
            url += "".join(part if at % 2 else quote(part, safe="") for at, part in enumerate(parts))
        headers, method = self._headers(config), str(config.get("method", "GET")).upper()
        if any("json" not in value for name, value in headers.items() if name.lower() == "content-type"):
            raise InputError(f"{self._place}: only a JSON `body` is supported.")
        if (method == "GET") == bool(body):
            raise InputError(f"{self._place}: give a `body` with a `method` such as POST, or else neither.")
        if isinstance(body, str):
            try:  # a bare {{ x | dump }} is quoted here, and gets its type back when it is filled in
                body = parse_json(
                    re.sub(
                        r'(?<=[:\[,])\s*\{\{([^{}"]*?)\|\s*dump\s*\}\}(?=\s*[,\]}])', r'"{{\1| dump }}\\u0000"', body
                    )
                )
            except ValueError:
                raise InputError(
                    f"{self._place}: a `body` given as text must be JSON, with values in quotes."
                ) from None
        self.options = {
            "read": config.get("transformResponse") or config.get("responseParser"),
            "folder": self._files.folder,
        }
        made = {"base_url": url, "method": method, "headers": headers, "body": self._variables(body or {})}
        return {"model": "promptfoo/http/app", **made}

    def hosted(self, called: str, config: dict[str, Any]) -> dict[str, Any]:
        service, _, name = called.partition(":")
        kind = found[1] if (found := _KINDS.match(name)) else "chat"
        name, prefix, is_embedding = name.removeprefix(f"{kind}:"), _PREFIXES.get(service), kind.startswith("embed")
        usable = ("chat", "messages", "responses", "completion" if prefix in ("openai", "anthropic") else "")
        if not (prefix and name and (kind in usable or (is_embedding and prefix not in ("anthropic", "gemini")))):
            raise InputError(f"the provider {hide_keys(called)} is not supported. Name a model with -m instead.")
        config = check_keys(config, (*_SETTINGS, *_SENT, *_ACCESS, *_OTHERS), self._place)
        given = self._files.inline({key: config[key] for key in config if key not in _ACCESS})
        if template := EXPRESSION.search(str(given := self._files.with_env(given))):
            raise InputError(f"{self._place}: a template such as {template[0]:.40} is not supported here.")
        if prefix == "gemini":
            given |= {
                key: given["generationConfig"].pop(key) for key in _SETTINGS.keys() & given.get("generationConfig", {})
            }
        settings = {ours: given[key] for key, ours in _SETTINGS.items() if key in given}
        body = {key: given[key] for key in _SENT if key in given} | given.get("passthrough", {})
        reasons = given.get("isReasoningModel") or _REASONS.search(name)
        if reasons and prefix in ("openai", "azure"):
            settings = {key: one for key, one in settings.items() if key != "temperature"}
            settings = {key: one for key, one in settings.items() if key != "max_tokens" or given.get(key) != one}
        elif not (reasons or is_embedding or given.get("omitDefaults") or prefix in ("gemini", "ollama")):
            usual = {"temperature": 0, "max_tokens": 2048 if "thinking" in body else 1024}
            usual = {key: self.env.get(f"{prefix}_{key}".upper(), one) for key, one in usual.items()}
            if prefix == "anthropic" and (
                "thinking" in body or "top_p" in settings or re.search(r"-(4-[7-9]|[a-z]+-[5-9])", name)
            ):
                del usual["temperature"]
            settings = {key: parse_json(str(one)) for key, one in usual.items()} | settings
        _respell(body, given, prefix, kind)
        self.options = {"shows_thinking": given.get("showThinking", True), "embeds": is_embedding}
        api = (
            "responses"
            if kind == "responses"
            else "completions"
            if (prefix, kind) == ("openai", "completion")
            else None
        )
        made = {"model": f"promptfoo/{prefix}/{name}", "api": api, "settings": settings, "body": body}
        made["max_tokens_field"] = "max_completion_tokens" if "max_completion_tokens" in given and not api else None
        return made | self._access(config, prefix)

    def _access(self, config: dict[str, Any], prefix: str) -> dict[str, Any]:
        env, lead, headers = self.env, prefix.upper(), self._headers(config)
        host, url = (
            config.get("apiHost") or env.get(f"{lead}_API_HOST"),
            config.get("apiBaseUrl") or env.get(f"{lead}_API_BASE_URL"),
        )
        if host:
            url = f"{'' if '://' in host else 'https://'}{host}{'/v1' * (prefix in ('openai', 'mistral'))}"
        elif prefix == "azure" and not (url or env.get("AZURE_OPENAI_ENDPOINT")):
            url = "https://{{ env.AZURE_API_HOST }}"
        url = url and self._variables(url, is_address=True).rstrip("/") + "/v1beta" * (prefix == "gemini")
        usual = (f"{lead}_API_KEY", *{"gemini": ["GOOGLE_API_KEY"], "azure": ["AZURE_OPENAI_API_KEY"]}.get(prefix, ()))
        key = config.get("apiKeyEnvar") or next((name for name in usual if name in env), None)
        if "apiKey" in config:
            text = self._variables(as_text(config["apiKey"]))
            env[key := "PROMPTFOO_GIVEN_KEY"] = re.sub(r"\$\{(\w+)}", lambda found: env.get(found[1], ""), text)
        elif key and key not in env:
            self.unset.append(key if re.fullmatch(r"[A-Z][A-Z0-9_]*", key) else "that apiKeyEnvar names")
            key = None
        headers |= {"OpenAI-Organization": self._variables(config["organization"])} if "organization" in config else {}
        return {"base_url": url or None, "key_env": key, "headers": headers}


def _respell(body: dict[str, Any], given: dict[str, Any], prefix: str, kind: str) -> None:
    """What promptfoo lets a config write in another way than the API does."""
    if isinstance(tools := body.get("tools", []), str):
        raise InputError("tools that come from code are not supported.")
    tools = [one for tool in as_list(tools) for one in as_list(tool)]
    functions = [tool["function"] for tool in tools if "function" in tool]
    others = [tool for tool in tools if "function" not in tool]
    if functions and kind == "responses":
        tools = [*others, *({"type": "function", **one} for one in functions)]
    elif functions and prefix == "anthropic":
        tools = [
            *others,
            *({("input_schema" if key == "parameters" else key): one[key] for key in one} for one in functions),
        ]
    elif functions and prefix == "gemini":
        tools = [*others, {"functionDeclarations": functions}]
    body |= {"tools": tools} if tools else {}
    if isinstance(body.get("systemInstruction"), str):
        body["systemInstruction"] = {"parts": [{"text": body["systemInstruction"]}]}
    if "topK" in given:
        body["generationConfig"] = {"topK": given["topK"], **body.get("generationConfig", {})}
    if kind == "responses" and body.get("response_format", {}).get("type") == "json_schema":
        form = body["response_format"]
        body["response_format"] = {"name": "response_schema", "strict": True, **form}


def without_keys(value: Any) -> Any:
    """A provider's config, fit to be hashed into a name."""
    if isinstance(value, dict):
        return {key: without_keys(inner) for key, inner in value.items() if not SECRET.search(key)}
    return hide_keys(value) if isinstance(value, str) else value
