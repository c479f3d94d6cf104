"""Models that run in this process, through transformers. Calls that wait together run as one batch."""

import asyncio
import gc
import importlib.util
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from steelyard.local.locating import locate
from steelyard.models.prices import FREE
from steelyard.models.provider import Provider, ProviderSetup
from steelyard.records.errors import CallError, Fault, InputError, missing_extra
from steelyard.records.messages import Reply, Request

if TYPE_CHECKING:
    from steelyard.local.transformer import Transformer

# Long enough for the calls that one batch's replies set off to join the next batch.
_GATHER_SECONDS = 0.01

# One batch at a time in the whole process: each already uses every core.
_COMPUTE = ThreadPoolExecutor(1, "steelyard-local")

_NOT_IN_LOAD = {
    **dict.fromkeys(("dtype", "torch_dtype"), "Set the model's own `dtype`."),
    **dict.fromkeys(("token", "use_auth_token", "proxies"), "It would be stored. Set HF_TOKEN or HTTPS_PROXY."),
    "revision": "Set the model's own `revision`.",
    "subfolder": "Name the folder itself, after a download if it is on the hub.",
}


class LocalProvider(Provider):
    """With `in_memory`, it runs a model that the user has loaded."""

    exclusive = True
    scores_continuations = True
    price = FREE
    endpoint = "local"

    def __init__(self, setup: ProviderSetup, in_memory: Any = None) -> None:
        super().__init__(setup)
        if not all(importlib.util.find_spec(module) for module in ("torch", "transformers")):
            raise missing_extra(f"The model hf/{setup.name}", "local")
        config = setup.config
        self._borrowed: tuple[Any, Any] | None = None
        if in_memory is None:
            loader = _load_identity(setup)
            self._location = locate(setup.name, config.revision, setup.folder)
            weights = self._location.identity | loader
        else:
            from steelyard.local.in_memory import fingerprint, unpack

            self._borrowed = unpack(in_memory, setup.name, config)
            weights = {"weights": fingerprint(*self._borrowed)}
        self.identity = {"provider": "hf", "model": setup.name, **weights}
        self.identity |= {"dtype": config.dtype, "chat_template": config.chat_template}
        self._model: Transformer | None = None
        self._waiting: list[tuple[Request, asyncio.Future[Reply]]] = []
        self._server: asyncio.Task[None] | None = None
        self._halt = threading.Event()
        self._callers = 0

    async def complete(self, request: Request) -> Reply:
        future: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._waiting.append((request, future))
        if self._server is None or self._server.done():
            self._server = asyncio.create_task(self._serve())
        self._callers += 1
        try:
            return await future
        finally:
            self._callers -= 1

    async def close(self) -> None:
        if self._callers:  # a strategy is still using this model
            return
        self._halt.set()
        if self._server:
            self._server.cancel()
        self._halt, self._server, self._waiting = threading.Event(), None, []
        if self._borrowed:  # a batch that was interrupted must let go of the model first
            await asyncio.wrap_future(_COMPUTE.submit(bool))
        elif self._model:
            self._model = None
            gc.collect()

    def loaded(self) -> "Transformer":
        """The model, loaded on first use. This blocks."""
        if self._model is None:
            from steelyard.local.loading import load
            from steelyard.local.transformer import Transformer

            model, tokenizer = self._borrowed or load(self._location, self.setup.config)
            self._model = Transformer(model, tokenizer, self.setup.config, borrowed=bool(self._borrowed))
        return self._model

    async def _serve(self) -> None:
        while self._waiting:
            await asyncio.sleep(_GATHER_SECONDS)
            batch = self._take_batch()
            requests = [request for request, _ in batch]
            outcomes = await asyncio.get_running_loop().run_in_executor(_COMPUTE, self._compute, requests, self._halt)
            for (_, future), outcome in zip(batch, outcomes, strict=True):
                if future.done():
                    continue
                if isinstance(outcome, CallError):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)

    def _take_batch(self) -> list[tuple[Request, "asyncio.Future[Reply]"]]:
        kind = _batch_kind(self._waiting[0][0])
        batch = [entry for entry in self._waiting if _batch_kind(entry[0]) == kind][: self.setup.config.batch_size]
        taken = {future for _, future in batch}
        self._waiting = [entry for entry in self._waiting if entry[1] not in taken]
        return batch

    def _compute(self, requests: list[Request], halt: threading.Event) -> list[Reply | CallError]:
        try:
            model = self.loaded()
        except Exception as error:
            return [CallError(f"cannot load the model: {_first_line(error)}", Fault.SETUP) for _ in requests]
        try:
            return model.answer(requests, halt)
        except Exception as error:
            if len(requests) > 1:  # alone, the others may fit in memory
                return [self._compute([request], halt)[0] for request in requests]
            return [CallError(_first_line(error), Fault.REJECTED)]


def _batch_kind(request: Request) -> tuple[bool, bool, Mapping[str, Any]]:
    settings = {name: value for name, value in request.settings.items() if name != "seed"}
    return bool(request.continuations), request.verbatim, settings


def _load_identity(setup: ProviderSetup) -> dict[str, Any]:
    table = setup.config.load
    for key in table.keys() & _NOT_IN_LOAD:
        raise InputError(f"The `load` table of hf/{setup.name} takes no `{key}`. {_NOT_IN_LOAD[key]}")
    plain = {name: value.to_dict() if hasattr(value, "to_dict") else value for name, value in table.items()}
    return {"load": plain} if plain else {}


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"[:300]
