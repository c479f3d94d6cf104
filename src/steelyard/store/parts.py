"""Keep each long text, picture and turn of a conversation once, however many calls, items and episodes hold it.

A stored document is JSON in which a large value may be a reference to rows of `parts`, by their hashes. A document
with no reference is whole, as all are in format 1.
"""

import hashlib
import json
import sqlite3
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from steelyard.records.jsonio import dumps, storable
from steelyard.records.messages import Message

# A reference is an object with one of these keys, which no real data has.
_TEXT, _LIST, _TURNS = "\0text", "\0list", "\0turns"
REFERENCE = '{"\\u0000'

_CONVERSATIONS = ("messages", "context")
# Below these sizes a reference would save less than it costs.
_SMALL_DOCUMENT, _SHORT_TEXT, _SHORT_LIST = 600, 160, 400
# Long texts are kept in blocks, so that those with one beginning share it, as a question and its prompt do.
_BLOCK = 32_768
# A row of over half of one of SQLite's pages wastes the rest, so texts of up to a page get smaller blocks.
_PAGE, _SMALL_BLOCK = 4096, 1300
_MAX_REMEMBERED = 2**25


def is_small(encoded: bytes) -> bool:
    """Whether a document is stored as it is."""
    return len(encoded) <= _SMALL_DOCUMENT


class Packer:
    """Turns documents into their stored form, and holds the parts that they refer to until `save`."""

    def __init__(self) -> None:
        self._unsaved: dict[str, str] = {}
        # Each call of an episode repeats its earlier turns. Holding the turn keeps its id from being used again.
        self._turns: dict[tuple[str, int], tuple[str, Any]] = {}
        self._remembered = 0

    def pack(self, encoded: bytes, record: dict[str, Any], **conversations: Sequence[Message]) -> str:
        """`encoded` is the JSON of `record`. `conversations` gives some of its values as the messages themselves."""
        if is_small(encoded):
            return encoded.decode()
        packed = {}
        for name, value in record.items():
            is_long_conversation = name in _CONVERSATIONS and len(value) > 2
            packed[name] = self._chain(conversations.get(name, value)) if is_long_conversation else self._value(value)
        return dumps(packed).decode()

    def save(self, db: sqlite3.Connection) -> None:
        """Write the waiting parts. Call `saved` once the transaction is committed."""
        if self._unsaved:
            rows = [(bytes.fromhex(name), content) for name, content in self._unsaved.items()]
            db.executemany("INSERT OR IGNORE INTO parts VALUES (?, ?)", rows)

    def saved(self) -> None:
        self._unsaved.clear()

    def _value(self, value: Any) -> Any:
        if isinstance(value, str):
            if len(value) < _SHORT_TEXT:
                return value
            text, size = storable(value), _BLOCK if len(value) > _PAGE else _SMALL_BLOCK
            return {_TEXT: [self._keep(text[start : start + size]) for start in range(0, len(text), size)]}
        if isinstance(value, dict):
            return {name: self._value(inner) for name, inner in value.items()}
        if isinstance(value, list | tuple):
            packed = [self._value(inner) for inner in value]
            return packed if len(encoded := dumps(packed)) < _SHORT_LIST else {_LIST: self._keep(encoded.decode())}
        if hasattr(value, "__dataclass_fields__"):
            return {name: self._value(getattr(value, name)) for name in value.__dataclass_fields__}
        return value

    def _chain(self, turns: Sequence[Any]) -> dict[str, str]:
        """Each turn is a part that names the one before, so conversations share all that they have in common."""
        if self._remembered > _MAX_REMEMBERED:
            self._turns, self._remembered = {}, 0
        last = ""
        for turn in turns:
            if (known := self._turns.get((last, id(turn)))) is None:
                record = turn.to_dict() if isinstance(turn, Message) else turn
                known = self._turns[last, id(turn)] = self._keep(dumps([last, self._value(record)]).decode()), turn
                self._remembered += 1000  # for the objects; `_keep` counts their texts
            last = known[0]
        return {_TURNS: last}

    def _keep(self, content: str) -> str:
        name = hashlib.sha256(content.encode()).hexdigest()[:32]
        self._unsaved[name] = content
        self._remembered += len(content)
        return name


def unpack(db: sqlite3.Connection, stored: str) -> Any:
    """A stored document, whole."""
    if REFERENCE not in stored:
        return json.loads(stored)

    @lru_cache(16)  # a reply's text stands twice in its episode
    def part(name: str) -> str:
        row = db.execute("SELECT content FROM parts WHERE digest = ?", (bytes.fromhex(name),)).fetchone()
        if row is None:
            raise sqlite3.DatabaseError("a part of a stored reply is missing")
        return str(row[0])

    def resolve(found: dict[str, Any]) -> Any:
        if _TEXT in found:
            return "".join(map(part, found[_TEXT]))
        if _LIST in found:
            return decode(part(found[_LIST]))
        if _TURNS not in found:
            return found
        turns, last = [], found[_TURNS]
        while last:
            last, turn = decode(part(last))
            turns.append(turn)
        return turns[::-1]

    decode = json.JSONDecoder(object_hook=resolve).decode
    return decode(stored)


def pack_stored_rows(db: sqlite3.Connection) -> None:
    """Move the large values of whole documents into parts."""
    packer = Packer()
    for table, column in (("items", "record"), ("calls", "request"), ("calls", "reply"), ("episodes", "transcript")):
        large = db.execute(f"SELECT rowid FROM {table} WHERE length({column}) > ?", (_SMALL_DOCUMENT,)).fetchall()
        for (row,) in large:
            (whole,) = db.execute(f"SELECT {column} FROM {table} WHERE rowid = ?", (row,)).fetchone()
            packed = packer.pack(whole.encode(), json.loads(whole))
            db.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", (packed, row))
            packer.save(db)
            packer.saved()
