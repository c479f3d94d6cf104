"""Langfuse's traces, observations and scores, from its API or its exports."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from steelyard.apps.traces.content import decoded, pick
from steelyard.apps.traces.replies import Step, Trace, add_traces
from steelyard.formats.log import Log, is_number
from steelyard.formats.readers import Reader, ResultFile
from steelyard.records.errors import listing

_KINDS = {"GENERATION": "model", "RETRIEVER": "retrieval", "TOOL": "tool", "EMBEDDING": "embedding"}
_TRACE_MARKS = {
    "sessionId",
    "observations",
    "htmlPath",
    "bookmarked",
    "totalCost",
    "release",
    "projectId",
    "project_id",
}
_HOLDERS = ("data", "trace", "traces", "observations", "scores")


def seconds(time: str | None) -> float:
    moment = datetime.fromisoformat(time) if time else datetime.fromtimestamp(0, UTC)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def count_tokens(usage: Any) -> dict[str, Any]:
    """Langfuse counts cached and reasoning tokens under keys of their own, such as `input_cached_tokens`."""
    counts = {name: count for name, count in (decoded(usage) or {}).items() if is_number(count) and "ost" not in name}
    return {
        f"{side}_tokens": counts.get(other, sum(count for name, count in counts.items() if side in name) or None)
        for side, other in (("input", "prompt_tokens"), ("output", "completion_tokens"))
    }


def _recognises(file: ResultFile) -> bool:
    is_csv = (
        file.content.form == "delimited"
        and b"id" in (header := file.content.data[:2000].lower())
        and b"input" in header
    )
    if not (file.json or (is_csv and (b"traceid" in (header := header.replace(b"_", b"")) or b"bookmarked" in header))):
        return False
    kind, record = next(_records(file.first), ("", {}))
    return kind in ("trace", "observation") and "score" not in record


def _records(value: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each record in a row or a page, with its kind. Keys are folded, as the API has traceId and exports trace_id."""
    if not isinstance(value, dict):
        return
    record = {name.replace("_", "").lower(): inner for name, inner in value.items()}
    if {"traceid", "type"} <= record.keys() and record.keys() & {"starttime", "parentobservationid"}:
        yield "observation", record | {"": value}
    elif {"name", "value"} <= record.keys():
        yield "score", record
    elif "id" in record and record.keys() & {"input", "observations"} and len(value.keys() & _TRACE_MARKS) > 1:
        yield "trace", record | {"": value}
    for inner in (value[name] for name in _HOLDERS if name in value):
        for one in inner if isinstance(inner, list) else [inner]:
            yield from ((kind, {"traceid": value.get("id"), **found}) for kind, found in _records(one))


def _read(file: ResultFile, log: Log) -> None:
    traces, unread, listed = defaultdict[str, Trace](Trace), set(), set()
    for log.at, row in file.rows():
        if not (records := list(_records(row))) and row.keys().isdisjoint(_HOLDERS):
            raise ValueError("this is no trace, observation or score")
        for kind, record in records:
            name = record["id"] if kind == "trace" else _trace_of(record)
            trace = traces[name] if name else Trace()  # a score may be of a whole session
            if kind != "score":
                _add_step(trace, record, kind)
                named = (one for key in _HOLDERS if isinstance(record.get(key), list) for one in record[key])
                listed |= {name for one in named if isinstance(one, str)}
            elif name and record.get("datatype") in (None, "NUMERIC", "BOOLEAN") and is_number(record["value"]):
                metric = f"human.{record['name']}" if record.get("source") == "ANNOTATION" else record["name"]
                trace.scores[metric][record.get("id") or len(trace.scores[metric])] = record["value"]
            else:
                unread.add(record["name"])
    if unread:
        log.warn("scores_left_out", f"left out the scores {listing(sorted(unread))}, which are not a trace's numbers.")
    if any(len(traces[name].steps) == 1 and not traces[name].scores for name in listed):
        log.warn("ids_only", "this list has only the ids of observations and scores. Add their pages to the file.")
    add_traces({name: trace for name, trace in traces.items() if trace.steps}, log, file.model)


def _trace_of(record: dict[str, Any]) -> Any:
    subject: Any = record.get("subject")
    return subject["id"] if pick(subject, "kind") == "trace" else pick(subject, "traceId") or record.get("traceid")


def _add_step(trace: Trace, record: dict[str, Any], kind: str) -> None:
    cost = pick(record, "totalcost", "calculatedtotalcost") or pick(decoded(record.get("costdetails")), "total")
    step = Step(input=record.get("input"), output=record.get("output"))
    step.cost = float(cost or 0) or None  # 0 stands for a model with no known price
    trace.state(cluster=record.get("sessionid"), release=record.get("release"))
    # An export from a table has a column of values for each score, and does not say who gave them.
    for name, cell in record[""].items():
        if name not in ("input", "output", "metadata") and isinstance(values := decoded(cell), list):
            for place, value in enumerate(filter(is_number, values)):
                trace.scores[f"mixed.{name}"][record["id"], place] = value
    if kind == "trace":
        trace.steps[""] = step
        trace.state(latency=float(record.get("latency") or 0) or None, cost=step.cost)
        return
    step.kind, step.name = _KINDS.get(record["type"], ""), record.get("name") or ""
    is_root = record.get("isrootobservation") in (True, "true")
    step.parent = "" if is_root else record.get("parentobservationid") or ""
    step.start, step.end = seconds(record.get("starttime")), seconds(pick(record, "endtime", "starttime"))
    step.error = record.get("statusmessage") or "error" if record.get("level") == "ERROR" else None
    step.model = pick(record, "model", "providedmodelname")
    vars(step).update(count_tokens(record.get("usagedetails") or record.get("usage")))
    trace.steps[record.get("id") or str(len(trace.steps))] = step


READER = Reader("Langfuse traces", _recognises, _read, is_table=True)
