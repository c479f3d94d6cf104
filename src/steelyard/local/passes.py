"""Divide texts among passes through the model."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch

from steelyard.local.rows import Tokens


class Pass(NamedTuple):
    """Texts that were read together, with the logits of their last tokens, and their keys and values if kept."""

    texts: list[Tokens]
    logits: torch.Tensor
    states: torch.Tensor | None = None


class Limits(NamedTuple):
    """In tokens: the most that a pass reads and attends to, and the padding that costs as much as another pass."""

    read: int
    held: int
    padding: int

    def group(self, unread: Mapping[Tokens, int], *, pad: bool = True) -> Iterator[list[Tokens]]:
        """Group texts that have about as many tokens left to read."""
        group: list[Tokens] = []
        wasted = longest = 0
        for text in sorted(unread, key=lambda text: -unread[text]):
            if group:
                width, rows = unread[group[0]], len(group) + 1
                wasted, longest = wasted + width - unread[text], max(longest, len(text))
                if wasted > self.padding * pad or rows * width > self.read or rows * longest > self.held:
                    yield group
                    group = []
            if not group:
                wasted, longest = 0, len(text)
            group.append(text)
        if group:
            yield group
