"""A model behind an HTTP API: a service's connection, and the wire format that it speaks."""

from collections.abc import Coroutine, Mapping
from dataclasses import replace
from typing import Any

from steelyard.models.config import HostedSettings
from steelyard.models.connection import Connection, Response
from steelyard.models.faults import classify, is_bad_tool_call
from steelyard.models.prices import FREE, is_listed_provider, list_price
from steelyard.models.provider import Provider, ProviderSetup
from steelyard.models.services import SERVICES
from steelyard.models.wire import WIRES, Wire, apply_stops, read_events
from steelyard.records.errors import CallError, Fault, InputError, NoReplyError
from steelyard.records.jsonio import digest, dumps, loads
from steelyard.records.messages import BAD_TOOL_CALL, Reply, Request
from steelyard.records.reasoning import without_reasoning
from steelyard.records.results import Notice

_MALFORMED = (LookupError, TypeError, AttributeError, ValueError)
_CAP_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens")


class HttpProvider(Provider):
    settings_schema = HostedSettings

    def __init__(self, setup: ProviderSetup) -> None:
        super().__init__(setup)
        config, self.prefix = setup.config, setup.config.model.partition("/")[0]
        service = SERVICES[self.prefix]
        if config.api and service.wire != "chat":
            raise InputError(f"{config.model} has only one API. Remove its `api` key.")
        if config.prompt_cache is not None and service.wire != "messages":
            raise InputError(f"Only anthropic/ models take `prompt_cache`. Others, like {config.model}, cache unasked.")
        kind: type[Wire] = WIRES.load(config.api or service.wire)
        self.connection = connection = Connection(setup, self.prefix, kind)
        self.endpoint = connection.endpoint
        self.wire = kind(setup.name, config, connection.root, digest([self.endpoint, setup.name]).hex()[:12])
        self.identity = connection.identity(url := self.wire.url())
        self.self_hosted = service.is_local or not (connection.at_own_host or is_listed_provider(str(url)))
        if not config.price:
            self.price = (
                FREE if service.is_local else list_price(setup.name, str(url), service.listed_as or self.prefix)
            )
        fields = connection.body | dict(connection.body.get("generationConfig") or {})
        self.own_max_tokens = next((fields[name] for name in _CAP_FIELDS if isinstance(fields.get(name), int)), None)
        self.states_cost = service.states_cost
        self.scores_continuations = hasattr(kind, "score")
        if service.wire == "messages":
            self.cache_rates, self.raised_default_cap = (0.1, 1.25), not self.own_max_tokens
        stream = connection.body.get("stream", config.stream)
        self._streams = kind.streams_by_default if stream is None else bool(stream)
        self._first_wire, self._url = kind.name, self.wire.url(stream=self._streams)
        self._stops_in_reasoning = False

    def check(self, settings: Mapping[str, Any]) -> None:
        model, body = self.setup.config.model, self.connection.body
        if variable := self.connection.missing_key:
            raise InputError(
                f"{model} needs a key: set {variable} in the environment or in .env. "
                "For another server, give --base-url."
            )
        if problem := self._lacking(self.wire, settings):
            raise InputError(problem)
        plain, extra = self.wire.encode(Request(())), self.wire.translate(body)
        for name, value in settings.items():
            if name in body or _overrides(extra, self.wire.encode(Request((), {name: value})), plain):
                raise InputError(f"{self.setup.name} has {name} both as a setting and in its `body`. Keep only one.")

    def complete(self, request: Request) -> Coroutine[Any, Any, Reply]:
        if request.continuations:
            return self.wire.score(request, self._ask)  # type: ignore[attr-defined, no-any-return]
        return self._ask_with_stops(request) if request.settings.get("stop") else self._ask(request)

    async def _ask_with_stops(self, request: Request) -> Reply:
        wasted = None
        if not self._stops_in_reasoning:
            wasted = await self._ask(request)
            inline = wasted.text.strip() and not (request.raw or request.verbatim)
            only_reasoned = (wasted.reasoning or inline) and not without_reasoning(wasted.text).strip()
            if not (only_reasoned and wasted.finish == "stop" and self.wire.name in ("chat", "completions")):
                return wasted
            self._stops_in_reasoning = True
        # The server applies stop strings to the reasoning too, so from here on we apply them ourselves.
        settings = {name: value for name, value in request.settings.items() if name != "stop"}
        reply = apply_stops(await self._ask(replace(request, settings=settings)), request, sent=False)
        if wasted and wasted.usage and reply.usage:
            reply.usage += wasted.usage
        if wasted and wasted.cost and reply.cost is not None:
            reply.cost += wasted.cost
        return reply

    def payload(self, request: Request, *, stream: bool = False) -> dict[str, Any]:
        wire = self.wire
        payload = wire.encode(wire.sendable(request))
        if stream:
            payload |= wire.stream_fields
        if self.connection.body:
            for name, value in wire.translate(self.connection.body).items():
                if isinstance(value, dict) and isinstance(payload.get(name), dict):
                    payload[name] = payload[name] | value
                elif name != "stream":
                    payload[name] = value
        return payload

    def read(self, wire: Wire, request: Request, response: Response) -> Reply:
        """The reply in a response, or else its error."""
        status, headers, data, arrivals = response
        first_token, has_begun = None, False
        if arrivals is not None and status == 200:
            has_begun = data.count(b"data:") > 1
            data, first_token = _join(wire, data, arrivals)  # before blanking, as a secret may span events
        try:
            reply = _decode(wire, request, status, headers, self.connection.redact(data, is_reply=True))
        except CallError:
            reply = None
        try:
            reply = reply or _decode(wire, request, status, headers, self.connection.redact(data))
        except CallError as error:
            if not has_begun:
                raise
            raise NoReplyError.after(error) from None
        reply.time_to_first_token = first_token
        return apply_stops(reply, request) if "stop" in request.settings else reply

    def adapt(self, wire: Wire, request: Request, error: CallError) -> bool:
        """Take what an error teaches about how to call the model, and say whether the request is worth another try."""
        if isinstance(error, NoReplyError) or (successor := wire.successor(error, request)) is None:
            return False
        if problem := self._lacking(successor, request.settings):
            raise CallError(f"{error} But {problem}", Fault.SETUP)
        self.wire, self._url = successor, successor.url(stream=self._streams)
        return True

    def notices(self) -> list[Notice]:
        message = (
            f"{self.setup.config.model} refused a call on the chat API, so it and the later ones went to the Responses "
            'API. To start there, set api = "responses", which draws its own replies.'
        )
        return [Notice("api_changed", message)] if self.wire.name != self._first_wire else []

    async def close(self) -> None:
        await self.connection.close()

    async def _ask(self, request: Request) -> Reply:
        while True:
            wire, payload = self.wire, self.payload(request, stream=self._streams and not request.continuations)
            try:
                return self.read(wire, request, await self.connection.send(self._url, dumps(payload)))
            except CallError as error:
                if not self.adapt(wire, request, error):
                    raise

    def _lacking(self, wire: Wire, settings: Mapping[str, Any]) -> str | None:
        given = [*settings, f"reasoning_effort={settings.get('reasoning_effort')}"]
        name = next((name for name in given if name in wire.lacks), None)
        return name and (
            f"{self.setup.config.model} has no {name} setting on the {wire.name} API. Remove it, or set it per model."
        )


