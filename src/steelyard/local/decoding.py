"""Generate text for a batch of prompts. Finished rows leave the batch, and each row has its own random stream."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from steelyard.local.network import cache_name, is_standard, padded
from steelyard.records.messages import Reply, Usage
from steelyard.records.reasoning import before_stop, cut_at_stops

# What a model's generation_config.json can set that changes even a greedy reply, and the values that change nothing.
_RULES: dict[str, tuple[Any, ...]] = {
    "repetition_penalty": (None, 1.0),
    **dict.fromkeys(("no_repeat_ngram_size", "min_length", "min_new_tokens"), (None, 0)),
    **dict.fromkeys(("bad_words_ids", "sequence_bias", "suppress_tokens", "begin_suppress_tokens"), ([], None)),
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "exponential_decay_length_penalty"), (None,)),
}


@dataclass
class Decoding:
    """One row's prompt and progress. Without a temperature, decoding is greedy.

    In a `literal` row a stop string counts anywhere, even in reasoning or as a special token.
    """

    prompt: list[int]
    settings: Mapping[str, Any]
    room: int
    seed: int | None
    literal: bool = False
    verbatim: bool = False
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
        if 0 < (top_k := self.settings.get("top_k", 0)) < len(logits):
            logits = logits.masked_fill(logits < logits.topk(top_k).values[-1], -torch.inf)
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
        if self.settings.get("stop") and self._has_stopped(tokenizer):
            self.finish = "stop"
        elif len(self.tokens) >= self.room:
            self.finish = "length"

    def reply(self, tokenizer: Any) -> Reply:
        text, stops = tokenizer.decode(self.tokens, skip_special_tokens=True), self.settings.get("stop") or []
        text = cut_at_stops(text, stops) if self.literal else before_stop(text, stops)
        return Reply(text, "", self.finish, (), Usage(len(self.prompt), len(self.tokens)), self.logprobs or None)

    def _has_stopped(self, tokenizer: Any) -> bool:
        text, stops = tokenizer.decode(self.tokens, skip_special_tokens=not self.literal), self.settings["stop"]
        return bool(text != (cut_at_stops(text, stops) if self.literal else before_stop(text, stops)))


def generate(model: Any, tokenizer: Any, rows: Sequence[Decoding], halt: threading.Event) -> None:
    """Advance each row until it finishes."""
    configured = model.generation_config.eos_token_id
    ends = {tokenizer.eos_token_id, *(configured if isinstance(configured, list) else [configured])}
    if is_standard(model) and not (rows[0].verbatim and _rules_off(model)):
        _step(model, tokenizer, rows, ends, halt)
    else:
        together = is_standard(model) or model.config.is_encoder_decoder
        for batch in [rows] if together else [[row] for row in rows]:
            _step_in_transformers(model, tokenizer, batch, ends, halt)


def _rules_off(model: Any) -> dict[str, Any]:
    """The arguments that undo the model's own rules, if it has any."""
    config = model.generation_config
    return {name: usual[-1] for name, usual in _RULES.items() if getattr(config, name, None) not in usual}


def _step(model: Any, tokenizer: Any, rows: Sequence[Decoding], ends: set[int], halt: threading.Event) -> None:
    tokens, mask = padded([row.prompt for row in rows], model.device)
    positions, name, cache, live = (mask.cumsum(1) - 1).clamp(min=0), cache_name(model), None, list(rows)
    while not halt.is_set():
        options = {name: cache, "use_cache": True, "logits_to_keep": 1}
        output = model(input_ids=tokens, attention_mask=mask, position_ids=positions, **options)
        cache = getattr(output, name)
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


def _step_in_transformers(
    model: Any, tokenizer: Any, rows: Sequence[Decoding], ends: set[int], halt: threading.Event
) -> None:
    """The model's own `generate` runs the network and applies the model's rules, and each row still picks its token."""

    def pick(_tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        picked = torch.full_like(scores, -torch.inf)
        for index, (row, logits) in enumerate(zip(rows, scores.float().cpu(), strict=True)):
            if not row.finish:
                row.advance(logits, tokenizer, ends)
            picked[index, 0 if row.finish else row.tokens[-1]] = 0
        return picked

    def finished(tokens: torch.Tensor, _scores: Any, **_: Any) -> torch.Tensor:
        return torch.tensor([bool(row.finish) or halt.is_set() for row in rows], device=tokens.device)

    tokens, mask = padded([row.prompt for row in rows], model.device, left=not model.config.is_encoder_decoder)
    # An encoder-decoder needs its rules, such as a first token that names the language.
    with_rules = rows[0].verbatim or model.config.is_encoder_decoder
    model.generate(
        input_ids=tokens,
        attention_mask=mask,
        logits_processor=[pick],
        stopping_criteria=[finished],
        max_new_tokens=max(row.room for row in rows),
        max_length=None,
        pad_token_id=0,
        do_sample=False,
        num_beams=1,
        num_return_sequences=1,
        **({} if with_rules else _rules_off(model)),
    )
