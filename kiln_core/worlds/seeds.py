"""Read the database that a world starts from, or build one from SQL."""

import random
import re
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing

from kiln_core.guest.worlds import sql_functions
from kiln_core.store.databases import MAX_SEED_BYTES, read_database, without_log
from kiln_core.store.kinds import World
from kiln_core.store.reading import refuse_escape
from kiln_core.store.world_tasks import timestamp_of
from kiln_core.worlds.errors import WorldError
from kiln_core.worlds.settings import checked_pins

SQL_SECONDS = 60
_MARK = slice(68, 72)
"""The header's application id, where a seed that we build has a checksum of its SQL."""
_QUOTED_OR_SEMICOLON = re.compile(
    r"""'[^']*'?|"[^"]*"?|`[^`]*`?|\[[^]]*]?|--[^\n]*|/\*.*?(?:\*/|\Z)|(;)""", re.DOTALL
)


def seed_of(world: World) -> bytes:
    """Return the seed ready to be opened in memory. It is empty for a world that has none."""
    if world.given_seed is not None or world.seed_path is None:
        return without_log(world.given_seed or b"")
    if world.path:
        refuse_escape(world.seed_path)
    return read_database(world.seed_path)


def settled(seed: bytes, saved: Iterable[World]) -> bytes:
    """Return a saved seed that the same SQL built, if there is one, and otherwise this new seed.

    SQL that reads the clock gives other bytes each time, and each would be a new version.
    """
    earlier = (world.seed or b"" for world in saved)
    return next((data for data in earlier if data[_MARK] == seed[_MARK]), seed)


def seed_from_sql(sql: str, now: str | None = None) -> bytes:
    """Run a script on an empty database. It can reach no file.

    With `now`, that is the script's clock, and it builds the same seed every time.
    """
    now = checked_pins(now, None)[0]
    if "\n" not in sql and ";\r" in sql:  # SQLite would let a `--` comment run to the very end.
        sql = sql.replace("\r", "\n")
    with closing(_blank(now)) as connection:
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
        return _finished(connection, sql + (now or ""))


def seed_from_statements(statements: list[str], now: str | None = None) -> bytes:
    """Build a database as AgentWorldModel does, passing over any statement that fails."""
    with closing(_blank(now)) as connection:
        for statement in statements:
            try:
                connection.execute(statement)
            except (sqlite3.Error, ValueError):
                continue
        return _finished(connection, "".join(statements) + (now or ""))


def _blank(now: str | None) -> sqlite3.Connection:
    connection = sqlite3.connect(":memory:", isolation_level=None)
    connection.execute(f"PRAGMA max_page_count = {MAX_SEED_BYTES // 4096}")
    deadline = time.monotonic() + SQL_SECONDS
    connection.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
    connection.set_authorizer(_within_bounds)
    if now:
        sql_functions.use_clock(connection, lambda: timestamp_of(now))
        sql_functions.use_chance(connection, random.Random(0).randbytes)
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
