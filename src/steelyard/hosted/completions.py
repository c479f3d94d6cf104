"""The completions API, for base models. With `echo`, a server also gives the log-likelihood of a given text."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import Any

from steelyard.models.chat import Chat, named_schema, read_usage, stated_cost
from steelyard.models.faults import classify
from steelyard.models.wire import Wire, read_logprobs
from steelyard.records.errors import CallError, Fault, NoReplyError
from steelyard.records.messages import FINISH_ALIASES, FIRST_TOKEN_UNSCORED, Reply, Request, total_spent

# As for a local model. The API's own default is 16.
DEFAULT_MAX_TOKENS = 256


class Completions(Wire):
    name = "completions"
    path = "/completions"
    lacks = ("reasoning_effort",)
    stream_fields = Chat.stream_fields

    def encode(self, request: Request) -> dict[str, Any]:
        if request.tools or any(message.images for message in request.messages):
            raise CallError('api = "completions" takes neither tools nor images', Fault.SETUP)
        if request.verbatim and not request.raw:
            raise CallError('api = "completions" has no chat template to apply. Use the chat API.', Fault.SETUP)
        if request.continuations:
            prompt = "".join(_context_and_ending(request))
            return {"model": self.model, "prompt": prompt, "echo": True, "logprobs": 1, "max_tokens": 1}
        body = {"model": self.model, "prompt": _prompt(request), "max_tokens": DEFAULT_MAX_TOKENS, **request.settings}
        if "json_schema" in body:
            body["response_format"] = {"type": "json_schema", "json_schema": named_schema(body.pop("json_schema"))}
        return body

    def decode(self, body: Any, request: Request) -> Reply:
        choice, usage = body["choices"][0], body.get("usage") or {}
        finish, logprobs = str(choice.get("finish_reason") or "stop"), choice.get("logprobs") or {}
        if finish == "error":
            raise classify(200, {}, choice)
        reply = Reply(usage=read_usage(usage), version=str(body.get("model") or ""), cost=stated_cost(usage))
        if request.continuations:
            _score(reply, logprobs, request)
        else:
            reply.text, reply.finish = choice["text"], FINISH_ALIASES.get(finish, finish)
            reply.logprobs = read_logprobs(_tokens(logprobs))
        return reply

    def join(self, events: Iterable[Any]) -> dict[str, Any] | None:
        body, choices = dict[str, Any](), list[Any]()
        for event in events:
            body |= {name: value for name, value in event.items() if value}
            choices += (event.get("choices") or ())[:1]
        finish = next((choice["finish_reason"] for choice in choices if choice.get("finish_reason")), None)
        text = "".join(choice.get("text") or "" for choice in choices)
        tokens = [token for choice in choices for token in _tokens(choice.get("logprobs") or {})]
        whole = {"text": text, "finish_reason": finish, "logprobs": {"content": tokens}}
        return body | {"choices": [whole]} if finish or body.get("error") else None

    def has_token(self, event: Any) -> bool:
        return any(choice.get("text") for choice in event.get("choices") or ())

    async def score(self, request: Request, ask: Callable[[Request], Awaitable[Reply]]) -> Reply:
        """One request for each continuation, in turn, so that the server can reuse the context."""
        replies: list[Reply] = []
        for ending in request.continuations:
            try:
                replies.append(await ask(replace(request, continuations=(ending,))))
            except CallError as error:
                if not replies or isinstance(error, NoReplyError):
                    raise
                raise NoReplyError.after(error) from None
        usage, cost = total_spent(replies)
        greedy = [value for reply in replies for value in reply.greedy or ()]
        return Reply(
            loglikelihoods=[value for reply in replies for value in reply.loglikelihoods or ()],
            greedy=greedy if len(greedy) == len(replies) else None,
            opaque=next((reply.opaque for reply in replies if reply.opaque), None),
            usage=usage,
            cost=cost,
            version=replies[0].version,
        )


def _prompt(request: Request) -> str:
    return "\n\n".join(message.content for message in request.messages)


def _context_and_ending(request: Request) -> tuple[str, str]:
    """Tokenizers join a space to the word after it. Unless the request is raw, a continuation starts a new word."""
    prompt = _prompt(request)
    context = prompt.rstrip() if request.raw else prompt.rstrip(" ")
    return context, (prompt[len(context) :] or ("" if request.raw else " ")) + request.continuations[0]


def _score(reply: Reply, logprobs: Any, request: Request) -> None:
    """Add the likelihood of the request's one continuation."""
    tokens, starts, values = (logprobs.get(name) or [] for name in ("tokens", "text_offset", "token_logprobs"))
    if not (len(tokens) == len(starts) == len(values) > 1 and starts[0] == 0 and any(values)):
        message = "the server did not echo the prompt's log-probabilities, which scoring a given text needs."
        raise CallError(f"{message} Use one that does, such as vLLM, or an hf/ model.", Fault.SETUP)
    chosen = _ending_tokens(tokens, starts, request)
    if not request.messages and chosen[:1] == [0] and values[0] is None:
        chosen, reply.opaque = chosen[1:], FIRST_TOKEN_UNSCORED
    if not chosen or any(values[index] is None for index in chosen):
        fault = Fault.ITEM if request.raw and not any(chosen[:1]) else Fault.REJECTED  # such as an empty prompt
        raise CallError("the server gave no log-probability for part of the text to score", fault)
    reply.loglikelihoods = [float(sum(values[index] for index in chosen))]
    tops = logprobs.get("top_logprobs") or ()
    if len(tops) == len(tokens) and all(tops[index] for index in chosen):
        reply.greedy = [all(values[index] >= max(tops[index].values()) for index in chosen)]


def _ending_tokens(tokens: list[str], starts: list[int], request: Request) -> list[int]:
    """Which of the echoed tokens spell the continuation."""
    context, ending = _context_and_ending(request)
    ends, end = [*starts[1:], starts[-1] + len(tokens[-1])], len(context + ending)
    if starts[-1] != end and "".join(tokens[:-1]).endswith(ending):
        end = starts[-1]  # the offsets also count a start token's text
    elif end not in (starts[-1], ends[-1]):
        raise CallError("the tokens that the server echoed do not line up with the prompt", Fault.REJECTED)
    start, spans = end - len(ending), enumerate(zip(starts, ends, strict=True))
    chosen = [index for index, (first, last) in spans if first < end and (last > start or (index and first >= start))]
    if chosen and tokens[first := chosen[0]][: max(start - starts[first], 0)].strip():
        # A token that runs from the prompt's last word into its closing white space is all the prompt's.
        if ends[first] > end - len(request.continuations[0]):
            message = (
                f"the token {tokens[first]!r} spans the prompt and the text to score, so they cannot be told apart"
            )
            raise CallError(message, Fault.ITEM)
        return chosen[1:]
    return chosen


def _tokens(logprobs: Any) -> list[Any]:
    """In the form of chat, which llama.cpp uses here too."""
    if "content" in logprobs:
        return list(logprobs["content"] or ())
    tokens = logprobs.get("tokens") or []
    rows = zip(
        tokens, logprobs.get("token_logprobs") or (), logprobs.get("top_logprobs") or [None] * len(tokens), strict=True
    )
    return [
        {"token": token, "logprob": value, "top_logprobs": [{"token": t, "logprob": p} for t, p in (top or {}).items()]}
        for token, value, top in rows
    ]
