"""OpenAI's chat completions, and the servers that copy them: vLLM, Ollama, llama.cpp, OpenRouter, Azure."""

from dataclasses import replace
from typing import Any

from steelyard.models.faults import classify
from steelyard.models.http import HttpProvider
from steelyard.models.provider import ProviderSetup
from steelyard.records.jsonio import dumps
from steelyard.records.messages import Message, Reply, Request, ToolCall, Usage
from steelyard.records.reasoning import before_stop, without_reasoning

_NOT_A_PROBABILITY = -9999.0


class OpenAIProvider(HttpProvider):
    provider = "openai"
    own_url = "https://api.openai.com/v1"
    path = "/chat/completions"

    def __init__(self, setup: ProviderSetup) -> None:
        super().__init__(setup)
        hosted = (self.url.host or "").endswith(("api.openai.com", ".azure.com"))
        self._cap_field = setup.config.max_tokens_field or ("max_completion_tokens" if hosted else "max_tokens")
        self._stops_in_reasoning = False

    async def complete(self, request: Request) -> Reply:
        stops = request.settings.get("stop")
        if not stops:
            return await super().complete(request)
        wasted = None
        if not self._stops_in_reasoning:
            reply = await super().complete(request)
            only_reasoned = (reply.reasoning or reply.text.strip()) and not without_reasoning(reply.text).strip()
            if not (only_reasoned and reply.finish == "stop"):
                return reply
            self._stops_in_reasoning, wasted = True, reply.usage
        # The server applies stop strings to the reasoning too, so from here on we apply them ourselves.
        settings = {name: value for name, value in request.settings.items() if name != "stop"}
        reply = await super().complete(replace(request, settings=settings))
        if (kept := before_stop(reply.text, stops)) != reply.text:
            reply.text, reply.finish = kept, "stop"
        if wasted and reply.usage:
            reply.usage += wasted
        return reply

    def encode(self, request: Request) -> dict[str, Any]:
        body = {"model": self.setup.name, "messages": [_message(message) for message in request.messages]}
        body.update(request.settings)
        if "max_tokens" in body:
            body[self._cap_field] = body.pop("max_tokens")
        if "logprobs" in body:
            body.update({"top_logprobs": body["logprobs"], "logprobs": True})  # type: ignore[dict-item]
        if request.tools:
            body["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
        return body

    def decode(self, body: Any) -> Reply:
        choice = body["choices"][0]
        finish = choice.get("finish_reason") or "stop"
        if choice.get("error") or finish == "error":
            raise classify(200, {}, choice)
        message = choice["message"]
        refusal = message.get("refusal")
        return Reply(
            _text(message.get("content") or refusal),
            reasoning=_text(message.get("reasoning") or message.get("reasoning_content")),
            finish="refusal" if refusal or finish == "content_filter" else str(finish),
            tool_calls=tuple(_tool_call(call, index) for index, call in enumerate(message.get("tool_calls") or ())),
            usage=_usage(body.get("usage")),
            logprobs=_logprobs(choice.get("logprobs")),
            version=f"{body.get('model') or ''} {body.get('system_fingerprint') or ''}".strip(),
        )


def _message(message: Message) -> dict[str, Any]:
    encoded: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.images:
        urls = (f"data:{image.media_type};base64,{image.data}" for image in message.images)
        pictures = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        encoded["content"] = [*pictures, {"type": "text", "text": message.content}]
    if message.tool_calls:
        encoded["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.tool_calls
        ]
    if message.tool_call_id:
        encoded["tool_call_id"] = message.tool_call_id
    return encoded


def _text(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    return "".join(part["text"] for part in content if part.get("type") == "text")


def _tool_call(call: Any, index: int) -> ToolCall:
    arguments = call["function"].get("arguments") or ""
    raw = arguments if isinstance(arguments, str) else dumps(arguments).decode()
    return ToolCall(str(call.get("id") or f"call_{index}"), str(call["function"].get("name") or ""), raw)


def _usage(usage: Any) -> Usage | None:
    if not usage or usage.get("prompt_tokens") is None or usage.get("completion_tokens") is None:
        return None
    details = usage.get("prompt_tokens_details") or {}
    read, written = int(details.get("cached_tokens") or 0), int(details.get("cache_write_tokens") or 0)
    return Usage(max(int(usage["prompt_tokens"]) - read - written, 0), int(usage["completion_tokens"]), read, written)


def _logprobs(logprobs: Any) -> list[dict[str, Any]] | None:
    if not logprobs or not logprobs.get("content"):
        return None
    return [
        {
            "token": token["token"],
            "logprob": token["logprob"] if _is_probability(token) else None,
            "top": {top["token"]: top["logprob"] for top in token.get("top_logprobs") or () if _is_probability(top)},
        }
        for token in logprobs["content"]
    ]


def _is_probability(token: Any) -> bool:
    return token.get("logprob") is not None and token["logprob"] > _NOT_A_PROBABILITY
