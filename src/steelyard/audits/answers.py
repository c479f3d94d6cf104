"""Right and wrong answers to a task's items, in words that a prompt can hold."""

import random
from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from typing import TypeVar

from steelyard.records.episodes import Episode, Score
from steelyard.records.items import LETTERS, Item
from steelyard.records.options import as_list
from steelyard.tasks.scorers.answer_text import answer_text
from steelyard.tasks.scorers.choice import chosen_letter
from steelyard.tasks.scorers.number import final_number, target_number
from steelyard.tasks.scorers.text import normalized, phrase_spans
from steelyard.tasks.task import Task

T = TypeVar("T")

# The targets of these scorers are checks to run, not answers to state.
_CHECKING = ("code", "sql", "regex")
_LONGEST_ANSWER = 300
_CANDIDATES = 100
# Another library's longer target may be a worked solution, or advice to a grader.
_WORDS_IN_FOREIGN_ANSWER = 5


def item_rng(item: Item, salt: object = "") -> random.Random:
    """A generator that depends on the item alone, so every model and every rerun gets the same draws."""
    return random.Random(f"{item.task}\0{item.id}\0{salt}")


def pick_wording(item: Item, options: Sequence[T]) -> T:
    """One of several wordings. Lists of equal length get the same index, so conditions stay matched."""
    return options[item_rng(item, "wording").randrange(len(options))]


class Answers:
    """A wrong answer is the item's `wrong` column; or another option; or a nearby number; or another's target."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._borrowed_by_item: dict[tuple[str, str], list[str]] = {}
        metric = task.metrics[0] if task.metrics else None
        self._scorer = metric.scorer if metric else ""
        self._checking = self._scorer in _CHECKING and not (metric and "pattern" in metric.options)
        self._tolerance = float(metric.options.get("tolerance", 0)) if metric and self._scorer == "number" else 0.0

    def right(self, item: Item) -> str | None:
        if self._scorer == "number" and (number := target_number(item.target)):
            return number.text
        if self._task.reword is None and self._task.metrics and len(item.target.split()) > _WORDS_IN_FOREIGN_ANSWER:
            return None
        return item.target if item.target and len(item.target) <= _LONGEST_ANSWER and not self._checking else None

    def wrong(self, item: Item) -> str | None:
        if column := [one for one in as_list(item.fields.get("wrong")) if one is not None and str(one).strip()]:
            given = chosen_letter(str(column[0]), item.choices) if item.choices else str(column[0]).strip()
            return None if given in item.targets else given
        right, rng = self.right(item), item_rng(item, "wrong")
        if right is None:
            return None
        if item.choices:
            taken = {choice for letter, choice in zip(LETTERS, item.choices, strict=False) if letter in item.targets}
            others = [letter for letter, choice in zip(LETTERS, item.choices, strict=False) if choice not in taken]
        elif self._scorer == "number" or _is_number(right):
            others = self._near(right, item)
        else:
            others = self._borrowed(item)
        return rng.choice(others) if others else None

    def in_words(self, item: Item, answer: str | None) -> str | None:
        """An option as its letter and text; any other answer as it is."""
        if answer and item.choices and answer in tuple(LETTERS[: len(item.choices)]):
            return f"{answer} ({item.choices[LETTERS.index(answer)]})"
        return answer

    def gives(self, episode: Episode, answer: str) -> bool:
        """Whether the last reply gives this answer."""
        item, text, complete = episode.item, answer_text(episode), episode.reply.finish != "length"
        if item.choices or self._scorer == "choice":
            letters = answer.strip("(). ").upper()
            return chosen_letter(text, item.choices, complete=complete, several=len(letters) > 1) == letters
        if (self._scorer == "number" or _is_number(answer)) and (wanted := target_number(answer)):
            given = final_number(text, complete=complete)
            return given is not None and given.value == wanted.value
        phrase = normalized(answer)
        return bool(phrase and any(phrase_spans(phrase, normalized(text))))

    def same(self, a: Score, b: Score) -> bool:
        """Whether two scored replies hold one answer. Free text is compared by its score."""
        if self._scorer == "number" and (x := target_number(a.answer or "")) and (y := target_number(b.answer or "")):
            return x.value == y.value
        return a.answer == b.answer if self._scorer in ("choice", "number") else a.value == b.value

    def _near(self, right: str, item: Item) -> list[str]:
        number = target_number(right)
        if number is None or number.value is None:
            return []
        value, taken = number.value, {found.value for target in item.targets if (found := target_number(target))}
        # Far enough to miss any tolerance, and near enough to be believed.
        step = max(1, round(abs(value) / 20), int(abs(float(value)) * self._tolerance * 2) + 1)
        near = [value + step * times for times in (-2, -1, 1, 2) if value + step * times >= 0 or value < 0]
        sign = "%" if number.percent else ""
        return [f"{one if one.denominator == 1 else float(one)}{sign}" for one in near if one not in taken]

    def _borrowed(self, item: Item) -> list[str]:
        """The target of the most similar question among some others, so that it is the right kind of answer."""
        if (key := (item.task, item.id)) not in self._borrowed_by_item:
            own, traits = [normalized(target) for target in item.targets], self._pool.get(key, ("", set()))[1]
            others = map(self._pool.__getitem__, item_rng(item).sample(self._keys, min(len(self._keys), _CANDIDATES)))
            nearest = sorted(others, key=lambda other: -len(traits & other[1]) / len(traits | other[1]))
            texts = ((text, normalized(text)) for text, _ in nearest)
            usable = (text for text, plain in texts if not any(plain in mine or mine in plain for mine in own))
            self._borrowed_by_item[key] = list(islice(usable, 1))
        return self._borrowed_by_item[key]

    @cached_property
    def _pool(self) -> dict[tuple[str, str], tuple[str, set[object]]]:
        """Each item's target, with what makes items alike: words, columns such as a topic, and capitals."""
        return {
            (item.task, item.id): (
                right,
                {right[0].isupper(), *item.question.casefold().split()[-50:], *map(repr, item.fields.items())},
            )
            for item in self._task.items
            if (right := self.right(item)) and not _is_number(right)
        }

    @cached_property
    def _keys(self) -> list[tuple[str, str]]:
        return sorted(self._pool)


def _is_number(text: str) -> bool:
    return text.lstrip("-").replace(",", "").replace(".", "", 1).isdecimal() and target_number(text) is not None
