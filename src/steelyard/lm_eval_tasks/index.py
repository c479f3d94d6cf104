"""Find lm-eval's tasks by name, and tell from their configurations alone which of them cannot be run."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from steelyard.formats.writing import atomic_write
from steelyard.lm_eval_tasks.library import cache_folder, is_installed, prepare
from steelyard.records.errors import InputError, suggest

# What a request's generation_kwargs may hold. `num_beams` must be 1.
_GENERATION = {"until", "do_sample", "temperature", "top_p", "num_beams"}
_LENGTHS = {"max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens"}
UNSAFE = (
    "it runs the model's code outside any sandbox. steelyard's `code` scorer runs it in one; "
    "to go ahead anyway, add unsafe=true"
)

Index = Mapping[str, Any]


def built_in_index() -> Index:
    """Reading its 14,000 files takes longer than most runs, so the result is kept."""
    folder = Path(find_spec("lm_eval").origin).parent / "tasks"  # type: ignore[arg-type, union-attr]
    kept, stamp = cache_folder() / "index.pickle", (str(folder), folder.stat().st_mtime_ns)
    with suppress(OSError, EOFError, ValueError, pickle.UnpicklingError):
        made_for, index = pickle.loads(kept.read_bytes())
        if made_for == stamp:
            return dict(index)
    index = _read(folder)
    with suppress(OSError, InputError):
        kept.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(kept) as file:
            file.write_bytes(pickle.dumps((stamp, index)))
    return dict(index)


def index_for(names: Sequence[str], include: Path | None) -> Index:
    """An index that holds `names`. The built-in tasks are left out if `include` has all that is needed."""
    own = _read(include) if include else {}
    if all(name in own for name, _ in leaves(names, own)):
        return own
    index = {**built_in_index(), **own}
    for name in (name for name in names if name not in index):
        for path in sorted(include.rglob("*.yaml")) if include else ():
            name_in(path)
        raise InputError(f"lm-eval has no task, group or tag named {name!r}. {suggest(name, index)}")
    return index


def leaves(members: Sequence[Any], index: Index, seen: tuple[str, ...] = ()) -> Iterator[tuple[str, dict[str, Any]]]:
    """The name and configuration of each task that `members` stand for, with none of their code imported."""
    for member in members:
        inline = dict(member) if isinstance(member, Mapping) else {"task": member}
        name = str(inline.get("group") or inline.get("task"))
        if name in seen:
            raise InputError(f"lm-eval's group {name} contains itself.")
        entry = index.get(name)
        config = {**(entry.cfg or {}), **(inline if isinstance(member, Mapping) else {})} if entry else inline
        if entry and entry.kind.name == "TAG":
            yield from leaves(sorted(entry.tags), index, (*seen, name))
        elif isinstance(config.get("task"), list):
            yield from leaves(config["task"], index, (*seen, name))
        else:
            yield name, config


def find_obstacle(config: Mapping[str, Any], *, unsafe: bool = False) -> str | None:
    """Why a task with this configuration cannot be run."""
    metrics = [str(one.get("metric")) for one in config.get("metric_list") or () if isinstance(one, Mapping)]
    if config.get("doc_to_image") is not None or config.get("doc_to_audio"):
        return "it has images or audio"
    if config.get("unsafe_code") and not unsafe:
        return UNSAFE
    if metrics and all(name == "bypass" for name in metrics):
        return "it has no metric, and only collects replies"
    return find_unsupported_setting(config.get("generation_kwargs") or {})


def find_unsupported_setting(given: Mapping[str, Any]) -> str | None:
    if given.get("num_beams", 1) != 1:
        return "it needs beam search"
    unknown = sorted(given.keys() - _GENERATION - _LENGTHS)
    return f"it sets {', '.join(unknown)} in generation_kwargs, which not every model takes" if unknown else None


def search(word: str) -> list[tuple[str, str]]:
    """The tasks, groups and tags whose names hold `word`, shortest first."""
    index = built_in_index() if is_installed() else {}
    found = []
    for name in sorted((name for name in index if word.lower() in name.lower()), key=lambda name: (len(name), name)):
        configs = [config for _, config in leaves([name], index)]
        about = f"{len(configs):,} tasks" if len(configs) != 1 else configs[0].get("output_type", "generate_until")
        obstacle = next(filter(None, map(find_obstacle, configs)), "").partition(". ")[0]
        found.append((f"lm-eval:{name}", about.replace("_", " ") + (f"; refused, as {obstacle}" if obstacle else "")))
    return found


def _read(folder: Path) -> dict[str, Any]:
    prepare()
    from lm_eval.tasks._index import TaskIndex

    return dict(TaskIndex.build([folder]))


def name_in(path: Path) -> str:
    """The task or group that a file defines. lm-eval itself passes over a file that it cannot read."""
    from lm_eval.tasks._yaml_loader import load_yaml

    try:
        config = load_yaml(path, resolve_func=False, recursive=True)
        return str(config.get("group") or config.get("task"))
    except Exception as error:
        raise InputError(f"lm-eval cannot read {path}: {' '.join(str(error).split())}") from error
