"""Test an application: assertions, HTTP apps as models, a gate against a baseline, and promptfoo's configs."""

PLUGINS = {
    "providers": {"http": "steelyard.apps.http:AppProvider"},
    "examples": {"app": "steelyard.apps.example:APP"},
    "gates": {"cases": "steelyard.apps.gate.running:SuiteGate"},
    "scorers": {
        "retrieval": "steelyard.apps.scorers.retrieval:retrieval",
        "tool_calls": "steelyard.apps.scorers.tool_calls:tool_calls",
        "rouge": "steelyard.apps.scorers.similarity:rouge",
        "similar": "steelyard.apps.scorers.similarity:similar",
    },
    "solvers": {"turns": "steelyard.apps.turns:converse"},
}
