"""A Python function as a model: it takes a Request and returns text, a mapping or a Reply."""

import asyncio
import contextvars
import inspect
import queue
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any

from steelyard.models.dependencies import ModelFiles, weights_version
from steelyard.models.provider import Provider, ProviderSetup
from steelyard.models.source_digest import source_digest
from steelyard.records.errors import CallError, Fault, SteelyardError
from steelyard.records.jsonio import dumps, loads, storable
from steelyard.records.messages import Reply, Request, ToolCall
from steelyard.records.options import bind
from steelyard.records.plugins import load_object
from steelyard.records.user_files import CALL_FILES


class FunctionProvider(Provider):
    """A plain function runs in threads, up to `concurrency` at once; an async one runs on the event loop."""

    scores_continuations = True

    def __init__(self, setup: ProviderSetup, function: Callable[..., Any] | None = None) -> None:
        super().__init__(setup)
        found = function or load_object(setup.name, setup.folder)
        self._function = bind(found, setup.config.options, f"The model python/{setup.name}")
        self._is_async = inspect.iscoroutinefunction(found) or inspect.iscoroutinefunction(type(found).__call__)
        self._threads = Threads()
        self.endpoint = f"python/{setup.name}"
        self.files: ModelFiles = ModelFiles(found, setup.folder, whole_module=function is None)
        self.former_identity = {"source": source_digest(found, whole_module=function is None)}
        source = source_digest(found, whole_module=function is None, portable=True)
        self.identity = {"provider": "python", "model": setup.name, "source": source, "options": setup.config.options}
        if weights := weights_version([found, setup.config.options]):
            self.identity |= {"weights": weights}

    async def complete(self, request: Request) -> Reply:
        listening = CALL_FILES.set(self.files.files)
        try:
            async with asyncio.timeout(self.setup.timeout):
                reply = self._function(request) if self._is_async else await self._threads.run(self._function, request)
                if inspect.isawaitable(reply):
                    reply = await reply
        except SteelyardError:
            raise
        except TimeoutError as error:
            raise CallError(f"no reply within {self.setup.timeout:g} s (see --timeout)") from error
        except Exception as error:
            fault = Fault.TRANSIENT if isinstance(error, ConnectionError) else Fault.REJECTED
            cause = storable(f"{type(error).__name__}: {error}"[:300])
            cause += ". Use `await steelyard.run_async(...)`." * ("a different" in cause and "loop" in cause)
            raise CallError(cause, fault, unavailable=isinstance(error, ConnectionRefusedError)) from error
        finally:
            CALL_FILES.reset(listening)
        if isinstance(reply, Reply):
            return _checked(reply, request)
        if reply is None or isinstance(reply, str | int | float):
            return Reply("" if reply is None else storable(str(reply)))
        if isinstance(reply, Mapping):
            return structured_reply(reply)
        raise CallError(f"the function returned {type(reply).__name__}, not text, a mapping or a Reply", Fault.SETUP)

    async def close(self) -> None:
        self._threads.close()


def structured_reply(parts: Mapping[str, Any]) -> Reply:
    """`text` is the reply, and by default the whole. `tool_calls` lists `name` and `arguments`. The rest are fields."""

    def as_text(value: Any) -> str:
        return "" if value is None else storable(value) if isinstance(value, str) else dumps(value).decode()

    fields = loads(dumps({str(name): value for name, value in parts.items()}))  # as they will come back from the store
    text = as_text(fields.pop("text")) if "text" in fields else as_text(fields)
    try:
        calls = [call.get("function", call) for call in fields.pop("tool_calls", None) or ()]
        made = tuple(
            ToolCall(f"call_{n}", str(one["name"]), as_text(one.get("arguments", {}))) for n, one in enumerate(calls)
        )
    except (AttributeError, KeyError, TypeError):
        raise CallError("its tool_calls are not a list of `name` and `arguments`", Fault.REJECTED) from None
    return Reply(text, tool_calls=made, fields=fields or None)


def _checked(reply: Reply, request: Request) -> Reply:
    """NumPy's and torch's values become plain ones, since the store would keep them as text."""
    reply = replace(reply, text=storable(reply.text or ""))
    for name, kind in (("loglikelihoods", float), ("greedy", bool)):
        if request.continuations and (values := getattr(reply, name)) is not None:
            if len(values) != len(request.continuations):
                raise CallError(f"the function's `{name}` must have one entry for each continuation", Fault.SETUP)
            setattr(reply, name, list(map(kind, values)))
    return reply


class Threads:
    """A pool of daemon threads. The standard pool would make Ctrl-C and time-outs wait for a function that hangs."""

    def __init__(self) -> None:
        self._idle: list[queue.SimpleQueue[Any]] = []

    def run(self, function: Callable[..., Any], argument: Any) -> "asyncio.Future[Any]":
        if self._idle:
            inbox = self._idle.pop()
        else:
            inbox = queue.SimpleQueue()
            threading.Thread(target=self._work, args=(inbox,), daemon=True).start()
        future: Future[Any] = Future()
        inbox.put((future, partial(contextvars.copy_context().run, function), argument))
        return asyncio.wrap_future(future)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().put(None)

    def _work(self, inbox: "queue.SimpleQueue[Any]") -> None:
        while job := inbox.get():
            future, function, argument = job
            if not future.set_running_or_notify_cancel():
                return
            try:
                result = function(argument)
            except BaseException as error:
                self._idle.append(inbox)
                ordinary = isinstance(error, Exception) and not isinstance(error, StopIteration)
                future.set_exception(error if ordinary else RuntimeError(repr(error)))
            else:
                self._idle.append(inbox)
                future.set_result(result)
