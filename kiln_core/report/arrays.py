"""Hold a number for each row of a report, and work through them in slices to spare memory."""

import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kiln_core.report.cell_values import spelled
from kiln_core.rows.results import ScoredRow

Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]

#: Rows held at once. They may be long, so few.
BATCH = 200
SLICE = 50_000


def batches(rows: Iterable[ScoredRow]) -> Iterator[list[ScoredRow]]:
    remaining = iter(rows)
    while batch := list(islice(remaining, BATCH)):
        yield batch


def cells(rows: Sequence[ScoredRow], column: str) -> list[Any]:
    return [row.input.get(column) for row in rows]


def texts(rows: Sequence[ScoredRow], columns: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Yield each row's cells in these columns, as text."""
    found = ([c if type(c) is str else spelled(c) for c in cells(rows, name)] for name in columns)
    return zip(*found, strict=True)


def keys(rows: Sequence[ScoredRow], columns: Sequence[str]) -> list[int]:
    """Hash these columns of each row. A row in which all are blank gets 0."""
    return [hash(each) if any(each) else 0 for each in texts(rows, columns)]


def distinct(numbers: Integers) -> Integers:
    """Return the distinct numbers in rising order, in far less memory than `np.unique` takes."""
    ordered = np.sort(numbers)
    is_new = np.append(True, ordered[1:] != ordered[:-1])
    return ordered if is_new.all() else ordered[is_new]


def places(numbers: Integers, among: Integers) -> Integers:
    """Find each number's place in a rising array, or -1 if it is not there."""
    found = np.full(len(numbers), -1, np.int32)
    for start in range(0, len(numbers) if len(among) else 0, SLICE):
        part = numbers[start : start + SLICE]
        nearest = among.searchsorted(part).clip(max=len(among) - 1)
        found[start : start + SLICE] = np.where(among[nearest] == part, nearest, -1)
    return found


class ScoreValues:
    """One score of every row, NaN where it is missing. Iterating it gives slices.

    Slices are compressed, which leaves under a byte a row of passes and fails, or of stars.
    """

    def __init__(self) -> None:
        self._packed: list[bytes] = []
        self._last = array("d")

    def extend(self, values: list[float]) -> None:
        self._last.extend(values)
        if len(self._last) >= SLICE:
            self._packed.append(zlib.compress(self._last, 1))
            self._last = array("d")

    def __iter__(self) -> Iterator[Floats]:
        yield from (np.frombuffer(zlib.decompress(packed)) for packed in self._packed)
        yield np.array(self._last)

    def whole(self) -> Floats:
        return np.concatenate(list(self))
