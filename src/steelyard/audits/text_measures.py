"""Surface measures of text, a bigram model, and nonsense text to which such a model gives a low perplexity."""

import math
import random
import re
from collections import Counter
from collections.abc import Sequence
from itertools import cycle, islice, pairwise

import numpy as np

Words = Sequence[str]

_COMMON, _CYCLE, _PHRASE = 20, 8, 5
# How much a bigram seen earlier in the same text counts, and how much weight the unigrams get.
_RECENCY, _SMOOTHING = 5, 5


def split_words(text: str) -> list[str]:
    return re.findall(r"\w+(?:['’]\w+)?|[^\w\s]", text)


def entropy(words: Words) -> float:
    """Of the text's own word frequencies, in nats."""
    return -sum(count / len(words) * math.log(count / len(words)) for count in Counter(words).values())


def repetition(words: Words, n: int) -> float:
    """The share of n-grams that repeat an earlier one."""
    grams = list(zip(*(words[start:] for start in range(n)), strict=False))
    return 1 - len(set(grams)) / len(grams)


def features(words: Words) -> list[float]:
    lengths = np.array([len(word) for word in words])
    kinds = [(not word[0].isalnum(), word in ".!?", word[0].isupper()) for word in words]
    shape = [lengths.mean(), lengths.std(), (lengths <= 3).mean(), *np.mean(kinds, axis=0)]
    return [*map(float, shape), repetition(words, 1), repetition(words, 2)]


class Corpus:
    """Reference texts, as a bigram model and as material for decoys."""

    def __init__(self, texts: Sequence[Words]) -> None:
        self._texts = [text for text in texts if len(text) >= _PHRASE]
        self._words = Counter(word for text in texts for word in text)
        self._pairs = Counter(pair for text in texts for pair in pairwise(text))
        self._common = [word for word, _ in self._words.most_common(_COMMON)]
        self._total = self._words.total()

    def surprise(self, words: Words, without: Words) -> float:
        """Nats a word, under a model that has not seen `without` and, like a neural one, learns from the prefix."""
        own_words, own_pairs, total = Counter(without), Counter(pairwise(without)), 0.0
        seen_words, seen_pairs = Counter[str](), Counter[tuple[str, str]]()
        for pair in pairwise(words):
            last, word = pair
            alone = (self._words[word] - own_words[word] + 1) / (self._total - len(without) + len(self._words) + 1)
            hits = self._pairs[pair] - own_pairs[pair] + _RECENCY * seen_pairs[pair]
            tries = self._words[last] - own_words[last] + _RECENCY * seen_words[last]
            total -= math.log((hits + _SMOOTHING * alone) / (tries + _SMOOTHING))
            seen_words[last] += 1
            seen_pairs[pair] += 1
        return total / (len(words) - 1)

    def decoys(self, length: int, rng: random.Random) -> dict[str, Words]:
        """Four kinds of nonsense, made from the reference texts."""
        frequent = rng.choices(self._common, [self._words[word] for word in self._common], k=length)
        phrases: list[str] = []
        while len(phrases) < length:
            text = rng.choice(self._texts)
            phrases += text[(start := rng.randrange(len(text) - _PHRASE + 1)) : start + _PHRASE]
        return {
            "frequent words": frequent,
            "a doubled half": list(islice(cycle(frequent[: (length + 1) // 2]), length)),
            "a cycle": list(islice(cycle(self._common[:_CYCLE]), length)),
            "joined phrases": phrases[:length],
        }
