"""What judging keeps in the store: judges' rows, and notes such as rubrics, validations and replies to rate."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from steelyard.analysis.sources import Source, store_folder
from steelyard.records.jsonio import dumps
from steelyard.records.options import as_list
from steelyard.records.source_options import SourceOptions
from steelyard.store.database import Store, utc_now
from steelyard.store.judgements import JudgementKind

Note = Literal["rubric", "validation", "assignment"]


def find_store(source: Source, options: SourceOptions) -> Path:
    """The first source that is a store, or else the default store."""
    return next(filter(None, (store_folder(one, options) for one in as_list(source))), options.store)


def replace_judgements(store: Store, kind: JudgementKind, groups: Mapping[str, Sequence[Mapping[str, Any]]]) -> None:
    """Commit groups of rows, each in place of whatever was stored under its key before."""
    stamp = utc_now()
    rows = (
        (kind, f"{key}:{number}", dumps(row).decode(), stamp)
        for key, group in groups.items()
        for number, row in enumerate(group)
    )
    with store.transaction() as db:
        ranges = ((kind, f"{key}:", f"{key};") for key in groups)
        db.executemany("DELETE FROM judgements WHERE kind = ? AND key >= ? AND key < ?", ranges)
        db.executemany("INSERT INTO judgements VALUES (NULL, ?, ?, ?, ?)", rows)


def put_notes(store: Store, kind: Note, notes: Mapping[str, Mapping[str, Any]], *, only: bool = False) -> None:
    """Keep notes by key. With `only`, they take the place of all others of their kind."""
    with store.transaction() as db:
        if only:
            db.execute("DELETE FROM judgements WHERE kind = ?", (kind,))
        rows = [(kind, key, dumps(note).decode(), utc_now()) for key, note in notes.items()]
        db.executemany("INSERT OR REPLACE INTO judgements VALUES (NULL, ?, ?, ?, ?)", rows)


def get_note(store: Store, kind: Note, key: str) -> dict[str, Any] | None:
    found = store.query("SELECT record FROM judgements WHERE kind = ? AND key = ?", (kind, key))
    return json.loads(found[0][0]) if found else None


def list_keys(store: Store, kind: Note | JudgementKind, prefix: str = "") -> list[str]:
    """The keys that start with `prefix`, oldest first."""
    sql = "SELECT key FROM judgements WHERE kind = ? AND key >= ? AND key < ? ORDER BY id"
    return [key for (key,) in store.query(sql, (kind, prefix, prefix + "\U0010ffff"))]


def has_rows(store: Store, kind: JudgementKind, *, checked: bool = False) -> bool:
    """Whether there are such rows; with `checked`, rows from people or with a gold label."""
    human = " AND (json_extract(record, '$.kind') = 'human' OR json_extract(record, '$.gold') IS NOT NULL)"
    return bool(store.query(f"SELECT 1 FROM judgements WHERE kind = ?{human if checked else ''} LIMIT 1", (kind,)))
