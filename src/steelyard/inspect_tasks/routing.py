"""Make every model that Inspect builds one of ours, so that no call bypasses the store and the budget."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from inspect_ai._util.registry import RegistryInfo, registry_unqualified_name, set_registry_info
from inspect_ai.log._samples import sample_active
from inspect_ai.model import Model, ModelAPI, _model, modelapi
from inspect_ai.model._model_info import MODEL_INFO_LOOKUP_API_KEY

from steelyard.inspect_tasks.play import Play
from steelyard.records.errors import InputError
from steelyard.records.jsonio import digest

UNDER_TEST = "the model under test"
# The samples under way, by the ids that Inspect knows them by.
PLAYS: dict[str, Play] = {}
_CALL_NOTHING = ("mockllm", "none")


def our_name(name: str) -> str:
    """Inspect's name for a model as ours. `steelyard/NAME` is any name of ours."""
    return "gemini" + name.removeprefix("google") if name.startswith("google/") else name.removeprefix("steelyard/")


class RoutedAPI(ModelAPI):  # type: ignore[misc]
    def __init__(self, provider: str, named: set[str], model_name: str, config: Any, **extras: Any) -> None:
        super().__init__(model_name)
        set_registry_info(self, RegistryInfo(type="modelapi", name=provider))
        self.target = our_name(f"{provider}/{model_name}")
        if extras.get("api_key") == MODEL_INFO_LOOKUP_API_KEY:  # built only to be asked its name
            return
        named.add(self.target)
        for key in (key for key, value in extras.items() if value):
            _refuse(
                f'The task gives {self.target} its own {key}. Put that in [models."{self.target}"] in steelyard.toml.'
            )

    @property
    def model_name(self) -> str:
        """One Inspect model stands for each of ours in turn, and some tasks read its name."""
        return play.episode.model if self._name == UNDER_TEST and (play := current_play()) else self._name

    @model_name.setter
    def model_name(self, name: str) -> None:
        self._name = name

    async def generate(self, input: Any, tools: Any, tool_choice: Any, config: Any) -> Any:
        if (play := current_play()) is None:
            raise InputError("The task calls a model outside any sample, where steelyard cannot answer.")
        try:
            return await play.generate(
                None if self.target == UNDER_TEST else self.target, input, tools, tool_choice, config
            )
        except Exception:
            sample_active().interrupt("error")  # or a task that retries might never stop
            raise


modelapi("steelyard")(RoutedAPI)


def current_play() -> Play | None:
    return PLAYS.get(active.sample.id) if (active := sample_active()) else None


@contextmanager
def routed(named: set[str]) -> Iterator[None]:
    """Inside this, Inspect's models are ours, and it neither prints nor logs. `named` collects the models' names."""
    find, generate = _model.registry_find, Model._generate

    def find_ours(wanted: Any) -> list[Any]:
        found = {registry_unqualified_name(api): api for api in find(wanted)}
        return [api if name in _CALL_NOTHING else partial(RoutedAPI, name, named) for name, api in found.items()]

    async def generate_once(model: Any, prepared: Any, config: Any, **options: Any) -> Any:
        if not isinstance(model.api, RoutedAPI) and str(model).partition("/")[0] not in _CALL_NOTHING:
            _refuse(f"The task built {model} for itself, so its calls would bypass the budget. Have it call get_model.")
        config = config.model_copy(update={"attempt_timeout": None, "stream_idle_timeout": None})
        return await generate(model, prepared, config, **options | {"cache": False})

    with (
        patch.object(_model, "registry_find", find_ours),
        patch.object(_model, "_models", {}),
        patch.object(Model, "_generate", generate_once),
        patch("inspect_ai.scorer._model.secrets", SimpleNamespace(token_hex=_grading_code)),
        patch("inspect_ai._eval.context.init_logger"),
        patch("inspect_ai._eval.task.run.view_notify_eval"),
        patch.multiple(logging.getLogger("inspect_ai"), handlers=[logging.NullHandler()], propagate=False),
        redirect_stdout(sys.stderr),
    ):
        yield


def _grading_code(size: int) -> str:
    """Inspect's graders fence a reply with a random code. The reply's hash is hard to forge too, and can be cached."""
    play = current_play()
    return digest(play and play.episode.messages)[:size].hex()


def _refuse(problem: str) -> None:
    error = InputError(problem)
    if play := current_play():
        play.failure = error
    raise error
