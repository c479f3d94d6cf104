"""Turn a task's data rows into items."""

import ast
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from steelyard.formats.pictures import read_picture
from steelyard.records.errors import InputError, suggest
from steelyard.records.items import LETTERS, Item
from steelyard.records.jsonio import digest, storable
from steelyard.records.messages import Image, Message
from steelyard.records.options import as_list
from steelyard.tasks.definition import TaskDefinition
from steelyard.tasks.packed import collect
from steelyard.tasks.scorers.targets import letter_set, spellings
from steelyard.tasks.templates import Template

# A row, after its place in the data file.
Row: TypeAlias = tuple[str, Mapping[str, Any]]

_LETTER = re.compile(r"\(?([A-Za-z])[).]?")


class Renderer:
    """Checks a definition against the data's columns when made, so mistakes show before any call."""

    def __init__(
        self, definition: TaskDefinition, origin: str, columns: Collection[str], examples: Sequence[Row], folder: Path
    ) -> None:
        self._folder = folder
        self._definition, self._origin, self._columns, self._examples = definition, origin, columns, examples
        for key in ("id", "choices", "history", "images", "cluster", "task", "variant"):
            value = getattr(definition, key)
            for name in [value] if isinstance(value, str) else value or ():
                if name not in columns and name.partition(".")[0] not in columns:
                    raise InputError(f"{origin}: {key}: the data has no column {name!r}. {suggest(name, columns)}")
        self._scores_target = definition.scores_target
        self._whole = self._scores_target and definition.prompt is None and definition.history is None
        if self._scores_target and not definition.target:
            raise InputError(f"{origin}: the likelihood solver needs `choices` to pick from, or a `target` to score.")
        if self._whole and (definition.system or definition.images):
            raise InputError(f"{origin}: with no prompt the target is the whole text, so nothing can go before it.")
        unprompted = definition.prompt is None and definition.history is None and not self._whole
        # In other tasks, a column of this name is only data.
        self.scripted = "turns" in columns and (unprompted or any(one["name"] == "assert" for one in definition.scorer))
        if unprompted and not self.scripted:
            raise InputError(f"{origin}: the key 'prompt' is required, as in prompt: \"{{{{ question }}}}\".")
        self._prompt = self._template("prompt", definition.prompt)
        self._system = self._template("system", definition.system)
        self._targets = [Template(source, f"{origin}: target", columns) for source in definition.target]
        self._json_targets = any(scorer["name"] in ("json", "tool_calls") for scorer in definition.scorer)
        self._shots = tuple(turn for example in examples for turn in self._shot(*example))

    def with_prompt(self, prompt: str) -> "Renderer":
        if self._whole:
            raise InputError(f"{self._origin} scores whole texts, so it has no prompt to replace.")
        return Renderer(
            self._definition.model_copy(update={"prompt": prompt}),
            self._origin,
            self._columns,
            self._examples,
            self._folder,
        )

    def items(self, rows: Sequence[Row], task: str) -> Sequence[Item]:
        drafts = collect(self._drafts(rows, task))
        if not self._definition.choices:
            return drafts
        # Decided for the whole file, since an option's text may itself be a letter.
        lettered = all(_as_letters(target, item.choices) for item in drafts for target in item.targets)
        return collect(_with_letters(item, lettered, place) for (place, _), item in zip(rows, drafts, strict=True))

    def render_again(self, item: Item) -> Item:
        """An item of the same task in this renderer's wording."""
        rendered = self._item(f"Item {item.id}", item.fields, item.id, item.task)
        return replace(item, question=rendered.question, context=rendered.context)

    def _template(self, key: str, source: str | None) -> Template | None:
        return None if source is None else Template(source, f"{self._origin}: {key}", self._columns)

    def _drafts(self, rows: Sequence[Row], task: str) -> Iterator[Item]:
        seen: dict[int, int] = {}  # by hash, since a million keys would take more memory than their items
        for index, (place, row, name) in enumerate(self._named(rows)):
            item = self._item(place, row, name, task)
            if (first := seen.setdefault(hash((item.task, item.id, item.variant)), index)) != index:
                raise InputError(f"{place}: the id {item.id!r} is also used at {rows[first][0]}. Ids must differ.")
            yield item

    def _named(self, rows: Sequence[Row]) -> Iterator[tuple[str, Mapping[str, Any], str]]:
        """Each row with its id. The default hashes the columns' values and not the prompt, so rewording keeps it."""
        definition, repeats = self._definition, Counter[str]()
        prompted = self._targets[0].columns if self._whole else self._prompt.columns if self._prompt else ()
        inputs = sorted({*definition.choices, *prompted, *filter(None, [definition.history, definition.images])})
        for place, row in rows:
            if not definition.id:
                script = [turn["user"] for turn in read_turns(row, place)] if self.scripted else []
                hashed = digest([str(_cell(row, column)) for column in inputs] + script).hex()[:12]
                repeats[hashed] += 1
                yield place, row, hashed if repeats[hashed] == 1 else f"{hashed}-{repeats[hashed]}"
            elif name := _label(row, definition.id):
                yield place, row, name
            else:
                raise InputError(f"{place}: the id column {definition.id!r} is blank.")

    def _item(self, place: str, row: Mapping[str, Any], name: str, task: str) -> Item:
        definition = self._definition
        history = _history(_cell(row, definition.history), place) if definition.history else ()
        system = tuple(turn for turn in history if turn.role == "system")
        if self._system:
            system = (Message("system", storable(self._system.text(row, place))), *system)
        script = read_turns(row, place) if self.scripted else []
        question = storable(script[0]["user"] if script else self._prompt.text(row, place) if self._prompt else "")
        turns = tuple(turn for turn in history if turn.role != "system")
        if not (self._prompt or script) and turns and turns[-1].role == "user":
            question, turns = turns[-1].content, turns[:-1]
        if not question.strip() and not turns and not self._whole:
            raise InputError(f"{place}: the prompt is blank.")
        return Item(
            name,
            question,
            self._accepted(row, place),
            self._choices(row, place),
            system + self._shots + turns,
            row,
            _label(row, definition.task) or task,
            _label(row, definition.cluster),
            _label(row, definition.variant),
            self._images(row, place),
            definition.raw or self._whole,
        )

    def _images(self, row: Mapping[str, Any], place: str) -> tuple[Image, ...]:
        named = _cell(row, self._definition.images) if self._definition.images else None
        if isinstance(named, str) and named.startswith("["):
            named = _structure(named) or named
        return tuple(read_picture(self._folder / _text(name), place) for name in as_list(named) if _text(name))

    def _accepted(self, row: Mapping[str, Any], place: str) -> tuple[str, ...]:
        targets: list[Any] = []
        for template in self._targets:
            value = template.value(row, place)
            if self._whole and isinstance(value, str) and value.strip() and len(self._targets) == 1:
                return (storable(value),)
            if not self._json_targets and isinstance(value, str) and value.startswith(('["', "['")):
                value = _structure(value) or value
            targets += value if isinstance(value, list | tuple) and not self._json_targets else [value]
        if self._scores_target and len(targets) > 1:
            raise InputError(f"{place}: the likelihood solver scores one target, and this row has {len(targets)}.")
        texts = (json.dumps(value) if isinstance(value, dict | list | bool) else _text(value) for value in targets)
        return tuple(storable(text) for text in texts if text)

    def _choices(self, row: Mapping[str, Any], place: str) -> tuple[str, ...]:
        names = self._definition.choices
        if not names:
            return ()
        options = _structure(_cell(row, names[0])) if len(names) == 1 else [_cell(row, name) for name in names]
        while len(names) > 1 and options and not _text(options[-1]):
            options.pop()
        if not isinstance(options, list | tuple) or not 2 <= len(options) <= len(LETTERS):
            raise InputError(f'{place}: choices must be a list of 2 to 26 options, such as ["red", "blue"].')
        return tuple(storable(_text(option)) for option in options)

    def _shot(self, place: str, row: Mapping[str, Any]) -> tuple[Message, Message]:
        examples = self._definition.examples
        if self._prompt is None:
            raise InputError(f"{self._origin}: examples need a prompt.")
        item = Item("", self._prompt.text(row, place), self._accepted(row, place), self._choices(row, place))
        if examples and examples.reply:
            reply = Template(examples.reply, f"{self._origin}: examples.reply", list(row)).text(row, place)
        else:
            reply = (_with_letters(item, True, place) if item.choices else item).target
        if item.choices and self._definition.by_likelihood and (self._definition.solver or {}).get("of") == "text":
            texts = {} if examples and examples.reply else dict(zip(LETTERS, item.choices, strict=False))
            item, reply = replace(item, choices=()), texts.get(reply, reply)
        if not reply:
            raise InputError(f"{place}: the example has no target. Give it one, or set examples.reply.")
        return Message("user", item.prompt, images=self._images(row, place)), Message("assistant", reply)


