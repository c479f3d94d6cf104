"""Anthropic's messages API."""

from collections.abc import Mapping, Sequence
from typing import Any

from yarl import URL

from steelyard.models.http import HttpProvider
from steelyard.records.errors import InputError
from steelyard.records.jsonio import dumps, loads
from steelyard.records.messages import Message, Reply, Request, ToolCall, Usage

# The version that accepts temperature. A model's `headers` can name another.
API_VERSION = "2023-06-01"
# The API requires a cap.
DEFAULT_MAX_TOKENS = 4096

_FINISH = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
}


class AnthropicProvider(HttpProvider):
    provider = "anthropic"
    own_url = "https://api.anthropic.com"
    path = "/v1/messages"

    def request_url(self, base: URL) -> URL:
        return super().request_url(base.with_path(base.path.rstrip("/").removesuffix("/v1")).with_query(base.query))

    def key_headers(self, key: str | None) -> dict[str, str]:
        return {"anthropic-version": API_VERSION, **({"x-api-key": key} if key else {})}

    def check(self, settings: Mapping[str, Any]) -> None:
        super().check(settings)
        for name in ("seed", "logprobs"):
            if name in settings:
                raise InputError(f"anthropic/{self.setup.name} has no {name} setting. Remove it, or set it per model.")

    def encode(self, request: Request) -> dict[str, Any]:
        body = {"model": self.setup.name, "max_tokens": DEFAULT_MAX_TOKENS, **request.settings}
        if "stop" in body:
            body["stop_sequences"] = body.pop("stop")
        if system := "\n\n".join(message.content for message in request.messages if message.role == "system"):
            body["system"] = system
        body["messages"] = _turns(request.messages)
        if request.tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                for tool in request.tools
            ]
        return body

    def decode(self, body: Any) -> Reply:
        blocks, reason = body["content"] or [], body.get("stop_reason") or "end_turn"
        uses = (
            [] if reason == "schema_enforcement_failed" else [block for block in blocks if block["type"] == "tool_use"]
        )
        return Reply(
            "".join(block["text"] for block in blocks if block["type"] == "text"),
            reasoning="".join(block["thinking"] for block in blocks if block["type"] == "thinking"),
            finish=_FINISH.get(reason, reason),
            tool_calls=tuple(ToolCall(use["id"], use["name"], dumps(use["input"]).decode()) for use in uses),
            usage=_usage(body.get("usage")),
            version=str(body.get("model") or ""),
            opaque=[block for block in blocks if block["type"] in ("thinking", "redacted_thinking")] or None,
        )


def _turns(messages: Sequence[Message]) -> list[dict[str, Any]]:
    """The results of one reply's calls all go in one user turn."""
    turns: list[dict[str, Any]] = []
    for previous, message in zip([None, *messages], messages, strict=False):
        if previous and previous.role == message.role == "tool":
            turns[-1]["content"] += _message(message)["content"]
        elif message.role != "system":
            turns.append(_message(message))
    return turns


def _message(message: Message) -> dict[str, Any]:
    if message.role == "tool":
        result = {"tool_use_id": message.tool_call_id, "content": message.content, "is_error": message.is_error}
        return {"role": "user", "content": [{"type": "tool_result", **result}]}
    if not (message.opaque or message.images or message.tool_calls):
        # The API refuses an empty turn, which is what an empty reply becomes in a longer conversation.
        return {"role": message.role, "content": message.content or "(empty)"}
    blocks = list(message.opaque or ())
    for image in message.images:
        blocks.append(
            {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.data}}
        )
    if message.content:
        blocks.append({"type": "text", "text": message.content})
    for call in message.tool_calls:
        blocks.append({"type": "tool_use", "id": call.id, "name": call.name, "input": _arguments(call)})
    return {"role": message.role, "content": blocks}


def _arguments(call: ToolCall) -> dict[str, Any]:
    try:
        arguments = loads(call.arguments)
    except ValueError:
        return {}
    return arguments if isinstance(arguments, dict) else {}


def _usage(usage: Any) -> Usage | None:
    if not usage or usage.get("input_tokens") is None or usage.get("output_tokens") is None:
        return None
    names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    return Usage(*(int(usage.get(name) or 0) for name in names))
