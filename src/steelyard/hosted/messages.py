"""Anthropic's messages API."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from steelyard.models.wire import Wire, arguments_object, system_text
from steelyard.records.errors import CallError
from steelyard.records.jsonio import dumps, loads
from steelyard.records.messages import BAD_TOOL_CALL, FINISH_ALIASES, Image, Message, Reply, Request, ToolCall, Usage

# The API requires a cap, which thinking counts against. Current models allow twice this or more.
DEFAULT_MAX_TOKENS = 32_000

_LOWER_LIMIT = re.compile(r"max_tokens: \d+ > (\d+)")
_CACHED = {"cache_control": {"type": "ephemeral"}}
_DELTAS = ("text", "thinking", "signature", "partial_json")


@dataclass(frozen=True)
class Messages(Wire):
    cap: int = DEFAULT_MAX_TOKENS

    name = "messages"
    path = "/v1/messages"
    route = re.compile(r"/v1(/messages)?$")
    lacks = ("seed", "logprobs", "reasoning_effort=none", "reasoning_effort=minimal")
    # The version that accepts temperature. A model's `headers` can name another.
    headers: ClassVar[Mapping[str, str]] = {"anthropic-version": "2023-06-01"}
    # A long reply may otherwise sit on an idle connection until something drops it.
    streams_by_default = True

    def encode(self, request: Request) -> dict[str, Any]:
        body: dict[str, Any] = {"model": self.model, "max_tokens": self.cap, **request.settings}
        if "stop" in body:
            body["stop_sequences"] = body.pop("stop")
        if "reasoning_effort" in body:
            body["output_config"] = {"effort": body.pop("reasoning_effort")}
        if "json_schema" in body:
            body.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": body.pop("json_schema")}
        # Writing to the cache costs more, so by default only a conversation that will go on does.
        caches = bool(request.tools) if self.config.prompt_cache is None else self.config.prompt_cache
        if system := system_text(request):
            body["system"] = [{"type": "text", "text": system, **_CACHED}] if caches else system
        body["messages"] = self._turns(request.messages)
        if request.tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                for tool in request.tools
            ]
        return body | _CACHED if caches else body

    def decode(self, body: Any, request: Request) -> Reply:
        blocks, reason = body["content"] or [], body.get("stop_reason") or "end_turn"
        uses = [block for block in blocks if block["type"] == "tool_use"]
        if reason == "schema_enforcement_failed" and uses:
            uses, reason = [], BAD_TOOL_CALL
        thinking = [block for block in blocks if block["type"] in ("thinking", "redacted_thinking")]
        reply = Reply(
            "".join(block["text"] for block in blocks if block["type"] == "text"),
            reasoning="".join(block["thinking"] for block in blocks if block["type"] == "thinking"),
            finish=FINISH_ALIASES.get(reason, reason),
            tool_calls=tuple(
                ToolCall(use["id"], use["name"], use.get("partial_json") or dumps(use["input"]).decode())
                for use in uses
            ),
            usage=_usage(body.get("usage")),
            version=str(body.get("model") or ""),
        )
        if thinking and uses:  # thinking may lie between the calls, and must keep its place
            whole = [{name: block[name] for name in block.keys() - {"partial_json"}} for block in blocks]
            reply.opaque = self.mark(content=[block for block in whole if block.get("text") != ""])
        elif thinking or reply.finish == "length":  # the mark tells it from a reply that the former default cut
            reply.opaque = self.mark(thinking=thinking)
        return reply

    def join(self, events: Iterable[Any]) -> dict[str, Any] | None:
        body, blocks = dict[str, Any](), dict[int, Any]()
        texts = defaultdict[tuple[int, str], list[str]](list)
        for event in events:
            match event.get("type"):
                case "message_start":
                    body = dict(event["message"])
                case "content_block_start":
                    blocks[event["index"]] = dict(event["content_block"])
                case "content_block_delta":
                    for name in event["delta"].keys() & _DELTAS:
                        texts[event["index"], name].append(event["delta"][name])
                case "message_delta":
                    counts = {name: count for name, count in (event.get("usage") or {}).items() if count is not None}
                    body |= event["delta"] | {"usage": (body.get("usage") or {}) | counts}
                case "error":
                    return {"error": event["error"]}
        for (index, name), parts in texts.items():
            blocks[index][name] = (blocks[index].get(name) or "") + "".join(parts)
        for block in blocks.values():
            try:
                block["input"] = loads(block["partial_json"])
                del block["partial_json"]
            except (KeyError, ValueError):  # empty for a call with no arguments, and broken for one that was cut
                pass
        return body | {"content": list(blocks.values())} if body.get("stop_reason") else None

    def has_token(self, event: Any) -> bool:
        return bool(event.get("type") == "content_block_delta")

    def successor(self, error: CallError, request: Request) -> Wire | None:
        found = _LOWER_LIMIT.search(str(error))
        is_ours = "max_tokens" not in request.settings and "max_tokens" not in self.config.body
        return replace(self, cap=int(found[1])) if found and is_ours and int(found[1]) < self.cap else None

    def _turns(self, messages: Sequence[Message]) -> list[dict[str, Any]]:
        """The results of one reply's calls all go in one user turn."""
        turns: list[dict[str, Any]] = []
        for previous, message in zip([None, *messages], messages, strict=False):
            if previous and previous.role == message.role == "tool":
                turns[-1]["content"].append(_result(message))
            elif message.role == "tool":
                turns.append({"role": "user", "content": [_result(message)]})
            elif message.role != "system":
                turns.append({"role": message.role, "content": self._content(message)})
        return turns

    def _content(self, message: Message) -> Any:
        # Release 0.1.0 stored a bare list of thinking blocks.
        state = {"thinking": message.opaque} if isinstance(message.opaque, list) else self.state(message)
        if "content" in state and message.tool_calls:
            return state["content"]
        blocks = [*state.get("thinking", ()), *map(_image, message.images)]
        if not (blocks or message.tool_calls):
            # The API refuses an empty turn, which is what an empty reply becomes in a longer conversation.
            return message.content or "(empty)"
        if message.content:
            blocks.append({"type": "text", "text": message.content})
        for call in message.tool_calls:
            blocks.append({"type": "tool_use", "id": call.id, "name": call.name, "input": arguments_object(call)})
        return blocks


def _result(message: Message) -> dict[str, Any]:
    content: Any = message.content
    if message.images:
        content = [{"type": "text", "text": content or "(empty)"}, *map(_image, message.images)]
    return {
        "type": "tool_result",
        "tool_use_id": message.tool_call_id,
        "content": content,
        "is_error": message.is_error,
    }


def _image(image: Image) -> dict[str, Any]:
    return {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.data}}


def _usage(usage: Any) -> Usage | None:
    if not usage or usage.get("input_tokens") is None or usage.get("output_tokens") is None:
        return None
    names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    return Usage(*(int(usage.get(name) or 0) for name in names))