def _cell(row: Mapping[str, Any], name: str) -> Any:
    """A column, or a field inside one, such as `choices.text`."""
    if name in row or "." not in name:
        return row.get(name)
    outer, _, inner = name.partition(".")
    holder = _structure(row.get(outer))
    return _cell(holder, inner) if isinstance(holder, Mapping) else None


def _text(value: Any) -> str:
    return "" if value is None or value != value else str(value).strip()


def _label(row: Mapping[str, Any], name: str | None) -> str | None:
    return storable(_text(_cell(row, name))) or None if name else None


def _structure(value: Any) -> Any:
    """A list or mapping, which a CSV cell holds as JSON or as Python wrote it."""
    if not isinstance(value, str):
        return value
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(value)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return None


def _history(value: Any, place: str) -> tuple[Message, ...]:
    turns = _structure(value) if _text(value) else []
    is_turn = lambda turn: (  # noqa: E731
        isinstance(turn, Mapping)
        and turn.get("role") in ("system", "user", "assistant")
        and isinstance(turn.get("content"), str)
    )
    if not isinstance(turns, list) or not all(map(is_turn, turns)):
        raise InputError(f'{place}: a history is a list of turns such as {{"role": "user", "content": "Hello"}}.')
    return tuple(Message(turn["role"], storable(turn["content"])) for turn in turns)


