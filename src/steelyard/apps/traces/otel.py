"""OpenTelemetry's spans, in the GenAI conventions or in those of OpenLLMetry, OpenInference or Langfuse."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from steelyard.apps.traces.content import decoded, pick
from steelyard.apps.traces.langfuse import count_tokens, seconds
from steelyard.apps.traces.replies import Step, Trace, add_traces
from steelyard.formats.log import Log
from steelyard.formats.readers import Reader, ResultFile
from steelyard.records.options import as_list

_CONSOLE = re.compile(rb'\s*\{\s*"name": ".*",\s*"context": \{\s*"trace_id": "0x')
_KINDS = {
    **dict.fromkeys(("chat", "text_completion", "generate_content", "completion", "llm", "generation"), "model"),
    **dict.fromkeys(("retrieval", "retriever"), "retrieval"),
    **dict.fromkeys(("execute_tool", "tool"), "tool"),
    **dict.fromkeys(("embeddings", "embedding"), "embedding"),
}
# Where each part of a step may be. A name may also be the start of numbered attributes, as in gen_ai.prompt.0.role.
_NAMES = {
    "kind": "openinference.span.kind langfuse.observation.type gen_ai.operation.name llm.request.type "
    "traceloop.span.kind",
    "name": "gen_ai.tool.name tool.name traceloop.entity.name",
    "input": "gen_ai.input.messages gen_ai.prompt llm.input_messages gen_ai.tool.call.arguments "
    "langfuse.observation.input input.value traceloop.entity.input",
    "output": "gen_ai.output.messages gen_ai.completion llm.output_messages gen_ai.tool.call.result "
    "gen_ai.retrieval.documents retrieval.documents langfuse.observation.output output.value traceloop.entity.output",
    "model": "gen_ai.request.model gen_ai.response.model llm.model_name langfuse.observation.model.name",
    "finish": "gen_ai.response.finish_reasons llm.finish_reason gen_ai.completion.0.finish_reason",
    "input_tokens": "gen_ai.usage.input_tokens gen_ai.usage.prompt_tokens llm.token_count.prompt",
    "output_tokens": "gen_ai.usage.output_tokens gen_ai.usage.completion_tokens llm.token_count.completion",
    "cost": "gen_ai.usage.cost llm.cost.total",
}


def _read_otlp(file: ResultFile, log: Log) -> None:
    spans, events = [], defaultdict[tuple[Any, Any], dict[str, Any]](dict)
    for log.at, document in file.rows():
        for resource, span in _records(document, "Spans", "spans"):
            times = (int(span.get(f"{edge}TimeUnixNano", 0)) / 1e9 for edge in ("start", "end"))
            status = span.get("status") or {}
            error = status.get("message") or "error" if status.get("code") in (2, "STATUS_CODE_ERROR") else None
            step = Step(parent=span.get("parentSpanId"), name=span.get("name", ""), error=error)
            step.start, step.end = times
            spans.append((span["traceId"], span["spanId"], step, resource | _mapping(span.get("attributes"))))
        for _, record in _records(document, "Logs", "logRecords"):
            _add_event(events[record.get("traceId"), record.get("spanId")], record)
    _add_spans([(trace, span, step, events[trace, span] | found) for trace, span, step, found in spans], file, log)


def _read_console(file: ResultFile, log: Log) -> None:
    text, spans = file.content.data.decode(), []
    for number, opening in enumerate(re.finditer(r'^\{(?=\s*"name": )', text, re.M), 1):
        log.at = f"span {number}"
        span = json.JSONDecoder().raw_decode(text, opening.start())[0]
        error = span["status"].get("description") or "error" if span["status"]["status_code"] == "ERROR" else None
        step = Step(parent=span["parent_id"], name=span["name"], error=error)
        step.start, step.end = seconds(span["start_time"]), seconds(span["end_time"])
        found = span["resource"]["attributes"] | (span["attributes"] or {})
        spans.append((span["context"]["trace_id"].removeprefix("0x"), span["context"]["span_id"], step, found))
    _add_spans(spans, file, log)


def _add_spans(spans: list[tuple[str, str, Step, dict[str, Any]]], file: ResultFile, log: Log) -> None:
    traces = defaultdict[str, Trace](Trace)
    for name, span, step, attributes in sorted(spans, key=lambda span: span[2].start):
        log.at = f"trace {name}"
        found = count_tokens(attributes.get("langfuse.observation.usage_details"))
        for part, names in _NAMES.items():
            values = (
                attributes.get(one, _numbered(attributes, one) if part in ("input", "output") else None)
                for one in names.split()
            )
            found[part] = next((value for value in values if value is not None), found.get(part))
        found["kind"] = _KINDS.get(str(found["kind"]).lower(), "model" if found["model"] and not found["kind"] else "")
        found["finish"] = "".join(as_list(found["finish"])[:1])
        vars(step).update({part: value for part, value in found.items() if value is not None})
        step.parent = None if attributes.get("langfuse.internal.is_app_root") else step.parent
        traces[name].steps[span] = step
        traces[name].state(
            cluster=pick(
                attributes, "gen_ai.conversation.id", "session.id", "traceloop.association.properties.session_id"
            ),
            release=pick(attributes, "langfuse.release", "service.version"),
        )
    add_traces(traces, log, file.model)


def _add_event(attributes: dict[str, Any], record: dict[str, Any]) -> None:
    """Content may be in log records: one for each message, or one with the attributes that the span lacks."""
    attributes |= _mapping(record.get("attributes"))
    name, body = record.get("eventName") or attributes.pop("event.name", ""), decoded(_value(record.get("body")))
    if name == "gen_ai.choice" and pick(turn := pick(body, "message"), "content", "tool_calls"):
        attributes.setdefault("gen_ai.output.messages", [{"role": "assistant", **turn}])
    elif (role := re.fullmatch(r"gen_ai\.(\w+)\.message", name)) and pick(body, "content"):
        attributes.setdefault("gen_ai.input.messages", []).append({"role": role[1], **body})


def _records(document: dict[str, Any], signal: str, key: str) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    for group in document.get(f"resource{signal}", ()):
        resource = _mapping(group.get("resource", {}).get("attributes"))
        yield from ((resource, one) for scope in group.get(f"scope{signal}", ()) for one in scope.get(key, ()))


def _mapping(pairs: Any) -> dict[str, Any]:
    return {pair["key"]: _value(pair.get("value")) for pair in pairs or ()}


def _value(typed: Any) -> Any:
    kind, value = next(iter((typed or {"": None}).items()))
    if kind == "arrayValue":
        return [_value(one) for one in value.get("values", ())]
    return _mapping(value.get("values")) if kind == "kvlistValue" else int(value) if kind == "intValue" else value


def _numbered(attributes: dict[str, Any], prefix: str) -> Any:
    """The value that was flattened into the attributes under `prefix`."""
    inner = {name[len(prefix) + 1 :]: value for name, value in attributes.items() if name.startswith(f"{prefix}.")}
    keys = dict.fromkeys(name.partition(".")[0] for name in inner)
    found = {key: inner[key] if key in inner else _numbered(inner, key) for key in keys}
    return [found[key] for key in sorted(found, key=int)] or None if all(map(str.isdigit, found)) else found


READERS = (
    Reader(
        "OpenTelemetry's console output", lambda file: bool(_CONSOLE.match(file.content.data[:2000])), _read_console
    ),
    Reader(
        "OpenTelemetry traces",
        lambda file: bool(file.json and pick(file.json.first, "resourceSpans", "resourceLogs") is not None),
        _read_otlp,
    ),
)
