"""The store's cache keys in memory, so that a new call needs no query to be found missing."""

import time

from steelyard.store.database import Store

_MOST_KEYS = 100_000
# How late another command's reply may be noticed. A call that it has under way is never noticed either.
_STALE_SECONDS = 0.05


class KnownKeys:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._keys: set[bytes] | None = set()
        self._last_id, self._good_until = 0, 0.0

    def may_hold(self, key: bytes) -> bool:
        """Always true for a store with too many keys to keep."""
        if self._keys is not None and (now := time.monotonic()) > self._good_until:
            self._good_until = now + _STALE_SECONDS
            last = self._store.query("SELECT coalesce(max(id), 0) FROM calls")[0][0]
            if last > _MOST_KEYS:
                self._keys = None
            else:
                rows = self._store.query("SELECT key FROM calls WHERE id >= ?", (self._last_id,))
                self._keys.update(row[0] for row in rows)
                self._last_id = last
        return self._keys is None or key in self._keys

    def add(self, key: bytes) -> None:
        if self._keys is not None:
            self._keys.add(key)
