"""Watch one model's calls: when to give up on it, and what its server does that the user should know."""

from collections import Counter

from steelyard.records.errors import CallError, Fault, listing
from steelyard.records.jsonio import loads
from steelyard.records.messages import BAD_TOOL_CALL, Reply, Request
from steelyard.records.reasoning import without_reasoning
from steelyard.records.results import Notice

# Calls that must fail for good, in a row, before a model that has never replied is given up on.
_PATIENCE = {Fault.RATE_LIMIT: 3, Fault.TRANSIENT: 16, Fault.REJECTED: 16}
_PATIENCE_AFTER_A_REPLY = 100
# Real text has about 4 characters a token; far more means that the server did not read it all.
_MAX_CHARACTERS_PER_TOKEN = 10
_LONG_PROMPT = 2000
_KNOWN_ENDINGS = frozenset({"stop", "length", "refusal", "tool_calls", BAD_TOOL_CALL})
_SMALLEST_CONTEXT = 512


class ModelHealth:
    def __init__(self, model: str) -> None:
        self.model = model
        self.replied = False
        self.stopped: CallError | None = None
        self._failures = 0
        self._versions: set[str] = set()
        self._shortened: set[str] = set()
        self._lacked_logprobs = False
        self._most_tokens = self._characters_at_most = self._not_json = 0
        self._items_at_most: set[str] = set()
        self._strange_endings = Counter[str]()

    def saw(self, reply: Reply) -> None:
        """Note a reply, new or stored."""
        self.replied = True
        if reply.finish not in _KNOWN_ENDINGS:
            self._strange_endings[reply.finish[:40]] += 1

    def succeeded(self, request: Request, reply: Reply, characters: int) -> None:
        self._failures = 0
        self.saw(reply)
        if reply.version:
            self._versions.add(reply.version)
        if reply.logprobs is None and reply.text and "logprobs" in request.settings:
            self._lacked_logprobs = True
        if "json_schema" in request.settings and reply.finish == "stop":
            try:
                loads(without_reasoning(reply.text))
            except ValueError:
                self._not_json += 1
        if characters > _LONG_PROMPT and reply.usage:
            self._watch_length(request.item, characters, reply.usage.prompt)

    def failed(self, error: CallError) -> None:
        """Note a call that has failed for good."""
        if error.fault in (Fault.ITEM, Fault.STOPPED):
            return
        self._failures += 1
        patience = _PATIENCE_AFTER_A_REPLY if self.replied else _PATIENCE.get(error.fault, 1)
        if self.stopped is None and (error.fault not in _PATIENCE or self._failures >= patience):
            self.stopped = error

    def notices(self) -> list[Notice]:
        found = []
        if self.stopped:
            found.append(Notice("model_stopped", f"Stopped calling {self.model}: {self.stopped}"))
        if len(self._versions) > 1:
            versions = listing(sorted(self._versions))
            found.append(
                Notice("version_changed", f"{self.model} answered as several versions in one run: {versions}.")
            )
        if self._lacked_logprobs:
            found.append(
                Notice("no_logprobs", f"{self.model} did not return the log-probabilities that were asked for.")
            )
        if self._not_json:
            message = (
                f"{self.model} gave no JSON in {self._not_json:,} of its replies. Its server may ignore json_schema."
            )
            found.append(Notice("schema_ignored", message))
        if endings := [f"{word!r} ({count:,})" for word, count in self._strange_endings.most_common()]:
            message = f"{self.model} ended replies for reasons that steelyard does not know: {listing(endings)}."
            found.append(Notice("unknown_finish", f"{message} They were scored as they stood."))
        # A context's size is mostly a power of two, which the counts of whole prompts would not stick at.
        is_stuck = self._most_tokens >= _SMALLEST_CONTEXT and self._most_tokens.bit_count() == 1
        if shortened := self._shortened | (self._items_at_most if is_stuck and len(self._items_at_most) > 1 else set()):
            message = (
                f"{self.model} counted too few prompt tokens for the items {listing(sorted(shortened))}. "
                "Its server may be cutting long prompts without saying so: raise its context size."
            )
            found.append(Notice("prompt_shortened", message))
        return found

    def _watch_length(self, item: str, characters: int, tokens: int) -> None:
        if tokens > self._most_tokens:
            self._most_tokens, self._characters_at_most, self._items_at_most = tokens, characters, set()
        if at_most := tokens == self._most_tokens:
            self._items_at_most.add(item)
        lengths = sorted((characters, self._characters_at_most))
        if (at_most and lengths[1] > 1.3 * lengths[0]) or characters > _MAX_CHARACTERS_PER_TOKEN * tokens:
            self._shortened.add(item)
