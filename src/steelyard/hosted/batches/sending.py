"""Post a batch exactly once, and wait for its results. Neither service takes an idempotency key."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from steelyard.hosted.batches.apis import BatchApi
from steelyard.hosted.batches.ledger import Batch, Ledger
from steelyard.models.connection import Response
from steelyard.records.errors import PASSING_FAULTS, CallError, Fault

T = TypeVar("T")
FIRST_POLL, LONGEST_POLL = 1.0, 60.0
# A wait may last a day, so it rides out some minutes without a connection.
_FAILURES_IN_A_ROW = 12
# A batch may be listed only a while after its post, and a large one takes longer.
_POLLS_TO_APPEAR = 20
_LOG = logging.getLogger("steelyard")


class Sender:
    def __init__(self, api: BatchApi, ledger: Ledger, retries: int) -> None:
        self.api, self._ledger, self._retries = api, ledger, retries

    async def submit(self, batch: Batch, lines: Sequence[bytes]) -> None:
        """If this raises, the batch is left in the ledger only if it may have arrived."""
        batch.file_id = await _retrying(lambda: self.api.upload(lines), self._retries)
        for attempt in range(self._retries + 1):
            batch.posted = time.time()
            self._ledger.save(batch)
            try:
                batch.id = await _retrying(lambda: self.api.post(batch, lines), 0)
            except CallError as error:
                if error.fault in PASSING_FAULTS:
                    await asyncio.sleep(min(error.retry_after or FIRST_POLL * 2**attempt, LONGEST_POLL))
                may_have_arrived = error.fault is Fault.TRANSIENT or str(error).startswith("HTTP 5")
                if may_have_arrived and await self.find(batch):
                    return
                if error.fault not in PASSING_FAULTS or attempt == self._retries:
                    if not may_have_arrived:
                        self._ledger.strike(batch, set(batch.keys))
                    raise
            else:
                self._ledger.save(batch)
                return

    async def find(self, batch: Batch) -> bool:
        """Whether a batch with no id did arrive. If so, it gets its id."""
        taken = {*batch.not_ours, *(other.id for other in self._ledger.read() if other.id)}
        shown_by = batch.posted + FIRST_POLL * (_POLLS_TO_APPEAR + batch.size / 500)
        while not (found := await _retrying(lambda: self.api.find(batch, taken), self._retries)):
            if (left := shown_by - time.time()) <= 0:
                _LOG.warning("A batch's post got no answer, and the service does not list it. It counts as not sent.")
                return False
            await asyncio.sleep(min(2 * FIRST_POLL, left))
        batch.id = found
        self._ledger.save(batch)
        return True

    async def collect(self, batch: Batch) -> tuple[dict[str, Response | CallError], CallError] | None:
        """The outcomes by key, and the error of a call that has none. None if the batch proved to be another's."""
        wait, batch_id = FIRST_POLL, str(batch.id)
        while True:
            await asyncio.sleep(wait)
            wait = min(2 * wait, LONGEST_POLL)
            if found := await _retrying(lambda: self._read_if_ended(batch_id), _FAILURES_IN_A_ROW):
                break
        if not found[0] or not found[0].keys().isdisjoint(batch.keys) or batch.file_id:
            return found
        _LOG.warning("The batch %s is not ours after all. Looking again.", batch_id)
        batch.not_ours.append(batch_id)
        batch.id = None
        self._ledger.save(batch)
        return None

    async def _read_if_ended(self, batch_id: str) -> tuple[dict[str, Any], CallError] | None:
        if not self.api.has_ended(state := await self.api.state(batch_id)):
            return None
        return dict(await self.api.results(state)), self.api.why_unanswered(state)


async def _retrying(step: Callable[[], Awaitable[T]], retries: int) -> T:
    wait = FIRST_POLL
    while True:
        try:
            return await step()
        except CallError as caught:
            error = caught
        except (LookupError, TypeError, AttributeError, ValueError) as cause:
            error = CallError(f"the server's answer is not in the batch API's format ({type(cause).__name__})")
        if error.fault not in PASSING_FAULTS or (retries := retries - 1) < 0:
            raise error
        _LOG.warning("A request about a batch failed, and will be tried again: %s", error)
        await asyncio.sleep(min(error.retry_after or wait, LONGEST_POLL))
        wait *= 2
