"""Give each graded assertion the name of a model, so that a provider's config stays out of the stored case."""

from collections.abc import Mapping
from typing import Any

from steelyard.apps.assertions import graded
from steelyard.apps.promptfoo.files import Files
from steelyard.apps.promptfoo.providers import make_model
from steelyard.apps.promptfoo.sources import read_sources, without_keys
from steelyard.models.config import ModelConfig
from steelyard.records.errors import InputError
from steelyard.records.jsonio import digest

# promptfoo's defaults, in the order in which it looks for their keys.
_TEXT = {"OPENAI_API_KEY": "openai:gpt-5.5-2026-04-23", "ANTHROPIC_API_KEY": "anthropic:claude-sonnet-4-6"}
_EMBEDDING = "openai:embedding:text-embedding-3-large"


class Graders:
    def __init__(self, files: Files) -> None:
        self._files = files
        self.defined: dict[str, ModelConfig] = {}

    def name_in(self, spec: Any, options: Mapping[str, Any]) -> Any:
        """The assertion with its graders named, and with those of the test's `options` that apply to it."""
        if not isinstance(spec, dict):
            raise InputError(f"an assertion is a mapping with a `type`, unlike {spec!r:.60}.")
        if isinstance(spec.get("assert"), list):
            return spec | {"assert": [self.name_in(inner, options) for inner in spec["assert"]]}
        given, kind = spec.get("provider") or options.get("provider"), str(spec.get("type")).removeprefix("not-")
        spec = {key: value for key, value in spec.items() if key != "provider"}
        if kind not in graded.TYPES:
            return spec
        roles = {"similar": ["embedding"], "answer-relevance": ["text", "embedding"]}.get(kind, ["text"])
        shared = {key: options[key] for key in ("rubricPrompt", "factuality") if key in options and "text" in roles}
        return shared | spec | {"provider": {role: self._name(given, role) for role in roles}}

    def _name(self, given: Any, role: str) -> str:
        if isinstance(given, dict) and given.keys() & {"text", "embedding"}:
            given = given.get(role) or {key: one for key, one in given.items() if key not in ("text", "embedding")}
        usual = next((model for key, model in _TEXT.items() if key in self._files.env), _TEXT["OPENAI_API_KEY"])
        source = read_sources(given or (usual if role == "text" else _EMBEDDING), self._files)[0]
        name = f"{'grader' if role == 'text' else 'embedder'} {source.name if given else 'by default'}"
        if rest := {key: value for key, value in source.keys.items() if key != "id" and value}:
            name += f" {digest(without_keys(rest | {'id': source.id})).hex()[:6]}"
        if name not in self.defined:
            model = make_model(source, {}, self._files, {})
            if "transform" in source.keys:
                raise InputError(f"the {name} has a `transform`, which is not supported.")
            if role == "embedding" and not (model.options.get("embeds") or "address" in model.options):
                raise InputError(f"{source.name} gives no embeddings. Name one that does, as in {_EMBEDDING}.")
            model.options.update(grades=True, embeds=role == "embedding")
            self.defined[name] = model
        return name
