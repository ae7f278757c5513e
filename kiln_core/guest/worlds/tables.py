"""Read a database that a world has written. It may hold anything, so this too is sandboxed."""

import math
import sqlite3
from collections import Counter
from typing import Any

MOST_ROWS = 1000
"""Of each table and kind of change, this many rows are given. All are counted."""

Row = dict[str, Any]


def query(database: bytes, sql: str, parameters: list[Any]) -> list[Row]:
    """Return the rows of one query."""
    connection = opened(main=database)
    cursor = connection.execute(sql, parameters)
    columns = [column[0] for column in cursor.description or ()]
    return [_row(columns, values) for values in cursor]


def samples(database: bytes, most: int) -> dict[str, dict[str, list[Any]]]:
    """Return up to `most` different numbers and texts from each column of each table."""
    connection = opened(main=database)
    return {
        table: {
            column: [
                _cell(value)
                for (value,) in connection.execute(
                    f"SELECT DISTINCT {_quoted(column)} FROM {_quoted(table)} "
                    f"WHERE typeof({_quoted(column)}) IN ('integer', 'real', 'text') "
                    f"AND length({_quoted(column)}) < 500 LIMIT {most:d}"
                )
            ]
            for column in columns_of(connection, "main", table)
        }
        for table in names(connection, "main")
    }


def latest_dates(connection: sqlite3.Connection, table: str, column: str) -> list[str]:
    """Return the latest of a column's values that begin like an ISO 8601 date."""
    name, day = _quoted(column), "[12][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*"
    select = f"SELECT {name} FROM {_quoted(table)} WHERE typeof({name}) = 'text' AND {name} GLOB ?"
    return [text for (text,) in connection.execute(f"{select} ORDER BY 1 DESC LIMIT 1000", [day])]


def changes(before: bytes, after: bytes) -> dict[str, Any]:
    """Return the rows that were added, removed and changed, by table. A primary key ties them."""
    connection = opened(main=after, earlier=before)
    found, unwritten = {}, _unwritten(connection, before, after)
    for table in dict.fromkeys(names(connection, "main") + names(connection, "earlier")):
        if table in unwritten:
            continue
        added, removed = rows_apart(connection, table, "main", "earlier")
        if added or removed:
            old, new = (columns_of(connection, side, table) for side in ("earlier", "main"))
            key = [column for column, is_key in new.items() if is_key and column in old]
            found[table] = _difference(added, removed, key)
    return found


def _unwritten(connection: sqlite3.Connection, before: bytes, after: bytes) -> set[str]:
    """Name the tables that are declared and stored exactly as before, and so need no comparing."""
    declared = "SELECT name, rootpage, sql FROM {}.sqlite_master WHERE type = 'table' AND rootpage"
    try:
        same = connection.execute(" INTERSECT ".join(map(declared.format, ("main", "earlier"))))
        unwritten = {name for name, _, _ in same}
        # Under `temp`, no table of the world's can stand in for SQLite's own list of pages.
        pages = list(connection.execute("SELECT name, pageno, pgsize FROM temp.dbstat('main')"))
    except sqlite3.Error:  # Not every build of SQLite has dbstat.
        return set()
    for name, number, size in pages:
        page = slice((number - 1) * size, number * size)
        if before[page] != after[page]:
            unwritten.discard(name)
    return unwritten


def _difference(added: list[Row], removed: list[Row], key: list[str]) -> dict[str, Any]:
    changed = []
    if key:
        gone = {tuple(row[column] for column in key): row for row in removed}
        for row in added:
            if earlier := gone.pop(tuple(row[column] for column in key), None):
                changed.append({"before": earlier, "after": row})
        paired = {id(row) for pair in changed for row in pair.values()}
        added, removed = ([r for r in rows if id(r) not in paired] for rows in (added, removed))
    kinds: dict[str, list[Any]] = {"added": added, "changed": changed, "removed": removed}
    counts = {kind: len(rows) for kind, rows in kinds.items() if rows}
    return {kind: rows[:MOST_ROWS] for kind, rows in kinds.items()} | {"counts": counts, "key": key}


