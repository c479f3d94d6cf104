"""Stop spending at a limit, although a call's cost is known only afterwards."""

import asyncio
from dataclasses import dataclass

from steelyard.records.errors import NOT_SENT, CallError, Fault


@dataclass(frozen=True)
class Reservation:
    model: str
    amount: float
    probe: bool


class Budget:
    """Before a call, reserve the most that its model has cost for one call. Its first call goes alone, to learn that.

    So the limit is passed only by as much as calls cost more than any before them.
    """

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self.spent = 0.0
        self.exhausted = False
        self._reserved = 0.0
        self._in_flight = 0
        self._highest_cost: dict[str, float] = {}
        self._probing = False
        self._settled = asyncio.Event()

    async def reserve(self, model: str, least: float) -> Reservation:
        """Wait until there is room for a call that will cost at least `least`."""
        while not self.exhausted:
            hold = Reservation(model, max(self._highest_cost.get(model, 0), least), model not in self._highest_cost)
            fits = self.spent < self.limit and self.spent + self._reserved + hold.amount <= self.limit * (1 + 1e-9)
            if fits and not self._probing:
                self._reserved += hold.amount
                self._in_flight += 1
                self._probing = hold.probe
                return hold
            if self._in_flight == 0:
                self.exhausted = True
            else:
                await self._settled.wait()
        raise CallError(f"{NOT_SENT}the budget of ${self.limit:g} ran out", Fault.STOPPED)

    def settle(self, hold: Reservation, cost: float | None) -> None:
        """Replace a reservation by the real cost, which is None for an attempt that failed."""
        self._reserved -= hold.amount
        self._in_flight -= 1
        self._probing = self._probing and not hold.probe
        if cost is not None:
            self.spent += cost
            self._highest_cost[hold.model] = max(self._highest_cost.get(hold.model, 0), cost)
        self._settled.set()
        self._settled = asyncio.Event()
