"""Fast JSON that also survives lone surrogates and very large integers."""

import hashlib
import json
from typing import Any

import orjson


def dumps(value: Any, *, sort_keys: bool = False) -> bytes:
    """Encode compactly as UTF-8. Values that JSON lacks, such as dates, become text.

    The bytes sit in a buffer of several kilobytes, so decode them before keeping many.
    """
    try:
        return orjson.dumps(value, default=_plain, option=orjson.OPT_SORT_KEYS if sort_keys else 0)
    except TypeError:
        text = json.dumps(value, default=_plain, sort_keys=sort_keys, ensure_ascii=False, separators=(",", ":"))
        return text.encode(errors="replace")


def loads(data: bytes | str) -> Any:
    """Decode, raising ValueError on broken input. Integers beyond 64 bits lose precision."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        try:
            text = data.decode(errors="replace") if isinstance(data, bytes) else data
            return json.loads(dumps(json.loads(text)))
        except RecursionError as error:
            raise ValueError("nested too deeply") from error


def digest(value: Any) -> bytes:
    """A 16-byte hash that is the same in every process. Stored keys depend on it: never change it."""
    return hashlib.sha256(dumps(value, sort_keys=True)).digest()[:16]


def storable(text: str) -> str:
    """Replace lone surrogates, which neither SQLite nor Arrow accepts."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        return float(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    return dict(value) if hasattr(value, "keys") else str(value)