def opened(**databases: bytes) -> sqlite3.Connection:
    """Open databases in memory, for reading, each under its name. One must be called main."""
    connection = sqlite3.Connection(":memory:")
    for name, data in databases.items():
        if name != "main":
            connection.execute(f"ATTACH ':memory:' AS {name}")
        if data:
            connection.deserialize(data, name=name)
    connection.execute("PRAGMA query_only = ON")
    connection.text_factory = lambda data: data.decode(errors="replace")
    return connection


def names(connection: sqlite3.Connection, side: str) -> list[str]:
    """List the tables of one of the open databases."""
    listing = f"SELECT name FROM {side}.sqlite_master WHERE type = 'table'"
    return [name for (name,) in connection.execute(listing) if not name.startswith("sqlite_")]


def columns_of(connection: sqlite3.Connection, side: str, table: str) -> dict[str, bool]:
    """Return each column of a table, with whether it is part of the primary key."""
    listing = connection.execute(f"PRAGMA {side}.table_info({_quoted(table)})")
    return {column[1]: bool(column[5]) for column in listing}


def rows_of(connection: sqlite3.Connection, side: str, table: str) -> list[Row]:
    """Return every row of a table, or none if there is no such table."""
    columns, rows = _contents(connection, side, table)
    return [_row(columns, values) for values in rows]


def rows_apart(
    connection: sqlite3.Connection, table: str, side: str, other: str
) -> tuple[list[Row], list[Row]]:
    """Return the rows of a table that only `side` has, and those that only `other` has."""
    try:
        columns = other_columns = list(columns_of(connection, side, table))
        if columns != list(columns_of(connection, other, table)) or "_rowid_" in columns:
            raise sqlite3.OperationalError
        ours = _unlike(connection, table, columns, side, other)
        sizes = {_size(connection, each, table) for each in (side, other)}
        theirs = _unlike(connection, table, columns, other, side) if ours or len(sizes) > 1 else []
    except sqlite3.OperationalError:  # It has no row ids to pair by, or its columns have changed.
        columns, ours = _contents(connection, side, table)
        other_columns, theirs = _contents(connection, other, table)
    if ours == theirs:
        return [], []
    here, there = Counter(ours), Counter(theirs)
    return (
        [_row(columns, values) for values in (here - there).elements()],
        [_row(other_columns, values) for values in (there - here).elements()],
    )


def _unlike(
    connection: sqlite3.Connection, table: str, columns: list[str], side: str, other: str
) -> list[tuple[Any, ...]]:
    """Return the rows that the other side lacks under the same row id. Most never reach Python."""
    names, table = list(map(_quoted, columns)), _quoted(table)
    ours, theirs = (", ".join(f"{alias}.{name}" for name in names) for alias in "ab")
    exactly = ", ".join(f"a.{name} COLLATE BINARY" for name in names)
    return connection.execute(
        f"SELECT {ours} FROM {side}.{table} a LEFT JOIN {other}.{table} b ON a._rowid_ = b._rowid_ "
        f"WHERE b._rowid_ IS NULL OR ({exactly}) IS NOT ({theirs}) ORDER BY a._rowid_"
    ).fetchall()


def _size(connection: sqlite3.Connection, side: str, table: str) -> int:
    return int(connection.execute(f"SELECT count(*) FROM {side}.{_quoted(table)}").fetchone()[0])


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _contents(
    connection: sqlite3.Connection, side: str, table: str
) -> tuple[list[str], list[tuple[Any, ...]]]:
    if not (columns := list(columns_of(connection, side, table))):
        return [], []
    select = f"SELECT {', '.join(map(_quoted, columns))} FROM {side}.{_quoted(table)}"
    return columns, connection.execute(select).fetchall()


def _row(columns: list[str], values: tuple[Any, ...]) -> Row:
    return {column: _cell(value) for column, value in zip(columns, values, strict=True)}


def _cell(value: Any) -> Any:
    if isinstance(value, bytes):
        return f"x'{value.hex()}'"
    return str(value) if isinstance(value, float) and math.isinf(value) else value
