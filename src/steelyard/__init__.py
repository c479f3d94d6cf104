"""Run, compare and audit language models, and say what the evidence supports.

The names in `__all__` are the public API. They load on first use, so that importing this is quick.
"""

import importlib
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "init": "tasks.scaffold",
    "read": "analysis.sources",
    "run": "engine.running",
    "rescore": "engine.rescoring",
    "rank": "analysis.ranking",
    "compare": "analysis.comparison",
    "show": "analysis.listing",
    "export": "analysis.exporting",
    "report": "views.report",
    "view": "views.viewer",
    "pass_at_k": "analysis.reliability",
    "ablate": "analysis.ablation",
    "Environment": "agents.environment",
    "plan": "analysis.planning",
    "diagnose": "analysis.diagnosis",
    "rerank": "analysis.reranking",
    "winner": "analysis.selection",
    "cluster": "analysis.dependence",
    "claims": "analysis.claims",
    "forecast": "analysis.forecasting",
    "race": "engine.racing",
    "estimate": "engine.estimating",
    "arena_rank": "analysis.arena.ranking",
    "arena_jury": "analysis.arena.jury",
    "arena_groups": "analysis.arena.groups",
    "arena_next": "analysis.arena.next_pairs",
    "arena_peers": "engine.peer_prediction",
    "arena_serve": "views.arena",
    "audit": "audits.running",
    "Audit": "audits.recipe",
    "Condition": "audits.recipe",
    "judge_run": "judges.running",
    "judge_validate": "judges.validation",
    "judge_bias": "judges.bias",
    "judge_correct": "judges.correction",
    "suite_list": "suites.catalog",
    "suite_make": "suites.making",
    "suite_sweep": "suites.sweeping",
    "suite_sampler": "suites.diffusion",
    "Image": "records.messages",
    "confidence": "analysis.confidence",
    "policy_fit": "analysis.policies",
    "policy_apply": "analysis.policies",
    "unlabelled": "analysis.unlabelled",
    "probe": "engine.probing",
    "scorer": "tasks.scoring",
    "merge": "store.merging",
    "Episode": "records.episodes",
    "Score": "records.episodes",
    "Item": "records.items",
    "Message": "records.messages",
    "Request": "records.messages",
    "Reply": "records.messages",
    "ToolCall": "records.messages",
    "Usage": "records.messages",
    "SteelyardError": "records.errors",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'steelyard' has no attribute {name!r}")
    return getattr(importlib.import_module(f"steelyard.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
