"""Memory modules, and the solver that feeds a stream through one."""

import asyncio
import heapq
import math
import re
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from steelyard.records.episodes import Episode
from steelyard.records.errors import InputError, ScoringError
from steelyard.records.items import Item
from steelyard.records.messages import Message
from steelyard.records.plugins import Registry
from steelyard.suites.solving import answer
from steelyard.suites.suite import world_of

MEMORIES = Registry(
    "memory_module",
    {
        "none": f"{__name__}:Nothing",
        "full": f"{__name__}:Full",
        "recent": f"{__name__}:Recent",
        "bm25": f"{__name__}:BM25",
    },
)


class Memory(Protocol):
    """One is made, with no arguments, for each stream."""

    def insert(self, text: str, time: int) -> object: ...

    def retrieve(self, query: str, budget: int) -> Sequence[str]: ...


class Full:
    """Every note. It is the ceiling, and the one memory that the budget does not bind."""

    def __init__(self) -> None:
        self.notes: list[str] = []

    def insert(self, text: str, time: int) -> None:
        self.notes.append(text)

    def retrieve(self, query: str, budget: int) -> Sequence[str]:
        return self.notes


class Nothing(Full):
    def retrieve(self, query: str, budget: int) -> Sequence[str]:
        return []


class Recent(Full):
    def retrieve(self, query: str, budget: int) -> Sequence[str]:
        return self.notes[-budget:]


class BM25(Full):
    """Okapi BM25 with k1 = 1.2 and b = 0.75. The newer note wins a tie."""

    def __init__(self) -> None:
        super().__init__()
        self._postings: dict[str, dict[int, int]] = {}
        self._lengths: list[int] = []

    def insert(self, text: str, time: int) -> None:
        words = Counter(re.findall(r"\w+", text.lower()))
        for word, count in words.items():
            self._postings.setdefault(word, {})[len(self.notes)] = count
        self._lengths.append(words.total())
        self.notes.append(text)

    def retrieve(self, query: str, budget: int) -> Sequence[str]:
        scores: dict[int, float] = {}
        usual = sum(self._lengths) / max(len(self.notes), 1)
        for word in dict.fromkeys(re.findall(r"\w+", query.lower())):
            postings = self._postings.get(word, {})
            rarity = math.log(1 + (len(self.notes) - len(postings) + 0.5) / (len(postings) + 0.5))
            for note, count in postings.items():
                weight = 2.2 * count / (count + 1.2 * (0.25 + 0.75 * self._lengths[note] / usual))
                scores[note] = scores.get(note, 0) + rarity * weight
        return [self.notes[note] for note in sorted(heapq.nlargest(budget, scores, lambda note: (scores[note], note)))]


def load_memory(name: str, folder: Path | None = None) -> type[Memory]:
    kind = MEMORIES.load(name, folder)
    if not isinstance(kind, type) or not all(hasattr(kind, method) for method in ("insert", "retrieve")):
        raise InputError(f"The memory {name} must be a class with insert(text, time) and retrieve(query, budget).")
    return kind


def reading(notes: Sequence[str], question: str) -> str:
    """What the model is asked."""
    ending = 'If the notes do not say, write "unknown". End with a line "Answer: <value>".'
    return "\n".join(["Notes:", *(notes or ["(none)"]), "", f"{question} {ending}"])


@dataclass(frozen=True)
class _Recalled:
    """`insert_ms` is the mean over the notes since the last checkpoint."""

    texts: Sequence[str]
    insert_ms: float
    retrieve_ms: float


class Remembering:
    """Plays each stream through a new memory once, in order, and has the model read what was retrieved."""

    def __init__(self, options: Mapping[str, Any], folder: Path) -> None:
        self._options, self._folder = options, folder
        self._streams: dict[tuple[str, str | None], list[_Recalled] | str] = {}
        # One stream at a time, so that no memory's latency includes another's work.
        self._lock = threading.Lock()
        if "memory" in options:
            load_memory(options["memory"], folder)

    async def __call__(self, episode: Episode) -> None:
        world = world_of(episode.item)
        question = world["questions"][world["asked"]]
        found = (await asyncio.to_thread(self._stream, episode.item))[world["asked"]]
        episode.extra |= {"insert_ms": found.insert_ms, "retrieve_ms": found.retrieve_ms}
        if needed := [world["notes"][day - 1] for day in question["evidence"]]:
            episode.extra["recall"] = sum(note in "\n".join(found.texts) for note in needed) / len(needed)
        episode.messages[-1] = Message("user", reading(found.texts, question["text"]))
        await answer(episode, baselines=self._options.get("baselines", ""))

    def _stream(self, item: Item) -> list[_Recalled]:
        settings, key = {**self._options, **item.fields}, (item.task, item.cluster)
        with self._lock:
            if key not in self._streams:
                kind = load_memory(settings["memory"], self._folder)
                try:
                    self._streams[key] = _replay(kind(), world_of(item), int(settings["budget"]))
                except Exception as error:  # the user's code
                    self._streams[key] = f"the memory failed: {type(error).__name__}: {error}"[:400]
        if isinstance(outcome := self._streams[key], str):
            raise ScoringError(outcome)
        return outcome


def _replay(memory: Memory, world: Mapping[str, Any], budget: int) -> list[_Recalled]:
    recalled, size, insert_ms = [], 0, 0.0
    for question in world["questions"]:
        if new := world["notes"][size : question["after"]]:
            started = time.perf_counter()
            for day, note in enumerate(new, size + 1):
                memory.insert(note, day)
            insert_ms, size = 1000 * (time.perf_counter() - started) / len(new), question["after"]
        started = time.perf_counter()
        texts = memory.retrieve(question["text"], budget)
        retrieve_ms = 1000 * (time.perf_counter() - started)
        if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
            raise TypeError(f"retrieve must return a list of texts, not {texts!r:.60}")
        recalled.append(_Recalled(list(texts if type(memory) is Full else texts[:budget]), insert_ms, retrieve_ms))
    return recalled
