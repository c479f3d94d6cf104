"""Tell a server that is down for every call from one that fails only some, and say how long to wait for it."""

import logging
import time

from steelyard.records.errors import CallError, Fault
from steelyard.records.results import Notice

LONGEST_OUTAGE = 300.0
_WORTH_TELLING = 2.0


class OutageTracker:
    """Attempts are numbered as they are sent. If a later call is served while one fails, the fault is that one's."""

    def __init__(self, model: str) -> None:
        self._model = model
        self.successes = self._sent = self._latest_success = 0
        self._first_attempts: set[int] = set()
        self._began: float | None = None
        self._told = False
        self._waited = 0.0

    @property
    def ongoing(self) -> bool:
        return self._began is not None

    @property
    def seconds(self) -> float:
        """How long the outage has lasted."""
        return 0 if self._began is None else time.monotonic() - self._began

    def start_attempt(self, *, first: bool) -> int:
        self._sent += 1
        if first:
            self._first_attempts.add(self._sent)
        return self._sent

    def end_attempt(self, number: int, *, succeeded: bool) -> None:
        self._first_attempts.discard(number)
        if succeeded:
            self.successes += 1
            self._latest_success = max(self._latest_success, number)
            self._waited += self.seconds if self._told else 0
            self._began, self._told = None, False

    def explains(self, error: CallError, first_failed: int) -> bool:
        """Whether an outage is to blame for a call's failing again. `first_failed` numbers its first failure."""
        if not self.successes:  # a server that has never replied is more likely set up wrongly
            return False
        none_served = max(self._latest_success, *self._first_attempts, 0) < first_failed
        is_down = error.unavailable or error.fault is Fault.RATE_LIMIT
        if not self.ongoing and (error.fault is Fault.UNREACHABLE or (is_down and none_served)):
            self._began = time.monotonic()
        limit = f"{LONGEST_OUTAGE / 60:g} minutes"
        if self.seconds > LONGEST_OUTAGE:
            raise CallError(f"{error} It gave no reply for {limit}.", Fault.QUOTA)
        if self.seconds > _WORTH_TELLING and not self._told:
            self._told = True
            message = "%s has an outage. Waiting for it, for up to %s: %s"
            logging.getLogger("steelyard").warning(message, self._model, limit, error)
        return self.ongoing

    def notices(self) -> list[Notice]:
        message = f"Waited {self._waited:.0f} s for {self._model}, which was down or refused every call."
        return [Notice("outage", message)] if self._waited else []
