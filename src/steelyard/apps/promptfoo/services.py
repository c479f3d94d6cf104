"""promptfoo's hosted providers, as our services with their settings."""

import re
from collections.abc import Mapping
from typing import Any

from steelyard.apps.assertions.values import as_text, parse_json
from steelyard.apps.promptfoo.files import EXPRESSION, check_keys
from steelyard.apps.promptfoo.sources import Source, Variables, hide_keys
from steelyard.models.config import VARIABLE
from steelyard.models.services import SERVICES
from steelyard.records.errors import InputError
from steelyard.records.options import as_list

# promptfoo's `bedrock` is another API than ours, with other names for the models.
_PREFIXES = {name: name for name in SERVICES.keys() - {"bedrock", "gemini", "together"}}
_PREFIXES |= {"azureopenai": "azure", "google": "gemini", "togetherai": "together"}
_ID = re.compile(r"(\w+):(?:(chat|messages|responses|completion|embedding)s?:)?(.+)")
_OTHER_APIS = re.compile(
    r"(assistant|image|video|live|realtime|moderation|transcription|agents|codex|claude-(agent|code))[\w-]*:"
)
_SETTINGS = {
    **{name: name for name in ("temperature", "top_p", "seed", "stop", "reasoning_effort", "max_tokens")},
    **dict.fromkeys(("max_completion_tokens", "max_output_tokens", "maxOutputTokens", "num_predict"), "max_tokens"),
    "topP": "top_p", "stopSequences": "stop", "stop_sequences": "stop", "random_seed": "seed",
}  # fmt: skip
_SENT_AS_GIVEN = (
    "presence_penalty", "frequency_penalty", "response_format", "tools", "tool_choice", "parallel_tool_calls", "user",
    "functions", "function_call", "store", "metadata", "service_tier", "thinking", "top_k", "instructions",
    "reasoning", "verbosity", "safe_prompt", "search_parameters", "dimensions", "generationConfig", "safetySettings",
    "systemInstruction", "toolConfig", "tool_config", "modalities", "audio",
)  # fmt: skip
_ACCESS = ("apiKey", "apiKeyEnvar", "apiBaseUrl", "apiHost", "headers", "organization")
_OTHERS = ("passthrough", "showThinking", "omitDefaults", "isReasoningModel", "topK")
_HARMLESS = ("apiKeyRequired", "apiVersion", "deploymentName", "maxRetries", "timeoutMs")
_SPOKEN = {"modalities": ["text", "audio"], "audio": {"voice": "alloy", "format": "wav"}}
# Models to which promptfoo sends no temperature or cap of its own, and those of Anthropic that refuse a temperature.
_REASONS, _UNTEMPERED = re.compile(r"(^|/)(o\d|gpt-[5-9]|grok-[34])"), re.compile(r"-4-[7-9]|claude-[a-z]+-[5-9]")


def map_service(source: Source, config: dict[str, Any], variables: Variables) -> dict[str, Any]:
    """The keys of a `ModelConfig`."""
    found, place = _ID.fullmatch(source.id), f"the provider {source.name}: config"
    if not found or found[1] not in _PREFIXES or _OTHER_APIS.match(found[3]):
        raise InputError(f"the provider {hide_keys(source.id)} is not supported.")
    prefix, kind, name = _PREFIXES[found[1]], found[2], found[3]
    config = check_keys(config, (*_SETTINGS, *_SENT_AS_GIVEN, *_ACCESS, *_OTHERS, *_HARMLESS), place)
    given = variables.files.with_env(variables.files.inline({key: config[key] for key in config if key not in _ACCESS}))
    if template := EXPRESSION.search(str(given)):
        raise InputError(f"{place}: a template such as {template[0]:.40} is not supported here.")
    given |= {key: given["generationConfig"].pop(key) for key in _SETTINGS.keys() & given.get("generationConfig", {})}
    api = {"responses": "responses", "completion": "completions" if prefix == "openai" else None}.get(kind)
    return {
        "model": f"promptfoo/{prefix}/{name}",
        "api": api,
        "settings": {} if kind == "embedding" else _settings(given, prefix, name, variables.env),
        "body": (_SPOKEN if "audio" in name and not api else {}) | _body(given, prefix, api),
        "max_tokens_field": "max_completion_tokens" if "max_completion_tokens" in given and not api else None,
        "options": {"shows_thinking": given.get("showThinking", True), "embeds": kind == "embedding"},
        **_access(config, prefix, variables),
    }


