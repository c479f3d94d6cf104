"""What a config's providers share, and those that call no server."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from steelyard.apps.assertions import code
from steelyard.apps.assertions.model import TEST
from steelyard.apps.assertions.node import Node
from steelyard.apps.assertions.nunjucks import SECRET
from steelyard.apps.assertions.values import as_json, as_output, is_number, parse_json
from steelyard.apps.promptfoo.sources import without_keys
from steelyard.models.config import VARIABLE
from steelyard.models.prices import FREE
from steelyard.models.provider import Provider, ProviderSetup
from steelyard.records.errors import CallError, Fault, InputError, ScoringError, listing
from steelyard.records.jsonio import digest, dumps, loads, storable
from steelyard.records.messages import FINISH_ALIASES, Reply, Request, Usage


class Configured(Provider):
    """What all of them share. A variable that is not set stops a run, but not a dry run."""

    def check(self, settings: Mapping[str, Any]) -> None:
        if unset := self.setup.config.options["unset"]:
            raise InputError(f"The provider {self.setup.name} needs the variable {listing(unset)}, which is not set.")
        super().check(settings)


class TakesText(Configured):
    """Gets a prompt as one text, even if that is a chat in JSON."""

    def fields_used(self, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        return {key: fields[TEST][key] for key in ("vars", "metadata", "prompt", "is_json")} if TEST in fields else {}

    def given(self, request: Request) -> Mapping[str, Any]:
        """A grader is asked outside any test."""
        turns = [{"role": turn.role, "content": turn.content} for turn in request.messages]
        is_chat = len(turns) > 1
        return request.fields or {
            "vars": {},
            "prompt": as_json(turns) if is_chat else request.prompt,
            "is_json": is_chat,
        }


def as_reply(response: Any) -> Reply:
    """From a provider's {output, error, tokenUsage, cost, ...}. An output that is not text is also a field."""
    if not isinstance(response, dict) or response.get("error") or response.get("output") is None:
        cause = isinstance(response, dict) and response.get("error")
        raise CallError(storable(f"{cause or 'the provider gave no `output`'!s:.300}"), Fault.REJECTED)
    output, tokens, finish = response["output"], response.get("tokenUsage") or {}, response.get("finishReason")
    fields = {"output": None if isinstance(output, str) else output, "metadata": response.get("metadata")}
    fields["finishReason"] = finish
    return Reply(
        storable(as_output(output)),
        finish=FINISH_ALIASES.get(str(finish).lower(), str(finish).lower()) if finish else "stop",
        usage=Usage(int(tokens["prompt"]), int(tokens.get("completion") or 0)) if tokens.get("prompt") else None,
        cost=float(response["cost"]) if is_number(response.get("cost")) else None,
        latency=response["latencyMs"] / 1000 if is_number(response.get("latencyMs")) else None,
        fields=loads(dumps({name: value for name, value in fields.items() if value is not None})) or None,
    )


class Echo(TakesText):
    identity: Mapping[str, Any] = {"provider": "promptfoo", "model": "echo"}
    endpoint, price = "echo", FREE

    async def complete(self, request: Request) -> Reply:
        return as_reply({"output": self.given(request)["prompt"], "cost": 0})


class Script(TakesText):
    """A Python file's `call_api`, or a JavaScript file's class. It is imported at the first call."""

    changes_unseen = True

    def __init__(self, setup: ProviderSetup) -> None:
        super().__init__(setup)
        options, self._secrets, self._node = setup.config.options, list[str](), Node(setup.timeout)
        self._options = {"id": options["id"], "config": self._expand(options["config"], "")}
        self._options["config"]["basePath"] = str(options["folder"])
        default = "call_embedding_api" if options.get("embeds") else "call_api"
        self._code = code.from_file(
            options["address"], options["folder"], default, construct=self._options, engine=self._node
        )
        self.endpoint, settings = f"promptfoo/{setup.name}", digest(without_keys(options["config"])).hex()
        self.identity = {"provider": "promptfoo", "model": setup.name, "source": self._code.version, "config": settings}

    def _expand(self, value: Any, name: str) -> Any:
        if isinstance(value, dict):
            return {key: self._expand(inner, key) for key, inner in value.items()}
        if not isinstance(value, str):
            return [self._expand(inner, name) for inner in value] if isinstance(value, list) else value
        known = {one: self.setup.environment[one] for one in VARIABLE.findall(value) if one in self.setup.environment}
        value = VARIABLE.sub(lambda found: known.get(found[1], found[0]), value)
        found = [*known.values(), *[value.rpartition(" ")[2]] * bool(SECRET.search(name))]
        self._secrets += [as_json(text)[1:-1] for text in found if "://" not in text]
        return value

    async def complete(self, request: Request) -> Reply:
        given, embeds = self.given(request), self.setup.config.options.get("embeds")
        test = {"vars": given["vars"], "metadata": given.get("metadata", {})}
        context = {
            "vars": given["vars"],
            "test": test,
            "prompt": {"raw": given["prompt"]},
            "repeatIndex": request.sample,
        }
        values = [self._options] * self._code.is_python + [context] * (not embeds)
        try:
            response = await self._code.run(given["prompt"], *values, seconds=self.setup.timeout)
        except ScoringError as error:
            response = {"error": str(error)}
        # As for a server: a short value may be an ordinary word, which a reply that is scored must keep.
        shortest = 8 if isinstance(response, dict) and response.get("error") else 16
        if hidden := "|".join(re.escape(secret) for secret in self._secrets if len(secret) >= shortest):
            response = parse_json(re.sub(hidden, "[secret]", as_json(response)))
        with suppress(KeyError, TypeError):
            response = {**response, "output": as_json(response["embedding"])} if embeds else response
        return as_reply(response)

    async def close(self) -> None:
        self._node.close()
