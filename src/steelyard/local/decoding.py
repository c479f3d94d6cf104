"""Generate text for a batch of prompts. Finished rows leave the batch, and each row has its own random stream."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from steelyard.records.messages import Reply, Usage
from steelyard.records.reasoning import before_stop


@dataclass
class Decoding:
    """One row's prompt and progress. Without a temperature, decoding is greedy."""

    prompt: list[int]
    settings: Mapping[str, Any]
    room: int
    seed: int | None
    tokens: list[int] = field(default_factory=list)
    logprobs: list[dict[str, Any]] = field(default_factory=list)
    finish: str = ""

    def __post_init__(self) -> None:
        self.random = torch.Generator()
        self.random.manual_seed(self.random.seed() if self.seed is None else self.seed)

    def choose(self, logits: torch.Tensor) -> int:
        temperature = self.settings.get("temperature")
        if not temperature:
            return int(logits.argmax())
        chances = torch.softmax(logits / temperature, dim=0)
        if (top_p := self.settings.get("top_p", 1)) < 1:
            ordered, order = chances.sort(descending=True)
            chances[order[ordered.cumsum(0) - ordered >= top_p]] = 0
        return int(torch.multinomial(chances, 1, generator=self.random))

    def advance(self, logits: torch.Tensor, tokenizer: Any, ends: set[int]) -> None:
        token = self.choose(logits)
        if token in ends:
            self.finish = "stop"
            return
        self.tokens.append(token)
        if "logprobs" in self.settings:
            logprobs = logits.log_softmax(0)
            top = {
                tokenizer.decode([i]): float(logprobs[i]) for i in logprobs.topk(self.settings["logprobs"])[1].flip(0)
            }
            self.logprobs.append({"token": tokenizer.decode([token]), "logprob": float(logprobs[token]), "top": top})
        if self.settings.get("stop") and self.text(tokenizer) != tokenizer.decode(
            self.tokens, skip_special_tokens=True
        ):
            self.finish = "stop"
        elif len(self.tokens) >= self.room:
            self.finish = "length"

    def text(self, tokenizer: Any) -> str:
        return before_stop(tokenizer.decode(self.tokens, skip_special_tokens=True), self.settings.get("stop") or [])


def generate(model: Any, tokenizer: Any, rows: Sequence[Decoding], halt: threading.Event) -> list[Reply]:
    configured = model.generation_config.eos_token_id
    ends = {tokenizer.eos_token_id, *(configured if isinstance(configured, list) else [configured])}
    tokens, mask = left_padded([row.prompt for row in rows], model.device)
    positions, cache, live = (mask.cumsum(1) - 1).clamp(min=0), None, list(rows)
    while not halt.is_set():
        output = model(input_ids=tokens, attention_mask=mask, position_ids=positions, cache=cache, logits_to_keep=1)
        cache = output.cache
        for row, logits in zip(live, output.logits[:, -1].float().cpu(), strict=True):
            row.advance(logits, tokenizer, ends)
        kept = [index for index, row in enumerate(live) if not row.finish]
        if not kept:
            break
        if len(kept) < len(live):
            cache.reorder_cache(torch.tensor(kept, device=model.device))
            live, mask, positions = [live[index] for index in kept], mask[kept], positions[kept]
        tokens = torch.tensor([row.tokens[-1:] for row in live], device=model.device)
        mask, positions = torch.cat([mask, mask.new_ones(len(live), 1)], dim=1), positions[:, -1:] + 1
    return [
        Reply(row.text(tokenizer), "", row.finish, (), Usage(len(row.prompt), len(row.tokens)), row.logprobs or None)
        for row in rows
    ]


def left_padded(sequences: Sequence[Sequence[int]], device: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Token ids and their attention mask, with every sequence ending in the last column."""
    width = max(map(len, sequences))
    tokens = [[0] * (width - len(sequence)) + list(sequence) for sequence in sequences]
    mask = [[0] * (width - len(sequence)) + [1] * len(sequence) for sequence in sequences]
    return torch.tensor(tokens, device=device), torch.tensor(mask, device=device)
