"""Make one call, and give its reply the form in which promptfoo shows it to assertions."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from steelyard.apps.assertions import code
from steelyard.apps.assertions.model import TEST
from steelyard.apps.assertions.values import as_json, parse_json
from steelyard.apps.promptfoo.models import TakesText, as_reply
from steelyard.models.catalog import Catalog, NamedModel
from steelyard.records.episodes import Episode
from steelyard.records.errors import InputError
from steelyard.records.messages import Reply
from steelyard.records.options import RunOptions, as_list
from steelyard.tasks.solvers import generate


class Solver:
    """`transforms` are by model. `unsendable` says why a prompt is not a chat of ours, and if it is only unusual.

    `configured` holds the prompts that have a `config`, which a model named with -m would not get.
    """

    one_call = True

    def __init__(self, transforms: Mapping[str, code.Code], first: str, configured: set[str]) -> None:
        self._transforms, self._first, self._configured = transforms, first, configured
        self.unsendable: dict[tuple[str, bool], str] = {}

    def prepare(self, catalog: Catalog, options: RunOptions) -> None:
        self._catalog = catalog
        for model in (model for model in catalog.models.values() if not model.config.options.get("grades")):
            prompt, takes_text = model.config.prompt or self._first, isinstance(model.provider, TakesText)
            if takes_text and (options.system or options.settings):
                raise InputError(f"{model.name} gets only the config's prompt: it takes no --system or settings.")
            takes_turns = getattr(model.provider, "turns_field", None) and not options.system
            for (key, is_unusual), cause in self.unsendable.items():
                if key == prompt and not (takes_text or (is_unusual and takes_turns)):
                    raise InputError(f"{model.name} cannot be sent its prompt: {cause}")
            if prompt in self._configured and not model.config.model.startswith("promptfoo/"):
                raise InputError(f"A prompt has a `config`, which cannot be applied to {model.name}. Leave out -m.")

    async def __call__(self, episode: Episode) -> None:
        test, model = episode.item.fields[TEST], self._catalog.get(episode.model)
        checks = str(episode.item.fields["assert"])
        if test.get("providerOutput"):
            episode.replies.append(as_reply({"output": test["providerOutput"], "cost": 0, "latencyMs": 0}))
            episode.messages.append(episode.reply.message)
            output = test["providerOutput"]
        else:
            await generate(episode)
            output = _output(episode.reply, model)
        if transform := self._transforms.get(episode.model):
            output = await code.apply(transform, output, {"vars": test["vars"], "prompt": {"raw": test["prompt"]}})
        if isinstance(model.provider, TakesText) and "finish-reason" in checks:
            episode.state["has_finish"] = "finishReason" in (episode.reply.fields or {})
        if output != episode.reply.text:
            episode.state["asserted"] = output
        if "is-valid-" in checks:
            episode.state["tools"] = _schemas(model.config.body)


def _output(reply: Reply, model: NamedModel) -> Any:
    if isinstance(model.provider, TakesText):
        return (reply.fields or {}).get("output", reply.text)
    wire, text = getattr(getattr(model.provider, "wire", None), "name", "chat"), [reply.text] * bool(reply.text)
    if (calls := reply.tool_calls) and wire == "gemini":
        parts = [{"functionCall": {"name": one.name, "args": parse_json(one.arguments)}} for one in calls]
        return [*({"text": one} for one in text), *parts]
    if calls and wire == "responses":
        made = ({"type": "function_call", "call_id": c.id, "name": c.name, "arguments": c.arguments} for c in calls)
        return "\n".join([*text, *map(as_json, made)])
    if calls and "functions" in model.config.body:
        call = {"name": calls[0].name, "arguments": calls[0].arguments}
        return {"role": "assistant", "content": reply.text, "function_call": call} if text else call
    if calls and wire != "messages":
        listed = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}} for c in calls
        ]
        return {"role": "assistant", "content": reply.text, "tool_calls": listed} if text else listed
    if model.config.body.get("response_format", {}).get("type") == "json_schema":
        with suppress(ValueError):
            return parse_json(reply.text)
    shown = reply.reasoning and wire in ("chat", "messages") and model.config.options.get("shows_thinking")
    used = [as_json({"type": "tool_use", "id": c.id, "name": c.name, "input": parse_json(c.arguments)}) for c in calls]
    return "\n\n".join([*[f"Thinking: {reply.reasoning}"] * bool(shown), *text, *used])


def _schemas(body: Mapping[str, Any]) -> dict[str, Any]:
    """Google writes the names of types in capitals."""
    declared = (tool.get("functionDeclarations") or tool.get("function") for tool in body.get("tools", ()))
    functions = [one for listed in (*declared, body.get("functions")) for one in as_list(listed)]
    text = as_json({one["name"]: one.get("parameters", {}) for one in functions})
    return dict(parse_json(re.sub(r'(?<="type":")[A-Z]+', lambda found: found[0].lower(), text)))
