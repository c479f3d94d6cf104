"""A wire format: how one API writes requests, replies and streams. It sends nothing itself."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from yarl import URL

from steelyard.models.config import ModelConfig
from steelyard.records.errors import CallError
from steelyard.records.jsonio import loads
from steelyard.records.messages import Image, Message, Reply, Request, ToolCall
from steelyard.records.plugins import Registry
from steelyard.records.reasoning import before_stop, cut_at_stops

WIRES = Registry("wire", {"chat": "steelyard.models.chat:Chat"})
# The event that stands for a stream's last line, `data: [DONE]`.
DONE = {"type": "done"}
_NOT_A_PROBABILITY = -9999.0
# As many as OpenAI takes.
_MAX_STOPS = 4


@dataclass(frozen=True)
class Wire:
    """`owner` stands for the model at its server, and marks the reasoning state that only it may get back."""

    model: str
    config: ModelConfig
    root: URL
    owner: str

    name: ClassVar[str]
    path: ClassVar[str]
    #: The settings that the API does not have.
    lacks: ClassVar[tuple[str, ...]] = ()
    headers: ClassVar[Mapping[str, str]] = {}
    #: What a request adds to ask for a stream.
    stream_fields: ClassVar[Mapping[str, Any]] = {"stream": True}
    streams_by_default: ClassVar[bool] = False
    #: What is cut from the end of a base URL, since users often give a whole route.
    route: ClassVar[re.Pattern[str]] = re.compile(r"/(chat/completions|completions|responses)$")

    def url(self, *, stream: bool = False) -> URL:
        return below(self.root, self.path)

    def encode(self, request: Request) -> dict[str, Any]:
        raise NotImplementedError

    def sendable(self, request: Request) -> Request:
        """The request with only the stop strings that an API takes. `apply_stops` sees to the others."""
        if not (stops := request.settings.get("stop")):
            return request
        takes_blank = self.name != "messages" or not (request.raw or request.verbatim)
        sent = [stop for stop in stops if takes_blank or stop.strip()][:_MAX_STOPS]
        settings = {name: value for name, value in {**request.settings, "stop": sent}.items() if sent or name != "stop"}
        return replace(request, settings=settings)

    def translate(self, body: dict[str, Any]) -> dict[str, Any]:
        """A model's extra `body` fields, as this API spells them."""
        return body

    def decode(self, body: Any, request: Request) -> Reply:
        raise NotImplementedError

    def join(self, events: Iterable[Any]) -> dict[str, Any] | None:
        """The whole body that a stream stands for, which may hold an `error`. None if it ended too soon."""
        raise NotImplementedError

    def has_token(self, event: Any) -> bool:
        """Whether an event holds some of the text, the reasoning or a tool call."""
        raise NotImplementedError

    def successor(self, error: CallError, request: Request) -> "Wire | None":
        """The wire to use from now on, if an error says how the request should have been made."""
        return None

    def mark(self, **state: Any) -> dict[str, Any]:
        return {"wire": self.name, "owner": self.owner, **state}

    def state(self, message: Message) -> Mapping[str, Any]:
        """What `mark` kept with a turn, if this model wrote it."""
        kept = message.opaque
        is_own = isinstance(kept, dict) and (kept.get("wire"), kept.get("owner")) == (self.name, self.owner)
        return kept if is_own else {}


def apply_stops(reply: Reply, request: Request, *, sent: bool = True) -> Reply:
    """Cut a reply at the stop strings that its server was not sent. A raw or verbatim one is cut at all of them."""
    stops, text = request.settings.get("stop") or [], reply.text
    if request.raw or request.verbatim:
        text = text.lstrip() if reply.reasoning and not sent else text
        kept = cut_at_stops(text, stops)
    else:
        kept = before_stop(text, stops) if not sent or len(stops) > _MAX_STOPS else text
    if kept != text:
        reply.text, reply.finish = kept, "stop"
    return reply


def below(root: URL, path: str) -> URL:
    return root.with_path(root.path.rstrip("/") + path).with_query(root.query)


def read_events(data: bytes) -> Iterator[tuple[int, Any]]:
    """The JSON of each server-sent event, with the offset at which it ends. One that was cut off is left out."""
    parts, offset = list[bytes](), 0
    for line in [*data.splitlines(keepends=True), b""]:
        if line.startswith(b"data:"):
            parts.append(line[5:].strip())
        elif parts and not line.strip():
            text, parts = b"\n".join(parts), []
            try:
                if text:
                    yield offset, DONE if text == b"[DONE]" else loads(text)
            except ValueError:
                if line:
                    raise
        offset += len(line)


def system_text(request: Request) -> str:
    return "\n\n".join(message.content for message in request.messages if message.role == "system")


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"


def arguments_object(call: ToolCall) -> dict[str, Any]:
    """For APIs that take only an object, whatever the model wrote."""
    try:
        arguments = loads(call.arguments)
    except ValueError:
        return {}
    return arguments if isinstance(arguments, dict) else {}


def read_logprobs(tokens: Any) -> list[dict[str, Any]] | None:
    """From a list of {token, logprob, top_logprobs}."""
    return [
        {
            "token": token["token"],
            "logprob": token["logprob"] if _is_probability(token) else None,
            "top": {top["token"]: top["logprob"] for top in token.get("top_logprobs") or () if _is_probability(top)},
        }
        for token in tokens or ()
    ] or None


def _is_probability(token: Any) -> bool:
    return token.get("logprob") is not None and token["logprob"] > _NOT_A_PROBABILITY
