"""Find and hash the arrays and tensors that an object holds, without importing the libraries that make them."""

import hashlib
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import BuiltinMethodType, FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

from steelyard.models.source_digest import code_names, describe_value

_LEAVES = (str, bytes, int, float, type(None))
# How PEFT switches and scales a layer's adapters, which changes no tensor.
_ADAPTER_STATE = ("_disable_adapters", "_active_adapter", "scaling", "merged_adapters")


def find_weights(start: Any, references: Callable[[Any, tuple[str, ...]], list[Any]]) -> Iterator[tuple[str, Any]]:
    """Each array within reach, with the way to it. `references` leads through code, given the names that it uses."""
    queue, seen = deque[tuple[str, Any, tuple[str, ...]]]([("", start, ())]), dict[Any, Any]()
    while queue:
        path, value, names = queue.popleft()
        if (key := (id(value), names if issubclass(type(value), ModuleType) else ())) in seen:
            continue
        seen[key] = value  # holding it keeps its id taken
        if hasattr(type(value), "shape") and hasattr(type(value), "__array__"):
            yield from [(path, value)] if hasattr(type(value), "dtype") else ()  # a data frame has none
            continue
        names = tuple(sorted(code_names(value.__code__))) if type(value) is FunctionType else names
        parts: dict[Any, Any] = {}
        with suppress(Exception):  # a lazy proxy may raise anything when it is looked at
            parts |= _contents(value)
            if type(value) not in (dict, list, tuple):
                parts |= {f"<{place}>": part for place, part in enumerate(references(value, names))}
        if "_disable_adapters" in parts:
            yield path, [parts.get(name) for name in _ADAPTER_STATE]
        queue += [
            (f"{path}/{name}", part, names) for name, part in parts.items() if not issubclass(type(part), _LEAVES)
        ]


def hash_weights(value: Any) -> str:
    """What cannot be read, such as a tensor that was offloaded to disk, never gets the same hash twice."""
    import numpy as np

    try:
        if isinstance(value, list):
            return repr(value)
        if isinstance(value, np.memmap) and value.mode == "r":
            return f"{value.offset} {value.shape}"  # it may be huge, and is a file's like any other
        if hasattr(value, "__tensor_flatten__"):  # quantised, in several parts
            return " ".join(hash_weights(getattr(value, name)) for name in value.__tensor_flatten__()[0])
        data = value
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            data = value.dequantize() if value.is_quantized else value.detach().to_dense()
            data = data.cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        data = np.ascontiguousarray(data).reshape(-1)
        content = repr(describe_value(data.tolist())).encode() if data.dtype.hasobject else data.view(np.uint8).data
        return f"{value.dtype} {tuple(value.shape)} {hashlib.sha256(content).hexdigest()}"
    except (RuntimeError, TypeError, ValueError):
        return os.urandom(16).hex()


def _contents(value: Any) -> Iterable[tuple[Any, Any]]:
    """A container's entries and an object's attributes. A logger or a thread would lead to the whole process."""
    kind, found = type(value), list[tuple[Any, Any]]()
    if issubclass(kind, dict):
        found += [(key if type(key) is str else place, part) for place, (key, part) in enumerate([*dict.items(value)])]
    elif issubclass(kind, list | tuple | deque):
        found += enumerate([*value])
    elif kind is BuiltinMethodType:
        return [("self", value.__self__)]
    elif kind is FunctionType:
        return [*vars(value).items()]
    if kind in (dict, list, tuple):
        return found
    package = str(kind.__module__).partition(".")[0]
    is_opaque = package == "steelyard" or (package in sys.stdlib_module_names and kind is not SimpleNamespace)
    if not (is_opaque or issubclass(kind, type | ModuleType)):
        slots = [
            name for base in kind.__mro__ for name, slot in vars(base).items() if type(slot) is MemberDescriptorType
        ]
        found += [*getattr(value, "__dict__", {}).items(), *((name, getattr(value, name, None)) for name in slots)]
    return found
