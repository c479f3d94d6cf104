"""Hold very many rows or items as bytes, which take far less memory."""

import copy
import pickle
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from operator import attrgetter
from typing import Any, TypeVar, overload

from steelyard.records.items import Item

T = TypeVar("T")

# Up to here a plain list is small, and quicker.
MAX_UNPACKED = 50_000

_ITEM_FIELDS = attrgetter(*Item.__slots__)
_CONTEXT = Item.__slots__.index("context")


class Packed(Sequence[T]):
    """Each access makes a new copy of the value. Items' contexts, which are mostly the same, are held once."""

    def __init__(self, values: Iterable[T] = ()) -> None:
        numbers: dict[Any, int] = {}
        # One buffer goes back to the system when it is freed. A million small objects would not.
        self._buffer, self._edges = bytearray(), array("q", [0])
        for value in values:
            self._buffer += pickle.dumps(_flat(value, numbers) if isinstance(value, Item) else value)
            self._edges.append(len(self._buffer))
        self._order: Sequence[int] = range(len(self._edges) - 1)
        self._contexts = list(numbers)

    def __len__(self) -> int:
        return len(self._order)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[T]: ...
    def __getitem__(self, index: int | slice) -> T | Sequence[T]:
        return self.take(range(len(self))[index]) if isinstance(index, slice) else self._unpack(self._order[index])

    def __iter__(self) -> Iterator[T]:
        return map(self._unpack, self._order)

    def take(self, indices: Iterable[int]) -> "Packed[T]":
        chosen = copy.copy(self)
        chosen._order = array("q", (self._order[index] for index in indices))
        return chosen

    def _unpack(self, place: int) -> T:
        value: Any = pickle.loads(self._buffer[self._edges[place] : self._edges[place + 1]])
        if self._contexts:
            value[_CONTEXT] = self._contexts[value[_CONTEXT]]
            value = Item(*value)
        unpacked: T = value
        return unpacked


def collect(values: Iterable[T]) -> Sequence[T]:
    """A list, or a packed sequence if there are very many values."""
    rest = iter(values)
    first = list(islice(rest, MAX_UNPACKED + 1))
    return first if len(first) <= MAX_UNPACKED else Packed(chain(first, rest))


def take_at(values: Sequence[T], indices: Sequence[int]) -> Sequence[T]:
    if isinstance(values, Packed) and len(indices) > MAX_UNPACKED:
        return values.take(indices)
    return [values[index] for index in indices]


def _flat(item: Item, numbers: dict[Any, int]) -> list[Any]:
    values = list(_ITEM_FIELDS(item))
    values[_CONTEXT] = numbers.setdefault(item.context, len(numbers))
    return values
