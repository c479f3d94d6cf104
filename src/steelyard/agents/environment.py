"""A world that an agent acts on through tools, and that is judged by the state in which it is left."""

import inspect
from collections.abc import Mapping
from typing import Any

from steelyard.agents.toolbox import Handler, function_tool
from steelyard.records.episodes import Episode
from steelyard.records.errors import ScoringError
from steelyard.records.items import Item


class Environment:
    """Subclass it. Each episode gets a new instance, made from its item.

    Every public method that you add is a tool: its signature is the schema and its docstring the description.
    A tool raises ValueError to refuse a call, which the model then sees. Any other error makes the score absent.
    The same calls should give the same results, or a resumed run has to pay for its later turns again.
    """

    def __init__(self, item: Item) -> None:
        self.item = item

    def goals(self) -> Mapping[str, bool]:
        """Each subgoal by name, and whether it holds now."""
        return {}

    def snapshot(self) -> Any:
        """The state as JSON, which is stored as `episode.state["final"]`."""
        return None

    async def judge(self, episode: Episode) -> Mapping[str, float]:
        """The measures of a finished episode, each from 0 to 1. By default, success is that every goal holds."""
        goals = self.goals()
        if unmet := [name for name, holds in goals.items() if not holds]:
            episode.state["reason"] = f"not met: {'; '.join(unmet)}"
        elif not goals and type(self).goals is not Environment.goals:
            raise ScoringError("the environment has no goal for this item")
        return {"success": float(not unmet)} if goals else {}

    def tools(self) -> list[Handler]:
        return [function_tool(getattr(self, name)) for name in _tool_names(type(self))]

    def close(self) -> None:
        """Release whatever the episode opened."""


def _tool_names(kind: type) -> list[str]:
    members = {name: member for parent in reversed(kind.__mro__) for name, member in vars(parent).items()}
    own = (name for name, member in members.items() if inspect.isfunction(member) and not name.startswith("_"))
    return [name for name in own if not hasattr(Environment, name)]
