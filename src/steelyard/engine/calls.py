"""The one call path: cache, budget, rate limit, retry, store."""

import asyncio
import hashlib
import random
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from steelyard.engine.budget import Budget
from steelyard.engine.gate import Gate
from steelyard.engine.health import Health
from steelyard.engine.progress import Tally
from steelyard.models.catalog import Catalog, NamedModel
from steelyard.records.errors import CallError, Fault, InputError
from steelyard.records.jsonio import digest, dumps
from steelyard.records.messages import Reply, Request, Usage
from steelyard.records.options import RunOptions
from steelyard.records.results import Notice
from steelyard.store.database import Store
from steelyard.store.writer import Writer, generation, start_generation

CHARACTERS_PER_TOKEN = 4
FIRST_WAIT, LONGEST_WAIT = 0.5, 8.0
# A server that asks for a longer wait is, in effect, out of quota.
LONGEST_HINT = 120.0
# Rate limits that a call may meet, beyond its retries, while other calls are getting through.
EXTRA_RATE_LIMITS = 20

_RETRIED = (Fault.TRANSIENT, Fault.UNREACHABLE, Fault.RATE_LIMIT)
_JITTER = random.Random()


@dataclass(frozen=True)
class Route:
    model: NamedModel
    gate: Gate
    health: Health
    settings: Mapping[str, Any]
    key_prefix: bytes


def key_prefix(store: Store | None, catalog: Catalog, name: str, scope: str, *, fresh: bool = False) -> bytes:
    """The part of a cache key that stands for a model, in the current generation of `scope`."""
    model = catalog.get(name)
    # Two names for one model are two sets of draws, so that a model can be tested against itself.
    twins = [other for other in catalog.models.values() if other.config == model.config]
    identity = digest([model.provider.identity, [other.name for other in twins].index(name)])
    scope_key = digest([identity.hex(), scope])
    current = 0 if store is None else (start_generation if fresh else generation)(store, scope_key)
    return digest([scope_key.hex(), current]) if current else identity


def cache_key(prefix: bytes, request: Request) -> tuple[bytes, bytes]:
    """The key, and the request as it is stored."""
    stored = dumps(request.to_dict(), sort_keys=True)
    return hashlib.sha256(prefix + stored).digest()[:16], stored


