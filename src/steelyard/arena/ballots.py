"""Pairs that were shown to voters, and the one vote that each can take."""

import json
import secrets
from collections.abc import Mapping
from typing import Any

from steelyard.records.jsonio import dumps
from steelyard.store.database import Store, now
from steelyard.store.judgements import add_judgements

# Ballots lie beside the votes, under a kind that no table reads.
_BALLOTS = "ballots"


def add_ballot(store: Store, ballot: Mapping[str, Any]) -> str:
    """Commit a ballot, and return its id, which is random and so tells nothing about it."""
    key = secrets.token_hex(16)
    with store.transaction() as db:
        db.execute("INSERT INTO judgements VALUES (NULL, ?, ?, ?, ?)", (_BALLOTS, key, dumps(ballot).decode(), now()))
    return key


def read_ballot(store: Store, key: str) -> dict[str, Any] | None:
    """The ballot, with the `winner` of its vote, or None for that if it has none."""
    rows = store.query("SELECT kind, record FROM judgements WHERE kind IN (?, 'votes') AND key = ?", (_BALLOTS, key))
    found = {kind: json.loads(record) for kind, record in rows}
    return {**found[_BALLOTS], "winner": found.get("votes", {}).get("winner")} if _BALLOTS in found else None


def add_vote(store: Store, key: str, vote: Mapping[str, Any]) -> bool:
    """Commit a ballot's vote, synced to disk, unless it has one already. Return whether this one counted."""
    store.query("PRAGMA synchronous = FULL")
    try:
        return add_judgements(store, "votes", {key: vote}) == 1
    finally:
        store.query("PRAGMA synchronous = NORMAL")
