"""Test an application: assertions, HTTP apps as models, a gate against a baseline, and promptfoo's configs."""

PLUGINS = {
    "providers": {"http": "steelyard.apps.http:AppProvider"},
    "solvers": {"turns": "steelyard.apps.turns:converse"},
}
