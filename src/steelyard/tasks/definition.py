"""The keys of a task file."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from steelyard.models.config import GivenSettings, Settings, Whole
from steelyard.records.options import as_list
from steelyard.records.reasoning import REASONING_TAGS
from steelyard.records.validation import Section


def _named(value: Any) -> Any:
    """A part is written as its name, or as a mapping of `name` and its options."""
    if isinstance(value, str):
        return {"name": value}
    if not isinstance(value, dict) or not isinstance(value.get("name"), str):
        raise ValueError("expected a name, or a mapping such as {name: number, tolerance: 0.01}")
    return value


Part = Annotated[dict[str, Any], BeforeValidator(_named)]
Texts = Annotated[list[str], BeforeValidator(as_list)]


class Examples(Section):
    """Few-shot examples: `rows` written in the task, or the first `count` rows of a `data` file.

    That file has the task's `columns` and `encoding`, unless it is given its own.
    """

    rows: list[dict[str, Any]] = []
    data: str | None = None
    columns: list[str] | None = None
    encoding: str | None = None
    count: Whole | None = Field(None, ge=1)
    reply: str | None = None


def _examples(value: Any) -> Any:
    return {"rows": value} if isinstance(value, list) else {"data": value} if isinstance(value, str) else value


class TaskDefinition(Section):
    """`prompt`, `system` and `target` are templates. `id`, `choices`, `history`, `images`, `cluster`, `task` and
    `variant` name columns."""

    name: str | None = None
    description: str | None = None
    data: str | list[dict[str, Any]]
    columns: list[str] = []
    encoding: str | None = None
    id: str | None = None
    prompt: str | None = None
    system: str | None = None
    target: Texts = []
    choices: Texts = []
    history: str | None = None
    images: str | None = None
    examples: Annotated[Examples, BeforeValidator(_examples)] | None = None
    cluster: str | None = None
    task: str | None = None
    variant: str | None = None
    scorer: Annotated[list[Part], BeforeValidator(as_list)] = []
    solver: Part | None = None
    settings: GivenSettings = Field(default_factory=GivenSettings.model_construct)
    reasoning_tags: Texts = list(REASONING_TAGS)
    raw: bool = False

    @property
    def by_likelihood(self) -> bool:
        return (self.solver or {}).get("name") == "likelihood"

    @property
    def scores_target(self) -> bool:
        """Whether the target's likelihood is all that the model gives."""
        return self.by_likelihood and not self.choices

    @classmethod
    def advice(cls, key: str) -> str:
        if key in Settings.model_fields:
            return f"It belongs under `settings:`, as in settings: {{{key}: ...}}."
        usual = {
            "generation": "settings",
            "fewshot": "examples",
            "few_shot": "examples",
            "dataset": "data",
            "metric": "scorer",
        }
        return f"Did you mean {usual[key]!r}?" if key in usual else super().advice(key)
