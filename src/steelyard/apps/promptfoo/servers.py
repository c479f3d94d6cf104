"""promptfoo's providers that call a server."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from steelyard.apps.assertions import code
from steelyard.apps.assertions.nunjucks import check_template, render
from steelyard.apps.assertions.values import as_json, parse_json
from steelyard.apps.http import AppProvider, Filler
from steelyard.apps.promptfoo.models import Configured, TakesText, as_reply
from steelyard.models.config import VARIABLE
from steelyard.models.connection import Response
from steelyard.models.faults import classify
from steelyard.models.http import HttpProvider
from steelyard.models.provider import ProviderSetup
from steelyard.models.wire import below
from steelyard.records.errors import CallError, Fault, ScoringError
from steelyard.records.jsonio import dumps
from steelyard.records.messages import Reply, Request, Usage


def _json_or_none(text: str) -> Any:
    with suppress(ValueError):
        return parse_json(text)


class Hosted(Configured, HttpProvider):
    """An embedding model replies with its vector, as JSON."""

    def __init__(self, setup: ProviderSetup) -> None:
        super().__init__(setup)
        self.identity = {**self.identity, **({"embeds": True} if setup.config.options["embeds"] else {})}

    async def complete(self, request: Request) -> Reply:
        if not self.setup.config.options["embeds"]:
            return await super().complete(request)
        body = dumps({"model": self.setup.name, "input": request.prompt, **self.connection.body})
        response = await self.connection.send(below(self.connection.root, "/embeddings"), body)
        answer = _json_or_none(text := self.connection.redact(response.data).decode(errors="replace"))
        if response.status != 200:
            raise classify(response.status, response.headers, answer or text[:2000])
        tokens = (answer.get("usage") or {}).get("prompt_tokens")
        return Reply(dumps(answer["data"][0]["embedding"]).decode(), usage=tokens and Usage(tokens))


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
        return {**given["vars"], **own}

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
            raise CallError(f"transformResponse failed: {error}", Fault.REJECTED) from None
        return as_reply(made if isinstance(made, dict) and made.keys() & {"output", "error"} else {"output": made})
