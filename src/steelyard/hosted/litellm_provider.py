"""Any model that LiteLLM can call, such as those behind AWS's or Google's sign-in."""

import asyncio
import os
import re
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from yarl import URL

from steelyard.models.chat import Chat
from steelyard.models.config import HostedSettings
from steelyard.models.faults import classify, is_bad_tool_call
from steelyard.models.prices import Price
from steelyard.models.provider import Provider, ProviderSetup
from steelyard.models.wire import apply_stops
from steelyard.records.errors import CallError, Fault, InputError, TimedOutError, import_extra
from steelyard.records.jsonio import digest, dumps, loads
from steelyard.records.messages import BAD_TOOL_CALL, Reply, Request

_SECRET_NAME = re.compile(r"key|token|secret|passw|credential|auth|cookie", re.I)
_RATES = (
    "input_cost_per_token",
    "output_cost_per_token",
    "cache_read_input_token_cost",
    "cache_creation_input_token_cost",
)
_NOT_PASSED_ON = ("api", "stream", "prompt_cache", "key_header", "headers", "proxy", "ca_file", "cert_file")
_SHORTEST_SECRET = 16


class LiteLLMProvider(Provider):
    """A model's `body` holds further arguments of `litellm.completion`."""

    settings_schema = HostedSettings

    def __init__(self, setup: ProviderSetup) -> None:
        super().__init__(setup)
        config = setup.config
        for name in (name for name in _NOT_PASSED_ON if getattr(config, name)):
            raise InputError(f"{config.model} takes no `{name}`. Give LiteLLM's own arguments in `body`.")
        # Otherwise importing it fetches a price list, and copies .env into the process's environment.
        os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
        os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
        self._litellm = import_extra("litellm", extra="litellm", purpose=f"The model {config.model}")
        vars(self._litellm)["suppress_debug_info"] = True
        try:
            self._name, self._service, *_ = self._litellm.get_llm_provider(setup.name)
        except Exception:
            raise InputError(f"LiteLLM does not know {setup.name!r}. Write litellm/PROVIDER/NAME.") from None
        self._arguments = {**config.body, "api_base": config.base_url, "api_key": self._key()}
        self._secrets: list[str] = []
        self._blank({**setup.environment, "api_key": self._arguments["api_key"]})
        base = URL(config.base_url or "")
        address = str(base.with_user(None).with_query(None)) if base.absolute else None
        body = self._blank(config.body)
        self.identity = {"provider": "litellm", "model": setup.name, "url": address, "body": body}
        self.endpoint = address or f"litellm/{self._service}"
        self.price, self.self_hosted = self._list_price(), bool(address)
        self._wire = Chat(setup.name, config, URL(), digest([self.endpoint, setup.name]).hex()[:12])

    def check(self, settings: Mapping[str, Any]) -> None:
        known = self._litellm.get_supported_openai_params(self._name, self._service) or ()
        for name in settings:
            field = "response_format" if name == "json_schema" else name
            if field in self.setup.config.body:
                raise InputError(f"{self.setup.name} has {name} both as a setting and in its `body`. Keep only one.")
            if known and field not in known:
                raise InputError(f"{self.setup.config.model} has no {name} setting. Remove it, or set it per model.")

    async def complete(self, request: Request) -> Reply:
        payload = self._wire.encode(self._wire.sendable(request))
        if request.tools:
            payload["tools"] = [{"type": "function", "function": asdict(tool)} for tool in request.tools]
        # The call path does the retrying, so that it can count every attempt.
        once = {"num_retries": 0, "max_retries": 0, "timeout": self.setup.timeout}
        try:
            async with asyncio.timeout(self.setup.timeout):
                response = await self._litellm.acompletion(**loads(dumps(payload | self._arguments | once)))
        except (TimeoutError, self._litellm.Timeout):
            raise TimedOutError(f"no reply within {self.setup.timeout:g} s (see --timeout)") from None
        except Exception as error:
            said = self._redact(str(error))
            if is_bad_tool_call({"error": said}):
                return Reply(finish=BAD_TOOL_CALL, cost=0.0)
            if isinstance(error, self._litellm.APIConnectionError):
                raise CallError(said[:300], Fault.UNREACHABLE) from None
            headers = getattr(error, "litellm_response_headers", None) or {}
            raise classify(getattr(error, "status_code", 400), headers, said) from None
        body = loads(self._redact(dumps(response.model_dump(warnings=False)).decode()))
        return apply_stops(self._wire.decode(body, request), request)

    def _key(self) -> str | None:
        config, environment = self.setup.config, self.setup.environment
        if config.key_env and not environment.get(config.key_env):
            raise InputError(f"{config.model} needs the variable in its key_env, which is not set.")
        if config.key_env:
            return environment[config.key_env].strip()
        # LiteLLM would send the service's usual key to any address.
        return "none" if config.base_url else environment.get(f"{self._service.upper()}_API_KEY")

    def _list_price(self) -> Price | None:
        listed = self._litellm.model_cost
        row = listed.get(self.setup.name) or listed.get(self._name) or {}
        rates: list[Any] = [None if row.get(name) is None else row[name] * 1e6 for name in _RATES]
        return None if None in rates[:2] else Price(*rates)

    def _blank(self, value: Any, name: str = "") -> Any:
        """`value` as it may be recorded. The secrets in it, at any depth, are noted for `_redact`."""
        if isinstance(value, dict):
            return {key: self._blank(inner, key) for key, inner in value.items()}
        if not (isinstance(value, str) and _SECRET_NAME.search(name)):
            return value
        self._secrets += [form for form in (value, value.rpartition(" ")[2]) if len(form) >= _SHORTEST_SECRET]
        return "[secret]"

    def _redact(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[secret]")
        return text
