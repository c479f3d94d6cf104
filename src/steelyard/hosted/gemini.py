"""Google's Gemini API, which Vertex AI speaks too."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, ClassVar

from yarl import URL

from steelyard.models.wire import Wire, arguments_object, below, read_logprobs, system_text
from steelyard.records.errors import CallError, Fault
from steelyard.records.jsonio import digest, dumps
from steelyard.records.messages import BAD_TOOL_CALL, Message, Reply, Request, ToolCall, Usage

_SETTINGS = {"max_tokens": "maxOutputTokens", "top_p": "topP", "stop": "stopSequences"}
_FINISH = {
    "STOP": "stop",
    "MAX_TOKENS": "length",
    **dict.fromkeys(("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL"), BAD_TOOL_CALL),
    **dict.fromkeys(("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR"), "refusal"),
}
# Gemini 3 refuses a call that is not signed. This is Google's stand-in, for calls that another model wrote.
_UNSIGNED = "skip_thought_signature_validator"


class Gemini(Wire):
    name = "gemini"
    lacks = ("reasoning_effort=max",)
    stream_fields: ClassVar[Mapping[str, Any]] = {}

    def url(self, *, stream: bool = False) -> URL:
        model = f"/models/{self.model.removeprefix('models/')}"
        if stream:
            return below(self.root, f"{model}:streamGenerateContent").update_query(alt="sse")
        return below(self.root, f"{model}:generateContent")

    def encode(self, request: Request) -> dict[str, Any]:
        config = {_SETTINGS.get(name, name): value for name, value in request.settings.items()}
        if "logprobs" in config:
            config["responseLogprobs"] = True
        if "json_schema" in config:
            config |= {"responseMimeType": "application/json", "responseJsonSchema": config.pop("json_schema")}
        if effort := config.pop("reasoning_effort", None):
            config["thinkingConfig"] = {"thinkingBudget": 0} if effort == "none" else {"thinkingLevel": effort.upper()}
        body = {"contents": self._turns(request.messages), "generationConfig": config}
        if system := system_text(request):
            body["systemInstruction"] = {"role": "user", "parts": [{"text": system}]}
        if request.tools:
            declared = [
                {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}
                for tool in request.tools
            ]
            body["tools"] = [{"functionDeclarations": declared}]
        return body

    def decode(self, body: Any, request: Request) -> Reply:
        feedback = body.get("promptFeedback") or {}
        if feedback.get("blockReason") and not body.get("candidates"):
            said = f"{feedback['blockReason']}. {feedback.get('blockReasonMessage', '')}".strip()
            raise CallError(f"the prompt was blocked: {said}"[:300], Fault.ITEM)
        candidate = body["candidates"][0]
        parts, reason = (candidate.get("content") or {}).get("parts") or [], candidate.get("finishReason") or "STOP"
        calls = tuple(
            ToolCall(
                call.get("id") or f"call_{digest([len(request.messages), index, call]).hex()[:12]}",
                call["name"],
                dumps(call.get("args") or {}).decode(),
            )
            for index, call in enumerate(part["functionCall"] for part in parts if "functionCall" in part)
        )
        return Reply(
            "".join(part.get("text", "") for part in parts if not part.get("thought")),
            "".join(part.get("text", "") for part in parts if part.get("thought")),
            "tool_calls" if calls and reason in ("STOP", "UNEXPECTED_TOOL_CALL") else _FINISH.get(reason, reason),
            calls,
            _usage(body.get("usageMetadata") or {}),
            _logprobs(candidate.get("logprobsResult") or {}),
            version=str(body.get("modelVersion") or ""),
            opaque=self.mark(parts=parts) if calls else None,
        )

    def join(self, events: Iterable[Any]) -> dict[str, Any] | None:
        body, candidate, parts = dict[str, Any](), dict[str, Any](), list[Any]()
        tokens: dict[str, list[Any]] = {"chosenCandidates": [], "topCandidates": []}
        for event in events:
            body |= event
            for piece in (event.get("candidates") or ())[:1]:
                candidate |= piece
                parts += [part for part in (piece.get("content") or {}).get("parts") or () if part != {"text": ""}]
                for name, found in tokens.items():
                    found += (piece.get("logprobsResult") or {}).get(name) or ()
        if candidate.get("finishReason"):
            return body | {"candidates": [candidate | {"content": {"parts": _run_on(parts)}, "logprobsResult": tokens}]}
        is_blocked = not candidate and (body.get("promptFeedback") or {}).get("blockReason")
        return body if is_blocked or body.get("error") else None

    def has_token(self, event: Any) -> bool:
        return any((candidate.get("content") or {}).get("parts") for candidate in event.get("candidates") or ())

    def _turns(self, messages: Sequence[Message]) -> list[dict[str, Any]]:
        """The results of one reply's calls all go in one user turn."""
        turns: list[dict[str, Any]] = []
        asked: dict[str, Any] = {}
        for previous, message in zip([None, *messages], messages, strict=False):
            pictures = [{"inlineData": {"mimeType": one.media_type, "data": one.data}} for one in message.images]
            if message.role == "tool":
                call = asked.get(message.tool_call_id, {})
                result = {name: call[name] for name in ("id", "name") if name in call}
                result["response"] = {"error" if message.is_error else "result": message.content}
                if not (previous and previous.role == "tool"):
                    turns.append({"role": "user", "parts": []})
                turns[-1]["parts"] += [{"functionResponse": result}, *pictures]
            elif message.tool_calls:
                parts = self.state(message).get("parts") or _foreign_parts(message)
                written = (part["functionCall"] for part in parts if "functionCall" in part)
                asked = dict(zip((call.id for call in message.tool_calls), written, strict=False))
                turns.append({"role": "model", "parts": parts})
            elif message.role != "system":
                role = "model" if message.role == "assistant" else "user"
                turns.append({"role": role, "parts": [*pictures, {"text": message.content or "(empty)"}]})
        return turns


def _run_on(parts: list[Any]) -> list[Any]:
    """Make one part of each run of plain text, as in a whole reply. A part with a signature stays as it came."""
    joined = []
    for (is_plain, _), run in groupby(parts, lambda part: (part.keys() - {"thought"} == {"text"}, part.get("thought"))):
        pieces = list(run)
        joined += [pieces[0] | {"text": "".join(piece["text"] for piece in pieces)}] if is_plain else pieces
    return joined


def _foreign_parts(message: Message) -> list[Any]:
    calls: list[Any] = [
        {"functionCall": {"name": one.name, "args": arguments_object(one)}} for one in message.tool_calls
    ]
    calls[0]["thoughtSignature"] = _UNSIGNED
    return [{"text": message.content}, *calls] if message.content else calls


def _usage(counts: Any) -> Usage | None:
    if counts.get("promptTokenCount") is None:
        return None
    cached = counts.get("cachedContentTokenCount", 0)
    prompt = counts["promptTokenCount"] + counts.get("toolUsePromptTokenCount", 0)
    return Usage(
        max(prompt - cached, 0), counts.get("candidatesTokenCount", 0) + counts.get("thoughtsTokenCount", 0), cached
    )


def _logprobs(result: Any) -> list[dict[str, Any]] | None:
    def token(candidate: Any) -> dict[str, Any]:
        return {"token": candidate.get("token", ""), "logprob": candidate.get("logProbability", 0.0)}  # 0 is left out

    tokens = [token(chosen) for chosen in result.get("chosenCandidates") or ()]
    for one, top in zip(tokens, result.get("topCandidates") or (), strict=False):
        one["top_logprobs"] = [token(candidate) for candidate in top.get("candidates") or ()]
    return read_logprobs(tokens)
