"""The table that every source of rows is read into."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from kiln_core.base.errors import KilnError
from kiln_core.store import TaskRun

Row = dict[str, Any]

MAX_DEPTH = 100
_NESTING = (dict, list, tuple)


class DataError(KilnError):
    """The rows cannot be read, or lack what a scorer needs."""


class BadRow(Row):
    """What could be made of a row that cannot be scored, and why."""

    def __init__(self, cells: Row, problem: str) -> None:
        super().__init__(cells)
        self.problem = problem


@dataclass
class InputTable:
    """Rows that are read as they are needed, and what is known of them beforehand."""

    name: str
    rows: Iterable[Row]
    total: int | None = None
    #: The header, where there is one. None in such a table is an empty cell.
    header: Sequence[str] | None = None
    #: Columns that a frame holds as numbers.
    numeric: Collection[str] = ()
    #: What to try when a column is not found.
    advice: str = ""
    #: What the report should say of how the rows were read, such as lines that were skipped.
    notes: list[str] = field(default_factory=list)
    #: The Kiln runs behind the rows. As in Kiln, any of their arguments may be None.
    runs: Sequence[TaskRun] | None = None
    #: What a report calls the rows. It leaves out a file's folder, as reports are passed around.
    title: str = ""


def within_depth(row: Row) -> Row:
    """Return the row, or a BadRow if it is nested so deeply that storing it could fail."""
    cells: Iterable[Any] = row.values()
    for _ in range(MAX_DEPTH + 1):
        level = {id(cell): cell for cell in cells if isinstance(cell, _NESTING)}
        if not level:
            return row
        cells = chain.from_iterable(
            cell.values() if isinstance(cell, dict) else cell for cell in level.values()
        )
    flat = {name: cell for name, cell in row.items() if not isinstance(cell, _NESTING)}
    return BadRow(flat, f"A cell is nested more than {MAX_DEPTH} deep, or contains itself.")


def distinct(names: Iterable[object], source: str) -> list[str]:
    """Return column names as text. Repeats are refused, since a row could hold only one."""
    header = [str(name) for name in names]
    if repeated := [name for name, count in Counter(header).items() if count > 1]:
        raise DataError(f"{source} has more than one column named {repeated[0]!r}. Rename one.")
    return header
