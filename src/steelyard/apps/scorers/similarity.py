"""Score free text by how near it is to a target: in its words, or in its meaning."""

import asyncio
import re
import threading
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

from steelyard.apps.scorers.values import most_in_order
from steelyard.models.embeddings import DEFAULT_EMBEDDER, embed, is_cut_short
from steelyard.records.episodes import Episode, Score
from steelyard.records.errors import InputError, missing_extra
from steelyard.records.items import Item
from steelyard.tasks.scoring import scorer

# Thai, Lao, Burmese, Khmer, kana and Han put no spaces between words, so each character counts as one.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^ {_UNSPACED}]+")
_CUT_SHORT = "embedding_cut_short: Some texts are longer than the encoder reads, so only their openings were compared."
# A tokenizer cannot be shared between threads, and the model should load once.
_ONE_AT_A_TIME = threading.Lock()


def _check_rouge(items: Sequence[Item], options: Mapping[str, Any]) -> None:
    if not re.fullmatch("rouge[1-9L]", str(variant := options.get("variant", "rougeL"))):
        raise InputError(f"the scorer rouge takes as its variant rougeL, or rouge1 to rouge9, not {variant!r}.")
    for item in (item for item in items if not any(map(_words, item.targets))):
        raise InputError(f"the scorer rouge compares words, and the target of item {item.id} has none.")


@scorer(bounds=(0, 1), needs_target=True, check=_check_rouge)
def rouge(episode: Episode, *, variant: str = "rougeL") -> Score:
    """ROUGE F1 with the nearest target, unstemmed. For ASCII text it is that of Google's rouge-score."""
    given = _words(episode.text)
    return Score(max(_f1(given, _words(target), variant[-1]) for target in episode.item.targets))


def _words(text: str) -> list[str]:
    """Runs of letters, marks and digits. rouge-score keeps only a to z, which leaves nothing of most languages."""
    text = unicodedata.normalize("NFKC", text).casefold()
    return _WORD.findall(
        text.translate({ord(one): " " for one in {*text} if unicodedata.category(one)[0] not in "LMN"})
    )


def _f1(given: list[str], wanted: list[str], size: str) -> float:
    if size == "L":
        places = defaultdict[str, int](int)
        for place, word in enumerate(wanted):
            places[word] |= 1 << place
        shared, total = most_in_order((places[word] for word in given), len(wanted)), len(given) + len(wanted)
    else:
        ours, theirs = (Counter(zip(*(one[n:] for n in range(int(size))), strict=False)) for one in (given, wanted))
        shared, total = (ours & theirs).total(), ours.total() + theirs.total()
    return 2 * shared / total if total else 0.0


def _check_extra(items: Sequence[Item], options: Mapping[str, Any]) -> None:
    if not (find_spec("torch") and find_spec("transformers")):
        raise missing_extra("the scorer similar", "embed")


@scorer(bounds=(-1, 1), needs_target=True, check=_check_extra)
async def similar(episode: Episode, *, model: str = DEFAULT_EMBEDDER) -> Score:
    """The cosine between the embeddings of the reply and of the nearest target. An empty reply gets 0."""
    return await asyncio.to_thread(_cosine, [episode.text, *episode.item.targets], model) if episode.text else Score(0)


def _cosine(texts: list[str], model: str) -> Score:
    with _ONE_AT_A_TIME:
        vectors, is_cut = embed(texts, model), is_cut_short(texts, model)
    # Rounded, so that equal texts reach 1 in single precision.
    return Score(round(float(max(vectors[1:] @ vectors[0])), 5), extra={"caveat": _CUT_SHORT} if is_cut else None)
