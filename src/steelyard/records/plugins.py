"""Find a part by name: built in, added by another package, or `module:function`."""

import importlib
import importlib.metadata
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

from steelyard.records.errors import ImportFailedError, InputError, SteelyardError, suggest
from steelyard.records.features import find_features
from steelyard.records.jsonio import digest
from steelyard.records.user_files import forget_if_edited, track_reads

# The source of each user file that was imported, by module name, so that it can be sent to a worker.
FILE_MODULES: dict[str, bytes] = {}


@dataclass(frozen=True)
class Registry:
    """The parts of one kind: its `own`, those in features' `PLUGINS`, and entry points of the group `steelyard.GROUP`.

    `group` is the plural of `kind`, unless it is given.
    """

    kind: str
    own: Mapping[str, str]
    group: str = ""

    @cached_property
    def built_in(self) -> Mapping[str, str]:
        """Each name that comes with steelyard, and its `module:attribute`."""
        declared = (getattr(feature, "PLUGINS", {}).get(self._group, {}) for feature in find_features())
        return {name: target for parts in (self.own, *declared) for name, target in parts.items()}

    def __contains__(self, name: str) -> bool:
        return name in self.built_in or name in self._installed().names

    def names(self) -> list[str]:
        return [*self.built_in, *sorted(self._installed().names - self.built_in.keys())]

    def load(self, name: str, folder: Path | None = None) -> Any:
        if name in self.built_in:
            module, attribute = self.built_in[name].split(":")
            return getattr(importlib.import_module(module), attribute)
        if ":" in name:
            return load_object(name, folder)
        for entry in self._installed().select(name=name):
            try:
                return entry.load()
            except Exception as error:
                cause = f"{type(error).__name__}: {error}"
                raise InputError(f"The {self.kind} {name!r} cannot be loaded from {entry.value}: {cause}") from error
        raise InputError(f"There is no {self.kind} named {name!r}. {suggest(name, self.names())}")

    @property
    def _group(self) -> str:
        return self.group or f"{self.kind}s"

    def _installed(self) -> importlib.metadata.EntryPoints:
        return _entry_points(f"steelyard.{self._group}", tuple(sys.path))


@lru_cache(maxsize=64)
def _entry_points(group: str, _path: tuple[str, ...]) -> importlib.metadata.EntryPoints:
    """Cached for each import path, since a search reads every installed package's metadata."""
    return importlib.metadata.entry_points(group=group)


def load_object(reference: str, folder: Path | None = None) -> Any:
    """Import `module:name` or `path/file.py:name`, looking in `folder` and the working directory first."""
    location, _, name = reference.rpartition(":")
    if not location or not name:
        raise InputError(f"{reference!r} should have the form module:function.")
    track_reads()
    try:
        module = _import(location, [*([folder] if folder else []), Path.cwd()])
    except SteelyardError:
        raise
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}"
        raise ImportFailedError(f"Cannot import {location!r} for {reference!r}: {cause}") from error
    if not hasattr(module, name):
        public = [attribute for attribute in vars(module) if not attribute.startswith("_")]
        raise InputError(f"{location!r} has nothing named {name!r}. {suggest(name, public)}")
    return getattr(module, name)


def _import(location: str, folders: list[Path]) -> ModuleType:
    relative = location if location.endswith(".py") else location.replace(".", "/") + ".py"
    for folder in folders:
        path = (folder / relative).resolve()
        if path.is_file() and ("." not in location or location.endswith(".py")):
            return _import_file(path)
    sys.path.extend(str(folder) for folder in folders if str(folder) not in sys.path)
    if file := getattr(sys.modules.get(location), "__file__", None):
        forget_if_edited(file)
    return importlib.import_module(location)


def _import_file(path: Path) -> ModuleType:
    # Named by path and content: two projects may both have a `scorers.py`, and a notebook user may edit one.
    forget_if_edited(str(path))
    source = path.read_bytes()
    name = f"{path.stem}_{digest([str(path), source.hex()]).hex()[:12]}"
    if name not in sys.modules:
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        FILE_MODULES[name] = source
    return sys.modules[name]
