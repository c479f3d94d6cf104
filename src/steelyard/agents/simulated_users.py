"""Simulated users, and an agent's progress from turn to turn. After TED (Talk, Evaluate, Diagnose)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from pydantic import Field

from steelyard.agents.environment import Environment
from steelyard.agents.loop import ToolLoop
from steelyard.agents.spec import Data, LoopKnobs, MetricSpec, Script, World
from steelyard.models.config import Whole
from steelyard.records.episodes import Episode
from steelyard.records.messages import Message, Reply
from steelyard.records.reasoning import without_reasoning

PROGRESS_MEASURES = (MetricSpec("progress"), MetricSpec("auc"), MetricSpec("ppt"))

_END = "[END]"
_NOTHING_MORE = "I have told you all I know. If you have not done it yet, please go ahead."
_PERSONAS = {
    "expert": "You know this service well. You answer precisely, and give every relevant fact at once.",
    "novice": "You are new to this service. You answer briefly, and give one fact at a time, only when asked for it.",
}
_BRIEF = """You are a customer who is talking to an assistant. {persona}
What you want: {request}
What you know:
{facts}
Make up nothing else. First think about what the assistant just said. Then write "Say:" and your next message.
If the assistant has finished or declined, and needs nothing from you, write "Say: {end}"."""


class UserKnobs(LoopKnobs):
    """With `user`, the agent can ask questions. `user_model` plays the user; by default a script does."""

    user: Literal["none", "expert", "novice", "both"] = "none"
    user_model: str | None = None
    max_turns: Whole = Field(default=20, ge=1, le=200)


def personas(knobs: UserKnobs) -> list[str]:
    if knobs.user == "none" and not knobs.user_model:
        return []
    return list(_PERSONAS) if knobs.user in ("both", "none") else [knobs.user]


def with_users(world: World, knobs: UserKnobs, opening: str, facts: Sequence[str]) -> list[World]:
    """One variant of the item for each persona: the expert says everything, and the novice withholds `facts`."""
    worlds = []
    for persona in personas(knobs):
        withheld = list(facts) if persona == "novice" else []
        user = {"persona": persona, "request": world.prompt, "facts": facts, "withheld": withheld}
        prompt = opening if withheld else world.prompt
        worlds.append(replace(world, prompt=prompt, data={**world.data, "user": user}, variant=persona))
    return worlds or [world]


def ask_then_act(world: Data) -> Script:
    for _ in world.get("user", {}).get("withheld", ()):
        yield "Could you tell me more?"
    for name, arguments in world["plan"]:
        yield name, dict(arguments)


async def converse(loop: ToolLoop, environment: Environment, knobs: UserKnobs) -> dict[str, float]:
    """Let the agent and the user take turns, and return the measures of progress."""
    episode, about = loop.episode, loop.episode.item.fields["world"]["user"]
    user = _ModelUser(episode, about, knobs.user_model) if knobs.user_model else _ScriptedUser(episode, about)
    met: set[str] = set()
    progress = []
    for turn in range(1, knobs.max_turns + 1):
        within_limits = await loop.turn()
        goals = environment.goals()
        met |= {name for name, holds in goals.items() if holds}
        progress.append(len(met) / len(goals))
        if not within_limits or turn == knobs.max_turns or (said := await user.reply()) is None:
            break
        episode.messages.append(Message("user", said))
    episode.state |= {"progress": progress, "never_asked": user.never_asked, "user_fault": user.fault}
    episode.extra["turns"] = len(progress)
    return progress_measures(progress, knobs.max_turns)


def progress_measures(progress: Sequence[float], turns: int) -> dict[str, float]:
    """From the share of subgoals met by each turn: its final value, the area under its curve, and its gain a turn."""
    final = progress[-1]
    padded = [*progress, *[final] * (turns - len(progress))]
    area = (sum(padded) - (padded[0] + final) / 2) / (turns - 1) if turns > 1 else final
    return {"progress": final, "auc": min(area, 1), "ppt": final / (padded.index(final) + 1)}


def add_helper_cost(episode: Episode, reply: Reply) -> None:
    """Keep what a simulated user or another helper costs apart from what the agent does."""
    spent = episode.extra.get("helper_cost", 0.0)
    episode.extra["helper_cost"] = None if spent is None or reply.cost is None else float(spent) + reply.cost


class _ScriptedUser:
    """Gives one withheld fact for each reply that asks something, and leaves when nothing is asked."""

    def __init__(self, episode: Episode, about: Data) -> None:
        self.episode, self.about = episode, about
        self.fault = ""
        self.answers = 0

    @property
    def never_asked(self) -> bool:
        return self.answers < len(self.about["withheld"])

    async def reply(self) -> str | None:
        lines = [*self.about["withheld"], _NOTHING_MORE]
        if not _asks(self.episode.text) or self.answers == len(lines):
            return None
        self.answers += 1
        return str(lines[self.answers - 1])


class _ModelUser(_ScriptedUser):
    """Sees only what the agent says. It sets `fault` if it ignores a first question or tells everything at once."""

    def __init__(self, episode: Episode, about: Data, model: str) -> None:
        super().__init__(episode, about)
        facts = "\n".join(f"- {fact}" for fact in about["facts"])
        brief = _BRIEF.format(persona=_PERSONAS[about["persona"]], request=about["request"], facts=facts, end=_END)
        opening = [Message("user", "How can I help?"), Message("assistant", f"Say: {episode.item.question}")]
        self._model, self._messages = model, [Message("system", brief), *opening]

    @property
    def never_asked(self) -> bool:
        return bool(self.about["withheld"]) and not self.answers

    async def reply(self) -> str | None:
        self._messages.append(Message("user", self.episode.text or "(silence)"))
        reply = await self.episode.consult(self._model, tuple(self._messages), place="user")
        add_helper_cost(self.episode, reply)
        said = without_reasoning(reply.text).rpartition("Say:")[2].strip()
        self._messages.append(Message("assistant", f"Say: {said}"))
        if not said or _END in said:
            if self.never_asked and _asks(self.episode.text):
                self.fault = "the user left before answering"
            return None
        withheld = self.about["withheld"]
        if len(withheld) > 1 and all(fact.rstrip(".").casefold() in said.casefold() for fact in withheld):
            self.fault = "the user told everything at once"
        self.answers += 1
        return said


def _asks(text: str) -> bool:
    requests = ("?", "？", "please provide", "please tell", "please confirm", "let me know wh", "i need your")
    return any(words in text.casefold() for words in requests)
