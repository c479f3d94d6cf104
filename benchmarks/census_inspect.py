"""Count the evals of inspect_evals that use only what steelyard supports, from their source. Nothing is imported.

pip download --no-deps inspect_evals==0.28.0
python benchmarks/census_inspect.py inspect_evals-0.28.0-py3-none-any.whl
"""

import ast
import sys
import warnings
import zipfile
from collections import defaultdict
from pathlib import PurePosixPath

import yaml

CONTAINER = "needs a sandbox"
# Calls, and keywords of calls, that a run refuses.
REFUSED = {
    **dict.fromkeys(("ContentAudio", "ContentVideo", "ContentDocument"), "sends audio, video or a document"),
    **dict.fromkeys(("SampleSource", "from_samples", "enqueue_sample"), "makes its samples as it runs"),
    **dict.fromkeys(("human_cli", "human_agent", "human_approver"), "asks a person"),
    **dict.fromkeys(("get_model.api_key", "get_model.base_url"), "gives a model its own key or address"),
    **dict.fromkeys(
        ("GenerateConfig.prompt_logprobs", "GenerateConfig.modalities"), "asks for prompt_logprobs or media"
    ),
    "Task.cost_limit": "sets a cost_limit",
}
# These run, but steelyard does not see the calls.
OUTSIDE = dict.fromkeys(("OpenAI", "AsyncOpenAI", "Anthropic", "AsyncAnthropic"), "calls a service's SDK itself")
OUTSIDE["web_search"] = "uses web_search"
# These run, with a warning where the model cannot take the setting.
_SETTINGS = ("top_k", "best_of", "reasoning_tokens", "verbosity", "effort", "extra_body", "extra_headers")
WARNED = {f"{call}.{key}": f"sets {key}" for call in ("GenerateConfig", "generate") for key in _SETTINGS}
WARNED |= dict.fromkeys(("ToolFunction", "use_tools.tool_choice"), "forces a tool call")
# Code here runs in a container, or is no part of a task.
NOT_THE_TASK = {"experiments", "challenges", "data", "scripts", "tests", "env", "images"}


def uses(source):
    """The names that are called, and each as NAME.KEYWORD."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source)
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        name = ast.unparse(call.func).rpartition(".")[2]
        yield name
        yield from (f"{name}.{keyword.arg}" for keyword in call.keywords)


def census(wheel):
    found = defaultdict(set)
    paths = [PurePosixPath(name) for name in wheel.namelist()]
    evals = [path.parent for path in paths if path.name == "eval.yaml" and len(path.parts) == 3]
    for folder in evals:
        own = (path for path in paths if path.suffix == ".py" and folder in path.parents)
        used = {use for path in own if not NOT_THE_TASK & set(path.parts) for use in uses(wheel.read(str(path)))}
        about = yaml.safe_load(wheel.read(f"{folder}/eval.yaml")).get("metadata") or {}
        if about.get("sandbox") or used & {"Task.sandbox", "Sample.sandbox"}:
            found[CONTAINER].add(folder.name)
            continue
        tables = {"refused": REFUSED, "outside the budget": OUTSIDE, "may warn": WARNED}
        causes = {f"{kind}: {table[use]}" for kind, table in tables.items() for use in used & table.keys()}
        for cause in causes or ["uses only what is supported"]:
            found[cause].add(folder.name)
    return len(evals), found


if __name__ == "__main__":
    total, found = census(zipfile.ZipFile(sys.argv[1]))
    print(f"{total} evals")
    for cause, names in sorted(found.items(), key=lambda pair: -len(pair[1])):
        print(f"{len(names):4} {cause}: {', '.join(sorted(names))}")
