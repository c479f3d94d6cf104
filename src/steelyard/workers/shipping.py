"""Carry an object, with the user's own modules that it needs, to a process that has none of their files."""

import importlib.abc
import importlib.machinery
import pickle
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from steelyard.records.errors import InputError, import_extra
from steelyard.records.plugins import FILE_MODULES


def pack(value: Any, folders: Iterable[Path], label: str) -> bytes:
    """Pickle `value` with the source of every loaded module that lies in one of `folders`."""
    cloudpickle = import_extra("cloudpickle", extra="dask", purpose="A cluster")
    try:
        return pickle.dumps((_own_modules([folder.resolve() for folder in folders]), cloudpickle.dumps(value)))
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"{label} cannot be sent to a worker ({error}). Put it in a file, as module:function."
        ) from error


def unpack(parcel: bytes) -> Any:
    sources, pickled = pickle.loads(parcel)
    _FINDER.add(sources)
    return pickle.loads(pickled)


def _own_modules(folders: list[Path]) -> dict[str, tuple[str, bytes]]:
    sources = {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or not file.endswith(".py") or name.partition(".")[0] in ("steelyard", "__main__"):
            continue
        relative = name.replace(".", "/") + ("/__init__.py" if file.endswith("__init__.py") else ".py")
        if name in FILE_MODULES:
            sources[name] = (file, FILE_MODULES[name])
        elif any(Path(file) == folder / relative for folder in folders) and Path(file).is_file():
            sources[name] = (file, Path(file).read_bytes())
    return sources


class _SourceFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports modules from sources held in memory."""

    def __init__(self) -> None:
        self._sources: dict[str, tuple[str, bytes]] = {}

    def add(self, sources: Mapping[str, tuple[str, bytes]]) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        if any(self._sources.get(name, source) != source for name, source in sources.items()):
            # A worker outlives an edit, and any of these modules may hold on to the edited one.
            for name in self._sources:
                sys.modules.pop(name, None)
        self._sources.update(sources)

    def find_spec(self, name: str, path: object = None, target: object = None) -> importlib.machinery.ModuleSpec | None:
        is_package = any(known.startswith(f"{name}.") for known in self._sources)
        if name not in self._sources and not is_package:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=is_package)

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in self._sources:
            module.__file__, source = self._sources[module.__name__]
            exec(compile(source, module.__file__, "exec", dont_inherit=True), vars(module))


_FINDER = _SourceFinder()
