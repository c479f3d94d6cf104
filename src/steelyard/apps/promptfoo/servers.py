"""promptfoo's providers that call a server."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from steelyard.apps.assertions import code
from steelyard.apps.assertions.model import TEST
from steelyard.apps.assertions.nunjucks import check_template, render
from steelyard.apps.assertions.values import as_json, parse_json, parse_yaml, read_text
from steelyard.apps.http import AppProvider, Filler
from steelyard.apps.promptfoo.models import Configured, TakesText, as_reply
from steelyard.models.config import VARIABLE
from steelyard.models.connection import Response
from steelyard.models.faults import classify
from steelyard.models.http import HttpProvider
from steelyard.models.provider import ProviderSetup
from steelyard.models.wire import Wire, below
from steelyard.records.errors import CallError, Fault, InputError, ScoringError
from steelyard.records.jsonio import dumps, loads
from steelyard.records.messages import Reply, Request, ToolCall, Usage

_SIGN = "return process.mainModule.require('crypto').createSign(algorithm).update(data).sign(key, 'base64')"


def _json_or_none(text: str) -> Any:
    with suppress(ValueError):
        return parse_json(text)


class Hosted(Configured, HttpProvider):
    """An embedding model replies with its vector, as JSON. `turns_field` takes a chat that our messages cannot hold."""

    def __init__(self, setup: ProviderSetup) -> None:
        super().__init__(setup)
        self.identity = {**self.identity, **({"embeds": True} if setup.config.options["embeds"] else {})}
        self.turns_field = {"chat": "messages", "responses": "input"}.get(self.wire.name)

    def fields_used(self, fields: Mapping[str, Any]) -> Mapping[str, Any] | None:
        return {"is_unread": True} if fields.get(TEST, {}).get("is_unread") else None

    def payload(self, request: Request, *, stream: bool = False) -> dict[str, Any]:
        turns = {str(self.turns_field): parse_yaml(request.prompt, "The prompt")} if request.fields else {}
        return super().payload(request, stream=stream) | turns

    def read(self, wire: Wire, request: Request, response: Response) -> Reply:
        """A call of one of the older `functions` is read as a tool call, and speech as its transcript."""
        reply = super().read(wire, request, response)
        if self.connection.body.keys() & {"functions", "audio"} and wire.name == "chat":
            message = loads(self.connection.redact(response.data, is_reply=True))["choices"][0]["message"]
            if call := message.get("function_call"):
                reply.tool_calls = (ToolCall("call_0", call["name"], call["arguments"]),)
            reply.text = (message.get("audio") or {}).get("transcript") or reply.text
        return reply

    async def complete(self, request: Request) -> Reply:
        if not self.setup.config.options["embeds"]:
            return await super().complete(request)
        path, body = "/embeddings", dict[str, Any](model=self.setup.name, input=request.prompt)
        if self.prefix == "gemini":
            path, body = f"/models/{self.setup.name}:embedContent", {"content": {"parts": [{"text": request.prompt}]}}
        response = await self.connection.send(below(self.connection.root, path), dumps(body | self.connection.body))
        answer = _json_or_none(text := self.connection.redact(response.data).decode(errors="replace"))
        if response.status != 200:
            raise classify(response.status, response.headers, answer or text[:2000])
        vector = answer["embedding"]["values"] if self.prefix == "gemini" else answer["data"][0]["embedding"]
        tokens = (answer.get("usage") or {}).get("prompt_tokens")
        return Reply(dumps(vector).decode(), usage=Usage(tokens) if tokens else None)


class App(TakesText, AppProvider):
    def __init__(self, setup: ProviderSetup) -> None:
        super().__init__(setup)
        source, self._read = str(setup.config.options["read"] or "").strip().rstrip(";"), None
        if code.is_script(source):
            self._read = code.from_file(source, setup.config.options["folder"], "get_transform")
        elif source:
            called = "(json, text, context)" * bool(re.match(r"\(.*?\)\s*=>|function\s*\(", source))
            self._read = code.javascript(f"return ({source}){called}", "json", "text", "context")
        self.identity = {**self.identity, "reply": self._read and self._read.version}

    def compile(self, source: str, key: str) -> Filler:
        """Only a chat prompt, or what the config itself writes as JSON, is sent as more than text."""
        source, is_bare = VARIABLE.sub(r"{{ _environment.\1 }}", source).removesuffix("\0"), source.endswith("\0")
        is_prompt, is_dumped = (
            re.fullmatch(r"\{\{\s*prompt\s*\}\}", source),
            re.fullmatch(r"\{\{[^{}]*\|\s*dump\s*\}\}", source),
        )
        written = _json_or_none(source) if key.startswith("body") and source.lstrip()[:1] in ("{", "[") else None

        def fill(values: Mapping[str, Any]) -> Any:
            text = render(source if written is None else written, values, {})
            if key.startswith("body") and (is_dumped or (is_prompt and values["_is_json"])):
                parsed = _json_or_none(text)
                return parsed if is_bare or isinstance(parsed, dict | list) else text
            return text

        check_template(source)
        return fill

    def values(self, request: Request) -> dict[str, Any]:
        given = self.given(request)
        own = {"prompt": given["prompt"], "_is_json": given["is_json"], "_environment": self.connection.variables}
        return {**given["vars"], **own, **self._signature()}

    def check(self, settings: Mapping[str, Any]) -> None:
        super().check(settings)
        try:
            self._signature()
        except ScoringError as error:
            raise InputError(f"{self.setup.name}: signatureAuth needs a private key in PEM form ({error}).") from None

    def _signature(self) -> dict[str, Any]:
        options, now = self.setup.config.options, {"signatureTimestamp": int(time.time() * 1000)}
        if not options["signing"]:
            return {}
        given = {
            key: VARIABLE.sub(lambda at: self.setup.environment.get(at[1], ""), str(one))
            for key, one in options["signing"].items()
        }
        path = given.get("privateKeyPath") or given.get("keyPath")
        key = read_text(options["folder"] / path) if path else given.get("privateKey")
        data = render(given.get("signatureDataTemplate", "{{signatureTimestamp}}"), now).replace("\\n", "\n")
        sign = code.javascript(_SIGN, "algorithm", "data", "key").function
        return now | {"signature": sign(given.get("signatureAlgorithm", "SHA256"), data, key)}

    async def read(self, response: Response, values: Mapping[str, Any]) -> Reply:
        text = self.connection.redact(response.data, is_reply=True).decode(errors="replace")
        parsed = _json_or_none(text)
        if not self._read:
            return as_reply({"output": text if parsed in (None, False, "") else parsed})
        headers = parse_json(
            self.connection.redact(as_json({k.lower(): v for k, v in response.headers.items()}).encode()).decode()
        )
        try:
            made = await self._read.run(
                parsed, text, {"response": {"data": text, "status": response.status, "headers": headers}}
            )
        except ScoringError as error:
            raise CallError(f"transformResponse failed: {error!s:.200}", Fault.REJECTED) from None
        return as_reply(made if isinstance(made, dict) and made.keys() & {"output", "error"} else {"output": made})
