"""Inspect's messages, settings and outputs, to and from ours."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any

from inspect_ai import model as theirs
from inspect_ai._util.images import materialize_media
from inspect_ai.model._call_tools import parse_tool_call
from inspect_ai.model._reasoning import parse_content_with_reasoning
from inspect_ai.util._json import json_schema_dump

from steelyard.engine.blocking import run_blocking
from steelyard.records.errors import InputError
from steelyard.records.jsonio import dumps
from steelyard.records.messages import Image, Message, Reply, Tool, ToolCall

# Fields of a GenerateConfig that cannot change a score, or that Inspect applies before a model sees them.
NOT_SETTINGS = {
    *("max_retries", "timeout", "attempt_timeout", "stream_idle_timeout", "max_connections", "adaptive_connections"),
    *("cache", "cache_prompt", "batch", "system_message", "max_tool_output", "fail_on_refusal", "reasoning_history"),
    *("internal_tools", "reasoning_summary", "num_choices"),
}
_STOP_REASONS = {"stop": "stop", "length": "max_tokens", "refusal": "content_filter", "tool_calls": "tool_calls"}


def to_settings(config: Any) -> dict[str, Any]:
    """The settings that a GenerateConfig sets, under our names where we have them."""
    settings: dict[str, Any] = config.model_dump(mode="json", exclude_none=True, exclude=NOT_SETTINGS)
    top = settings.pop("top_logprobs", 0)
    if settings.pop("logprobs", False):
        settings["logprobs"] = top
    if stop := settings.pop("stop_seqs", None):
        settings["stop"] = stop
    if settings.pop("response_schema", None):
        settings["json_schema"] = json_schema_dump(config.response_schema.json_schema)
    if "prompt_logprobs" in settings or "modalities" in settings:
        raise InputError("The task asks for prompt_logprobs or modalities, which steelyard cannot send.")
    return settings


def to_tool(tool: Any) -> Tool:
    return Tool(tool.name, tool.description, json_schema_dump(tool.parameters))


def to_messages(turns: Sequence[Any], written: Mapping[str, Message]) -> tuple[Message, ...]:
    """`written` holds the model's own turns, by id. One that the task left alone goes back as it came.

    Other ids are numbered, since a random one would change the cache key.
    """
    kept = {call.id: call.id for message in written.values() for call in message.tool_calls}
    numbers = count(1)

    def stable(name: str) -> str:
        return kept.get(name) or kept.setdefault(name, f"task{next(numbers):05}")

    def convert(turn: Any) -> Message:
        parts = [] if isinstance(turn.content, str) else turn.content
        for kind in (part.type for part in parts if part.type not in ("text", "image", "reasoning")):
            raise InputError(f"The task sends {kind} content, and steelyard sends only text and images.")
        images = tuple(_image(part.image) for part in parts if part.type == "image")
        if turn.role == "tool":
            text = f"Error: {turn.error.message}" if turn.error else turn.text
            return Message("tool", text, "", (), stable(str(turn.tool_call_id)), bool(turn.error), images)
        calls = getattr(turn, "tool_calls", None) or ()
        if (own := written.get(turn.id)) and _said(from_message(own)) == _said(turn):
            return own
        made = tuple(ToolCall(stable(call.id), call.function, dumps(call.arguments).decode()) for call in calls)
        return Message(turn.role, turn.text, tool_calls=made, images=images)

    return tuple(map(convert, turns))


def images_move(turns: Sequence[Any]) -> bool:
    """Whether a turn has text before an image. We send a turn's images first."""
    kinds = ([part.type for part in turn.content] for turn in turns if not isinstance(turn.content, str))
    return any("text" in order and "image" in order[order.index("text") :] for order in kinds)


def from_message(message: Message, tools: Sequence[Any] = ()) -> Any:
    text, reasoning, fields = message.content, message.reasoning, dict[str, Any]()
    if message.role == "assistant":
        text, thought = parse_content_with_reasoning(text)
        reasoning = thought.reasoning if thought else reasoning
        calls = [parse_tool_call(call.id, call.name, call.arguments, list(tools)) for call in message.tool_calls]
        fields["tool_calls"] = calls or None
    elif message.role == "tool":
        fields["tool_call_id"] = message.tool_call_id
    parts = [theirs.ContentReasoning(reasoning=reasoning)] if reasoning else []
    parts += [theirs.ContentImage(image=f"data:{image.media_type};base64,{image.data}") for image in message.images]
    kind = getattr(theirs, f"ChatMessage{message.role.title()}")
    return kind(content=[*parts, theirs.ContentText(text=text)] if parts else text, **fields)


def to_output(model: str, replies: Sequence[Reply], tools: Sequence[Any]) -> Any:
    choices = [
        theirs.ChatCompletionChoice(
            message=from_message(reply.message, tools).model_copy(update={"model": model, "source": "generate"}),
            stop_reason=_STOP_REASONS.get(reply.finish, "unknown"),
            logprobs=theirs.Logprobs(content=list(_logprobs(reply.logprobs))) if reply.logprobs else None,
        )
        for reply in replies
    ]
    output = theirs.ModelOutput(model=model, choices=choices)
    if usages := [reply.usage for reply in replies if reply.usage]:
        read, made = usages[0].prompt, sum(usage.output for usage in usages)
        output.usage = theirs.ModelUsage(input_tokens=read, output_tokens=made, total_tokens=read + made)
    return output


def inlined(turn: Any) -> Any:
    """A sample's turn with its image files read in. Inspect does that only for samples that it has from the start."""
    for part in [] if isinstance(turn.content, str) else turn.content:
        if part.type == "image" and not part.image.startswith("data:"):
            part.image = run_blocking(materialize_media(part.image))
    return turn


def _said(turn: Any) -> tuple[Any, ...]:
    return turn.content, [(call.id, call.function, call.arguments) for call in getattr(turn, "tool_calls", None) or ()]


def _image(url: str) -> Image:
    header, _, data = url.partition(",")
    return Image(data, header.removeprefix("data:").split(";")[0])


def _logprobs(tokens: Sequence[Mapping[str, Any]]) -> Iterator[Any]:
    for one in tokens:
        top = [theirs.TopLogprob(token=token, logprob=value) for token, value in one.get("top", {}).items()]
        yield theirs.Logprob(token=one["token"], logprob=one["logprob"], top_logprobs=top)
