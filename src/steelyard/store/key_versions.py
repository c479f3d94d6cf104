"""The parts of a cache key that the store keeps: `--fresh` generations, name slots and file versions."""

from collections.abc import Mapping

from steelyard.store.database import Store


def read_generation(store: Store, scope: bytes) -> int:
    """How many times `--fresh` has been used in this scope."""
    rows = store.query("SELECT generation FROM generations WHERE scope = ?", (scope,))
    return int(rows[0][0]) if rows else 0


def start_generation(store: Store, scope: bytes) -> int:
    with store.transaction() as db:
        db.execute(
            "INSERT INTO generations VALUES (?, 1) ON CONFLICT (scope) DO UPDATE SET generation = generation + 1",
            (scope,),
        )
        return read_generation(store, scope)


def read_slots(store: Store, identity: bytes) -> dict[str, int]:
    """Each name for one model gets its own set of cached replies. This gives their numbers, oldest name first."""
    return dict(store.query("SELECT name, slot FROM slots WHERE identity = ? ORDER BY rowid", (identity,)))


def save_slot(store: Store, identity: bytes, name: str, slot: int) -> None:
    with store.transaction() as db:
        db.execute("INSERT OR REPLACE INTO slots VALUES (?, ?, ?)", (identity, name, slot))


def read_versions(store: Store, model: bytes) -> dict[str, list[tuple[str, str]]]:
    """Each cached version of a Python model, with the paths and hashes of the files that it depends on."""
    versions: dict[str, list[tuple[str, str]]] = {}
    for version, *file in store.query("SELECT version, path, hash FROM files WHERE model = ? ORDER BY rowid", (model,)):
        versions.setdefault(version, []).append((file[0], file[1]))
    return versions


def save_files(store: Store, model: bytes, version: str, files: Mapping[str, str | None]) -> None:
    """Add files to a version. One with no hash is the function's own output, and is taken out."""
    with store.transaction() as db:
        for path, hashed in files.items():
            if hashed is None:
                db.execute("DELETE FROM files WHERE (model, version, path) = (?, ?, ?)", (model, version, path))
            else:
                db.execute("INSERT OR IGNORE INTO files VALUES (?, ?, ?, ?)", (model, version, path, hashed))
