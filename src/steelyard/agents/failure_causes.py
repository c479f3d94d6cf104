"""Give a failed episode one cause, read from its calls and its final state."""

from collections import Counter

from steelyard.agents.environment import Environment
from steelyard.agents.loop import ToolLoop
from steelyard.agents.spec import Simulation

_REPEATS_IN_A_LOOP = 3


def classify_failure(loop: ToolLoop, environment: Environment) -> str:
    """The first cause that applies. A simulated user's fault is named even if the agent succeeded."""
    state = loop.episode.state
    own = state.pop("cause", None)  # an environment may name its own
    if state.get("user_fault"):
        return "user_fault"
    if state["measures"].get("success") == 1:
        return "none"
    calls = Counter((call.name, call.arguments) for reply in loop.episode.replies for call in reply.tool_calls)
    if loop.limit:
        return "loop" if max(calls.values(), default=0) >= _REPEATS_IN_A_LOOP else f"{loop.limit}_limit"
    if state.get("never_asked"):
        return "never_asked"
    if loop.errors and loop.errors == loop.calls:
        return "invalid_calls"
    if own:
        return str(own)
    if not isinstance(environment, Simulation):
        return "goals_unmet" if loop.calls else "stopped_early"
    if not environment.actions:
        return "stopped_early"
    return _compare_with_plan(environment) if "plan" in environment.world else "wrong_answer"


def _compare_with_plan(environment: Simulation) -> str:
    plan = [(name, arguments) for name, arguments in environment.world["plan"]]
    planned, used = ({name for name, _ in calls} for calls in (plan, environment.actions))
    if ("decline" in planned) != ("decline" in used):
        return "did_not_decline" if "decline" in planned else "declined_wrongly"
    if used - planned:
        return "wrong_tool"
    if any(action not in plan for action in environment.actions):
        return "wrong_argument"
    return "stopped_early" if len(environment.actions) < len(plan) else "wrong_order_or_repeat"