class CallPath:
    """Every call to every model goes through here. `scope`, a task's name, is what `--fresh` renews."""

    def __init__(self, store: Store, writer: Writer, catalog: Catalog, options: RunOptions, scope: str) -> None:
        self.tally = Tally()
        self.budget = None if options.budget is None else Budget(options.budget)
        self.gates: dict[str, Gate] = {}
        self.store, self._writer, self._catalog, self._options, self._scope = store, writer, catalog, options, scope
        self._routes: dict[str, Route] = {}
        self._successes = 0

    def route(self, name: str) -> Route:
        """Get a model ready, raising InputError for whatever would keep it from being called."""
        if name not in self._routes:
            model = self._catalog.get(name)
            check_callable(model, self._options, model.config.settings.given())
            prefix = key_prefix(self.store, self._catalog, name, self._scope, fresh=self._options.fresh)
            self._routes[name] = Route(model, self._gate(model), Health(name), model.config.settings.given(), prefix)
        return self._routes[name]

    async def call(self, model: str, request: Request) -> Reply:
        """The model's reply, from the store if this draw was made before. Raises CallError if there is none."""
        route = self._routes.get(model) or self.route(model)
        provider = route.model.provider
        request = self._completed(request, route)
        if provider.composite:
            return await provider.complete(request)
        if request.continuations and not provider.scores_continuations:
            raise InputError(f"{model} cannot score given text, as the likelihood solver needs. Use an hf/ model.")
        key, stored = cache_key(route.key_prefix, request)
        if reply := self._writer.cached(key):
            self.tally.cached += 1
            route.health.replied = True
            return reply
        try:
            reply = await self._with_retries(route, request)
        except CallError as error:
            route.health.failed(error)
            raise
        self._writer.add_call(key, model, stored, reply)
        self._count(reply)
        return reply

    def notices(self) -> list[Notice]:
        found = [notice for route in self._routes.values() for notice in route.health.notices()]
        if self.budget and self.budget.exhausted:
            message = f"The budget of ${self.budget.limit:g} ran out. Run again to go on: finished calls are kept."
            found.insert(0, Notice("budget_exhausted", message))
        return found

    async def close(self) -> None:
        for route in self._routes.values():
            await route.model.provider.close()

    def _completed(self, request: Request, route: Route) -> Request:
        settings = effective_settings(route.settings, request.settings, request.sample)
        return Request(
            request.messages,
            settings,
            request.tools,
            request.continuations,
            request.item,
            request.sample,
            request.place,
            self,
        )

    async def _with_retries(self, route: Route, request: Request) -> Reply:
        failures = excused = 0
        while True:
            successes = self._successes
            try:
                return await self._attempt(route, request, first=failures + excused == 0)
            except CallError as error:
                if error.fault not in _RETRIED:
                    raise
                limited, hint = error.fault is Fault.RATE_LIMIT, error.retry_after
                if hint is not None and hint > LONGEST_HINT:
                    fault = Fault.QUOTA if limited else Fault.REJECTED
                    raise CallError(f"{error} The server asks for a wait of {hint:.0f} s.", fault) from None
                if limited and self._successes > successes and excused < EXTRA_RATE_LIMITS:
                    excused += 1
                else:
                    failures += 1
                wait = _backoff(failures) if hint is None else hint
                if limited:
                    route.gate.slow_down(wait)
                if failures > self._options.retries:
                    raise
            if not limited:
                await asyncio.sleep(wait)

    async def _attempt(self, route: Route, request: Request, *, first: bool) -> Reply:
        model, health = route.model, route.health
        self._refuse_if_stopped(health)
        characters = sum([len(message.content) for message in request.messages])
        tokens = characters // CHARACTERS_PER_TOKEN
        await route.gate.enter(tokens + request.settings.get("max_tokens", 0))
        reply = hold = None
        try:
            if self.budget and not (model.price and model.price.free):
                hold = await self.budget.reserve(model.name, (model.price and model.price.cost(Usage(tokens))) or 0)
            self._refuse_if_stopped(health)
            self.tally.calls += first
            self.tally.retries += not first
            started = time.perf_counter()
            reply = await model.provider.complete(request)
            if reply.latency is None:
                reply.latency = round(time.perf_counter() - started, 6)
            if reply.cost is None and model.price:
                reply.cost = model.price.cost(reply.usage)
        finally:
            route.gate.leave(succeeded=reply is not None)
            if self.budget and hold:
                self.budget.settle(hold, reply.cost if reply else None)
        health.succeeded(request, reply, characters)
        if hold and reply.cost is None:
            health.failed(CallError("its replies carry no token counts, so --budget cannot be kept.", Fault.QUOTA))
        return reply

    def _refuse_if_stopped(self, health: Health) -> None:
        if health.stopped:
            raise CallError(f"not run: {health.stopped}", Fault.STOPPED)

    def _count(self, reply: Reply) -> None:
        tally = self.tally
        self._successes += 1
        tally.cost = None if tally.cost is None or reply.cost is None else tally.cost + reply.cost
        if reply.usage:
            tally.input_tokens += reply.usage.prompt
            tally.output_tokens += reply.usage.output

    def _gate(self, model: NamedModel) -> Gate:
        """An endpoint's gate keeps the strictest limits that any of its models sets."""
        config, endpoint = model.config, model.provider.endpoint
        if endpoint not in self.gates:
            peers = (other.config for other in self._catalog.models.values() if other.provider.endpoint == endpoint)
            own = min((peer.concurrency for peer in peers if peer.concurrency), default=None)
            self.gates[endpoint] = Gate(own or self._options.concurrency * model.provider.copies)
        gate = self.gates[endpoint]
        gate.requests_per_minute = min(gate.requests_per_minute, config.requests_per_minute or float("inf"))
        gate.tokens_per_minute = min(gate.tokens_per_minute, config.tokens_per_minute or float("inf"))
        return gate


def effective_settings(own: Mapping[str, Any], asked: Mapping[str, Any], sample: int) -> Mapping[str, Any]:
    """A model's own settings under those of the request. Each sample gets its own seed, or all would be alike."""
    settings = {**own, **asked} if own else asked
    return {**settings, "seed": settings["seed"] + sample} if sample and "seed" in settings else settings


def check_callable(model: NamedModel, options: RunOptions, settings: Mapping[str, Any]) -> None:
    model.provider.check(settings)
    if options.budget is not None and model.price is None and not model.provider.composite:
        raise InputError(
            f"The price of {model.name} is unknown, so --budget cannot be kept. Give --price INPUT OUTPUT, in dollars "
            "for a million tokens, or set its `price` in steelyard.toml."
        )


def _backoff(failures: int) -> float:
    return float(min(FIRST_WAIT * 2 ** max(failures - 1, 0), LONGEST_WAIT)) * _JITTER.uniform(0.75, 1)
