"""`agent/module:function`: a user's agent as a model. It has its own loop, but our loop runs its tool calls."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeVar

from steelyard.agents.strategy_base import StrategyCalls
from steelyard.models.config import HostedSettings
from steelyard.models.function import Threads
from steelyard.models.provider import Provider, ProviderSetup
from steelyard.models.source_digest import source_digest
from steelyard.records.errors import CallError, Fault, SteelyardError
from steelyard.records.jsonio import digest, dumps, storable
from steelyard.records.messages import Message, Reply, Request, ToolCall, Usage
from steelyard.records.options import bind
from steelyard.records.plugins import load_object

T = TypeVar("T")


class AgentRun:
    """What an agent function is given. It returns its answer as text.

    An async function awaits `call` and `ask`. A plain function runs in a thread, and just calls them.
    """

    def __init__(self, request: Request, *, in_thread: bool) -> None:
        self.prompt, self.messages, self.tools = request.prompt, list(request.messages), request.tools
        self._loop, self._in_thread, self._over = asyncio.get_running_loop(), in_thread, False
        self._calls, self._asked, self._answered = StrategyCalls(request, "agent"), 0, 0
        # Each step is a tool call with the future of its result, or the function's own future once that is done.
        self._steps: asyncio.Queue[Any] = asyncio.Queue()
        self._unpriced: list[Reply] = []
        self._waiting: set[asyncio.Future[Any]] = set()

    def call(self, tool: str, /, **arguments: Any) -> Any:
        """Call a tool, and get its result as text. A refusal starts with `Error:`."""
        return self._run(self._call(tool, dumps(arguments).decode()))

    def ask(self, model: str, messages: str | Sequence[Message], *, tools: bool = False) -> Any:
        """Get a model's Reply. The call is stored, kept within the budget, and counted in the agent's cost."""
        turns = [Message("user", messages)] if isinstance(messages, str) else messages
        return self._run(self._ask(model, turns, tools))

    async def _call(self, tool: str, arguments: str) -> str:
        result: asyncio.Future[str] = self._loop.create_future()
        self._waiting.add(result)
        self._steps.put_nowait((tool, arguments, result))
        return await result

    async def _ask(self, model: str, messages: Sequence[Message], tools: bool) -> Reply:
        self._asked += 1
        try:
            return await self._calls.ask(model, str(self._asked), tuple(messages), tools=tools)
        finally:
            self._answered += 1

    async def _next_step(self, seconds: float) -> Any:
        """Waiting for a model, as in a batch, is not idling."""
        while True:
            answered = self._answered
            try:
                async with asyncio.timeout(seconds):
                    return await self._steps.get()
            except TimeoutError:
                if self._asked == answered:  # no call was under way in all that time
                    raise

    def _run(self, work: Coroutine[Any, Any, T]) -> T | Coroutine[Any, Any, T]:
        if self._over:
            work.close()
            raise asyncio.CancelledError
        return asyncio.run_coroutine_threadsafe(work, self._loop).result() if self._in_thread else work

    def _priced(self, reply: Reply) -> Reply:
        """An agent's cost is unknown until it uses `ask`, since it may be calling models by other means."""
        if not self._asked:
            self._unpriced.append(reply)
            return reply
        while self._unpriced:
            earlier = self._unpriced.pop()
            earlier.usage, earlier.cost, earlier.latency = Usage(), 0.0, 0.0
        total = self._calls.with_totals(reply)
        self._calls.reset_cost()
        return total

    def _stop(self) -> None:
        self._over = True
        for future in self._waiting:
            future.cancel()


class AgentProvider(Provider):
    """`agent/module:function`. The function is paused at each tool call, which goes out as this model's reply."""

    composite = True
    settings_schema = HostedSettings

    def __init__(self, setup: ProviderSetup) -> None:
        super().__init__(setup)
        found = load_object(setup.name, setup.folder)
        self._function: Callable[..., Any] = bind(found, setup.config.options, f"The model agent/{setup.name}")
        self._in_thread = not inspect.iscoroutinefunction(found)
        self._threads = Threads()
        self._paused: dict[str, tuple[AgentRun, asyncio.Future[str]]] = {}
        self.endpoint = f"agent/{setup.name}"
        source = source_digest(found, whole_module=True)
        self.identity = {"provider": "agent", "model": setup.name, "source": source, "options": setup.config.options}

    async def complete(self, request: Request) -> Reply:
        last = request.messages[-1]
        if last.role != "tool":
            run = self._start(request)
        elif paused := self._paused.pop(last.tool_call_id, None):
            run, result = paused
            if not result.done():
                result.set_result(last.content)
        else:
            raise CallError("an agent function cannot take over an episode that another has begun", Fault.REJECTED)
        try:
            reply = await self._next(run, request)
        except BaseException:
            run._stop()
            raise
        return run._priced(reply)

    async def close(self) -> None:
        while self._paused:
            self._paused.popitem()[1][0]._stop()
        await asyncio.sleep(0)
        self._threads.close()

    def _start(self, request: Request) -> AgentRun:
        run = AgentRun(request, in_thread=self._in_thread)
        job = self._threads.run(self._function, run) if self._in_thread else asyncio.ensure_future(self._function(run))
        job.add_done_callback(run._steps.put_nowait)
        run._waiting.add(job)
        return run

    async def _next(self, run: AgentRun, request: Request) -> Reply:
        try:
            step = await run._next_step(self.setup.timeout)
        except TimeoutError:
            raise CallError(f"the agent took no step within {self.setup.timeout:g} s (see --timeout)") from None
        if isinstance(step, asyncio.Future):
            run._stop()
            return Reply(_answer(step))
        tool, arguments, result = step
        name = f"call_{digest([request.item, request.sample, request.place, [*request.messages]]).hex()}"
        while name in self._paused:
            name += "x"
        self._paused[name] = run, result
        return Reply(tool_calls=(ToolCall(name, tool, arguments),), finish="tool_calls")


def _answer(job: "asyncio.Future[Any]") -> str:
    try:
        answer = job.result()
    except SteelyardError:
        raise
    except (Exception, asyncio.CancelledError) as error:
        raise CallError(storable(f"the agent failed: {type(error).__name__}: {error}"[:300]), Fault.REJECTED) from error
    return storable(answer.text if isinstance(answer, Reply) else "" if answer is None else str(answer))
