"""Test an application: assertions, HTTP apps as models, a gate against a baseline, and promptfoo's configs."""

PLUGINS = {
    "providers": {
        "http": "steelyard.apps.http:AppProvider",
        "promptfoo": "steelyard.apps.promptfoo.making:make_provider",
    },
    "task_formats": {"promptfoo": "steelyard.apps.promptfoo.recognise:load_if_config"},
    "examples": {"app": "steelyard.apps.example:APP"},
    "gates": {"cases": "steelyard.apps.gate.running:SuiteGate"},
    "scorers": {
        "assert": "steelyard.apps.assertions.scorer:check_case",
        "retrieval": "steelyard.apps.scorers.retrieval:retrieval",
        "tool_calls": "steelyard.apps.scorers.tool_calls:tool_calls",
        "rouge": "steelyard.apps.scorers.similarity:rouge",
        "similar": "steelyard.apps.scorers.similarity:similar",
    },
    "readers": {"otel": "steelyard.apps.traces.otel:READERS", "langfuse": "steelyard.apps.traces.langfuse:READER"},
    "exporters": {"cases": "steelyard.apps.traces.cases:write_cases"},
    "solvers": {"turns": "steelyard.apps.turns:converse"},
}
