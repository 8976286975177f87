"""The SQLite file: its schema, and group commits: whoever writes, writes for all who wait."""

import secrets
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from spoofcell.errors import SpoofcellError, StorageFull, one_line, reading
from spoofcell.storage import check_format

FORMAT = 1
APPLICATION_ID = int.from_bytes(b"spfc")
RETRY_AFTER_S = 1.0

SCHEMA = f"""
BEGIN;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT};
CREATE TABLE settings (key TEXT PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE trials (id TEXT PRIMARY KEY, seed INTEGER, deployment TEXT) WITHOUT ROWID;
CREATE TABLE tickets (
    ticket TEXT PRIMARY KEY, trial TEXT, scored INTEGER,
    reports INTEGER DEFAULT 0, next_sequence INTEGER DEFAULT 0, state BLOB
);
CREATE INDEX tickets_by_trial ON tickets (trial);
CREATE TABLE batches (
    id INTEGER PRIMARY KEY, stream TEXT, sequence INTEGER, time REAL, request TEXT,
    checksum INTEGER, reports INTEGER, state BLOB, positions_m BLOB, powers_mw BLOB,
    UNIQUE (stream, sequence)
);
CREATE INDEX batches_by_arrival ON batches (stream, id);
CREATE TABLE events (
    last_id INTEGER PRIMARY KEY, count INTEGER, kind TEXT, trial TEXT, cell INTEGER, time REAL,
    request TEXT, users INTEGER, indices BLOB, excess_mw BLOB, powers_mw BLOB, positions_m BLOB
);
CREATE INDEX events_by_trial ON events (trial, kind) WHERE trial IS NOT NULL;
CREATE INDEX alerts ON events (kind) WHERE kind != 'violation';
CREATE TABLE totals (
    kind TEXT, trial TEXT, cell INTEGER, count INTEGER, PRIMARY KEY (trial, kind, cell)
) WITHOUT ROWID;
CREATE TRIGGER count_in AFTER INSERT ON events BEGIN
    INSERT INTO totals VALUES (new.kind, coalesce(new.trial, ''), new.cell, new.count)
    ON CONFLICT DO UPDATE SET count = count + new.count;
END;
CREATE TRIGGER count_out AFTER DELETE ON events BEGIN
    UPDATE totals SET count = count - old.count
    WHERE trial = coalesce(old.trial, '') AND kind = old.kind AND cell = old.cell;
END;
COMMIT;
"""

Found = TypeVar("Found")
Write = Callable[[sqlite3.Connection], Any]
Pending = tuple[Write, int, "Future[Any]"]


class Database:
    def __init__(self, path: Path, max_bytes: int) -> None:
        with reading(path, "spoofcell log"):
            self._writer = _open(path, max_bytes)
        self._reader = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self._reading = threading.Lock()
        self._waiting: deque[Pending] = deque()
        self._writing = threading.Lock()
        self._lacking_bytes, self._retry_at = 0, 0.0
        self.secret: str = self.setting("secret") or self.set("secret", secrets.token_hex(16))

    def close(self) -> None:
        with self._reading, self._writing:
            self._reader.close()
            self._writer.close()

    def read(self, query: str, values: Sequence[Any] = ()) -> list[Any]:
        return self.scan(query, values, list)

    def scan(
        self, query: str, values: Sequence[Any], take: Callable[[sqlite3.Cursor], Found]
    ) -> Found:
        """What `take` makes of a query's rows. It need not read them all."""
        with self._reading:
            cursor = self._reader.cursor()
            try:
                return take(cursor.execute(query, values))
            except sqlite3.DatabaseError as error:
                raise StorageFull(f"the log cannot be read: {one_line(error)}") from error
            finally:
                cursor.close()

    def submit(self, write: Write, size: int = 0) -> "Future[Any]":
        """Queue `write`, of about `size` bytes. The future has ended after the next `flush`."""
        future: Future[Any] = Future()
        self._waiting.append((write, size, future))
        return future

    def flush(self, *, wait: bool = True) -> bool:
        """Commit all that is queued. Without `wait`, give up if another thread is writing."""
        if not self._writing.acquire(wait):
            return False
        try:
            if group := [self._waiting.popleft() for _ in range(len(self._waiting))]:
                self._commit(group)
        finally:
            self._writing.release()
        return True

    def write(self, write: Write, size: int = 0) -> Any:
        future = self.submit(write, size)
        self.flush()
        return future.result()

    def setting(self, key: str) -> Any:
        rows = self.read("SELECT value FROM settings WHERE key = ?", [key])
        return rows[0][0] if rows else None

    def set(self, key: str, value: Any) -> Any:
        self.write(
            lambda db: db.execute("REPLACE INTO settings VALUES (?, ?)", [key, value]).close()
        )
        return value

    @property
    def full(self) -> bool:
        return self._lacking_bytes > 0

    def require_room(self) -> None:
        """After a failed write, refuse until one as large would succeed.

        Refusing only the reports that need logging would tell any client which ones those are.
        """
        if self.full and time.monotonic() >= self._retry_at:
            self._retry_at = time.monotonic() + RETRY_AFTER_S
            with suppress(StorageFull):
                self.write(self._try_room)
                self._lacking_bytes = 0
        if self.full:
            raise _no_room()

    def free(self, write: Write) -> Any:
        """Make a write that releases space."""
        result = self.write(write)
        self._retry_at = 0
        return result

    def _try_room(self, db: sqlite3.Connection) -> None:
        db.execute("REPLACE INTO settings VALUES ('room', zeroblob(?))", [self._lacking_bytes])
        db.execute("DELETE FROM settings WHERE key = 'room'")

    def _commit(self, group: list[Pending]) -> None:
        try:
            with self._writer:
                self._writer.execute("BEGIN")
                results = [write(self._writer) for write, _, _ in group]
        except Exception as error:
            if len(group) > 1:
                for entry in group:
                    self._commit([entry])
                return
            for _, size, future in group:
                if isinstance(error, sqlite3.DatabaseError):
                    self._lacking_bytes = max(self._lacking_bytes, size + 2**16)
                future.set_exception(_no_room(error) if isinstance(error, sqlite3.Error) else error)
        else:
            for (_, _, future), result in zip(group, results, strict=True):
                future.set_result(result)


def _no_room(error: Exception | None = None) -> StorageFull:
    cause = one_line(error) if error else "it is at its size cap, or the disk is full"
    return StorageFull(
        f"the log cannot be written ({cause}); the operator must export and prune it"
    )


def _open(path: Path, max_bytes: int) -> sqlite3.Connection:
    db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    try:
        if not db.execute("SELECT count(*) FROM sqlite_schema").fetchone()[0]:
            db.execute("PRAGMA page_size = 16384")
            db.executescript(SCHEMA)
        if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise SpoofcellError("it is another program's database")
        check_format("log", db.execute("PRAGMA user_version").fetchone()[0], FORMAT)
        pages = max_bytes // db.execute("PRAGMA page_size").fetchone()[0]
        for pragma in (
            "journal_mode = WAL",
            "synchronous = FULL",
            "secure_delete = OFF",
            f"max_page_count = {pages}",
        ):
            db.execute(f"PRAGMA {pragma}")
    except BaseException:
        db.close()
        raise
    return db
