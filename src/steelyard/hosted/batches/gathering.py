"""Gather the calls that are ready into batches, under the budget, and hand each its reply."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from steelyard.engine.blocking import gather_or_cancel
from steelyard.engine.budget import Reservation, worst_case
from steelyard.engine.calls import Route
from steelyard.engine.lineup import Lineup
from steelyard.engine.session import Session
from steelyard.hosted.batches.apis import APIS, BatchApi
from steelyard.hosted.batches.lanes import PLAYER, Lane, Player
from steelyard.hosted.batches.ledger import Batch, Ledger
from steelyard.hosted.batches.sending import Sender
from steelyard.hosted.batches.terms import at_batch_price, check_cap, check_caps, command_id, has_batches, model_id
from steelyard.models.catalog import NamedModel
from steelyard.models.connection import Response
from steelyard.models.http import HttpProvider
from steelyard.models.wire import WIRES
from steelyard.records.display import counted
from steelyard.records.errors import NOT_SENT, CallError, Fault, InputError, listing
from steelyard.records.messages import ABORTED, Reply, Request
from steelyard.records.results import Notice
from steelyard.store.locks import exclusive_run
from steelyard.store.writer import stored_call

MOST_EPISODES_AT_ONCE = 100_000
_LOOK_AGAIN_SECONDS = 0.05
_LOG = logging.getLogger("steelyard")


@dataclass
class Call:
    """`route` carries the model at its batch price."""

    route: Route
    key: str
    encoded: bytes
    request: Request
    player: Player
    reply: "asyncio.Future[Reply]" = field(default_factory=asyncio.Future)
    hold: Reservation | None = None


class HostedBatcher:
    def __init__(self, session: Session, lineups: Sequence[Lineup]) -> None:
        self._session, self._path, self._budget = session, session.calls, session.calls.budget
        self._ledger = Ledger(session.store.folder)
        self._calls: dict[str, Call] = {}
        self._discounted: dict[str, Route] = {}
        self._one_post_at_a_time = asyncio.Lock()
        self._told_of_split = False
        check_caps(lineups)
        self._fresh_runs = {lineup.task.name: command_id(lineup) for lineup in lineups if lineup.options.fresh}
        begun = {batch.fresh_run for batch in _uncollected(session)}
        self._path.resumed = {task for task, command in self._fresh_runs.items() if command in begun}
        if others := self._unbatched(lineups[0].catalog.models.values()):
            _LOG.warning("%s", others[0].message)

    @staticmethod
    def discount(lineups: Sequence[Lineup]) -> None:
        """Put the models at their batch prices, for a dry run."""
        check_caps(lineups)
        models = lineups[0].catalog.models
        models |= {name: at_batch_price(model) for name, model in models.items() if has_batches(model)}

    @staticmethod
    def warn_of_uncollected(session: Session, lineups: Sequence[Lineup]) -> list[Notice]:
        """For a run without --batch, which is about to pay again for calls that are in a batch."""
        names = {model_id(model): name for name, model in lineups[0].catalog.models.items() if has_batches(model)}
        waiting = {names[batch.model] for batch in _uncollected(session) if batch.model in names}
        if not waiting:
            return []
        message = (
            f"{listing(sorted(waiting))} has calls in a batch that was never collected. Only a run with --batch "
            "collects them; this one pays again for any that it needs."
        )
        _LOG.warning("%s", message)
        return [Notice("batch_uncollected", message)]

    def takes(self, route: Route) -> bool:
        return has_batches(route.model) and PLAYER.get() is not None

    async def call(self, route: Route, key: bytes, encoded: bytes, request: Request) -> Reply:
        player, name = PLAYER.get(), route.model.name
        assert player
        if request.continuations:
            raise InputError("The likelihood solver cannot run in a batch. Leave out --batch.")
        check_cap(route.model, request, self._session.options)
        if name not in self._discounted:
            self._discounted[name] = replace(route, model=at_batch_price(route.model))
        if call := self._calls.get(key.hex()):
            self._path.progress.counts["cached"] += 1
        else:
            call = self._calls[key.hex()] = Call(self._discounted[name], key.hex(), encoded, request, player)
            player.lane.ready.append(call)
        return await player.wait_for(call.reply)

    async def each(self, jobs: Iterable[Any], work: Callable[[Any], Awaitable[Any]], workers: int) -> None:
        pending = iter(jobs)
        first = list(islice(pending, MOST_EPISODES_AT_ONCE))
        lane = Lane(asyncio.Semaphore(workers), busy=len(first))
        playing = asyncio.ensure_future(gather_or_cancel(lane.play(pending, job, work) for job in first))

        async def dispatch() -> None:
            seen = 0
            while not playing.done():
                await asyncio.wait([playing], timeout=_LOOK_AGAIN_SECONDS)
                # A second look lets an episode that asks several things at once ask them all.
                if lane.ready and not lane.busy and seen == len(lane.ready):
                    ready, lane.ready = sorted(lane.ready, key=lambda call: call.player.number), []
                    await self._send_round(ready)
                seen = len(lane.ready)

        async def play() -> None:
            await playing

        await gather_or_cancel([play(), dispatch()])

    def notices(self) -> list[Notice]:
        message = (
            "--fresh went on with the batches of the same command, which had been stopped, and drew only the rest."
        )
        resumed = [Notice("fresh_resumed", message)] if self._path.resumed else []
        return resumed + self._unbatched(route.model for route in self._path.routes.values())

    def _unbatched(self, models: Iterable[NamedModel]) -> list[Notice]:
        names = [model.name for model in models if not (has_batches(model) or model.provider.composite)]
        message = f"Called at full price: {listing(names)}. Only openai/ and anthropic/ have batches, without workers."
        uneven = (
            " They share the budget as they come, so the models may end with different items." if self._budget else ""
        )
        return [Notice("not_batched", message + uneven)] if names else []

    async def _send_round(self, ready: list[Call]) -> None:
        """Each call joins the batch that already holds it, or goes in a new one, or waits for the budget."""
        waits: list[tuple[Sender, Batch, list[Call]]] = []
        async with self._one_post_at_a_time, exclusive_run(self._session.store.folder, "a batch", "the sending of"):
            new = self._admit(await self._rejoin(ready, waits))
            for calls in _by_model(new):
                await self._submit(calls, waits)
        if not waits and ready[0].player.lane.ready and self._budget and self._budget.in_flight:
            await self._budget.next_settlement()  # of another model's call
        await gather_or_cancel(self._collect(*wait) for wait in waits)

    async def _rejoin(self, ready: list[Call], waits: list[tuple[Sender, Batch, list[Call]]]) -> list[Call]:
        """Add the batches that were sent before to `waits`, and return the calls that none of them holds."""
        sent = self._ledger.read()  # first, since another command stores a reply and only then strikes it off
        new = {call.key: call for call in self._not_yet_stored(ready)}
        for batch in sent:
            if not (calls := [new[key] for key in batch.keys if key in new]):
                continue
            sender = self._sender(calls[0])
            try:
                if not batch.id and not await sender.find(batch):
                    self._ledger.strike(batch, set(batch.keys))
                    continue
            except CallError as error:
                self._give_up(batch, calls, error)
            else:
                _LOG.info("Waiting for the batch %s, which was sent before.", batch.id)
                waits.append((sender, batch, calls))
                for call in calls:
                    self._reserve(call)
            for call in calls:
                del new[call.key]
        return list(new.values())

    def _not_yet_stored(self, calls: list[Call]) -> list[Call]:
        """Another command may have collected some meanwhile. Those get their replies here."""
        for call in calls:
            if stored := stored_call(self._session.store, bytes.fromhex(call.key)):
                self._path.progress.counts["cached"] += 1
                self._resolve(call, stored.reply)
        return [call for call in calls if not call.reply.done()]

    def _admit(self, calls: list[Call]) -> list[Call]:
        """Under a budget, the first calls whose worst case fits. The rest wait for what those turn out to cost."""
        admitted, budget, for_next_turns = [], self._budget, 0.0
        for place, call in enumerate(calls):
            if stopped := call.route.health.stopped:
                self._resolve(call, CallError(f"{NOT_SENT}{stopped}", Fault.STOPPED))
            elif budget is None or budget.fits(self._worst(call) + for_next_turns):
                self._reserve(call)
                admitted.append(call)
                if call.hold and call.request.tools:  # or first turns could take all, and no episode would end
                    for_next_turns += call.hold.amount
            elif budget.in_flight:
                call.player.lane.ready += calls[place:]
                if admitted and not self._told_of_split:
                    self._told_of_split = True
                    fit = f"The worst case of only {place:,} of {len(calls):,} calls fits the budget"
                    _LOG.warning("%s. The rest may follow in further batches; a lower --max-tokens makes fewer.", fit)
                break
            else:
                budget.exhausted = True
                self._resolve(call, budget.refusal())
        return admitted

    async def _submit(self, calls: list[Call], waits: list[tuple[Sender, Batch, list[Call]]]) -> None:
        sender, model, provider = self._sender(calls[0]), calls[0].route.model, _provider(calls[0])
        lines = []
        for call in calls:
            try:
                # Copied, since the bytes of each would hold on to a large buffer.
                lines.append((call, bytes(memoryview(sender.api.line(call.key, provider.payload(call.request))))))
            except CallError as error:
                self._resolve(call, error)
        for part in _within_limits(lines, sender.api):
            members = [call for call, _ in part]
            batch = Batch(model_id(model), provider.wire.name, [call.key for call in members], len(part))
            batch.fresh_run = self._fresh_runs.get(self._path.scope)
            try:
                await sender.submit(batch, [line for _, line in part])
            except CallError as error:
                self._give_up(batch, members, error)
            else:
                sent = f"Sent {counted(len(part), 'call')} to {model.name} as the batch {batch.id}"
                _LOG.info("%s, which may take 24 hours. If you stop, the same command collects it later.", sent)
                waits.append((sender, batch, members))

    async def _collect(self, sender: Sender, batch: Batch, calls: list[Call]) -> None:
        provider = _provider(calls[0])
        wire = provider.wire
        if wire.name != batch.wire:
            wire = WIRES.load(batch.wire)(wire.model, wire.config, wire.root, wire.owner)
        try:
            found = await sender.collect(batch)
        except CallError as error:
            self._give_up(batch, calls, error)
            return
        if found is None:
            for call in calls:
                self._send_again(call)
            return
        outcomes: list[tuple[Call, Reply | CallError]] = []
        for call in self._not_yet_stored(calls):
            outcome = found[0].get(call.key, found[1])
            try:
                if not isinstance(outcome, Response):
                    raise outcome
                outcomes.append((call, self._keep(call, provider.read(wire, call.request, outcome))))
            except CallError as error:
                try:
                    if provider.adapt(wire, call.request, error):
                        self._send_again(call)
                        continue
                except CallError as refusal:
                    error = refusal
                outcomes.append((call, error))
        self._path.progress.counts["calls"] += len(outcomes)
        self._session.writer.flush()  # before the ledger forgets them
        self._ledger.strike(batch, {call.key for call in calls})
        for call, result in outcomes:
            self._resolve(call, result)

    def _keep(self, call: Call, reply: Reply) -> Reply:
        route, request = call.route, call.request
        if reply.cost is None and route.model.price:
            reply.cost = route.model.price.cost(reply.usage)
        if self._budget and call.hold:
            self._budget.settle(call.hold, call.hold.amount if reply.cost is None else reply.cost)
            call.hold = None
        if reply.finish in ABORTED:
            raise CallError(f"the server gave up on the reply ({reply.finish})")
        route.health.succeeded(request, reply, sum(len(message.content) for message in request.messages))
        self._path.keep(route, bytes.fromhex(call.key), call.encoded, request, reply)
        return reply

    def _give_up(self, batch: Batch, calls: list[Call], error: CallError) -> None:
        if (path := self._ledger.path(batch)).exists():
            advice = f"Run again to collect its batch. If that is gone, delete {path} to send the calls anew."
            error = CallError(f"{error} {advice}", Fault.QUOTA)
            for call in calls:
                if self._budget and call.hold:
                    self._budget.spent += call.hold.amount
        else:
            advice = " A server with no batch API needs a run without --batch." if "HTTP 40" in str(error) else ""
            error = CallError(
                f"the batch was not accepted: {error}{advice if error.fault is Fault.SETUP else ''}", error.fault
            )
        for call in calls:
            self._resolve(call, error)

    def _send_again(self, call: Call) -> None:
        self._release(call)
        call.player.lane.ready.append(call)

    def _resolve(self, call: Call, outcome: Reply | CallError) -> None:
        self._release(call)
        del self._calls[call.key]
        if isinstance(outcome, Reply):
            call.reply.set_result(outcome)
        else:  # a copy, since one error that is raised many times grows its traceback
            call.reply.set_exception(CallError(str(outcome), outcome.fault))

    def _release(self, call: Call) -> None:
        if self._budget and call.hold:
            self._budget.settle(call.hold, None)
            call.hold = None

    def _reserve(self, call: Call) -> None:
        if self._budget:
            call.hold = self._budget.hold(call.route.model.name, self._worst(call))

    def _worst(self, call: Call) -> float:
        dearest = self._budget.dearest.get(call.route.model.name, 0) if self._budget else 0
        return max(worst_case(call.route.model, call.request), dearest)

    def _sender(self, call: Call) -> Sender:
        provider = _provider(call)
        return Sender(APIS[provider.prefix](provider), self._ledger, self._session.options.retries)


def _uncollected(session: Session) -> list[Batch]:
    """The ledger's batches, less those whose replies are all stored, which a kill may have left in it."""
    ledger = Ledger(session.store.folder)
    for batch in ledger.read():
        if all(stored_call(session.store, bytes.fromhex(key)) for key in batch.keys):
            ledger.strike(batch, set(batch.keys))
    return ledger.read()


def _provider(call: Call) -> HttpProvider:
    provider = call.route.model.provider
    assert isinstance(provider, HttpProvider)
    return provider


def _by_model(calls: list[Call]) -> list[list[Call]]:
    groups = defaultdict(list)
    for call in calls:
        groups[call.route.model.name].append(call)
    return list(groups.values())


def _within_limits(lines: list[tuple[Call, bytes]], api: BatchApi) -> Iterator[list[tuple[Call, bytes]]]:
    part: list[tuple[Call, bytes]] = []
    size = 0
    for call, line in lines:
        if part and (len(part) == api.most_calls or size + len(line) + 100 > api.most_bytes):
            yield part
            part, size = [], 0
        part.append((call, line))
        size += len(line) + 1
    if part:
        yield part
