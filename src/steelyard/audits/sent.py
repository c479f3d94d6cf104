"""What a trial really sent to the model, so that a condition which changed nothing is not reported as harmless."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from steelyard.records.items import Item
from steelyard.records.messages import Caller, Message, Reply, Request

Edit = Callable[[Sequence[Message]], Sequence[Message]]


@dataclass
class _Call:
    model: str
    request: Request
    reply: Reply | None = None


@dataclass
class Sent:
    """A caller that keeps the calls that pass through it. A step is one call, or all of one solver's.

    `seed` is the one that each fork gets, which is no change to its requests.
    """

    caller: Caller
    seed: int | None
    steps: list[list[_Call]] = field(default_factory=list)
    edited: bool = False
    _solving: tuple[str, Edit | None] | None = None

    @contextmanager
    def solving(self, model: str, edit: Edit | None = None) -> Iterator[None]:
        """A solver's step, in which `edit` changes every request of `model`."""
        self._solving = model, edit
        self.steps.append([])
        try:
            yield
        finally:
            self._solving = None

    async def call(self, model: str, request: Request) -> Reply:
        if self._solving is None:
            self.steps.append([])
        elif (edit := self._solving[1]) and model == self._solving[0] and "#" not in request.place:  # no grader
            messages = tuple(as_sent(edit(request.messages), raw=request.raw))
            self.edited |= messages != tuple(request.messages)
            request = replace(request, messages=messages)
        self.steps[-1].append(call := _Call(model, self._content(request)))
        call.reply = await self.caller.call(model, request)
        return call.reply

    def repeats(self, other: "Sent") -> bool:
        """Whether both asked the same. Once a reply differs by chance, a solver's later requests show nothing."""
        if self.edited or other.edited or len(self.steps) != len(other.steps):
            return False
        return all(map(_asked_alike, self.steps, other.steps))

    def _content(self, request: Request) -> Request:
        """What can change a reply. Given texts are scored alike in any order, and under any settings."""
        settings = {key: value for key, value in request.settings.items() if (key, value) != ("seed", self.seed)}
        texts = sorted(request.continuations)
        return Request(tuple(request.messages), {} if texts else settings, tuple(request.tools), texts, raw=request.raw)


def _asked_alike(ours: Sequence[_Call], theirs: Sequence[_Call]) -> bool:
    for a, b in zip(ours, theirs, strict=False):
        if (a.model, a.request) != (b.model, b.request):
            return False
        if a.reply is None or b.reply is None or a.reply.message != b.reply.message:
            return True
    return len(ours) == len(theirs)


def as_sent(messages: Sequence[Message], *, raw: bool) -> list[Message]:
    """For a raw item, turns become one text."""
    return Item("", context=tuple(messages), raw=True).messages if raw and len(messages) > 1 else list(messages)