def _settings(given: Mapping[str, Any], prefix: str, name: str, env: Mapping[str, str]) -> dict[str, Any]:
    """With promptfoo's defaults, which are not the services' own."""
    reasons = given.get("isReasoningModel") or _REASONS.search(name)
    dropped = ("temperature", "max_tokens") if reasons and prefix in ("openai", "azure") else ()
    settings = {ours: given[key] for key, ours in _SETTINGS.items() if key in given and key not in dropped}
    if reasons or given.get("omitDefaults") or prefix in ("gemini", "ollama"):
        return settings
    usual = {"temperature": 0, "max_tokens": 2048 if "thinking" in given else 1024}
    if prefix == "anthropic" and ("thinking" in given or "top_p" in given or _UNTEMPERED.search(name)):
        del usual["temperature"]
    return {key: parse_json(env.get(f"{prefix}_{key}".upper(), str(one))) for key, one in usual.items()} | settings


def _body(given: Mapping[str, Any], prefix: str, api: str | None) -> dict[str, Any]:
    """promptfoo takes tools in OpenAI's chat form for any API."""
    body = {key: given[key] for key in _SENT_AS_GIVEN if key in given}
    tools = [one for tool in as_list(body.get("tools")) for one in as_list(tool)]
    if not all(isinstance(one, dict) for one in (*tools, *as_list(body.get("functions")))):
        raise InputError("tools must be written out, or be in a JSON or YAML file.")
    others = [tool for tool in tools if "function" not in tool]
    if functions := [tool["function"] for tool in tools if "function" in tool]:
        if api == "responses":
            tools = others + [{"type": "function", **one} for one in functions]
        elif prefix == "anthropic":
            tools = others + [{k.replace("parameters", "input_schema"): one[k] for k in one} for one in functions]
        elif prefix == "gemini":
            tools = [*others, {"functionDeclarations": functions}]
    body |= {"tools": tools} if tools else {}
    if isinstance(body.get("systemInstruction"), str):
        body["systemInstruction"] = {"parts": [{"text": body["systemInstruction"]}]}
    if "topK" in given:
        body["generationConfig"] = {"topK": given["topK"], **body.get("generationConfig", {})}
    if api == "responses" and body.get("response_format", {}).get("type") == "json_schema":
        body["response_format"] = {"name": "response_schema", "strict": True, **body["response_format"]}
    return body | dict(given.get("passthrough", {}))


def _access(config: Mapping[str, Any], prefix: str, variables: Variables) -> dict[str, Any]:
    """As in promptfoo, an address that the config gives gets the service's usual key. One from --base-url does not."""
    env, lead, headers = variables.env, prefix.upper(), variables.headers(config)
    url = config.get("apiBaseUrl") or env.get(f"{lead}_API_BASE_URL")
    if host := config.get("apiHost") or (not config.get("apiBaseUrl") and env.get(f"{lead}_API_HOST")):
        url = f"{'' if '://' in host else 'https://'}{host}{'/v1' * (prefix in ('openai', 'mistral'))}"
    elif prefix == "azure" and not url:
        url = "{{ env.AZURE_OPENAI_ENDPOINT }}"
    url = url and variables(url, is_address=True).rstrip("/") + "/v1beta" * (prefix == "gemini")
    usual = [name for name in (f"{lead}_API_KEY", *SERVICES[prefix].keys) if url and name in env]
    key = config.get("apiKeyEnvar") or next(iter(usual), None)
    if "apiKey" in config:
        text = variables(as_text(config["apiKey"]))
        env[key := "PROMPTFOO_GIVEN_KEY"] = VARIABLE.sub(lambda found: env.get(found[1], found[0]), text)
    elif key and key not in env:
        variables.unset.append(key if re.fullmatch(r"[A-Z][A-Z0-9_]*", key) else "that apiKeyEnvar names")
        key = None
    headers |= {"OpenAI-Organization": variables(config["organization"])} if "organization" in config else {}
    return {"base_url": url or None, "key_env": key, "headers": headers}
