"""Stop spending at a limit, although a call's cost is known only afterwards."""

import asyncio
import math
from dataclasses import dataclass

from steelyard.models.catalog import NamedModel
from steelyard.records.display import dollars
from steelyard.records.errors import NOT_SENT, CallError, Fault
from steelyard.records.messages import Request, Usage
from steelyard.records.results import Notice

ASSUMED_MAX_TOKENS = 4096
# What a service may add to the text, such as its own instructions on calling tools.
_TOKENS_PER_TURN, _TOKENS_PER_IMAGE, _TOKENS_FOR_TOOLS = 8, 6000, 800


@dataclass(frozen=True)
class Reservation:
    model: str
    amount: float
    probe: bool


class Budget:
    """A call starts if its likely cost fits beside the worst case of each call that is under way.

    So only the last call to start can pass the limit. The likely cost is that of the model's dearest call so far, and
    its first call goes alone, to learn that.
    """

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self.spent = 0.0
        self.exhausted = False
        self.dearest: dict[str, float] = {}
        self.in_flight = 0
        self._reserved = 0.0
        self._probing = False
        self._settled = asyncio.Event()

    async def reserve(self, model: str, least: float, most: float) -> Reservation:
        """Wait until there is room for a call that will cost from `least` to `most`."""
        while not self.exhausted:
            dearest = self.dearest.get(model, 0)
            if self.fits(max(dearest, least)) and not self._probing:
                return self.hold(model, max(dearest, most), probe=model not in self.dearest)
            if self.in_flight == 0:
                self.exhausted = True
            else:
                await self.next_settlement()
        raise self.refusal()

    async def next_settlement(self) -> None:
        await self._settled.wait()

    def fits(self, amount: float) -> bool:
        return self.spent < self.limit and self.spent + self._reserved + amount <= self.limit * (1 + 1e-9)

    def hold(self, model: str, amount: float, *, probe: bool = False) -> Reservation:
        self._reserved += amount
        self.in_flight += 1
        self._probing |= probe
        return Reservation(model, amount, probe)

    def settle(self, hold: Reservation, cost: float | None) -> None:
        """Replace a reservation by the real cost, which is None for an attempt that gave no reply."""
        self._reserved -= hold.amount
        self.in_flight -= 1
        self._probing = self._probing and not hold.probe
        if cost is not None:
            self.spent += cost
            self.dearest[hold.model] = max(self.dearest.get(hold.model, 0), cost)
        self._settled.set()
        self._settled = asyncio.Event()

    def notices(self) -> list[Notice]:
        found = []
        if self.exhausted:
            message = f"The budget of ${self.limit:g} ran out. Run again to go on: finished calls are kept."
            found.append(Notice("budget_exhausted", message))
        if self.spent > self.limit + max(self.dearest.values(), default=math.inf):
            message = f"Calls cost more than their worst case as estimated, so {dollars(self.spent)} was spent"
            found.append(Notice("budget_exceeded", f"{message}, over the budget of ${self.limit:g}."))
        return found

    def refusal(self) -> CallError:
        return CallError(f"{NOT_SENT}the budget of ${self.limit:g} ran out", Fault.STOPPED)


def reply_cap(model: NamedModel, request: Request) -> int | None:
    return request.settings.get("max_tokens") or model.provider.own_max_tokens


def worst_case(model: NamedModel, request: Request) -> float:
    """The most that a call can cost: a token for each byte of its prompt, and a reply as long as it may be."""
    size = len(str(request.settings.get("json_schema", "")))
    size += len(str(request.tools)) + _TOKENS_FOR_TOOLS if request.tools else 0
    for turn in request.messages:
        calls = sum(len(call.name) + len(call.arguments) for call in turn.tool_calls)
        size += len(turn.content.encode(errors="replace")) + len(turn.reasoning) + calls
        size += _TOKENS_PER_TURN + _TOKENS_PER_IMAGE * len(turn.images)
    usage = Usage(size * max(len(request.continuations), 1), reply_cap(model, request) or ASSUMED_MAX_TOKENS)
    return (model.price and model.price.cost(usage)) or 0.0
