"""Read a database that a world has written. It may hold anything, so this too is sandboxed."""

import math
import sqlite3
from collections import Counter
from typing import Any

MOST_ROWS = 1000
"""Of each table and kind of change, this many rows are given. All are counted."""

Row = dict[str, Any]


def query(database: bytes, sql: str, parameters: list[Any]) -> list[Row]:
    connection = _open(main=database)
    cursor = connection.execute(sql, parameters)
    columns = [column[0] for column in cursor.description or ()]
    return [_row(columns, values) for values in cursor]


def samples(database: bytes) -> dict[str, dict[str, list[Any]]]:
    """A few values of each column of each table."""
    connection = _open(main=database)
    return {
        table: {
            column: [
                value
                for (value,) in connection.execute(
                    f"SELECT DISTINCT {_quoted(column)} FROM {_quoted(table)} "
                    f"WHERE typeof({_quoted(column)}) IN ('integer', 'text') LIMIT 5"
                )
            ]
            for column in _columns(connection, "main", table)
        }
        for table in _tables(connection, "main")
    }


def changes(before: bytes, after: bytes) -> dict[str, Any]:
    """The rows that were added, removed and changed, by table. A primary key ties them."""
    connection = _open(main=after, earlier=before)
    found = {}
    for table in dict.fromkeys(_tables(connection, "main") + _tables(connection, "earlier")):
        old, new = (_contents(connection, side, table) for side in ("earlier", "main"))
        if old != new and (difference := _difference(old, new)):
            found[table] = difference
    return found


Contents = tuple[dict[str, bool], list[tuple[Any, ...]]]
"""Each column, with whether it is part of the key; and the rows."""


def _difference(old: Contents, new: Contents) -> dict[str, Any] | None:
    before, after = Counter(old[1]), Counter(new[1])
    removed = [_row(list(old[0]), values) for values in (before - after).elements()]
    added = [_row(list(new[0]), values) for values in (after - before).elements()]
    changed = []
    key = [column for column, is_key in new[0].items() if is_key and column in old[0]]
    if key:
        gone = {tuple(row[column] for column in key): row for row in removed}
        for row in added:
            if earlier := gone.pop(tuple(row[column] for column in key), None):
                changed.append({"before": earlier, "after": row})
        paired = {id(row) for pair in changed for row in pair.values()}
        added, removed = ([r for r in rows if id(r) not in paired] for rows in (added, removed))
    kinds: dict[str, list[Any]] = {"added": added, "changed": changed, "removed": removed}
    if not any(kinds.values()):
        return None
    counts = {kind: len(rows) for kind, rows in kinds.items() if rows}
    return {kind: rows[:MOST_ROWS] for kind, rows in kinds.items()} | {"counts": counts, "key": key}


def _open(**databases: bytes) -> sqlite3.Connection:
    connection = sqlite3.connect(":memory:")
    connection.text_factory = lambda data: data.decode(errors="replace")
    for name, data in databases.items():
        if name != "main":
            connection.execute(f"ATTACH ':memory:' AS {name}")
        if data:
            connection.deserialize(data, name=name)
    connection.execute("PRAGMA query_only = ON")
    return connection


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _tables(connection: sqlite3.Connection, side: str) -> list[str]:
    listing = f"SELECT name FROM {side}.sqlite_master WHERE type = 'table'"
    return [name for (name,) in connection.execute(listing) if not name.startswith("sqlite_")]


def _columns(connection: sqlite3.Connection, side: str, table: str) -> dict[str, bool]:
    listing = connection.execute(f"PRAGMA {side}.table_info({_quoted(table)})")
    return {column[1]: bool(column[5]) for column in listing}


def _contents(connection: sqlite3.Connection, side: str, table: str) -> Contents:
    if not (columns := _columns(connection, side, table)):
        return {}, []
    select = f"SELECT {', '.join(map(_quoted, columns))} FROM {side}.{_quoted(table)}"
    return columns, connection.execute(select).fetchall()


def _row(columns: list[str], values: tuple[Any, ...]) -> Row:
    return {column: _cell(value) for column, value in zip(columns, values, strict=True)}


def _cell(value: Any) -> Any:
    if isinstance(value, bytes):
        return f"x'{value.hex()}'"
    return str(value) if isinstance(value, float) and math.isinf(value) else value
