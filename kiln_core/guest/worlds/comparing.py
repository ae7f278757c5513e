"""The one-line verifier: did the agent make the same changes as the solution?"""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from kiln_core.guest.worlds import made_up, tables

SHOWN = 5

unsteady: dict[str, made_up.Variation] = {}
"""The columns, as "table.column", that the running verifier's solution fills by clock or by chance.
They were found by playing the solution twice."""
clock_gap = 0.0
"""How many seconds apart the clock may have been for the agent and for the solution."""


def same_changes(
    initial_db_path: str, final_db_path: str, solution_db_path: str, ignore: Iterable[str] = ()
) -> dict[str, Any]:
    """Return a verdict that is complete if the agent left the same rows as the solution.

    Each of `ignore` is a column, a "table.column" or a whole "table.*". Times and ids that the
    world makes up need no ignoring.
    """
    ignored = [ignore] if isinstance(ignore, str) else list(ignore)
    paths = initial_db_path, final_db_path, solution_db_path
    initial, final, solved = (Path(path).read_bytes() for path in paths)
    found = differences(initial, final, solved, ignored, unsteady, clock_gap)
    verdict = {"result": "others", "differences": found} if found else {"result": "complete"}
    return verdict | {"ignored": ignored} if ignored else verdict


def differences(
    initial: bytes,
    final: bytes,
    solved: bytes,
    ignore: Iterable[str],
    unsteady: Mapping[str, made_up.Variation],
    clock_gap: float,
) -> dict[str, dict[str, Any]]:
    """Return, by table, the first rows that only `final` has and that only `solved` has."""
    connection = tables.opened(main=final, solved=solved, initial=initial)
    names = dict.fromkeys(tables.names(connection, "main") + tables.names(connection, "solved"))
    ignore = set(ignore)
    if ignore:
        _refuse_unknown(connection, names, ignore)
    found = {}
    for table in names if final != solved else ():
        if f"{table}.*" in ignore:
            continue
        extra, missing = tables.rows_apart(connection, table, "main", "solved")
        if extra or missing:
            rows = _Rows(connection, table, ignore, unsteady, clock_gap)
            extra, missing = rows.unmatched(extra, missing)
        if extra or missing:
            sides = {"unexpected": extra, "missing": missing}
            found[table] = {side: rows[:SHOWN] for side, rows in sides.items() if rows}
    return found


def unsteady_columns(first: bytes, second: bytes) -> dict[str, made_up.Variation]:
    """Name the columns that differ in a second, later play of the same calls, each with how."""
    connection = tables.opened(main=first, other=second)
    found = {}
    for table in tables.names(connection, "main"):
        ours, theirs = tables.rows_apart(connection, table, "main", "other")
        for column in ours[0] if ours and len(ours) == len(theirs) else ():
            old, new = (Counter(row.get(column) for row in rows) for rows in (ours, theirs))
            if old != new:
                found[f"{table}.{column}"] = made_up.variation(old - new, new - old)
    return found


def _refuse_unknown(connection: sqlite3.Connection, names: Iterable[str], ignore: set[str]) -> None:
    known = set()
    for table in names:
        for column in ("*", *tables.columns_of(connection, "solved", table)):
            known |= {column, f"{table}.{column}"}
    if unknown := ignore - (known - {"*"}):
        raise ValueError(
            f"There is no column {min(unknown)!r} to ignore. Give a column, a 'table.column', "
            "or a whole 'table.*'."
        )


class _Rows:
    """A matcher of the rows of one table that differ only where they may."""

    def __init__(
        self,
        connection: sqlite3.Connection,
        table: str,
        ignore: set[str],
        unsteady: Mapping[str, made_up.Variation],
        clock_gap: float,
    ) -> None:
        columns = tables.columns_of(connection, "solved", table)
        self._key = [name for name, is_key in columns.items() if is_key]
        self._ignored = {name for name in columns if {name, f"{table}.{name}"} & ignore}
        self._unsteady = {
            name: unsteady[f"{table}.{name}"]
            for name in columns.keys() - self._ignored
            if f"{table}.{name}" in unsteady
        }
        self._clock_gap = clock_gap
        earlier = tables.rows_of(connection, "initial", table) if self._key else []
        self._earlier = {self._key_of(row): row for row in earlier}

    def _key_of(self, row: tables.Row) -> tuple[Any, ...]:
        return tuple(map(row.get, self._key))

    def unmatched(
        self, extra: list[tables.Row], missing: list[tables.Row]
    ) -> tuple[list[tables.Row], list[tables.Row]]:
        waiting: dict[object, list[tables.Row]] = {}
        for row in missing:
            waiting.setdefault(tuple(self._essence(row)), []).append(row)
        left = []
        for row in extra:
            alike = waiting.get(tuple(self._essence(row)), [])
            if partner := next((other for other in alike if self._agree(row, other)), None):
                alike.remove(partner)
            else:
                left.append(row)
        return left, [row for rows in waiting.values() for row in rows]

    def _essence(self, row: tables.Row) -> Iterator[object]:
        """Yield what must be equal. A row that was there at the start keeps its key, always."""
        earlier = self._earlier.get(self._key_of(row))
        yield earlier and self._key_of(row)
        for name, value in row.items():
            if name in self._unsteady:
                yield value is None
            elif name not in self._ignored:
                yield value

    def _agree(self, row: tables.Row, other: tables.Row) -> bool:
        earlier = self._earlier.get(self._key_of(row), {})
        return all(
            made_up.is_alike(row.get(n), other.get(n), earlier.get(n), variation, self._clock_gap)
            for n, variation in self._unsteady.items()
        )
