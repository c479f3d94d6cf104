"""OpenAI's chat completions, and the many servers that copy them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, ClassVar

from steelyard.models.faults import classify
from steelyard.models.wire import DONE, WIRES, Wire, data_url, read_logprobs
from steelyard.records.errors import CallError
from steelyard.records.jsonio import dumps
from steelyard.records.messages import FINISH_ALIASES, Image, Message, Reply, Request, ToolCall, Usage

# Reasoning state, which some servers demand back with a tool call.
_STATE = ("reasoning_content", "reasoning_details", "extra_content", "thinking_blocks")
_CALL_STATE = ("extra_content", "provider_specific_fields")
_TEXTS = ("content", "reasoning", "reasoning_content", "refusal")
_TICKS_IN_A_DOLLAR = 1e10


class Chat(Wire):
    name = "chat"
    path = "/chat/completions"
    stream_fields: ClassVar[Mapping[str, Any]] = {"stream": True, "stream_options": {"include_usage": True}}

    @cached_property
    def _cap_field(self) -> str:
        hosted = (self.root.host or "").endswith(("api.openai.com", ".azure.com"))
        is_new = hosted or self.config.model.startswith("azure/")
        return self.config.max_tokens_field or ("max_completion_tokens" if is_new else "max_tokens")

    def encode(self, request: Request) -> dict[str, Any]:
        body: dict[str, Any] = {"model": self.model, "messages": self._turns(request), **request.settings}
        if "max_tokens" in body:
            body[self._cap_field] = body.pop("max_tokens")
        if "logprobs" in body:
            body |= {"top_logprobs": body["logprobs"], "logprobs": True}
        if "json_schema" in body:
            body["response_format"] = {"type": "json_schema", "json_schema": named_schema(body.pop("json_schema"))}
        if request.tools:
            body["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
        return body

    def decode(self, body: Any, request: Request) -> Reply:
        choice = body["choices"][0]
        finish = str(choice.get("finish_reason") or "stop")
        if (choice.get("error") and finish != "length") or finish == "error":
            raise classify(200, {}, choice)
        message, usage = choice["message"], body.get("usage") or {}
        text, thinking = _split(message.get("content"))
        refusal, calls = message.get("refusal"), message.get("tool_calls")
        reasoning = message.get("reasoning") or message.get("reasoning_content")
        reply = Reply(
            text or refusal or "",
            "".join(_split(reasoning)) if reasoning else thinking,
            "refusal" if refusal else FINISH_ALIASES.get(finish, finish),
            usage=read_usage(usage),
            version=f"{body.get('model') or ''} {body.get('system_fingerprint') or ''}".strip(),
            cost=stated_cost(usage),
        )
        if logprobs := choice.get("logprobs"):
            reply.logprobs = read_logprobs(logprobs.get("content"))
        if calls:
            reply.tool_calls = tuple(_tool_call(call, index) for index, call in enumerate(calls))
            own, of_calls = _fields(message, _STATE), [_fields(call, _CALL_STATE) for call in calls]
            reply.opaque = self.mark(message=own, calls=of_calls) if own or any(of_calls) else None
        return reply

    def join(self, events: Iterable[Any]) -> dict[str, Any] | None:
        body, choice, deltas, tokens = dict[str, Any](), dict[str, Any](), [], list[Any]()
        for event in events:
            if event is DONE and choice.get("finish_reason") == "":
                choice["finish_reason"] = "stop"
            body |= {name: value for name, value in event.items() if value}
            for part in event.get("choices") or ():
                if not part.get("index"):
                    deltas.append(part.get("delta") or {})
                    tokens += (part.get("logprobs") or {}).get("content") or ()
                    choice |= {name: value for name, value in part.items() if value or not choice.get(name)}
        if choice.get("finish_reason") == "length":
            body.pop("error", None)  # OpenRouter reports the cap as an error too
        elif not (choice.get("finish_reason") or choice.get("error") or body.get("error")):
            return None
        return body | {"choices": [choice | {"message": _join_deltas(deltas), "logprobs": {"content": tokens}}]}

    def has_token(self, event: Any) -> bool:
        deltas = [choice.get("delta") or {} for choice in event.get("choices") or ()]
        return any(delta.get(name) for delta in deltas for name in (*_TEXTS, "tool_calls"))

    def successor(self, error: CallError, request: Request) -> Wire | None:
        if self.config.api is None and "v1/responses" in str(error) and "responses" in WIRES:
            wire: Wire = WIRES.load("responses")(self.model, self.config, self.root, self.owner)
            return wire
        return None

    def _turns(self, request: Request) -> list[dict[str, Any]]:
        """A tool's result holds only text, so its images follow the step's results, in a user turn."""
        turns: list[dict[str, Any]] = []
        shown: tuple[Image, ...] = ()
        for place, message in enumerate(request.messages, 1):
            turns.append(self._turn(message))
            if message.role == "tool":
                shown += message.images
                if shown and not any(after.role == "tool" for after in request.messages[place : place + 1]):
                    turns.append(self._turn(Message("user", "The tools returned these images.", images=shown)))
                    shown = ()
        return turns

    def _turn(self, message: Message) -> dict[str, Any]:
        turn: dict[str, Any] = {"role": message.role, "content": message.content}
        if message.tool_call_id:
            turn["tool_call_id"] = message.tool_call_id
        elif message.images:
            pictures = [{"type": "image_url", "image_url": {"url": data_url(image)}} for image in message.images]
            turn["content"] = [*pictures, {"type": "text", "text": message.content}]
        if message.tool_calls:
            state = self.state(message)
            turn |= state.get("message", {})
            turn["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                for call in message.tool_calls
            ]
            for call, kept in zip(turn["tool_calls"], state.get("calls", ()), strict=False):
                call |= kept
        return turn


def named_schema(schema: Mapping[str, Any]) -> dict[str, Any]:
    return {"name": "reply", "schema": schema, "strict": _is_strict(schema)}


def _is_strict(schema: Any) -> bool:
    """OpenAI enforces a schema only if every object in it requires all its properties and allows no others."""
    if isinstance(schema, list):
        return all(map(_is_strict, schema))
    if not isinstance(schema, Mapping):
        return True
    properties = schema.get("properties", {})
    is_closed = schema.get("additionalProperties") is False and set(schema.get("required", ())) == set(properties)
    inner = [*properties.values(), *(value for name, value in schema.items() if name != "properties")]
    return (is_closed or not (properties or schema.get("type") == "object")) and _is_strict(inner)


def read_usage(usage: Any, prompt: str = "prompt_tokens", output: str = "completion_tokens") -> Usage | None:
    """Some servers show hidden reasoning only in the total, and some overstate what they cached."""
    if usage.get(prompt) is None or usage.get(output) is None:
        return None
    given, details = int(usage[prompt]), usage.get(f"{prompt}_details") or {}
    read = int(
        details.get("cached_tokens") or usage.get("num_cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0
    )
    written = int(details.get("cache_write_tokens") or 0)
    made = max(int(usage[output]), int(usage.get("total_tokens") or 0) - given)
    return Usage(max(given - read - written, 0), made, read, written)


def stated_cost(usage: Any) -> float | None:
    cost = usage.get("cost")
    if isinstance(cost, dict):
        cost = cost.get("total_cost")
    if not isinstance(cost, (int, float)) or cost < 0:
        return (usage.get("cost_in_usd_ticks") or 0) / _TICKS_IN_A_DOLLAR or None  # Azure's Grok always says 0
    upstream = usage.get("is_byok") and (usage.get("cost_details") or {}).get("upstream_inference_cost")
    return float(cost + (upstream or 0))


def _split(content: Any) -> tuple[str, str]:
    """The text and the thinking, of a string or a list of parts."""
    if content is None or isinstance(content, str):
        return content or "", ""
    text = "".join(part["text"] for part in content if part.get("type") == "text")
    return text, "".join(_split(part["thinking"])[0] for part in content if part.get("type") == "thinking")


def _fields(record: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: record[name] for name in names if record.get(name) is not None}


def _tool_call(call: Any, index: int) -> ToolCall:
    arguments = call["function"].get("arguments") or ""
    raw = arguments if isinstance(arguments, str) else dumps(arguments).decode()
    return ToolCall(str(call.get("id") or f"call_{index}"), str(call["function"].get("name") or ""), raw)


def _join_deltas(deltas: list[Any]) -> dict[str, Any]:
    message, texts = dict[str, Any](), defaultdict[str, list[str]](list)
    details, calls, latest = defaultdict[Any, list[Any]](list), list[list[Any]](), dict[Any, list[Any]]()
    for delta in deltas:
        for name, value in delta.items():
            if name in _TEXTS and isinstance(value, str):
                texts[name].append(value)
            elif name == "content" and value:
                for part, text in zip(("content", "reasoning"), _split(value), strict=True):
                    texts[part].append(text)
            elif name == "reasoning_details":
                for one in value or ():  # encrypted parts come whole, and several may share an index
                    details[one.get("type"), one.get("index"), one.get("data") and one.get("id")].append(one)
            elif name == "tool_calls":
                for one in value or ():  # some servers number every call 0
                    pieces = latest.get(one.get("index"))
                    if pieces is None or (one.get("id") and pieces[0].get("id") not in (None, "", one["id"])):
                        pieces = latest[one.get("index")] = []
                        calls.append(pieces)
                    pieces.append(one)
            elif value:
                message[name] = value
    message |= {name: "".join(parts) for name, parts in texts.items()}
    if details:
        message["reasoning_details"] = [
            _merge(pieces, ("text", "summary", "data", "signature")) for pieces in details.values()
        ]
    functions = [_merge([piece.get("function") or {} for piece in pieces], ("arguments",)) for pieces in calls]
    message["tool_calls"] = [_merge(pieces) | {"function": one} for pieces, one in zip(calls, functions, strict=True)]
    return message


def _merge(pieces: list[Any], joined: Iterable[str] = ()) -> dict[str, Any]:
    """Texts named in `joined` run on. Any other field keeps its last value that is not empty."""
    whole: dict[str, Any] = {}
    for piece in pieces:
        whole |= {name: value for name, value in piece.items() if value or name not in whole}
    for name in joined:
        if isinstance(whole.get(name), str):
            whole[name] = "".join(piece.get(name) or "" for piece in pieces)
    return whole
