"""A loaded causal language model: prompts in, batched replies or log-likelihoods out."""

import re
import threading
from collections.abc import Sequence

import torch
import transformers

from steelyard.local.decoding import Decoding, generate
from steelyard.local.likelihood import loglikelihoods
from steelyard.models.config import ModelConfig
from steelyard.models.loading import quiet_loading
from steelyard.models.tool_text import as_plain_turns, native_tools, native_turns, read_calls
from steelyard.records.errors import CallError, Fault
from steelyard.records.jsonio import digest
from steelyard.records.messages import Reply, Request, Usage

DEFAULT_MAX_TOKENS = 256


class Transformer:
    def __init__(self, location: str, revision: str | None, config: ModelConfig) -> None:
        gpu = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else None
        device = config.device or gpu or "cpu"
        # Half precision on a CPU is slow on most chips, and makes replies depend on the batch.
        dtype = config.dtype or ("float32" if device == "cpu" else "auto")
        with quiet_loading(transformers):
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(location, revision=revision)
            self.model = transformers.AutoModelForCausalLM.from_pretrained(location, revision=revision, dtype=dtype)
        self.model.to(device).eval()
        self.chat = config.chat_template and bool(self.tokenizer.chat_template)
        self.knows_tools = self.chat and bool(re.search(r"\btools\b", str(self.tokenizer.chat_template)))
        self.context: int = getattr(self.model.config.get_text_config(), "max_position_embeddings", None) or 2**31

    def prompt_text(self, request: Request) -> str:
        """The conversation as the model reads it: through its chat template, or else as plain paragraphs."""
        native = self.knows_tools and bool(request.tools)
        messages = request.messages if native else as_plain_turns(request.messages, request.tools)
        if not self.chat:
            return "\n\n".join(message.content for message in messages)
        turns = native_turns(messages)
        ending = "continue_final_message" if turns[-1]["role"] == "assistant" else "add_generation_prompt"
        tools = native_tools(request.tools) if native else None
        return str(self.tokenizer.apply_chat_template(turns, tools=tools, tokenize=False, **{ending: True}))

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=not self.chat, verbose=False)["input_ids"])

    def answer(self, requests: Sequence[Request], halt: threading.Event) -> list[Reply | CallError]:
        """Reply to requests that have the same settings. A prompt that does not fit is refused, never shortened."""
        texts = [self.prompt_text(request) for request in requests]
        prompts = [self.encode(text) for text in texts]
        outcomes: dict[int, Reply | CallError] = {}
        for row, (request, prompt) in enumerate(zip(requests, prompts, strict=True)):
            if any(message.images for message in request.messages):
                outcomes[row] = CallError("local models take no images", Fault.SETUP)
            elif not 0 < len(prompt) < self.context:
                message = f"the prompt has {len(prompt):,} tokens, and the model's context holds {self.context:,}"
                outcomes[row] = CallError(message, Fault.ITEM)
        if rows := [row for row in range(len(requests)) if row not in outcomes]:
            with torch.inference_mode():
                if requests[0].continuations:
                    replies = self._score([(requests[row], texts[row], prompts[row]) for row in rows])
                else:
                    replies = generate(
                        self.model, self.tokenizer, [self._start(requests[r], prompts[r]) for r in rows], halt
                    )
            for row, reply in zip(rows, replies, strict=True):
                tools = requests[row].tools
                outcomes[row] = read_calls(reply, tools, len(requests[row].messages)) if tools else reply
        return [outcomes[row] for row in range(len(requests))]

    def _start(self, request: Request, prompt: list[int]) -> Decoding:
        settings = request.settings
        room = min(settings.get("max_tokens", DEFAULT_MAX_TOKENS), self.context - len(prompt))
        # With a seed, a draw depends on the request alone, not on what shares its batch.
        seed = int.from_bytes(digest(request.to_dict())[:7]) if "seed" in settings else None
        return Decoding(prompt, settings, room, seed)

    def _score(self, batch: list[tuple[Request, str, list[int]]]) -> list[Reply]:
        # After plain text a continuation starts a new word; after a chat template it starts a turn.
        endings = [
            [self._ending(text, prompt, option if self.chat else f" {option}") for option in request.continuations]
            for request, text, prompt in batch
        ]
        prompts = [prompt for _, _, prompt in batch]
        return [
            Reply(loglikelihoods=scores, usage=Usage(len(prompt) + sum(map(len, options))))
            for prompt, options, scores in zip(
                prompts, endings, loglikelihoods(self.model, prompts, endings), strict=True
            )
        ]

    def _ending(self, text: str, prompt: list[int], continuation: str) -> list[int]:
        whole = self.encode(text + continuation)
        if whole[: len(prompt)] != prompt or len(whole) == len(prompt):
            whole = prompt + self.tokenizer(continuation, add_special_tokens=False)["input_ids"]
        if len(whole) > self.context + 1:
            raise ValueError(f"the prompt and an option are longer than the model's context of {self.context:,} tokens")
        return whole[len(prompt) :]
