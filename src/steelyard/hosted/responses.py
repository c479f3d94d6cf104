"""OpenAI's Responses API. Nothing is stored at the service: reasoning travels with the conversation, encrypted."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from steelyard.models.chat import named_schema, read_usage, stated_cost
from steelyard.models.faults import classify
from steelyard.models.wire import Wire, data_url, read_logprobs, system_text
from steelyard.records.messages import Message, Reply, Request, ToolCall
from steelyard.records.reasoning import before_stop

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class Responses(Wire):
    name = "responses"
    path = "/responses"
    lacks = ("seed",)

    def encode(self, request: Request) -> dict[str, Any]:
        settings = {name: value for name, value in request.settings.items() if name != "stop"}
        include = ["reasoning.encrypted_content"]
        if "logprobs" in settings:
            settings["top_logprobs"] = settings.pop("logprobs")
            include.append("message.output_text.logprobs")
        if "json_schema" in settings:
            settings["text"] = {"format": {"type": "json_schema", **named_schema(settings.pop("json_schema"))}}
        items = [item for message in request.messages if message.role != "system" for item in self._items(message)]
        body = {"model": self.model, "input": items, "store": False, "include": include, **self.translate(settings)}
        if system := system_text(request):
            body["instructions"] = system
        if request.tools:
            body["tools"] = [{"type": "function", **asdict(tool), "strict": False} for tool in request.tools]
        return body

    def translate(self, body: dict[str, Any]) -> dict[str, Any]:
        body = dict(body)
        for name in body.keys() & {"max_tokens", "max_completion_tokens"}:
            body["max_output_tokens"] = body.pop(name)
        if "reasoning_effort" in body:
            body["reasoning"] = {**body.get("reasoning", {}), "effort": body.pop("reasoning_effort")}
        if "verbosity" in body:
            body["text"] = {**body.get("text", {}), "verbosity": body.pop("verbosity")}
        if isinstance(body.get("response_format"), dict):
            form = dict(body.pop("response_format"))
            schema = form.pop("json_schema", {})
            body["text"] = {**body.get("text", {}), "format": form | schema}
        return body

    def decode(self, body: Any, request: Request) -> Reply:
        items, status, usage = body["output"], body.get("status") or "completed", body.get("usage") or {}
        if status not in ("completed", "incomplete"):
            raise classify(200, {}, {"error": {"message": f"the response's status is {status}"}})
        messages = [item for item in items if item["type"] == "message"]
        final = [item for item in messages if item.get("phase") != "commentary"] or messages
        parts = [part for item in final for part in item["content"]]
        thoughts = [item.get("summary") or item.get("content") or () for item in items if item["type"] == "reasoning"]
        calls = [item for item in items if item["type"] == "function_call"]
        reply = Reply(
            "".join(part.get("text") or part.get("refusal") or "" for part in parts),
            "\n\n".join(part["text"] for thought in thoughts for part in thought),
            "tool_calls" if calls else "stop",
            tuple(ToolCall(call["call_id"], call["name"], call.get("arguments") or "") for call in calls),
            read_usage(usage, "input_tokens", "output_tokens"),
            read_logprobs([token for part in parts for token in part.get("logprobs") or ()]),
            version=str(body.get("model") or ""),
            cost=stated_cost(usage),
        )
        reason = (body.get("incomplete_details") or {}).get("reason")
        if reason == "content_filter" or any(part["type"] == "refusal" for part in parts):
            reply.finish = "refusal"
        elif (kept := before_stop(reply.text, request.settings.get("stop") or [])) != reply.text:
            reply.text, reply.finish = kept, "stop"  # the API has no stop strings
        elif status == "incomplete":
            reply.finish = "length"
        elif not calls and any(item.get("phase") for item in messages):
            reply.opaque = self.mark(phase=final[-1].get("phase"))
        if calls:
            reply.opaque = self.mark(items=items)
        return reply

    def join(self, events: Iterable[Any]) -> dict[str, Any] | None:
        items = []
        for event in events:
            if (kind := event.get("type")) == "response.output_item.done":
                items.append(event["item"])
            elif kind in _LAST_EVENTS:
                return {**event["response"], "output": items or event["response"].get("output") or []}
            elif kind == "error" or event.get("error"):
                return {"error": event.get("error") or event}
        return None

    def has_token(self, event: Any) -> bool:
        return str(event.get("type")).endswith(".delta")

    def _items(self, message: Message) -> list[Any]:
        state = self.state(message)
        if "items" in state and message.tool_calls:
            return list(state["items"])
        content: Any = message.content
        if message.images:
            pictures = [{"type": "input_image", "image_url": data_url(one), "detail": "auto"} for one in message.images]
            content = [*pictures, {"type": "input_text", "text": content}]
        if message.role == "tool":
            return [{"type": "function_call_output", "call_id": message.tool_call_id, "output": content}]
        calls = [
            {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
            for call in message.tool_calls
        ]
        turn = {"role": message.role, "content": content} | ({"phase": state["phase"]} if state.get("phase") else {})
        return [turn, *calls] if content or not calls else calls
