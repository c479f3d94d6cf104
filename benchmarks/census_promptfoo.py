"""Count promptfoo's example configs that load and plan with --dry-run, with no key set.

Loading runs the examples' own scripts for prompts, variables and tests, so cut off the network:
unshare -rn python benchmarks/census_promptfoo.py PROMPTFOO/examples
"""

import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml
from measure import STEELYARD

SERVICES = (
    "openai|anthropic|azure|azureopenai|google|openrouter|deepseek|xai|groq|mistral|togetherai|fireworks|cerebras"
)
OURS = re.compile(rf"echo$|https?\b|python:|.*\.(py|[cm]?[jt]s|ya?ml|json)\b|({SERVICES}|ollama):")
OTHER_APIS = re.compile(r"\w+:(assistant|realtime|live|image):")


def provider_ids(config):
    given = config.get("providers") or config.get("targets") or []
    given = given if isinstance(given, list) else [given]
    return [one if isinstance(one, str) else one.get("id") or next(iter(one)) for one in given]


def grader_ids(value, is_provider=False):
    """Tests and assertions name providers too: graders, embedders, classifiers and simulated users."""
    if is_provider and isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from grader_ids(inner, key == "provider" or (is_provider and key in ("id", "text", "embedding")))


def has_assertions(path, config):
    """In the config, or in a file of tests that it names."""
    text = yaml.safe_dump({key: config.get(key) for key in ("tests", "defaultTest", "scenarios")})
    named = [file for name in re.findall(r"[\w./*-]+", text.replace("file://", "")) for file in found(path, name)]
    texts = [text, *(file.read_text(errors="replace") for file in named)]
    return any(re.search(r"""\bassert["']?:(?! *\[\])|__expected""", one) for one in texts)


def found(path, name):
    is_path = re.search(r"\w\.(csv|ya?ml|jsonl?|py|[jt]s)$|/\*$", name) and not name.startswith("/")
    return [file for file in path.parent.glob(name) if file.is_file()] if is_path else []


def sort(path):
    """Why a config is left out of the count, or None."""
    text = path.read_text()
    config = yaml.safe_load(text)
    if "redteam" in config or "redteam" in str(path):
        return "red team"
    if not has_assertions(path, config):
        return "no assertions"
    ids = provider_ids(config) + list(grader_ids([config.get("tests"), config.get("defaultTest")]))
    if not all(map(OURS.match, ids)):
        return "another provider, only in tests" if all(map(OURS.match, provider_ids(config))) else "another provider"
    return "an API that is not for text" if any(map(OTHER_APIS.match, ids)) else None


def plan(path):
    """The error, or None."""
    with tempfile.TemporaryDirectory() as store:
        command = [*STEELYARD, "run", path.name, "--dry-run", "--store", store]
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": store,
            "PYTHONPYCACHEPREFIX": f"{tempfile.gettempdir()}/census",
        }
        done = subprocess.run(command, cwd=path.parent, env=environment, capture_output=True, text=True, timeout=300)
    return f"exit {done.returncode}: {done.stderr.strip().splitlines()[-1]}" if done.returncode else None


def main(root):
    paths = sorted(path for path in root.rglob("promptfooconfig*") if path.suffix in (".yaml", ".yml", ".json"))
    reasons = {path: sort(path.resolve()) for path in paths}
    counted = [path for path in paths if reasons[path] is None]
    print(f"{len(paths)} configs; left out: {dict(Counter(filter(None, reasons.values())))}")
    with ThreadPoolExecutor(2) as pool:
        errors = dict(zip(counted, pool.map(plan, counted), strict=True))
    for path in filter(errors.get, counted):
        print(f"{path.relative_to(root)}: {errors[path]}")
    planned = list(errors.values()).count(None)
    print(f"{planned} of {len(counted)} load and plan: {planned / len(counted):.0%}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
