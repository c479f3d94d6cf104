"""Replies in each wire format, whole or as a stream, and a way to make one call."""

import asyncio
import json
from itertools import pairwise
from pathlib import Path

from aiohttp import web

from steelyard.models.catalog import Catalog
from steelyard.records.options import RunOptions
from support.server import completion

MODELS = {
    "chat": {"model": "openai/m"},
    "responses": {"model": "openai/m", "api": "responses"},
    "messages": {"model": "anthropic/m"},
    "gemini": {"model": "gemini/m"},
}


def whole(wire, text, usage=(10, 5)):
    counts = {"input_tokens": usage[0], "output_tokens": usage[1]}
    if wire == "responses":
        message = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
        return {"status": "completed", "output": [message], "usage": counts}
    if wire == "messages":
        return {"content": [{"type": "text", "text": text}], "stop_reason": "end_turn", "usage": counts}
    if wire == "gemini":
        candidate = {"content": {"role": "model", "parts": [{"text": text}]}, "finishReason": "STOP"}
        return {
            "candidates": [candidate],
            "usageMetadata": {"promptTokenCount": usage[0], "candidatesTokenCount": usage[1]},
        }
    return completion(text, usage=usage)


def provider(config):
    catalog = Catalog(RunOptions(), Path.cwd())
    catalog.add_all({"model": config})
    return catalog.get("model").provider


def ask(config, request):
    async def once():
        model = provider(config)
        try:
            return await model.complete(request)
        finally:
            await model.close()

    return asyncio.run(once())


async def send_in_pieces(received, data, cuts=(), pause=0.001):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream; charset=utf-8"})
    await response.prepare(received.request)
    edges = [0, *sorted(cuts), len(data)]
    for start, end in pairwise(edges):
        await response.write(data[start:end])
        await asyncio.sleep(pause)
    return response


def as_stream(events, ending="\n", lines=()):
    lines = list(lines)
    for event in events:
        lines += [f"event: {event['type']}"] if isinstance(event, dict) and "type" in event else []
        lines += [f"data: {event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)}", ""]
    return (ending.join(lines) + ending).encode()


def events_of(wire, body):
    """The events in which a service would send this body."""
    return {"chat": _chat, "responses": _responses, "messages": _messages, "gemini": _gemini}[wire](body)


def _pieces(text):
    return [text[start : start + 7] for start in range(0, len(text), 7)] or [""]


def _chat(body):
    choice, deltas = body["choices"][0], []
    for name, value in choice["message"].items():
        if name == "tool_calls":
            for index, call in enumerate(value or ()):
                deltas.append({name: [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]})
                deltas += [
                    {name: [{"index": index, "function": {"arguments": piece}}]}
                    for piece in _pieces(call["function"]["arguments"])
                ]
        elif isinstance(value, str) and name in ("content", "reasoning", "reasoning_content", "refusal"):
            deltas += [{name: piece} for piece in _pieces(value)]
        else:
            deltas.append({name: value})
    common = {name: value for name, value in body.items() if name not in ("choices", "usage")}
    choices = [{"delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"delta": {}, "finish_reason": choice["finish_reason"], "logprobs": choice.get("logprobs")})
    chunks = [{**common, "choices": [{"index": 0, **one}]} for one in choices]
    return [*chunks, {**common, "choices": [], "usage": body["usage"]}, "[DONE]"]


def _responses(body):
    events = [{"type": "response.created", "response": {"status": "in_progress", "output": []}}]
    for item in body["output"]:
        events += [
            {"type": "response.output_text.delta", "delta": "…"},
            {"type": "response.output_item.done", "item": item},
        ]
    return [*events, {"type": f"response.{body['status']}", "response": {**body, "output": []}}]


def _messages(body):
    start = {**body, "content": [], "stop_reason": None, "usage": {**body["usage"], "output_tokens": 1}}
    events = [{"type": "message_start", "message": start}, {"type": "ping"}]
    for index, block in enumerate(body["content"]):
        texts = {name: block[name] for name in ("text", "thinking", "signature") if name in block}
        opened = {**block, **dict.fromkeys(texts, "")}
        if "input" in block:
            texts["partial_json"], opened["input"] = json.dumps(block["input"]), {}
        events.append({"type": "content_block_start", "index": index, "content_block": opened})
        for name, text in texts.items():
            kind = "input_json_delta" if name == "partial_json" else f"{name}_delta"
            events += [
                {"type": "content_block_delta", "index": index, "delta": {"type": kind, name: piece}}
                for piece in _pieces(text)
            ]
        events.append({"type": "content_block_stop", "index": index})
    last = {"delta": {"stop_reason": body["stop_reason"]}, "usage": {"output_tokens": body["usage"]["output_tokens"]}}
    return [*events, {"type": "message_delta", **last}, {"type": "message_stop"}]


def _gemini(body):
    if not body.get("candidates"):
        return [body]
    candidate, parts = body["candidates"][0], []
    for part in candidate["content"].get("parts", ()):
        parts += [{"text": piece} for piece in _pieces(part["text"])] if set(part) == {"text"} else [part]
    early = [
        {"candidates": [{"content": {"parts": [part]}}], "usageMetadata": {"promptTokenCount": 1}} for part in parts
    ]
    return [*early, {**body, "candidates": [{**candidate, "content": {"parts": [{"text": ""}]}}]}]
