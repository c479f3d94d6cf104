"""Stop spending at a limit, although a call's cost is known only afterwards."""

import asyncio
from dataclasses import dataclass

from steelyard.records.errors import NOT_SENT, CallError, Fault


@dataclass(frozen=True)
class Hold:
    model: str
    amount: float
    probe: bool


class Budget:
    """Each call in flight holds back its model's dearest cost so far. A model's first call goes alone, to learn it.

    So the limit is passed only by as much as calls turn out dearer than any before them.
    """

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self.spent = 0.0
        self.exhausted = False
        self._held = 0.0
        self._in_flight = 0
        self._dearest: dict[str, float] = {}
        self._probing = False
        self._settled = asyncio.Event()

    async def reserve(self, model: str, least: float) -> Hold:
        """Wait until there is room for a call that will cost at least `least`."""
        while not self.exhausted:
            hold = Hold(model, max(self._dearest.get(model, 0), least), model not in self._dearest)
            fits = self.spent < self.limit and self.spent + self._held + hold.amount <= self.limit * (1 + 1e-9)
            if fits and not self._probing:
                self._held += hold.amount
                self._in_flight += 1
                self._probing = hold.probe
                return hold
            if self._in_flight == 0:
                self.exhausted = True
            else:
                await self._settled.wait()
        raise CallError(f"{NOT_SENT}the budget of ${self.limit:g} ran out", Fault.STOPPED)

    def settle(self, hold: Hold, cost: float | None) -> None:
        """Replace a hold by the real cost, which is None for an attempt that failed."""
        self._held -= hold.amount
        self._in_flight -= 1
        self._probing = self._probing and not hold.probe
        if cost is not None:
            self.spent += cost
            self._dearest[hold.model] = max(self._dearest.get(hold.model, 0), cost)
        self._settled.set()
        self._settled = asyncio.Event()
