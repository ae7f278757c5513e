"""From a row's cells, or a caller's values, to the four arguments of a scorer."""

from __future__ import annotations

import json
import re
import reprlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import msgspec

from kiln_core.scoring.needs import ARGUMENTS, Needs
from kiln_core.scoring.sources.table import BadRow, DataError, Row, Table
from kiln_sandbox.secrets import mask

AS_TEXT = (
    "Read it as text, so that 007 and 1.10 stay as written: pass the file's path, or use "
    "pd.read_csv(path, dtype=str, keep_default_na=False) or pl.read_csv(path, infer_schema=False). "
    "If the numbers are as you want them, cast the column to text."
)


class BadArgument(ValueError):
    """One row's value cannot be given to a scorer."""


def checked(name: str, value: Any) -> Any:
    """A value in the form that the argument of this name takes."""
    if name in ("output", "task_input"):
        return value if type(value) is str else _text(name, value)
    if _is_empty(value):
        return None
    value = _parsed(name, value) if isinstance(value, str) else _plain(name, value)
    if name == "trace" and not isinstance(value, list | tuple | None):
        raise BadArgument(f"trace must be a list of messages, and it is {reprlib.repr(value)}.")
    return value


def _is_empty(value: Any) -> bool:
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(value, Real) and value != value


def _text(name: str, value: Any) -> str:
    if _is_empty(value):
        return ""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Mapping | list):  # Kiln keeps a structured task's values as JSON text.
        return json.dumps(_plain(name, value), ensure_ascii=False)
    raise BadArgument(
        f"{name} must be text, and it is the {type(value).__name__} {reprlib.repr(value)}. "
        "Put it in quotes, or read the column as text."
    )


def _parsed(name: str, text: str) -> Any:
    opening = text.lstrip()[:1]
    if not opening or text == "null":
        return None
    if opening not in "[{":
        return str.__str__(text)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadArgument(
            f"{name} is not valid JSON ({error}): {reprlib.repr(text)}. "
            "Write that column with json.dumps."
        ) from None


def _unwrap(value: Any) -> Any:
    for method in ("tolist", "model_dump", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    return dict(value) if isinstance(value, Mapping) else str(value)


def _plain(name: str, value: Any) -> Any:
    try:
        return msgspec.to_builtins(value, builtin_types=(bytes,), enc_hook=_unwrap)
    except (TypeError, ValueError, RecursionError) as error:
        raise BadArgument(f"{name} cannot be sent to the sandbox: {error}.") from None


@dataclass(frozen=True)
class Feed:
    """Which column gives each argument, for one table. It is plain data, and so can travel."""

    #: Argument to column; None where the author asked for None.
    columns: dict[str, str | None]
    #: Column to its key in `reference_data`, where they differ.
    keys: dict[str, str]
    needed: frozenset[str]
    has_header: bool
    gathers_reference: bool

    def arguments(self, row: Row, wanted: Collection[str] = ARGUMENTS) -> dict[str, Any]:
        """Raises BadArgument."""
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
        return "" if _is_empty(cell) else _plain(column, cell)


def plan_feed(
    table: Table,
    sample: Sequence[Row],
    all_needs: Collection[Needs],
    renames: Mapping[str, str | None],
) -> tuple[Feed, dict[str, str]]:
    """Match the table's columns to what the scorers ask for. Also gives the matches found."""
    readable = [row for row in sample if not isinstance(row, BadRow)]
    found = list(table.header or dict.fromkeys(name for row in readable for name in row))

    def missing(column: str, way_out: str) -> DataError:
        if not found and sample and isinstance(sample[0], BadRow):
            cause = f"{sample[0].problem} {table.advice}".strip()
            return DataError(f"{table.name} starts with no row that can be read. {cause}")
        cause = f"Its columns are {listed(found)}."
        return DataError(f"{table.name} has no column {column!r}. {cause} {way_out}".strip())

    matched: dict[str, str] = {}
    for name, column in renames.items():
        if column is not None:
            if (match := match_column(column, found)) is None:
                example = 'Write {"output": "completion"} to feed output from completion.'
                raise missing(column, f"{example} {table.advice}")
            matched[name] = match
    keys = frozenset().union(*(needs.reference_keys for needs in all_needs))
    for name in (*ARGUMENTS, *sorted(keys)):
        free = [column for column in found if column not in matched.values()]
        if name not in renames and (match := match_column(name, free)):
            matched[name] = match
    fed = {name: matched[name] for name in ARGUMENTS if name in matched}

    needed = frozenset().union(*(needs.needed for needs in all_needs))
    if not fed.keys() & {"output", "trace"} and "trace" not in needed:
        needed |= {"output"}
    stored_runs = table.runs is not None
    has_others = any(column not in fed.values() for column in found)
    for name in ARGUMENTS if (sample or found) and not stored_runs else ():
        if name not in needed or name in fed or name in renames:
            continue
        if name != "reference_data" or not has_others:
            way_out = f'Name it with columns={{"{name}": "NAME"}} (--column {name}=NAME)'
            optional = "" if name == "output" else f", or give {name} a default in score()"
            if taker := next((key for key in matched if matched[key] == name), None):
                raise DataError(
                    f"The column {name!r} was given to {taker!r}, so {name} has none. {way_out}."
                )
            raise missing(name, f"{way_out}{optional}. {table.advice}")
    sent = {name for needs in all_needs for name in needs.sent}
    for name in ("output", "task_input"):
        if name in sent and fed.get(name) in table.numeric:
            raise DataError(f"{table.name} holds {fed[name]!r} as numbers. {AS_TEXT}")

    # A later row may have a column that the sample lacks.
    unclaimed = {name: name for name in ARGUMENTS if name not in (*renames, *matched.values())}
    columns = {name: (unclaimed | fed).get(name) for name in ARGUMENTS}
    renamed = {column: key for key, column in matched.items() if key not in ARGUMENTS}
    for column in found:  # A column whose name was given to another must not overwrite it.
        if column in renamed.values() and column not in renamed:
            renamed[column] = f"{column}_original"
    # Kiln passes None for a run that has no trace, and so does a dataset for such a row.
    per_row = needed - {"trace"} if "output" in needed else needed
    asks_for_keys = bool(renames.keys() - set(ARGUMENTS))
    feed = Feed(
        columns,
        renamed,
        frozenset() if stored_runs else per_row,
        has_header=table.header is not None,
        gathers_reference="reference_data" not in renames and (not stored_runs or asks_for_keys),
    )
    return feed, fed


def match_column(name: str, columns: Sequence[str]) -> str | None:
    """The column of this name, else the only one that differs in case, spaces or hyphens."""
    if name in columns:
        return name
    close = [column for column in columns if _loosely(column) == _loosely(name)]
    return close[0] if len(close) == 1 else None


def _loosely(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()


def listed(names: Iterable[str], limit: int = 40) -> str:
    quoted = [repr(mask(name)[:80]) for name in names]
    more = f" and {len(quoted) - limit:,} more" if len(quoted) > limit else ""
    return (", ".join(quoted[:limit]) or "none") + more
