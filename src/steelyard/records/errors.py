"""The errors that steelyard raises on purpose."""

import importlib
import re
from collections.abc import Iterable
from enum import Enum
from types import ModuleType


class SteelyardError(Exception):
    """A problem that the user can act on. The message names the place, the cause and the fix."""


class InputError(SteelyardError):
    """A file, option or setting is wrong."""


class ImportFailedError(InputError):
    """A user's module raised an error as it was imported."""


class StoreError(SteelyardError):
    """The store cannot be opened, read or written."""


class ScoringError(SteelyardError):
    """A scorer or an environment could not do its job, so the score is absent."""


class Fault(Enum):
    """Why a call failed, in the terms that decide what happens next."""

    TRANSIENT = "transient"  # worth another attempt
    UNREACHABLE = "unreachable"  # no connection; worth another attempt, but not for every item
    RATE_LIMIT = "rate_limit"  # slow all of the model's calls, then try again
    ITEM = "item"  # this input is too long or blocked; others may be fine
    REJECTED = "rejected"  # refused for a cause that may or may not hold for other items
    SETUP = "setup"  # bad key, unknown model or refused setting: stop the model
    QUOTA = "quota"  # out of credit: stop the model
    STOPPED = "stopped"  # never sent, because the model was stopped or the budget ran out


# Those after which a call is tried again.
PASSING_FAULTS = (Fault.TRANSIENT, Fault.UNREACHABLE, Fault.RATE_LIMIT)
# Starts the reason of a call that was never sent.
NOT_SENT = "not run: "


class CallError(SteelyardError):
    """A call gave no reply. Its score is absent, never 0. `unavailable` says that the service itself may be down."""

    def __init__(
        self, message: str, fault: Fault = Fault.TRANSIENT, retry_after: float | None = None, unavailable: bool = False
    ) -> None:
        super().__init__(message)
        self.fault = fault
        self.retry_after = retry_after
        self.unavailable = unavailable

    def __reduce__(self) -> tuple[type["CallError"], tuple[str, Fault, float | None, bool]]:
        return type(self), (str(self), self.fault, self.retry_after, self.unavailable)


class NoReplyError(CallError):
    """An attempt broke off after it was sent, so the service may have billed it."""

    @classmethod
    def after(cls, error: CallError) -> "NoReplyError":
        """The same error, for an attempt that had got under way."""
        return cls(str(error), error.fault, error.retry_after, error.unavailable)


class TimedOutError(NoReplyError):
    """An attempt ran out of time."""


def suggest(wrong: str, known: Iterable[str]) -> str:
    """End an error message with the nearest known name, or with the names themselves."""
    import difflib  # only a mistake needs it

    names = list(known)
    if close := difflib.get_close_matches(wrong, names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {listing(names, 20)}." if names else "There are none."


def listing(names: Iterable[object], most: int = 5) -> str:
    """Join names for a message, cutting a long list short."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def printable(text: str) -> str:
    """Replace control codes, which a terminal would obey, in text that came from outside."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "\ufffd", text.replace("\r\n", "\n"))


def missing_extra(purpose: str, extra: str) -> InputError:
    """The one-line hint for an optional dependency that is not installed."""
    return InputError(f"{purpose} needs the '{extra}' extra. In the steelyard folder, run: pip install '.[{extra}]'")


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(purpose, extra) from error
