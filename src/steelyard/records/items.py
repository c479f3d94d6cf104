"""One question of a task."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from steelyard.records.messages import Image, Message

LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"


@dataclass(frozen=True, slots=True)
class Item:
    """A question with its accepted targets. It is identified by (`task`, `id`).

    `question` is the rendered prompt without its options. `context` holds the turns before it: system
    prompt, examples and chat history. With `choices`, the targets are letters. `fields` is the data row.
    Items that share an id and differ in `variant` are one question put in several ways.
    `images` are sent with the question. A `raw` item is sent as one plain text, with no chat template.
    """

    id: str
    question: str = ""
    targets: tuple[str, ...] = ()
    choices: tuple[str, ...] = ()
    context: tuple[Message, ...] = ()
    fields: Mapping[str, Any] = field(default_factory=dict)
    task: str = ""
    cluster: str | None = None
    variant: str | None = None
    images: tuple[Image, ...] = ()
    raw: bool = False

    @property
    def target(self) -> str:
        """The first accepted target, or an empty string."""
        return self.targets[0] if self.targets else ""

    @property
    def prompt(self) -> str:
        """The user turn as it is sent: the question, then any lettered options."""
        if not self.choices:
            return self.question
        options = "\n".join(f"{letter}. {choice}" for letter, choice in zip(LETTERS, self.choices, strict=False))
        return f"{self.question}\n\n{options}"

    @property
    def messages(self) -> list[Message]:
        """The conversation up to the model's first reply."""
        if self.raw:
            return self._as_one_text()
        if not self.question and not self.images:
            return list(self.context)
        return [*self.context, Message("user", self.prompt, images=self.images)]

    def _as_one_text(self) -> list[Message]:
        """A space leads to each answer, and a blank line to each other turn. A whole text to score has no turns."""
        turns = [*self.context, Message("user", self.prompt)] if self.question else self.context
        parts = [part for turn in turns for part in (" " if turn.role == "assistant" else "\n\n", turn.content)]
        return [Message("user", "".join(parts[1:]), images=self.images)] if parts else []

    def to_dict(self) -> dict[str, Any]:
        record = {name: value for name in self.__slots__ if (value := getattr(self, name))}
        if self.context:
            record["context"] = [message.to_dict() for message in self.context]
        if self.images:
            record["images"] = [asdict(image) for image in self.images]
        return record

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Item:
        nested = {
            "targets": tuple(record.get("targets", ())),
            "choices": tuple(record.get("choices", ())),
            "context": tuple(map(Message.from_dict, record.get("context", ()))),
            "images": tuple(Image(**image) for image in record.get("images", ())),
        }
        return cls(**{**record, **nested})
