"""Turn plain text into tokens by the rules of lm-evaluation-harness."""

from typing import Any

from steelyard.records.errors import CallError, Fault

#: Tokens that are read, and tokens that are scored after them.
Span = tuple[list[int], list[int]]

_DEFAULT_WINDOW = 2048
# A tokenizer that knows of no limit gives a huge one.
_NO_LIMIT = 10**20


class PlainText:
    """`window` is the most tokens that are read at once."""

    def __init__(self, tokenizer: Any, config: Any) -> None:
        self._tokenizer, self._apart = tokenizer, config.is_encoder_decoder
        self._start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        config = getattr(config, "text_config", None) or config
        limits = [
            getattr(config, name, None) for name in ("n_positions", "max_position_embeddings", "n_ctx", "max_seq_len")
        ]
        limits += [tokenizer.model_max_length, _DEFAULT_WINDOW]
        self.window = next(int(limit) for limit in limits if limit and 0 < limit < _NO_LIMIT)

    def encode(self, text: str, *, special: bool = True) -> list[int]:
        """With the special tokens that the tokenizer adds, unless the text has its start token already."""
        special = special and (self._start is None or not text.startswith(self._tokenizer.decode([self._start])))
        return list(self._tokenizer(text, add_special_tokens=special, verbose=False)["input_ids"])

    def start(self) -> list[int]:
        """What stands for an empty text."""
        if self._start is None:
            raise CallError("the tokenizer has no start or end token, which an empty prompt needs", Fault.SETUP)
        return [self._start]

    def split(self, text: str, continuation: str, *, verbatim: bool) -> Span:
        """White space that ends `text` goes with the continuation, as tokenizers join a space to the next word."""
        if not text:
            ending = self.encode(continuation, special=False)
            return self.start(), ending[1:] if ending[:1] == self.start() else ending
        context = text.rstrip()
        prompt, whole = self.encode(context), self.encode(text + continuation)
        # Where one token spans the two, the harness leaves it unscored. Only a verbatim request follows it in that.
        if self._apart or not (verbatim or whole[: len(prompt)] == prompt):
            return prompt or self.start(), self.encode(text[len(context) :] + continuation, special=False)
        return prompt or self.start(), whole[len(prompt) :]

    def windows(self, text: str, *, verbatim: bool) -> list[Span]:
        """Each token is scored once. The last window reaches back, so that it too fills the context."""
        if self._apart and not verbatim:
            raise CallError("an encoder-decoder model needs a prompt, so it cannot score a whole text", Fault.SETUP)
        if verbatim:  # the harness also scores a start token that the tokenizer adds
            tokens = self.start() + self.encode(text)
        else:
            tokens = self.start() + self.split("", text, verbatim=False)[1]
        spans = []
        for first in range(1, len(tokens), self.window):
            end = min(first + self.window, len(tokens))
            spans.append((tokens[max(end - self.window - 1, 0) : first], tokens[first:end]))
        return spans
