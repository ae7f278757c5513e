"""Make a scorer's arguments from a row's columns."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from kiln_core.rows.arguments import ARGUMENTS, BadArgument, checked, is_empty, sendable
from kiln_core.rows.columns import listed
from kiln_core.rows.table import BadRow, Row


@dataclass(frozen=True)
class ArgumentColumns:
    """The column that gives each argument. It is plain data, so Ray and files can hold it."""

    #: Argument to column; None where the author asked for None.
    columns: dict[str, str | None]
    #: Column to its key in `reference_data`, where they differ.
    keys: dict[str, str]
    needed: frozenset[str]
    has_header: bool
    gathers_reference: bool

    def arguments(self, row: Row, wanted: Collection[str] = ARGUMENTS) -> dict[str, Any]:
        """Return the wanted arguments for one row, or raise BadArgument."""
        if isinstance(row, BadRow):
            raise BadArgument(row.problem)
        arguments = {}
        for name in wanted:
            column = self.columns[name]
            if column in row:
                arguments[name] = checked(name, row[column])
            elif name == "reference_data" and self.gathers_reference:
                arguments[name] = self._remaining(row) or None
            elif column is not None and name in self.needed:
                raise BadArgument(f"This row has no {column!r}. It has {listed(row)}.")
            else:
                arguments[name] = None
        return arguments

    def offered(self, row: Row) -> dict[str, Any]:
        """Return those of the arguments that can be made from this row."""
        offered: dict[str, Any] = {}
        for name in ARGUMENTS:
            with suppress(BadArgument):
                offered |= self.arguments(row, [name])
        return offered

    def _remaining(self, row: Row) -> Row:
        taken = self.columns.values()
        return {
            self.keys.get(column, column): cell if type(cell) is str else self._cell(column, cell)
            for column, cell in row.items()
            if column not in taken
        }

    def _cell(self, column: str, cell: Any) -> Any:
        if cell is None and not self.has_header:
            return None  # A JSON null, which is not an empty cell.
        return "" if is_empty(cell) else sendable(column, cell)
