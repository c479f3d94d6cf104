"""One episode while Inspect plays it: its calls, and what went wrong."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import Any

from inspect_ai.log._samples import sample_active

from steelyard.inspect_tasks.messages import images_move, to_messages, to_output, to_settings, to_tool
from steelyard.models.catalog import Catalog
from steelyard.records.episodes import Episode
from steelyard.records.jsonio import digest
from steelyard.records.messages import Message, Reply, Request
from steelyard.records.results import Notice

# What each wire format passes on, beyond the settings that steelyard knows.
_ALSO_SENT = {
    "chat": ("tool_choice", "parallel_tool_calls", "frequency_penalty", "presence_penalty", "logit_bias"),
    "responses": ("tool_choice", "parallel_tool_calls"),
    "messages": ("tool_choice", "top_k"),
}


@dataclass
class Play:
    """`sample` is what Inspect is given, and `start` the turns that it begins with, if not the sample's own.

    `defaults` are the task's settings that are not in the episode's. `sent` holds the requests of the model under test.
    """

    episode: Episode
    sample: Any
    start: list[Any] | None
    defaults: dict[str, Any]
    catalog: Catalog
    notices: dict[Notice, None]
    failure: BaseException | None = None
    sent: list[Request] = field(default_factory=list)
    done: asyncio.Future[Any] = field(default_factory=asyncio.Future)
    calls: list[asyncio.Task[Reply]] = field(default_factory=list)
    _context: Context = field(default_factory=copy_context)
    _written: dict[str, Message] = field(default_factory=dict)
    _seen: Counter[bytes] = field(default_factory=Counter)

    async def generate(self, named: str | None, turns: Any, tools: Any, tool_choice: Any, config: Any) -> Any:
        """A failure is kept for the solver to raise, since the task may swallow it and score the item wrong."""
        if self.failure is None:
            try:
                return await self._generate(named, turns, tools, tool_choice, config)
            except (asyncio.CancelledError, KeyboardInterrupt, SystemExit):
                raise
            except BaseException as error:  # a dry run's stop is no Exception
                self.failure = error
        raise RuntimeError("a call to a model failed")

    async def _generate(self, named: str | None, turns: Any, tools: Any, tool_choice: Any, config: Any) -> Any:
        episode, grading = self.episode, getattr(sample_active(), "_solve_ended", False)
        model = named or episode.model
        asked = to_settings(config) | ({} if tool_choice in ("auto", "none") else {"tool_choice": "required"})
        defaults = {key: value for key, value in self.defaults.items() if not named and key not in episode.settings}
        settings = self._sendable(model, defaults | asked)
        if not named:
            for key in (key for key in asked if episode.settings.get(key, asked[key]) != asked[key]):
                self.note(Notice("setting_overridden", f"The task's code sets {key} for some calls, and that holds."))
            settings = {**episode.settings, **settings}
        if grading and model == episode.model:
            advice = "Name one grader for all, with the task's own knob or role.grader=MODEL."
            self.note(Notice("self_graded", f"{model} graded its own answers. {advice}"))
        if images_move(turns):
            self.note(Notice("images_first", "A turn's images were sent before its text, not where the task put them."))
        messages, offered = to_messages(turns, self._written), tuple(map(to_tool, tools))
        is_own, replies = model == episode.model and not grading, []
        for _ in range(config.num_choices or 1):
            # A repeat is a new draw. Counting equal requests, not all, keeps keys stable when calls run at once.
            self._seen[asking := digest([model, messages, settings, offered, is_own])] += 1
            place = f"{episode.branch}{'' if is_own else '#'}{self._seen[asking] - 1 or ''}"
            request = Request(messages, settings, offered, item=episode.item.id, sample=episode.sample, place=place)
            self.sent += [request] * is_own
            call = episode._caller().call(model, request)
            self.calls.append(asyncio.create_task(call, context=self._context.copy()))
            replies.append(await self.calls[-1])
        if is_own:
            episode.messages = [*messages, replies[0].message]
            episode.replies += [*replies[1:], replies[0]]
        output = to_output(model, replies, tools)
        self._written |= {one.message.id: reply.message for one, reply in zip(output.choices, replies, strict=True)}
        return output

    def note(self, notice: Notice) -> None:
        self.notices[notice] = None

    def was_sent(self, texts: Sequence[str]) -> bool:
        """Whether one request held all these texts, in this order."""

        def holds(rest: str) -> bool:
            for text in texts:
                _, found, rest = rest.partition(text.strip()) if text.strip() else ("", " ", rest)
                if not found:
                    return False
            return True

        return any(holds("\n".join(message.content for message in request.messages)) for request in self.sent)

    def _sendable(self, model: str, settings: dict[str, Any]) -> dict[str, Any]:
        provider = self.catalog.get(model).provider
        wire = getattr(getattr(provider, "wire", None), "name", "")
        known = {*provider.settings_schema.model_fields, *_ALSO_SENT.get(wire, ())}
        for key in sorted(settings.keys() - known):
            message = f"The task sets {key}, which steelyard cannot send to {model}. Scores may differ from Inspect's."
            self.note(Notice("setting_not_sent", message))
        if wire == "messages" and "tool_choice" in settings:
            settings = settings | {"tool_choice": {"type": "any"}}
        return {key: value for key, value in settings.items() if key in known}
