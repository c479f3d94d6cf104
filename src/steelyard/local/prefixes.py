"""Read texts so that a start that several share is read once."""

from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from itertools import compress, count
from operator import ne

import torch

from steelyard.local.key_values import KeyValueModel
from steelyard.local.passes import Limits, Pass
from steelyard.local.rows import Tokens

# A text waits for another's pass only if that spares it this many tokens.
_WORTH_WAITING = 8


class PrefixStore:
    """The states of the texts used last, up to `most_bytes`. Any start of one can be used again."""

    def __init__(self, most_bytes: float) -> None:
        self._most_bytes, self._bytes = most_bytes, 0
        self._states: OrderedDict[Tokens, torch.Tensor] = OrderedDict()
        # In sorted order, the text that shares most with another is next to it.
        self._sorted: list[Tokens] = []

    def find(self, text: Tokens) -> tuple[int, Tokens]:
        """The length of the longest start of `text` that is held, and the text that holds it."""
        place = bisect_left(self._sorted, text)
        near = self._sorted[max(place - 1, 0) : place + 1]
        return max(((_shared(text, other), other) for other in near), default=(0, ()))

    def get(self, text: Tokens) -> torch.Tensor:
        self._states.move_to_end(text)
        return self._states[text]

    def put(self, text: Tokens, states: torch.Tensor) -> None:
        length, other = self.find(text)
        if length == len(text) or states.nbytes > self._most_bytes:
            return
        if other and length == len(other):
            self._drop(other)
        while self._bytes + states.nbytes > self._most_bytes:
            self._drop(next(iter(self._states)))
        self._states[text] = states.clone()
        self._bytes += states.nbytes
        insort(self._sorted, text)

    def _drop(self, text: Tokens) -> None:
        self._bytes -= self._states.pop(text).nbytes
        del self._sorted[bisect_left(self._sorted, text)]


def read(model: KeyValueModel, store: PrefixStore, wanted: Mapping[Tokens, int], limits: Limits) -> Iterator[Pass]:
    """Give the logits of each text's last `wanted[text]` tokens. Of texts that start alike, one goes first."""
    waiting = sorted(wanted)
    while waiting:
        unread, later = {}, []
        for before, text in zip([(), *waiting], waiting, strict=False):
            usable = len(text) - wanted[text]
            held = min(store.find(text)[0], usable)
            if min(_shared(before, text), usable, len(before) - wanted.get(before, 0) + 1) >= held + _WORTH_WAITING:
                later.append(text)
            else:
                unread[text] = len(text) - held
        for texts in limits.group(unread):
            yield _read_together(model, store, {text: wanted[text] for text in texts})
        waiting = later


def _read_together(model: KeyValueModel, store: PrefixStore, wanted: Mapping[Tokens, int]) -> Pass:
    """Each row reads as many tokens as the neediest: more of its own text if it has more, or else padding."""
    texts, found = list(wanted), [store.find(text) for text in wanted]
    width, keep = max(map(len, texts)), max(wanted.values())
    unread = max(keep, *(len(text) - held for text, (held, _) in zip(texts, found, strict=True)))
    states, past = model.allocate(len(texts), width), width - unread
    states[:, :, :, : min(past, width - min(map(len, texts)))] = 0
    for row, (text, (_, source)) in enumerate(zip(texts, found, strict=True)):
        if (used := len(text) - unread) > 0:
            states[:, row, :, past - used : past] = store.get(source)[:, :, :used]
    tokens = [text[:1] * (unread - len(text)) + text[-unread:] for text in texts]
    logits = model.forward(tokens, list(map(len, texts)), states, keep)
    for row, text in enumerate(texts):
        prompt = text[: len(text) - wanted[text] + 1]
        store.put(prompt, states[:, row].narrow(2, width - len(text), len(prompt)))
    return Pass(texts, logits, states)


def _shared(one: Tokens, other: Tokens) -> int:
    return next(compress(count(), map(ne, one, other)), min(len(one), len(other)))
