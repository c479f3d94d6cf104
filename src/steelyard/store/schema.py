"""The store's tables. Migrations are only ever appended; the format version is their count."""

import json
import sqlite3
from collections.abc import Callable

from steelyard.records.jsonio import digest
from steelyard.store.parts import pack_stored_rows

APPLICATION_ID = 0x53544C59  # "STLY"

# New in format 2. A store of format 1 that is only read gets them empty and in memory.
LOOKUP_TABLES = (
    # Each name for one model has its own set of draws.
    "TABLE slots (identity BLOB NOT NULL, name TEXT NOT NULL, slot INTEGER NOT NULL, UNIQUE (identity, name))",
    # The modules and data behind each version of a function's replies. A path with two hashes never matches again.
    """TABLE files (
        model BLOB NOT NULL, version TEXT NOT NULL, path TEXT NOT NULL, hash TEXT NOT NULL,
        UNIQUE (model, version, path, hash))""",
)


def _fill_slots(db: sqlite3.Connection) -> None:
    """In format 1, names for one model had their draws by their order in the command."""
    for (text,) in db.execute("SELECT models FROM runs ORDER BY id").fetchall():
        models = json.loads(text)
        for place, (name, about) in enumerate(models.items()):
            identity = {key: value for key, value in about.items() if key not in ("settings", "system", "prompt")}
            slot = list(models.values())[:place].count(about)
            db.execute("INSERT OR IGNORE INTO slots VALUES (?, ?, ?)", (digest(identity), name, slot))


MIGRATIONS: tuple[tuple[str | Callable[[sqlite3.Connection], None], ...], ...] = (
    (
        # Every reply ever paid for. `key` is a digest of the model's identity and the request.
        """CREATE TABLE calls (
            id INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE, model TEXT NOT NULL,
            request TEXT NOT NULL, reply TEXT NOT NULL, created REAL NOT NULL)""",
        # `--fresh` moves a model and task on to a new generation of cache keys.
        "CREATE TABLE generations (scope BLOB PRIMARY KEY, generation INTEGER NOT NULL)",
        """CREATE TABLE runs (
            id INTEGER PRIMARY KEY, kind TEXT NOT NULL, task TEXT NOT NULL, fingerprint TEXT NOT NULL,
            item_set INTEGER NOT NULL, samples INTEGER NOT NULL, models TEXT NOT NULL, metrics TEXT NOT NULL,
            definition TEXT NOT NULL, started TEXT NOT NULL, finished TEXT, summary TEXT)""",
        # Runs over the same items share one copy of them.
        """CREATE TABLE item_sets (
            id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, size INTEGER NOT NULL, tags TEXT NOT NULL)""",
        """CREATE TABLE items (
            item_set INTEGER NOT NULL, position INTEGER NOT NULL, task TEXT NOT NULL, item TEXT NOT NULL,
            variant TEXT, cluster TEXT, tags TEXT, record TEXT NOT NULL, PRIMARY KEY (item_set, position))""",
        "CREATE INDEX items_by_id ON items (item_set, item)",
        """CREATE TABLE episodes (
            id INTEGER PRIMARY KEY, run INTEGER NOT NULL, model TEXT NOT NULL, position INTEGER NOT NULL,
            sample INTEGER NOT NULL, cost REAL, latency REAL, input_tokens INTEGER, output_tokens INTEGER,
            transcript TEXT NOT NULL)""",
        "CREATE INDEX episodes_by_item ON episodes (run, model, position, sample)",
        """CREATE TABLE scores (
            episode INTEGER NOT NULL, metric TEXT NOT NULL, score REAL, status TEXT NOT NULL, answer TEXT,
            reason TEXT, extra TEXT, PRIMARY KEY (episode, metric)) WITHOUT ROWID""",
        # Rows of the votes and ratings tables. `key` makes a row that is sent twice count once.
        """CREATE TABLE judgements (
            id INTEGER PRIMARY KEY, kind TEXT NOT NULL, key TEXT NOT NULL, record TEXT NOT NULL,
            created TEXT NOT NULL, UNIQUE (kind, key))""",
    ),
    (
        "CREATE TABLE parts (digest BLOB NOT NULL UNIQUE, content TEXT NOT NULL)",
        *(f"CREATE {table}" for table in LOOKUP_TABLES),
        _fill_slots,
        pack_stored_rows,
    ),
)

FORMAT_VERSION = len(MIGRATIONS)
INSERT_EPISODE = "INSERT INTO episodes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
INSERT_SCORE = "INSERT INTO scores VALUES (?, ?, ?, ?, ?, ?, ?)"