def _join(wire: Wire, data: bytes, arrivals: list[tuple[int, float]]) -> tuple[bytes, float | None]:
    """A stream's whole body, and the seconds to its first token."""
    try:
        events = list(read_events(data))
        body = wire.join(event for _, event in events)
        first = next((end for end, event in events if wire.has_token(event)), None)
    except _MALFORMED:
        raise NoReplyError(f"HTTP 200, but not a stream in the {wire.name} format") from None
    if body is None:
        raise NoReplyError("the stream ended before the reply did")
    return dumps(body), first and round(next(seconds for size, seconds in arrivals if size >= first), 6)


def _decode(wire: Wire, request: Request, status: int, headers: Mapping[str, str], data: bytes) -> Reply:
    try:
        body = loads(data)
    except ValueError:
        if status == 200:
            raise NoReplyError(f"HTTP 200, but not valid JSON: {data[:80].decode(errors='replace')!r}") from None
        body = data[:2000].decode(errors="replace")
    if status != 200 or (isinstance(body, dict) and body.get("error")):
        if is_bad_tool_call(body):
            return Reply(finish=BAD_TOOL_CALL, cost=0.0)
        raise classify(status, headers, body)
    try:
        return wire.decode(body, request)
    except _MALFORMED as error:
        raise CallError(f"HTTP 200, but not a reply in the {wire.name} format: {str(body)[:120]}") from error


def _overrides(extra: Mapping[str, Any], sent: Mapping[str, Any], plain: Mapping[str, Any]) -> bool:
    """Whether `extra` replaces a field that a setting put into the request. `plain` is the request without it."""
    for name in extra.keys() & sent.keys():
        if isinstance(extra[name], dict) and isinstance(sent[name], dict):
            if extra[name].keys() & sent[name].keys():
                return True
        elif sent[name] != plain.get(name):
            return True
    return False
