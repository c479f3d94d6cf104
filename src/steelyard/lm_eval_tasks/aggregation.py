"""A figure that only the task's own aggregation function can work out, with a jackknife that calls it."""

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from steelyard.lm_eval_tasks.library import as_lm_eval, cache_folder
from steelyard.models.source_digest import describe_value
from steelyard.records.episodes import Score
from steelyard.records.errors import InputError
from steelyard.records.jsonio import digest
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


def remember(metric: str, function: Aggregate) -> str:
    """The combiner's name. The function is noted on this machine, so that no table can name code to import."""
    import dill

    name = f"{''.join(filter(str.isalnum, metric))}-{_version(function)}"
    _SEEN[name] = function
    with suppress(Exception):  # without the note, only this process can work the figure out
        (note := cache_folder() / "aggregations" / name).parent.mkdir(parents=True, exist_ok=True)
        note.write_bytes(dill.dumps((str(_source_file(function)), dill.dumps(function))))
    return f"lm-eval/{name}"


def _source_file(function: Any) -> Path | None:
    code = getattr(getattr(function, "func", function), "__code__", None)
    return Path(code.co_filename) if code and Path(code.co_filename).is_file() else None


def _version(function: Any) -> str:
    """Of its whole file, since it may call anything there, and of the arguments that are bound to it."""
    inner, file = getattr(function, "func", function), _source_file(function)
    cells = [cell.cell_contents for cell in getattr(inner, "__closure__", None) or ()]
    bound = describe_value([getattr(function, "args", ()), getattr(function, "keywords", {}), cells], portable=True)
    line = getattr(getattr(inner, "__code__", None), "co_firstlineno", 0)
    return digest([file and file.read_bytes().hex(), getattr(inner, "__qualname__", ""), line, bound]).hex()[:12]


class OwnAggregation:
    """The combiner lm-eval/NAME."""

    opaque = True

    def __init__(self, name: str) -> None:
        self._name = name

    def limit(self, figure: float, end: float) -> float:
        """Only the metric's name tells of its range."""
        if self._name.startswith("mcc-"):
            return float(np.clip(end, -1, 1))
        return (
            max(end, 0)
            if figure >= 0 and re.search("f1|acc|exact|rouge|bleu|chrf", self._name.rpartition("-")[0], re.I)
            else end
        )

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
    if name not in _SEEN and name.replace("-", "").isalnum():
        note = cache_folder() / "aggregations" / name
        import dill
        from lm_eval.tasks._yaml_loader import _load_module_with_cache

        with suppress(Exception), as_lm_eval():
            path, pickled = dill.loads(note.read_bytes())
            try:
                function = dill.loads(pickled)
            except ImportError:  # a task's own file is imported by its path
                _load_module_with_cache(Path(path))
                function = dill.loads(pickled)
            if name.endswith(_version(function)):
                _SEEN[name] = function
    if name not in _SEEN:
        raise InputError(
            f"This figure comes from a function of its lm-eval task ({name}), which is not here or has changed. "
            "Run the task on this machine; --dry-run is enough."
        )
    return _SEEN[name]


@lru_cache(maxsize=256)
def _jackknife(function: Aggregate, texts: tuple[tuple[str, ...], ...], groups: tuple[int, ...]) -> Floats:
    values = {own: [json.loads(text[len(_VALUE) :], object_hook=with_tuples) for text in own] for own in set(texts)}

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


def with_tuples(record: dict[str, Any]) -> Any:
    return tuple(record["()"]) if list(record) == ["()"] else record


def _is_whole(number: float) -> bool:
    return abs(number - round(number)) < 1e-6
