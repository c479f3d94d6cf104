"""Open the store's SQLite file, and write to it one process at a time."""

import logging
import os
import sqlite3
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, Self

from steelyard.records.errors import StoreError
from steelyard.store.parts import unpack
from steelyard.store.schema import APPLICATION_ID, FORMAT_VERSION, LOOKUP_TABLES, MIGRATIONS

if sys.platform != "win32":
    import fcntl

FILE_NAME = "store.db"
BUSY_SECONDS = 60
_IMMUTABLE = "ro&immutable=1"


def is_store(path: Path) -> bool:
    return (path / FILE_NAME).is_file()


def utc_now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


class Store:
    """A connection to the store in `folder`. Only a `writable` one creates or changes it."""

    def __init__(self, folder: Path | str, *, writable: bool = False) -> None:
        self.folder = Path(folder)
        self._lock: IO[bytes] | None = None
        if not writable and not is_store(self.folder):
            raise StoreError(
                f"There is no store in {self.folder}. Run a task first, name a results file, or give --store DIR."
            )
        with self._explaining():
            # Looked at before anything is opened for writing, so that a newer store stays untouched.
            self.version = self._version_on_disk()
            self.writable = writable or self.version == 0
            self.connection = self._open_for_writing() if self.writable else self._connect("ro")
            for table in LOOKUP_TABLES if self.version == 1 else ():
                self.connection.execute(f"CREATE TEMP {table}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._exclusive():  # closing checkpoints
            self.connection.close()
        if self._lock:
            self._lock.close()
            self._lock = None

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        try:
            return self.connection.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._explain(error) from error

    def batches(self, sql: str, parameters: Sequence[Any] = (), size: int = 20_000) -> Iterator[list[Any]]:
        """A large result, a part at a time."""
        with self._explaining():
            cursor = self.connection.execute(sql, parameters)
            while rows := cursor.fetchmany(size):
                yield rows

    def unpack(self, stored: str) -> Any:
        """An item, request, reply or transcript, with its parts put back."""
        try:
            return unpack(self.connection, stored)
        except sqlite3.Error as error:
            raise self._explain(error) from error

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """All of the writes inside are kept, or none."""
        with self._explaining(), self._exclusive():
            self.connection.execute("BEGIN IMMEDIATE")
            try:
                yield self.connection
                self.connection.execute("COMMIT")
            finally:
                if self.connection.in_transaction:
                    self.connection.execute("ROLLBACK")

    def _is_checkpointed(self) -> bool:
        """Whether the file alone is the whole store, so that it can be read without making the log's side files."""
        return not (self.folder / f"{FILE_NAME}-wal").exists()

    def _connect(self, mode: str) -> sqlite3.Connection:
        if mode == "ro" and self._is_checkpointed() and not os.access(self.folder, os.W_OK):
            mode = _IMMUTABLE
        address = f"{(self.folder / FILE_NAME).resolve().as_uri()}?mode={mode}"
        return sqlite3.connect(address, uri=True, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)

    def _version_on_disk(self) -> int:
        if not is_store(self.folder):
            return 0
        with closing(self._connect(_IMMUTABLE if self._is_checkpointed() else "ro")) as connection:
            version, owner, tables = connection.execute(
                "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version, pragma_application_id"
            ).fetchone()
        if version > FORMAT_VERSION:
            raise StoreError(
                f"The store in {self.folder} has format version {version}, and this steelyard reads up to "
                f"{FORMAT_VERSION}. Upgrade steelyard; the store was not changed."
            )
        if tables and owner != APPLICATION_ID:
            raise StoreError(f"{self.folder / FILE_NAME} is another program's database. Choose another --store.")
        return int(version)

    def _open_for_writing(self) -> sqlite3.Connection:
        self.folder.mkdir(parents=True, exist_ok=True)
        self._lock = (self.folder / "write.lock").open("ab")
        self.connection = connection = self._connect("rwc")
        with self._exclusive():
            if connection.execute("PRAGMA journal_mode = WAL").fetchone()[0] != "wal":
                raise sqlite3.OperationalError("locking protocol")
        # NORMAL survives a killed process; a power cut may lose the last commits, but not the file.
        connection.executescript("PRAGMA synchronous = NORMAL; PRAGMA cache_size = -65536;")
        self._migrate()
        return connection

    def _migrate(self) -> None:
        """One transaction, so that a kill or a full disk leaves the store as it was."""
        with self.transaction() as db:
            version = db.execute("PRAGMA user_version").fetchone()[0]
            if upgrading := 0 < version < FORMAT_VERSION:
                logging.getLogger("steelyard").info("Upgrading the format of the store in %s.", self.folder)
            for number, steps in enumerate(MIGRATIONS[version:], version + 1):
                for step in steps:
                    db.execute(step) if isinstance(step, str) else step(db)
                db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                db.execute(f"PRAGMA user_version = {number}")
        self.version = FORMAT_VERSION
        if upgrading:
            with self._exclusive(), suppress(sqlite3.OperationalError):  # with no room, the space is reused instead
                db.execute("VACUUM")

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        # SQLite before 3.51.3 can lose commits when one connection writes while another checkpoints.
        if self._lock is None or sys.platform == "win32":
            yield
            return
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(self._lock, fcntl.LOCK_UN)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise self._explain(error) from error

    def _explain(self, error: Exception) -> StoreError:
        cause = str(error)
        if any(sign in cause for sign in ("full", "I/O", "No space", "too large", "quota")):
            advice = "The disk may be full. Free some space and run again: stored replies are kept."
        elif any(sign in cause for sign in ("Permission denied", "not permitted", "Read-only", "readonly")):
            advice = "It is read-only. To add to it, make it writable, or copy it and give the copy as --store."
        elif "lock" in cause.replace(str(self.folder), "").replace(".lock", ""):
            advice = "Its file system may not support locking, as network drives often don't. Use a local --store."
        else:
            advice = "Check the folder, or choose another with --store."
        return StoreError(f"Cannot use the store in {self.folder}: {cause}. {advice}")
