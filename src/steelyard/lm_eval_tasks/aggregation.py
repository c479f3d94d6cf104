"""A figure that only the task's own aggregation function can work out, with a jackknife that calls it."""

import hashlib
import inspect
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from itertools import compress
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from steelyard.lm_eval_tasks.library import as_lm_eval, cache_folder
from steelyard.records.episodes import Score
from steelyard.records.errors import InputError
from steelyard.stats.jackknife import Counts, from_left_out
from steelyard.stats.means import Floats, t_quantile, z_quantile

Aggregate = Callable[[list[Any]], Any]

# The function may take seconds. So items are left out singly only if they have few different values, or else in groups.
_MOST_VALUES, _GROUPS = 60, 30
_VALUE = "value:"
_SEEN: dict[str, Aggregate] = {}


def keep_value(value: Any, doc_id: int) -> Score:
    """The counts hold the document's value and its place. The score is only for reading single items."""
    shown = value if isinstance(value, int | float) and np.isfinite(value) else 0
    if isinstance(value, dict) and len(pair := value.get("()", ())) == 2:
        shown = pair[0] == pair[1]
    return Score(float(shown), counts={_VALUE + json.dumps(value): 1, "place": doc_id})


def remember(function: Aggregate) -> str:
    """The combiner's name. Where its code lies is noted on this machine, so that no table can name code to import."""
    try:
        path = Path(inspect.getsourcefile(function) or "")
        source = path.read_bytes()
    except (OSError, TypeError):
        path, source = Path(), repr(function).encode()
    title = getattr(function, "__qualname__", "")
    name = f"{''.join(filter(str.isidentifier, title))}-{hashlib.sha256(source + title.encode()).hexdigest()[:12]}"
    _SEEN[name] = function
    with suppress(OSError):
        (note := cache_folder() / "aggregations" / name).parent.mkdir(parents=True, exist_ok=True)
        note.write_text(json.dumps([getattr(function, "__module__", ""), str(path), title]), encoding="utf-8")
    return f"lm-eval/{name}"


class OwnAggregation:
    """The combiner lm-eval/NAME."""

    opaque = True

    def __init__(self, name: str) -> None:
        self._name = name

    def pseudo_values(self, items: Sequence[Counts]) -> Floats:
        """An item that was repeated has several values, and each counts as often as it came."""
        order = np.argsort([counts["place"] for counts in items], kind="stable")
        shares = [{key: share for key, share in items[at].items() if key.startswith(_VALUE)} for at in order]
        times = next(n for n in range(1, 10_001) if all(_is_whole(n * x) for one in shares for x in one.values()))
        texts = tuple(tuple(key for key, share in one.items() for _ in range(round(share * times))) for one in shares)
        values = np.empty(len(items))
        values[order] = _jackknife(_find(self._name), texts, tuple(_group(items[at]["place"]) for at in order))
        return values


def _find(name: str) -> Aggregate:
    from_here = name.replace("-", "").replace("_", "").isalnum()
    if name not in _SEEN and from_here:
        with suppress(OSError, ValueError, AttributeError, ImportError):
            module, path, title = json.loads((cache_folder() / "aggregations" / name).read_text(encoding="utf-8"))
            from lm_eval.tasks._yaml_loader import _load_module_with_cache

            with as_lm_eval():
                built_in = module.startswith("lm_eval.api.")
                code = import_module(module) if built_in else _load_module_with_cache(Path(path))
            remember(attrgetter(title)(code))
    if name not in _SEEN:
        raise InputError(
            f"This figure comes from a function of its lm-eval task ({name}), which is not here or has changed. "
            "Run the task on this machine; --dry-run is enough."
        )
    return _SEEN[name]


@lru_cache(maxsize=256)
def _jackknife(function: Aggregate, texts: tuple[tuple[str, ...], ...], groups: tuple[int, ...]) -> Floats:
    values = {own: [json.loads(text[len(_VALUE) :], object_hook=_with_tuples) for text in own] for own in set(texts)}

    def figure(items: Sequence[tuple[str, ...]]) -> float:
        return float(function([value for own in items for value in values[own]]))

    with as_lm_eval():
        whole, n = figure(texts), len(texts)
        if len(values) <= _MOST_VALUES:
            places = {own: at for at, own in enumerate(texts)} if n > 1 else {}
            without = {own: figure([*texts[:at], *texts[at + 1 :]]) for own, at in places.items()}
            return from_left_out(whole, np.array([without.get(own, whole) for own in texts]))
        kinds, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        left_out = np.array([figure(list(compress(texts, group_of != one))) for one in range(len(kinds))])
    # Each group's part of the variance is shared among its items, and enlarged since the groups are few.
    df = len(kinds) - 1
    scale = np.sqrt(df / len(kinds) * n * (n - 1) / sizes) * t_quantile(0.05, df) / z_quantile(0.05)
    shifts = ((whole - left_out) * scale)[group_of]
    return np.asarray(whole + shifts - shifts.mean())


def _group(place: float) -> int:
    """By the document alone, so that two models' groups agree."""
    return int.from_bytes(hashlib.sha256(str(round(place)).encode()).digest()) % _GROUPS


def _with_tuples(record: dict[str, Any]) -> Any:
    return tuple(record["()"]) if list(record) == ["()"] else record


def _is_whole(number: float) -> bool:
    return abs(number - round(number)) < 1e-6
