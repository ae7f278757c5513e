"""SQLite databases as bytes: read whole from a file, or built from SQL."""

import errno
import os
import re
import sqlite3
import stat
import tempfile
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import lru_cache
from pathlib import Path

from kiln_core.store.kinds import MAX_SEED_BYTES, World
from kiln_core.store.reading import refuse_escape, stamp
from kiln_core.worlds.errors import WorldError
from kiln_core.worlds.inside import SUFFIXES

HEADER = b"SQLite format 3\0"
SQL_SECONDS = 60
_MARK = slice(68, 72)
"""The header's application id, where a seed that we build has a checksum of its SQL."""
_QUOTED_OR_SEMICOLON = re.compile(
    r"""'[^']*'?|"[^"]*"?|`[^`]*`?|\[[^]]*]?|--[^\n]*|/\*.*?(?:\*/|\Z)|(;)""", re.DOTALL
)
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EIO)
_CAUTIOUS = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


def read_whole(path: str | Path) -> bytes:
    """Every committed row, as one file that needs no log beside it.

    Only regular files are read, so a folder that a world controls cannot lead us elsewhere.
    Raises OSError where this machine is at fault, and not the file.
    """
    parts: dict[str, bytes] = {}
    for suffix in SUFFIXES:
        try:
            if data := _read_regular(f"{path}{suffix}"):
                parts[suffix] = data
        except OSError as error:
            if error.errno in _SHORTAGES:
                raise
            if not suffix:
                raise WorldError(f"The database {path} cannot be read: {error.strerror}.") from None
    if (data := parts.get("", b"")) and not data.startswith(HEADER):
        raise WorldError(f"{path} is not a SQLite database.")
    return _without_log(_merged(path, parts) if data and len(parts) > 1 else data)


def _read_regular(path: str) -> bytes:
    with open(path, "rb", buffering=0, opener=_cautiously) as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_SEED_BYTES:
            raise WorldError(f"{path} must be a regular file of at most {MAX_SEED_BYTES:,} bytes.")
        return file.read(status.st_size)


def _merged(path: str | Path, parts: dict[str, bytes]) -> bytes:
    with tempfile.TemporaryDirectory(prefix="kiln-nb-") as folder:
        for suffix, data in parts.items():
            Path(folder, f"copy{suffix}").write_bytes(data)
        try:
            with closing(sqlite3.connect(Path(folder, "copy"))) as connection:
                return connection.serialize()
        except sqlite3.OperationalError as error:  # It could not open or write its own copy.
            raise OSError(f"A copy of {path} could not be made: {error}.") from None
        except sqlite3.Error as error:
            raise WorldError(f"The database {path} is damaged: {error}.") from None


def _without_log(data: bytes) -> bytes:
    """Two bytes of the header ask for a write-ahead log, which no reader in memory can have."""
    return data[:18] + b"\1\1" + data[20:] if data[18:20] == b"\2\2" else data


def _cautiously(path: str, flags: int) -> int:
    return os.open(path, flags | _CAUTIOUS)


def read_database(path: str | os.PathLike[str]) -> bytes:
    """A database file with all that its write-ahead log holds. Nothing beside it is touched."""
    real = os.path.realpath(os.path.expanduser(path))
    return _read_database(real, tuple(stamp(real + suffix) for suffix in SUFFIXES))


@lru_cache(maxsize=16)
def _read_database(path: str, stamps: object) -> bytes:
    return read_whole(path)


def seed_of(world: World) -> bytes:
    """Empty for a world that has none."""
    if world.given_seed is not None or world.seed_path is None:
        return _without_log(world.given_seed or b"")
    if world.path:
        refuse_escape(world.seed_path)
    return read_database(world.seed_path)


def settled(seed: bytes, saved: Iterable[World]) -> bytes:
    """For a seed that we have just built, a saved one that the same SQL built, if there is one.

    SQL that reads the clock gives other bytes each time, and each would be a new version.
    """
    earlier = (world.seed or b"" for world in saved)
    return next((data for data in earlier if data[_MARK] == seed[_MARK]), seed)


def seed_from_sql(sql: str) -> bytes:
    """Run a script on an empty database. It can reach no file."""
    if "\n" not in sql and ";\r" in sql:  # SQLite would let a `--` comment run to the very end.
        sql = sql.replace("\r", "\n")
    with closing(_blank()) as connection:
        for line, statement in _statements(sql.removeprefix("\ufeff")):
            try:
                connection.execute(statement).fetchall()
            except (sqlite3.Error, ValueError) as error:
                cause = {
                    "interrupted": f"it ran for over {SQL_SECONDS} s",
                    "not authorized": "a seed cannot reach other files",
                    "authorization denied": "a seed cannot reach other files",
                }.get(str(error), error)
                raise WorldError(
                    f"The seed's SQL fails at line {line}: {cause}.\n    {statement.strip()[:200]}"
                ) from None
        return _finished(connection, sql)


def seed_from_statements(statements: list[str]) -> bytes:
    """As AgentWorldModel builds its databases: a statement that fails is passed over."""
    with closing(_blank()) as connection:
        for statement in statements:
            try:
                connection.execute(statement)
            except (sqlite3.Error, ValueError):
                continue
        return _finished(connection, "".join(statements))


def _blank() -> sqlite3.Connection:
    connection = sqlite3.connect(":memory:", isolation_level=None)
    connection.execute(f"PRAGMA max_page_count = {MAX_SEED_BYTES // 4096}")
    deadline = time.monotonic() + SQL_SECONDS
    connection.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
    connection.set_authorizer(_within_bounds)
    return connection


def _finished(connection: sqlite3.Connection, sql: str) -> bytes:
    connection.commit()
    mark = zlib.crc32(sql.encode(errors="replace")) >> 1
    connection.execute(f"PRAGMA application_id = {mark}")
    return connection.serialize()


def _within_bounds(action: int, subject: str | None, *details: object) -> int:
    is_global = action == sqlite3.SQLITE_PRAGMA and str(subject).lower().endswith(
        ("_directory", "_heap_limit", "max_page_count")
    )
    is_file = action == sqlite3.SQLITE_ATTACH and subject != ""  # VACUUM attaches a nameless one.
    return sqlite3.SQLITE_DENY if is_file or is_global else sqlite3.SQLITE_OK


def _statements(sql: str) -> Iterator[tuple[int, str]]:
    """Yield each statement, after the number of the line on which it starts."""
    start, line = 0, 1
    for end in [*_statement_ends(sql), len(sql)]:
        statement = sql[start:end]
        yield line + statement[: -len(statement.lstrip())].count("\n"), statement
        start, line = end, line + statement.count("\n")


def _statement_ends(sql: str) -> Iterator[int]:
    """Yield the position after each semicolon that ends a statement, in one pass over the SQL."""
    start, before = 0, ""
    for token in _QUOTED_OR_SEMICOLON.finditer(sql):
        if token[1]:
            piece, start = sql[start : token.end()], token.end()
            if "\0" in piece or sqlite3.complete_statement(before + piece):
                before = ""
                yield start
            else:  # Only a trigger goes on after a semicolon. This stands for all of it so far.
                before = "CREATE TRIGGER t BEGIN SELECT 1;"
