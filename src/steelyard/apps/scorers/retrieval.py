"""Score the ids that an application retrieved against those that it should have."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from steelyard.apps.scorers.values import entries
from steelyard.records.episodes import Episode, Score
from steelyard.records.errors import InputError, listing
from steelyard.records.items import Item
from steelyard.tasks.scorers.targets import spellings
from steelyard.tasks.scoring import scorer

_METRICS = ("recall", "precision", "reciprocal_rank", "ndcg")
_SEPARATOR = re.compile(r"\s*[,;|\n]\s*")


def _check(items: Sequence[Item], options: Mapping[str, Any]) -> None:
    if (k := options.get("k")) is not None and (type(k) is not int or k < 1):
        raise InputError(f"the scorer retrieval takes as k a whole number of at least 1, not {k!r}.")
    for item in items:
        try:
            if not _ids(item.targets, options.get("key", "id")):
                raise ValueError("the list is empty")
        except ValueError as error:
            raise InputError(f"the target of item {item.id} is not a list of ids to retrieve: {error}.") from error


@scorer(bounds=(0, 1), needs_target=True, check=_check, reads_fields=True, first="recall")
def retrieval(episode: Episode, *, field: str = "sources", k: int | None = None, key: str = "id") -> dict[str, Score]:
    """Recall, precision, reciprocal rank and nDCG of the first `k` ids in a field. `key` names a document's id.

    An id that comes again, as for two passages of one document, takes up a place and earns nothing.
    """
    wanted = _ids(episode.item.targets, key)
    try:
        found = _retrieved(episode, field, key, wanted)[:k]
    except ValueError as error:
        return dict.fromkeys(_METRICS, Score.absent(f"cannot read the retrieved ids from {field!r}: {error}"))
    wanted = list(dict.fromkeys(wanted))
    ranks = sorted(found.index(name) + 1 for name in wanted if name in found)
    best = sum(1 / math.log2(rank + 1) for rank in range(1, len(wanted[:k]) + 1))
    values = (
        len(ranks) / len(wanted),
        len(ranks) / (k or len(found) or 1),
        1 / ranks[0] if ranks else 0.0,
        sum(1 / math.log2(rank + 1) for rank in ranks) / best,
    )
    missed = [name for name in wanted if name not in found]
    reason = f"{listing(missed)} not {f'in the first {k}' if k else 'retrieved'}" if missed else None
    answer = json.dumps(found, ensure_ascii=False)[:500]
    return {name: Score(value, answer=answer, reason=reason) for name, value in zip(_METRICS, values, strict=True)}


def _retrieved(episode: Episode, field: str, key: str, wanted: list[str]) -> list[str]:
    given = episode.reply.fields or {}
    value = given.get(field, episode.item.fields.get(field))
    if value is None or value == "":
        raise ValueError(f"the reply has no such field{f' among {listing(given)}' if given else ''}, or it is blank")
    found = _ids(value, key)
    if field not in given and found == wanted:
        raise ValueError("the reply has no such field, and the item's own column is its target")
    # An id may hold a comma, so "a, b" is doubted only where reading it as a list would change the score.
    for names, others in ((found, wanted), (wanted, found)):
        if len(names) == 1 and names[0] not in others and set(_SEPARATOR.split(names[0])) & set(others):
            raise ValueError(f'{names[0]!r:.60} may be one id or several. Write a list, as in ["a", "b"]')
    return found


def _ids(value: Any, key: str) -> list[str]:
    """Each id as text, so that 7, 7.0 and "7" agree."""
    names = []
    for entry in entries(value):
        name = entry
        for step in key.split(".") if isinstance(entry, Mapping) else ():
            if not isinstance(name, Mapping) or step not in name:
                raise ValueError(f"a document has no {key!r}. Give the path of its id as `key`")
            name = name[step]
        if type(name) not in (str, int, float) or name != name:
            raise ValueError(f"{name!r:.60} is not an id")
        names.append(spellings([str(name).strip()])[-1])
    return names
