"""Reach a field inside a cell by a path such as `response.choices[0].text`."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from kiln_core.rows.columns import listed, match_column
from kiln_core.rows.table import BadRow, DataError, InputTable, Row

SAMPLE_ROWS = 20
MOST_PATHS = 200
_STEP = re.compile(r"""\[["']([^\]]*)["']\]|([^.\[\]]+)""")


class _NoField(Exception):
    """A path leads nowhere in one row. The message says what is there instead."""


def steps_of(path: str) -> list[str]:
    """Split a path into a column's name and the keys or places below it."""
    return [quoted or bare for quoted, bare in _STEP.findall(path)] or [path]


def with_nested_columns(table: InputTable, names: Iterable[str]) -> InputTable:
    """Add a column for each of these names that is a path into another column.

    A column that has the whole name wins, as after `pandas.json_normalize`.
    """
    paths = sorted(name for name in names if len(steps_of(name)) > 1)
    if not paths:
        return table
    unread = iter(table.rows)
    sample = list(islice(unread, SAMPLE_ROWS))
    columns = list(table.header or {name: None for row in sample for name in row})
    routes = {}
    for path in paths:
        first, *rest = steps_of(path)
        if match_column(path, columns) is None and (column := match_column(first, columns)):
            routes[path] = [column, *rest]
            _require_in_sample(table, path, routes[path], sample)
    rows = (_with_fields(row, routes) for row in chain(sample, unread))
    return replace(table, rows=rows, header=table.header and [*table.header, *routes])


def paths_in(rows: Sequence[Row]) -> list[str]:
    """List the paths to the fields of these rows' nested cells, shallowest first."""
    found: dict[str, Any] = {}
    level = [(name, cell) for row in rows for name, cell in row.items()]
    while level and len(found) < MOST_PATHS:
        below: list[tuple[str, Any]] = []
        for path, cell in level:
            if isinstance(cell := _opened(cell), Mapping):
                keys = [key for key in cell if steps_of(str(key)) == [key]]
                below += [(f"{path}.{key}", cell[key]) for key in keys]
            elif isinstance(cell, list) and cell and isinstance(cell[0], Mapping):
                below += [(f"{path}[{place}]", cell[place]) for place in (0, -1)[: len(cell)]]
        level = list(dict(below).items())
        found.update(level)
    return list(found)[:MOST_PATHS]


def _require_in_sample(table: InputTable, path: str, steps: list[str], sample: list[Row]) -> None:
    problems = []
    for row in sample:
        try:
            _follow(row, steps)
        except _NoField as problem:
            problems.append(problem)
    if problems and len(problems) == len(sample):
        raise DataError(f"{table.name} has no {path!r} in its first rows: {problems[0]}.")


def _with_fields(row: Row, routes: Mapping[str, list[str]]) -> Row:
    if isinstance(row, BadRow):
        return row
    row = dict(row)
    for path, steps in routes.items():
        try:
            row[path] = _follow(row, steps)
        except _NoField:
            continue  # The row lacks that column, which is an error if a scorer needs it.
    return row


def _follow(value: Any, steps: Sequence[str]) -> Any:
    for depth, step in enumerate(steps):
        value, here = _opened(value), repr(".".join(steps[:depth])) if depth else "the row"
        if isinstance(value, Mapping):
            if step not in value:
                raise _NoField(f"{here} has {listed(map(str, value))}")
            value = value[step]
        elif isinstance(value, list | tuple):
            if not re.fullmatch(r"-?\d{1,9}", step) or not -len(value) <= int(step) < len(value):
                raise _NoField(f"{here} is a list of {len(value):,}, with places such as [0]")
            value = value[int(step)]
        else:
            raise _NoField(f"{here} has no fields")
    return value


def _opened(cell: Any) -> Any:
    """Return a cell's content, where it is JSON text, an array or a client library's object."""
    if isinstance(cell, str) and cell.lstrip()[:1] in ("{", "["):
        try:
            return json.loads(cell)
        except (ValueError, RecursionError):
            return cell
    for method in ("tolist", "model_dump"):
        if hasattr(cell, method):
            return getattr(cell, method)()
    return cell
