"""Rows that are already in Python: frames, and iterables of dicts."""

from __future__ import annotations

import reprlib
import sys
from collections.abc import Iterable, Iterator, Mapping, Sized
from io import IOBase
from typing import Any

from kiln_core.rows.table import BadRow, DataError, InputTable, Row, distinct

SLICE_ROWS = 2_000


def from_pandas(frame: Any) -> InputTable:
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    header = distinct(frame.columns, "The frame")

    def rows() -> Iterator[Row]:
        for start in range(0, len(frame), SLICE_ROWS):
            part = frame.iloc[start : start + SLICE_ROWS]
            for cells in part.to_numpy(dtype=object, na_value=None).tolist():
                yield dict(zip(header, cells, strict=True))

    numbers = frame.select_dtypes(["number", "bool"]).dropna(axis="columns", how="all")
    return InputTable("The frame", rows(), len(frame), header, set(map(str, numbers.columns)))


def from_polars(frame: Any) -> InputTable:
    pl = sys.modules["polars"]  # It is not a dependency, but the frame's owner has imported it.
    schema = frame.collect_schema()
    numeric = {column for column, kind in schema.items() if kind.is_numeric() or kind == pl.Boolean}
    total = frame.lazy().select(pl.len()).collect().item()

    def rows() -> Iterator[Row]:
        if isinstance(frame, pl.DataFrame):
            yield from frame.iter_rows(named=True)
            return
        for part in frame.collect_batches(chunk_size=SLICE_ROWS):
            yield from part.iter_rows(named=True)

    return InputTable("The frame", rows(), total, schema.names(), numeric)


def from_iterable(items: Iterable[Any]) -> InputTable:
    if isinstance(items, IOBase):
        raise DataError("Give the file's path, and not the open file.")
    if isinstance(items, Mapping | bytes) or not isinstance(items, Iterable):
        raise DataError(
            f"Cannot score a {type(items).__name__}. Give a frame, a file's path, a Kiln task, "
            "or a list of dicts with one for each row."
        )
    total = len(items) if isinstance(items, Sized) else None
    return InputTable("The data", map(as_row, items), total)


def as_row(item: object) -> Row:
    if isinstance(item, BadRow):
        return item
    if isinstance(item, dict | Mapping):
        # A copy, since a generator may fill the same dict again.
        return {str(name): value for name, value in item.items()}
    problem = f"A row must be a dict of columns, and this is {reprlib.repr(item)}."
    return BadRow({"unread": repr(item)}, problem)
