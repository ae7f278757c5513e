"""The one-line verifier: did the agent make the same changes as the solution?"""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from kiln_core.guest.worlds import tables

CLOCK, CHANCE = "clock", "chance"
ROUNDING = 60
"""How many seconds a world may lose when it writes a time down."""
SAME_DAY = 12 * 3600
"""How many seconds apart two times may be, if chance has a part in them."""
JUST_NOW = 5 * 60
"""A closer limit, for a time that did not change: it may have been written again."""
SHOWN = 5

unsteady: dict[str, str] = {}
"""The columns, as "table.column", that the running verifier's solution fills by CLOCK or by CHANCE.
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
    unsteady: Mapping[str, str],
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


def unsteady_columns(first: bytes, second: bytes) -> dict[str, str]:
    """Name the columns that differ in a second, later play of the same calls, each with why."""
    connection = tables.opened(main=first, other=second)
    found = {}
    for table in tables.names(connection, "main"):
        ours, theirs = tables.rows_apart(connection, table, "main", "other")
        for column in ours[0] if ours and len(ours) == len(theirs) else ():
            old, new = (Counter(row.get(column) for row in rows) for rows in (ours, theirs))
            if old != new:
                found[f"{table}.{column}"] = CLOCK if _moved_on(old - new, new - old) else CHANCE
    return found


def _moved_on(old: Counter[Any], new: Counter[Any]) -> bool:
    """Return whether all these values are times, and each is a little later than it was."""
    before, after = (sorted(_as_seconds(v) or 0 for v in side.elements()) for side in (old, new))
    return all(0 < late - early < JUST_NOW for early, late in zip(before, after, strict=True))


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
        unsteady: Mapping[str, str],
        clock_gap: float,
    ) -> None:
        columns = tables.columns_of(connection, "solved", table)
        self._key = [name for name, is_key in columns.items() if is_key]
        self._ignored = {name for name in columns if {name, f"{table}.{name}"} & ignore}
        self._unsteady = {name for name in columns if f"{table}.{name}" in unsteady} - self._ignored
        self._clocks = {n for n in self._unsteady if unsteady[f"{table}.{n}"] == CLOCK}
        self._clock_gap = clock_gap + ROUNDING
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
            self._is_alike(name, row.get(name), other.get(name), earlier.get(name))
            for name in self._unsteady
        )

    def _is_alike(self, column: str, value: Any, solved: Any, earlier: Any) -> bool:
        """Return whether two values that a world made up stand for the same change."""
        is_clock = column in self._clocks
        ours, theirs = _as_seconds(value), _as_seconds(solved)
        if ours and theirs and (is_clock or not isinstance(value, int)):  # Else it may be an id.
            limit = self._clock_gap if is_clock else SAME_DAY
            return abs(ours - theirs) <= (min(limit, JUST_NOW) if value == earlier else limit)
        return bool((value == earlier) == (solved == earlier))


def _as_seconds(value: Any) -> float | None:
    """Read a Unix time from ISO text, or from a number of seconds or milliseconds."""
    if isinstance(value, int | float):
        return next((each for each in (value, value / 1000) if 1e9 < each < 4e9), None)
    try:
        moment = datetime.fromisoformat(value if value[4:5] == "-" else "")
    except (TypeError, ValueError):
        return None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
