"""The core's analyses of agents, under the names of their commands."""

from steelyard.analysis.equal_cost import equal_cost
from steelyard.analysis.failures import failures
from steelyard.analysis.routing import score_routers

agent_cost, agent_failures, agent_route = equal_cost, failures, score_routers
