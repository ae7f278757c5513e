"""Keep models' replies in the user's state folder, so that a later run need not pay for them.

A request may have several replies, which are independent samples. Within one run each of them is
given to one asker only, and that holds across resumes and across the processes of one machine.
"""

from __future__ import annotations

import hashlib
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from uuid import uuid4

from kiln_core.base.state import state_folder

if TYPE_CHECKING:
    import sqlite3

T = TypeVar("T")

#: The entry of a call's `usage` that counts the replies which came from the cache.
REUSED = "reused_replies"
MOST_BYTES = 1_000_000_000
RUN_DAYS = 90
_TABLES = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS replies (
    id INTEGER PRIMARY KEY AUTOINCREMENT, request BLOB, asker TEXT, text BLOB, checksum INTEGER
);
CREATE INDEX IF NOT EXISTS by_request ON replies (request, asker);
CREATE TABLE IF NOT EXISTS given (
    run TEXT, reply INTEGER, request BLOB, asker TEXT, time REAL, PRIMARY KEY (run, reply)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS by_asker ON given (run, request, asker);
"""
_FREE = "request = :request AND NOT EXISTS (SELECT 1 FROM given WHERE run = :run AND reply = id)"
# An asker gets what this run gave it before, else the reply that it first asked for, else any.
_CHOICES = (
    "id = (SELECT reply FROM given WHERE run = :run AND request = :request AND asker = :asker)",
    f"asker = :asker AND {_FREE}",
    _FREE,
)
_GIVE = "INSERT OR REPLACE INTO given VALUES (:run, :reply, :request, :asker, :time)"


class ReplyCache:
    """One run's connection to the cache, for any thread. A cache that fails only costs a reply."""

    def __init__(self, run: str) -> None:
        self.run = run
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def take(self, request: bytes, asker: str, warnings: list[str]) -> str | None:
        """Return a reply to this request that no other asker of the run has had."""
        names = {"run": self.run, "request": request, "asker": asker, "time": time.time()}

        def choose(db: sqlite3.Connection) -> str | None:
            for choice in _CHOICES:
                query = f"SELECT id, text, checksum FROM replies WHERE {choice} LIMIT 1"
                if found := db.execute(query, names).fetchone():
                    reply, text, checksum = found
                    if isinstance(text, bytes) and zlib.crc32(text) == checksum:
                        db.execute(_GIVE, names | {"reply": reply})
                        return text.decode(errors="surrogatepass")
                    db.execute("DELETE FROM replies WHERE id = ?", [reply])
                    db.execute("DELETE FROM given WHERE run = ? AND reply = ?", [self.run, reply])
                    warnings.append("A cached reply was damaged, so the model was asked again.")
            return None

        return self._transact(choose, warnings)

    def keep(self, request: bytes, asker: str, reply: str, warnings: list[str]) -> None:
        names = {"run": self.run, "request": request, "asker": asker, "time": time.time()}
        text = reply.encode(errors="surrogatepass")

        def insert(db: sqlite3.Connection) -> None:
            values = request, asker, text, zlib.crc32(text)
            added = db.execute("INSERT INTO replies VALUES (NULL, ?, ?, ?, ?)", values)
            db.execute(_GIVE, names | {"reply": added.lastrowid})

        self._transact(insert, warnings)

    def forget_run(self, warnings: list[str]) -> None:
        """Forget who was given what in this run and in old ones, and trim a cache that is full."""

        def delete(db: sqlite3.Connection) -> None:
            long_ago = time.time() - RUN_DAYS * 86_400
            db.execute("DELETE FROM given WHERE run = ? OR time < ?", [self.run, long_ago])
            pragmas = "page_count", "freelist_count", "page_size"
            pages, free, size = (db.execute(f"PRAGMA {name}").fetchone()[0] for name in pragmas)
            if (pages - free) * size > MOST_BYTES:
                older = "id <= (SELECT (min(id) + max(id)) / 2 FROM replies)"
                db.execute(f"DELETE FROM replies WHERE {older}")
                db.execute("DELETE FROM given WHERE reply NOT IN (SELECT id FROM replies)")

        self._transact(delete, warnings)

    def _transact(self, work: Callable[[sqlite3.Connection], T], warnings: list[str]) -> T | None:
        import sqlite3  # Every call imports this module, and few use the cache.

        with self._lock:
            try:
                if self._connection is None:
                    self._connection = sqlite3.connect(_path(), timeout=10, check_same_thread=False)
                    self._connection.executescript(_TABLES)
                with self._connection as db:
                    db.execute("BEGIN IMMEDIATE")
                    return work(db)
            except (sqlite3.Error, OSError) as error:
                self._disconnect()
                warnings.append(_recover(error))
                return None

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None


def _path() -> Path:
    return state_folder("replies") / "replies.db"


def _recover(error: Exception) -> str:
    """Move a damaged cache out of the way, and say what happened."""
    if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        with suppress(OSError):
            aside = _path().replace(_path().with_suffix(".damaged"))
            return (
                f"The reply cache was damaged ({error}), so a new one was started. "
                f"The old one is {aside}."
            )
    return f"The reply cache could not be used ({error}), so the model was asked."


class CachedReplies:
    """The cache as one call of a scorer sees it. `asker` names the row and the scorer."""

    def __init__(self, cache: ReplyCache, asker: str) -> None:
        self._cache, self._asker = cache, asker
        self._asked: Counter[bytes] = Counter()

    def entry(self, request: str, warnings: list[str]) -> CacheEntry:
        """Return the place for a request's reply. Each repeat within the call has its own."""
        digest = hashlib.sha256(request.encode(errors="surrogatepass")).digest()
        self._asked[digest] += 1
        return CacheEntry(self._cache, digest, f"{self._asker}/{self._asked[digest]}", warnings)


class CacheEntry:
    """The place of one reply. Trouble with the cache is added to `warnings`."""

    def __init__(self, cache: ReplyCache, request: bytes, asker: str, warnings: list[str]) -> None:
        self._cache, self._request, self._asker, self._warnings = cache, request, asker, warnings

    def take(self) -> str | None:
        return self._cache.take(self._request, self._asker, self._warnings)

    def keep(self, reply: str) -> None:
        self._cache.keep(self._request, self._asker, reply, self._warnings)


#: The cache that a call uses if it starts on this thread now.
replies_in_use: ContextVar[CachedReplies | None] = ContextVar("replies_in_use", default=None)


@contextmanager
def using(replies: CachedReplies) -> Iterator[None]:
    """Have the calls that start inside the block, and the tools they call, use cached replies."""
    token = replies_in_use.set(replies)
    try:
        yield
    finally:
        replies_in_use.reset(token)


@contextmanager
def cached_run(
    is_wanted: bool, out: Path | None, overwrite: bool, warnings: list[str]
) -> Iterator[str | None]:
    """Give the name of a run that uses the cache. A resume of an output file has the same name."""
    if not is_wanted:
        yield None
        return
    cache = ReplyCache(_run_name(out))
    try:
        if out and (overwrite or not out.exists()):
            cache.forget_run(warnings)
        yield cache.run
    finally:
        if out is None:
            cache.forget_run(warnings)
        cache.close()


def _run_name(out: Path | None) -> str:
    if out is None:
        return uuid4().hex[:16]
    return hashlib.sha256(bytes(out.resolve())).hexdigest()[:16]
