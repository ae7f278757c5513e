"""Cut a stream of inputs into the chunks that workers take."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain, groupby
from typing import Any

from kiln_core.rows.results import ScoredRow
from kiln_core.rows.sinks import Numbered, Sink

Chunk = list[Numbered]

# A chunk is long enough to hide the cost of handing it over, and short enough to share out evenly.
CHUNK_SECONDS = 0.05
CHUNK_ROWS = 500
CHUNK_BYTES = 1_000_000
ROWS_PER_LANE = 16
"""Each lane gets many rows, because at a chunk's end all lanes wait for the slowest row."""
STRETCHES_PER_CHUNK = 4


@dataclass(frozen=True)
class Pace:
    """How inputs are cut into chunks: as many rows as take about `seconds`, within bounds."""

    #: 1 for work that waits on a server, so that no row queues behind a slow one.
    most_rows: int = CHUNK_ROWS
    seconds: float = CHUNK_SECONDS
    #: How many of a chunk's rows are done at once. With several, every worker's chunk is cut at
    #: one time, so that a short input is still shared by all.
    lanes: int = 1
    #: A column whose rows share something costly to load, and the size of that thing for a row.
    together: str | None = None
    shared_bytes: Callable[[Any], int] = lambda row: 0
    #: About how much a result adds to its input.
    result_bytes: int = 0


@dataclass
class Cut:
    """The next part of the input: the rows to do, and those that an earlier run did."""

    chunks: list[Chunk] = field(default_factory=list)
    kept: list[ScoredRow] = field(default_factory=list)
    last: int | None = None
    size: int = 0


class ChunkCutter:
    def __init__(self, sink: Sink, pace: Pace, workers: int, total: int | None) -> None:
        self._sink, self._pace, self._workers, self._total = sink, pace, workers, total
        self._rows, self._read = 1, 0
        self._held: list[Numbered] = []  # Read already, and the first of the next cut.
        self.chunks_per_cut = workers if pace.lanes > 1 else 1
        self.exhausted = False

    def learn(self, rows: int, seconds: float) -> None:
        fitting = int(rows * self._pace.seconds / (seconds + 1e-9))
        self._rows = max(1, min(fitting, 4 * max(rows, self._rows // 4), self._pace.most_rows))

    def cut(self, inputs: Iterator[Numbered]) -> Cut:
        pace, cut, rows, shared = self._pace, Cut(), Chunk(), 0
        least = self.chunks_per_cut * pace.lanes
        most, most_bytes = self._rows, least * CHUNK_BYTES
        most_shared, patience = 0, CHUNK_SECONDS
        if pace.lanes > 1:
            most, most_shared, patience = least * ROWS_PER_LANE, most_bytes, pace.seconds
        elif self._total is not None:
            most = min(most, 1 + (self._total - self._read) // (2 * self._workers))
        deadline = time.monotonic() + patience
        held, self._held = self._held, []
        for number, row in chain(held, inputs):
            is_new = pace.together and not (rows and self._group(rows[-1]) == row[pace.together])
            if is_new and len(rows) >= least and shared >= most_shared:
                self._held = [(number, row)]
                break
            if kept := self._sink.recall(number, row):
                cut.kept.append(kept)
            else:
                rows.append((number, row))
                shared += pace.shared_bytes(row) if is_new and shared < most_shared else 0
            if weight := self._sink.weigh(row):
                cut.size += weight + pace.result_bytes
            cut.last = self._read = number
            is_late = len(rows) >= least and time.monotonic() > deadline
            if is_late or len(rows) >= most or cut.size >= most_bytes:
                break
        else:
            self.exhausted = True
        cut.chunks = [chunk for chunk in self._dealt(rows) if chunk]
        return cut

    def _group(self, numbered: Numbered) -> object:
        return self._pace.together and numbered[1][self._pace.together]

    def _dealt(self, rows: Chunk) -> list[Chunk]:
        """Share the rows equally among chunks, in runs of neighbours, so few wait to be written."""
        if self.chunks_per_cut == 1:
            return [rows]
        chunks: list[Chunk] = [[] for _ in range(self.chunks_per_cut)]
        share = math.ceil(len(rows) / len(chunks))
        longest = max(self._pace.lanes, share // STRETCHES_PER_CHUNK)
        for _, group in groupby(rows, self._group):
            left = list(group)
            while left:
                chunk = min(chunks, key=len)
                taken = min(longest, share - len(chunk))
                chunk += left[:taken]
                del left[:taken]
        return chunks