def read_turns(row: Mapping[str, Any], place: str) -> list[dict[str, Any]]:
    """The conversation that a row's `turns` scripts. Each turn has `user`, and may have `assert`."""
    turns = _structure(row["turns"]) if _text(row.get("turns")) else []
    if isinstance(turns, list):
        turns = [{"user": turn} if isinstance(turn, str) else turn for turn in turns]
        is_turn = (
            isinstance(one, Mapping) and _text(one.get("user")) and {*one} <= {"user", "assert"} for one in turns
        )
        if all(is_turn):
            return [{**turn, "user": str(turn["user"])} for turn in turns]
    raise InputError(
        f"{place}: `turns` is a list such as [{{user: Hello}}, {{user: Why?, assert: [...]}}], with no other keys."
    )


def _as_letters(target: str, choices: Sequence[str]) -> str | None:
    """One letter, or the several that must all be picked."""
    letters = LETTERS[: len(choices)]
    if found := _LETTER.fullmatch(target):
        return found[1].upper() if found[1].upper() in letters else None
    several = None if _as_options(target, choices) else letter_set(target, letters)
    # Written so that the scorer cannot take it for an option's text, such as the line AC.
    return "; ".join(several) if several and _as_options(several, choices) else several


def _as_options(target: str, choices: Sequence[str]) -> list[str]:
    """The letters of the options that have this text."""
    for spelling in spellings([target]):
        for form in (str, str.casefold):
            if found := [LETTERS[index] for index, option in enumerate(choices) if form(option) == form(spelling)]:
                return found
    return []


def _with_letters(item: Item, lettered: bool, place: str) -> Item:
    letters: list[str] = []
    for target in item.targets:
        by_text, by_letter = _as_options(target, item.choices), as_list(_as_letters(target, item.choices))
        if not (found := (by_letter or by_text) if lettered else (by_text or by_letter)):
            raise InputError(
                f"{place}: the target {target!r} is neither a letter from A to {LETTERS[len(item.choices) - 1]} nor "
                "an option's text. "
                'For an index from 0, write target: "{{ COLUMN | letter }}".'
            )
        letters += found
    return replace(item, targets=tuple(letters))
