"""Watch one model's calls: when to give up on it, and what its server does that the user should know."""

from steelyard.records.errors import CallError, Fault, listing
from steelyard.records.messages import Reply, Request
from steelyard.records.results import Notice

# Calls that must fail for good, in a row, before a model that has never replied is given up on.
_PATIENCE = {Fault.RATE_LIMIT: 3, Fault.TRANSIENT: 16, Fault.REJECTED: 16}
_PATIENCE_AFTER_A_REPLY = 100
# Real text has about 4 characters a token; far more means that the server did not read it all.
_MAX_CHARACTERS_PER_TOKEN = 10
_LONG_PROMPT = 2000


class ModelHealth:
    def __init__(self, model: str) -> None:
        self.model = model
        self.replied = False
        self.stopped: CallError | None = None
        self._failures = 0
        self._versions: set[str] = set()
        self._shortened: set[str] = set()
        self._lacked_logprobs = False
        self._most_tokens = self._characters_at_most = 0

    def succeeded(self, request: Request, reply: Reply, characters: int) -> None:
        self.replied, self._failures = True, 0
        if reply.version:
            self._versions.add(reply.version)
        if reply.logprobs is None and reply.text and "logprobs" in request.settings:
            self._lacked_logprobs = True
        if characters > _LONG_PROMPT and reply.usage and self._was_shortened(characters, reply.usage.prompt):
            self._shortened.add(request.item)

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
        if self._shortened:
            message = (
                f"{self.model} counted too few prompt tokens for the items {listing(sorted(self._shortened))}. "
                "Its server may be cutting long prompts without saying so: raise its context size."
            )
            found.append(Notice("prompt_shortened", message))
        return found

    def _was_shortened(self, characters: int, tokens: int) -> bool:
        if tokens > self._most_tokens:
            self._most_tokens, self._characters_at_most = tokens, characters
        lengths = sorted((characters, self._characters_at_most))
        stopped_growing = tokens == self._most_tokens and lengths[1] > 1.3 * lengths[0]
        return stopped_growing or characters > _MAX_CHARACTERS_PER_TOKEN * tokens
